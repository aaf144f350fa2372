use rdkafka::{Message, admin::AdminOptions};

use crate::common::{Kafka, Webhook, kafka::ids, noise};

const MAX_BODY: usize = 25 << 20;

#[test]
fn an_event_reaches_core_with_its_bytes_key_and_headers() {
    let kafka = Kafka::real();
    let site = kafka.site();
    let hook = site.start(&["run"]);
    let deep = "[".repeat(200) + &"]".repeat(200);
    let body = format!(
        r#"{{"z":1.10, "a":123456789012345678901234567890,"s":"\ud83d 🚀","ref":"main","repository":{{"id":7}},"d":{deep}}}"#
    );
    let id = Webhook::new(format!("\u{feff}{body}\r\n")).accepted_by(hook.ingress());

    let (source, core) = (
        kafka.expect("github", 1).remove(0),
        kafka.expect("core", 1).remove(0),
    );
    assert_eq!(source.value(), core.value());
    assert!(
        core.value()
            .ends_with(format!(",\"data\":{body}}}").as_bytes())
    );
    assert_eq!(core.0.key(), Some(&b"cooldown-github-7-main"[..]));
    let java_partition =
        (murmur2::murmur2(b"cooldown-github-7-main", murmur2::KAFKA_SEED) & 0x7fff_ffff) % 3;
    assert_eq!(
        [source.0.partition(), core.0.partition()],
        [java_partition as i32; 2]
    );
    let names = [
        "ce_specversion",
        "ce_id",
        "ce_source",
        "ce_type",
        "content-type",
    ];
    assert_eq!(
        names.map(|name| core.header(name).unwrap()),
        ["1.0", &id, "github", "issues", "application/json"]
    );
    assert!(
        core.header("ce_time")
            .unwrap()
            .parse::<jiff::Timestamp>()
            .is_ok()
    );
    hook.stop();
}

#[test]
fn the_largest_bodies_reach_core_and_one_byte_more_is_refused() {
    let kafka = Kafka::real();
    let site = kafka.site();
    let hook = site.start(&["run"]);
    let text = noise(MAX_BODY);
    let json = |size: usize| format!("[\"{}\"]", &text[..size - 4]);
    Webhook::new(json(MAX_BODY)).accepted_by(hook.ingress());
    assert_eq!(
        Webhook::new(json(MAX_BODY + 1)).post(hook.ingress()).status,
        413
    );
    // A form is stored twice, and an unusable body whole.
    let form = format!("payload=%5B%22{}%22%5D", &text[..MAX_BODY - 20]);
    Webhook {
        content_type: "application/x-www-form-urlencoded".to_owned(),
        ..Webhook::new(form)
    }
    .accepted_by(hook.ingress());
    assert_eq!(Webhook::new(text.clone()).post(hook.ingress()).status, 400);

    hook.wait_for_metric("hook_relay_records_total{outcome=\"relayed\"}", 2.0);
    let core = kafka.read("core");
    for data in [json(MAX_BODY), json(MAX_BODY - 16)] {
        assert!(core.iter().any(|record| {
            record
                .value()
                .ends_with(format!("\"data\":{data}}}").as_bytes())
        }));
    }
    hook.wait_for_metric("hook_spool_records ", 0.0);
    assert!(kafka.read("dlq")[0].value() == text.as_bytes());
}

#[test]
fn a_record_too_large_for_someone_elses_topic_waits_and_blocks_nothing() {
    let kafka = Kafka::real();
    kafka.create("github", 1, &[("max.message.bytes", "1048588")]);
    let site = kafka.site();
    let hook = site.start(&["serve"]);
    let large = Webhook::new(format!(
        r#"{{"issue":{{"number":1}},"repository":{{"id":1}},"text":"{}"}}"#,
        noise(2 << 20)
    ));
    let large = large.accepted_by(hook.ingress());
    let small = Webhook::about(1, "closed").accepted_by(hook.ingress());
    hook.wait_for_metric("hook_spool_refused_records", 1.0);
    hook.wait_for_metric("hook_spool_records ", 0.0);
    assert!(ids(&kafka.read("github")).iter().all(|id| *id == small));
    let check = site.run(&["check"]);
    assert!(
        check.code == Some(1)
            && check.stdout.contains("refuses")
            && check.stdout.contains("--add-config max.message.bytes="),
        "{}",
        check.stdout
    );

    hook.stop();
    let hook = site.start(&["serve"]);
    kafka.alter("github", "max.message.bytes", "80000000");
    hook.wait_for_metric("hook_spool_refused_records", 0.0);
    assert_eq!(ids(&kafka.read("github")).last(), Some(&large));
    site.output(&["check"]);
}

#[test]
fn topics_are_created_once_and_again_if_someone_deletes_one() {
    let kafka = Kafka::real();
    let site = kafka.site();
    let statuses = || {
        let topics: Vec<serde_json::Value> =
            serde_json::from_str(&site.output(&["topics", "--json"])).unwrap();
        std::collections::BTreeSet::from_iter(
            topics
                .iter()
                .map(|topic| topic["status"].as_str().unwrap().to_owned()),
        )
    };
    assert_eq!(
        [statuses(), statuses()],
        [["created".to_owned()].into(), ["exists".to_owned()].into()]
    );

    let hook = site.start(&["serve"]);
    Webhook::about(1, "opened").accepted_by(hook.ingress());
    kafka.expect("github", 1);
    futures_executor::block_on(
        kafka
            .admin()
            .delete_topics(&[&kafka.topic("github")], &AdminOptions::new()),
    )
    .unwrap();
    crate::common::wait_until("the topic to go", || {
        site.output(&["check"]).contains("does not exist yet")
    });
    let id = Webhook::about(1, "closed").accepted_by(hook.ingress());
    crate::common::wait_until("the event", || ids(&kafka.read("github")).contains(&id));
}

#[test]
fn a_drain_into_a_topic_with_a_low_limit_keeps_the_order() {
    let kafka = Kafka::real();
    kafka.create("github", 1, &[("max.message.bytes", "262144")]);
    let site = kafka
        .site()
        .with("KAFKA_BROKERS", "127.0.0.1:1")
        .with("HOOK_SERVE__MAX_BODY", "100KiB");
    let hook = site.start(&["serve"]);
    let event = |size| {
        format!(
            r#"{{"issue":{{"number":1}},"repository":{{"id":1}},"text":"{}"}}"#,
            noise(size)
        )
    };
    let posted: Vec<_> = (20_000..20_056)
        .map(|size| Webhook::new(event(size)).accepted_by(hook.ingress()))
        .collect();
    drop(hook);
    let site = site.with("KAFKA_BROKERS", &kafka.brokers);
    let _hook = site.start(&["serve"]);
    assert_eq!(ids(&kafka.expect("github", posted.len())), posted);
}
