//! What is sent, and to whom.

use relay_core::{keys::sha256_hex, signatures::compute_hmac_sha256_hex};
use serde_json::json;

use super::*;
use crate::common::{
    get, noise,
    receiver::{ENDPOINT_SECRET, PATH, Receiver, reply, status},
};

#[test]
fn the_envelope_arrives_signed_and_unchanged_and_no_credential_leaks() {
    let kafka = Kafka::real();
    let echo = Receiver::new(|r| {
        reply(
            200,
            "",
            &format!("{} {} é", r.path, r.headers["authorization"]),
        )
    });
    let other = Receiver::always(204);
    let old = "whsec_b2xkIHNlY3JldCBvZiB0aGUgZW5kcG9pbnQ=";
    let site = (kafka.site())
        .with_endpoint(
            "app",
            &echo.url(),
            "headers = { Authorization = \"APP_TOKEN\" }",
        )
        .with_endpoint("other", &other.url(), "signature = \"x-webhook\"")
        .with("APP_TOKEN", "Bearer header-credential")
        .with("ENDPOINT_SECRET_APP_PREVIOUS", old);
    let hook = site.start(&["run"]);
    assert_eq!(
        kafka.read("sys.endpoints").len(),
        2,
        "seen before the first request"
    );
    let id = Webhook::new(r#"{"z":1.10, "a":123456789012345678901234567890,"s":"\ud800"}"#)
        .accepted_by(hook.ingress());

    let request = echo.wait_for(1).remove(0);
    assert_eq!(request.body, kafka.expect("core", 1)[0].value());
    assert_eq!((request.id(), &*request.path), (&*id, PATH));
    assert!(request.is_signed_with(ENDPOINT_SECRET) && request.is_signed_with(old));
    let second = other.wait_for(1).remove(0);
    let time = &second.headers["webhook-timestamp"];
    let signed = [time.as_bytes(), b".", &second.body].concat();
    let hex = compute_hmac_sha256_hex(ENDPOINT_SECRET.as_bytes(), &signed);
    assert_eq!(
        second.headers["x-webhook-signature"],
        format!("t={time},v1={hex}")
    );

    let attempt = &with_status(&kafka, "app", "completed", 1)[0]["attempt"];
    assert_eq!(attempt["payload_sha256"], sha256_hex(&request.body));
    assert_eq!(
        (&attempt["number"], &attempt["http_status"]),
        (&json!(1), &json!(200))
    );
    assert_eq!(attempt["reply"], "[hidden] [hidden] é");
    assert_eq!(attempt["key_version"].as_str().unwrap().len(), 8);
    let shown = get(hook.ops(), "/metrics").body + &hook.stop();
    assert_nowhere(&kafka, &shown, &["-credential", &ENDPOINT_SECRET[6..]]);

    // The rotation ends, and the endpoints keep their first-seen time.
    let hook = site
        .with("ENDPOINT_SECRET_APP_PREVIOUS", "")
        .start(&["run"]);
    let next = post(&hook, 1);
    let request = echo.wait_for(2).remove(1);
    assert_eq!(request.id(), next);
    assert!(request.is_signed_with(ENDPOINT_SECRET) && !request.is_signed_with(old));
    assert_eq!(kafka.read("sys.endpoints").len(), 2);
}

#[test]
fn globs_and_filters_choose_and_every_event_ends_in_sight() {
    let (kafka, receiver) = (Kafka::real(), Receiver::always(200));
    let settings = "events = [\"github:issues.*\"]\nfilter = \"data.amount > 0\"";
    let site = kafka.site().with_endpoint("app", &receiver.url(), settings);
    let hook = site.start(&["run"]);
    let send = |event: &str, rest: &str| {
        let webhook = Webhook::new(format!(r#"{{"action":"opened",{rest}}}"#));
        Webhook {
            event: event.to_owned(),
            ..webhook
        }
        .accepted_by(hook.ingress())
    };
    send("label", r#""amount":1"#);
    send("issues", r#""amount":0"#);
    send("issues", r#""other":1"#);
    let broken = send("issues", r#""amount":"text""#);
    let deep = "[".repeat(50_000) + &"]".repeat(50_000);
    let wanted = send("issues", &format!(r#""deep":{deep},"amount":2"#));

    let filtered = with_status(&kafka, "app", "filtered", 2);
    assert!(
        filtered
            .iter()
            .any(|r| r["reason"] == "the event lacks amount")
    );
    assert_eq!(
        with_status(&kafka, "app", "failed", 1)[0]["failure"],
        "filter_error"
    );
    assert_eq!(kafka.expect("dlq", 1)[0].id(), broken);
    with_status(&kafka, "app", "completed", 1);
    assert_eq!(receiver.ids(), [wanted]);
}

#[test]
fn a_later_envelope_goes_out_whole_but_the_past_and_rubbish_do_not() {
    let (kafka, receiver) = (Kafka::real(), Receiver::always(200));
    let site = kafka.site().with_endpoint("app", &receiver.url(), "");
    site.output(&["topics"]);
    let envelope = |id: &str| {
        let now = jiff::Timestamp::now();
        format!(
            r#"{{"id":"{id}","version":7,"new":{{"a":[]}},"source":"s","type":"t","timestamp":"{now}","dedup_key":"k","data":1}}"#
        )
    };
    let past = envelope("past");
    let _hook = site.start(&["deliver"]);
    let later = envelope("later");
    kafka.produce("core", &[&past, "rubbish", &envelope(r"a\nb"), &later]);
    with_status(&kafka, "app", "completed", 1);
    kafka.expect("dlq", 2);
    assert_eq!(receiver.received()[0].body, later.as_bytes());
    assert_eq!(receiver.ids(), ["later"]);
}

#[test]
fn a_data_url_gives_the_exact_bytes_even_after_core_has_lost_them() {
    let (kafka, receiver) = (Kafka::real(), Receiver::always(503));
    let settings = "max_payload = \"4KiB\"\nretry = [\"200ms\"]\nmax_attempts = 1000";
    let site = (kafka.site())
        .with_endpoint("app", &receiver.url(), settings)
        .with("HOOK_SECRET_KEY", SECRET_KEY)
        .with("HOOK_DELIVER__LINK_LIFETIME", "10s")
        .with("HOOK_PUBLIC_URL", "https://hooks.example");
    let hook = site.start(&["run"]);
    let body = format!("{{\"z\": 1.10,\n\"text\":\"{}\"}}", noise(300_000));
    Webhook::new(&*body).accepted_by(hook.ingress());
    let path_of = |envelope: Value| {
        envelope["data_url"]
            .as_str()
            .unwrap()
            .replace("https://hooks.example", "")
    };

    let first = receiver.wait_for(1).remove(0);
    assert!(first.body.len() < 4096 && first.is_signed_with(ENDPOINT_SECRET));
    assert_eq!(first.json()["data_sha256"], sha256_hex(body.as_bytes()));
    assert_eq!(first.json()["data_size"], body.len());
    let path = path_of(first.json());
    assert!(get(hook.ingress(), &path).body == body);
    assert_eq!(
        get(hook.ingress(), &path.replacen("/data/A", "/data/B", 1)).status,
        403
    );

    let mut all = rdkafka::TopicPartitionList::new();
    all.add_partition_range(&kafka.topic("core"), 0, 2);
    all.set_all_offsets(rdkafka::Offset::End).unwrap();
    futures_executor::block_on(kafka.admin().delete_records(&all, &Default::default())).unwrap();
    kafka.expect("core", 0);
    let retried = receiver
        .wait_for(receiver.received().len() + 1)
        .pop()
        .unwrap();
    assert!(get(hook.ingress(), &path_of(retried.json())).body == body);
    crate::common::wait_until("the first link to expire", || {
        get(hook.ingress(), &path).status == 403
    });

    receiver.answer(|_| status(200));
    let small = post(&hook, 1);
    with_status(&kafka, "app", "completed", 2);
    let whole = receiver.received().into_iter().find(|r| r.id() == small);
    assert_eq!(whole.unwrap().json()["data"]["action"], "opened");
}

#[test]
fn the_concurrency_cap_and_the_rate_limit_hold() {
    use std::{
        sync::atomic::{AtomicUsize, Ordering::SeqCst},
        time::Duration,
    };
    static NOW: AtomicUsize = AtomicUsize::new(0);
    static MOST: AtomicUsize = AtomicUsize::new(0);
    let capped = Receiver::new(|_| {
        MOST.fetch_max(NOW.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(Duration::from_millis(200));
        NOW.fetch_sub(1, SeqCst);
        status(200)
    });
    let (kafka, paced) = (Kafka::real(), Receiver::always(200));
    let site = (kafka.site())
        .with_endpoint("capped", &capped.url(), "concurrency = 3")
        .with_endpoint("paced", &paced.url(), "rate_limit = \"600/m\"");
    let hook = site.start(&["run"]);
    (0..31).for_each(|issue| drop(post(&hook, issue)));
    with_status(&kafka, "capped", "completed", 31);
    assert_eq!(MOST.load(SeqCst), 3);
    let completed = with_status(&kafka, "paced", "completed", 31);
    let time = |r: &Value| {
        r["attempt"]["timestamp"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
    };
    let times = || completed.iter().map(time);
    assert!(
        times()
            .max()
            .unwrap()
            .duration_since(times().min().unwrap())
            .as_millis()
            > 2700
    );
    assert_eq!((capped.ids().len(), paced.ids().len()), (31, 31));
}
