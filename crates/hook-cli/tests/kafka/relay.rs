use std::iter;

use futures_executor::block_on;
use rdkafka::{Message, admin::AdminOptions};
use serde_json::Value;

use crate::{
    common::{Kafka, kafka::ids, noise, wait_until},
    envelope,
};

#[test]
fn a_record_that_is_no_envelope_is_dead_lettered_and_the_partition_moves_on() {
    let kafka = Kafka::real();
    kafka.create("github", 1, &[]);
    let (whole, oversized) = (envelope("b", None, 0), noise(999_000));
    kafka.produce(
        "github",
        &[
            &envelope("a", None, 0),
            "junk",
            &whole[..whole.len() - 1],
            "{}",
            &oversized,
            &whole,
        ],
    );
    let site = kafka.site();
    let _relay = site.start(&["relay"]);
    let core = kafka.expect("core", 2);
    assert_eq!(ids(&core), ["a", "b"]);
    // Stamped with the event's own time, it could expire at once.
    assert!(
        core[0].0.timestamp().to_millis().unwrap()
            > jiff::Timestamp::now().as_millisecond() - 600_000
    );

    let letters = kafka.expect("dlq", 4);
    assert_eq!(
        (letters[0].value(), letters[0].0.key()),
        (&b"junk"[..], Some(&b"key"[..]))
    );
    let about: Value =
        serde_json::from_str(letters[2].header("hook_dead_letter").unwrap()).unwrap();
    assert_eq!(
        (&about["kind"], &about["offset"]),
        (&"not_an_envelope".into(), &3.into())
    );
    assert!(about["reason"].as_str().unwrap().contains("`id`"));
}

#[test]
fn each_output_gets_every_event_and_new_sources_are_followed() {
    let kafka = Kafka::real();
    let site = kafka.site();
    let relay = site.start(&["relay"]);
    wait_until("a relay with no topics to be ready", || relay.is_ready());
    let inputs = format!("{},{}", kafka.topic("github"), kafka.topic("not.a.source"));
    // This output is named like a source, and must not be taken for one.
    let _second = site.start(&[
        "relay",
        "--topics",
        &inputs,
        "--output-topic",
        &kafka.topic("audit"),
    ]);

    for (topic, name) in [("github", "a"), ("not.a.source", "b"), ("later", "c")] {
        kafka.create(topic, 2, &[]);
        kafka.produce(topic, &[envelope(name, None, 0)]);
    }
    kafka.expect("audit", 2);
    kafka.expect("core", 2);
    kafka.create("last", 1, &[]);
    kafka.produce("last", &[envelope("d", None, 0)]);
    let sorted = |topic, count| {
        let mut ids = ids(&kafka.expect(topic, count));
        ids.sort();
        ids
    };
    assert_eq!(sorted("core", 3), ["a", "c", "d"]);
    assert_eq!(sorted("audit", 2), ["a", "b"]);
    assert!(
        site.run(&["relay", "--topics", &kafka.topic("core")])
            .stderr
            .contains("cannot also read it")
    );
}

#[test]
fn records_that_expire_unread_raise_an_error_and_a_metric() {
    let kafka = Kafka::real();
    kafka.create("github", 1, &[]);
    let site = kafka.site();
    let relay = site.start(&["relay"]);
    relay.wait_for_log("relay is working");
    wait_until("readiness", || relay.is_ready());
    relay.stop();

    kafka.produce(
        "github",
        &["a", "b", "c"].map(|name| envelope(name, None, 0)),
    );
    kafka.expire_before("github", 2);
    let relay = site.start(&["relay"]);
    assert_eq!(ids(&kafka.expect("core", 1)), ["c"]);
    assert_eq!(relay.metric("hook_relay_expired_records_total"), 2.0);
    assert!(relay.log().contains("deleted offsets 0 to 1"));
    relay.stop();

    // By default Kafka drops a group's offsets as soon as it does the records.
    kafka.produce("github", &["d", "e"].map(|name| envelope(name, None, 0)));
    kafka.expire_before("github", 4);
    let group = kafka.topic(&format!("relay.{}", kafka.topic("core")));
    wait_until("the group to be deleted", || {
        let deleted = block_on(kafka.admin().delete_groups(&[&group], &AdminOptions::new()));
        deleted.unwrap()[0].is_ok()
    });
    let relay = site.start(&["relay"]);
    assert_eq!(ids(&kafka.expect("core", 2)), ["c", "e"]);
    assert_eq!(relay.metric("hook_relay_expired_records_total"), 1.0);
    assert!(relay.log().contains("Kafka forgot its place"));
}

#[test]
fn a_record_that_the_output_refuses_holds_up_only_its_own_partition() {
    let kafka = Kafka::real();
    kafka.create("github", 1, &[]);
    kafka.create("stripe", 1, &[]);
    kafka.create("core", 1, &[("max.message.bytes", "1000")]);
    kafka.produce("github", &[envelope("a", Some(&noise(5000)), 0)]);
    let site = kafka.site();
    let relay = site.start(&["relay"]);
    relay.wait_for_log("github/0 is larger than the max.message.bytes");
    kafka.produce("stripe", &[envelope("b", None, 0)]);
    kafka.expect("core", 1);
    relay.wait_for_metric("hook_relay_lag_records", 1.0);
    kafka.alter("core", "max.message.bytes", "100000");
    assert_eq!(ids(&kafka.expect("core", 2)), ["b", "a"]);
}

#[test]
fn a_refused_record_is_named_even_with_much_queued_behind_it() {
    let kafka = Kafka::real();
    kafka.create("github", 1, &[]);
    kafka.create("core", 3, &[("max.message.bytes", "10000")]);
    let backlog = (0..5000).map(|number| envelope(&format!("e{number}"), None, 0));
    let backlog = iter::once(envelope("a", Some(&noise(50_000)), 0)).chain(backlog);
    kafka.produce("github", &Vec::from_iter(backlog));
    let site = kafka.site();
    let relay = site.start(&["relay"]);
    relay.wait_for_log("github/0 is larger than");
    assert!(!relay.log().contains("Purge"), "{}", relay.log());
}

#[test]
fn a_backlog_goes_out_in_batches_that_the_output_takes() {
    let kafka = Kafka::real();
    kafka.create("github", 1, &[]);
    kafka.create("core", 1, &[("max.message.bytes", "100000")]);
    let names: Vec<_> = (0..100).map(|number| format!("e{number}")).collect();
    let padded = |(number, name): (usize, &String)| {
        let padding = format!(r#"{{"padding":"{}","#, noise(20_000 + number));
        envelope(name, None, 0).replacen('{', &padding, 1)
    };
    let backlog: Vec<_> = names.iter().enumerate().map(padded).collect();
    kafka.produce("github", &backlog);
    let site = kafka.site();
    let _relay = site.start(&["relay"]);
    assert_eq!(ids(&kafka.expect("core", names.len())), names);
}
