//! Crashes, wiped disks and rebalances.

use std::collections::BTreeSet;

use super::*;
use crate::common::{
    receiver::{Receiver, SILENCE, status},
    wait_until,
};

#[test]
fn a_crash_in_mid_attempt_with_a_wiped_disk_resets_no_count() {
    let kafka = Kafka::real();
    let receiver = Receiver::new(|r| if r.copy == 2 { SILENCE } else { status(500) });
    let site = kafka
        .site()
        .with_endpoint("app", &receiver.url(), "retry = [\"100ms\", \"1h\"]");
    let hook = site.start(&["run"]);
    let id = post(&hook, 1);
    receiver.wait_for(2);
    drop(hook);

    let replica = site.replica();
    let _hook = replica.start(&["deliver"]);
    assert_eq!(
        with_status(&kafka, "app", "failed", 1)[0]["failure"],
        "exhausted"
    );
    assert_eq!(
        attempts(&kafka, "app"),
        ["1 server", "2 interrupted", "3 server"]
    );
    assert_eq!(receiver.ids(), [&*id; 3]);
}

#[test]
fn replicas_share_the_work_and_each_delivery_ends_once_through_a_kill() {
    let kafka = Kafka::real();
    let flaky = Receiver::new(|r| status(if r.copy == 1 { 500 } else { 200 }));
    let hanging = Receiver::new(|_| SILENCE);
    let site = (kafka.site())
        .with_endpoint(
            "flaky",
            &flaky.url(),
            "retry = [\"300ms\"]\nmax_attempts = 9\nbreaker_threshold = 0",
        )
        .with_endpoint("hanging", &hanging.url(), "timeout = \"1h\"");
    let (hook, replica) = (site.start(&["run"]), site.replica());
    let second = replica.start(&["deliver"]);
    let mut sent = BTreeSet::new();
    wait_until("both replicas to deliver", || {
        sent.insert(post(&hook, sent.len() as u32));
        [&hook, &second]
            .iter()
            .all(|hook| hook.metric("hook_deliver_attempts_total") > 20.0)
    });
    drop(second);
    sent.extend((0..20).map(|issue| post(&hook, issue)));

    let completed = with_status(&kafka, "flaky", "completed", sent.len());
    let ids = completed
        .iter()
        .map(|r| r["event_id"].as_str().unwrap().to_owned());
    assert_eq!(BTreeSet::from_iter(ids), sent);
    hook.wait_for_metric(
        "hook_deliver_pending{endpoint=\"hanging\"}",
        sent.len() as f64,
    );
    // One body for both endpoints.
    let state = kafka.read("sys.deliver");
    assert_eq!(
        state.iter().filter(|r| r.value().starts_with(b"{")).count(),
        sent.len()
    );
    hook.stop();
}

#[test]
fn what_was_spooled_before_kafka_knew_the_endpoint_reaches_it() {
    let (kafka, receiver) = (Kafka::real(), Receiver::always(200));
    let site = kafka.site().with_endpoint("app", &receiver.url(), "");
    let site = site.with("KAFKA_BROKERS", "127.0.0.1:1");
    let id = post(&site.start(&["run"]), 1);
    let site = site.with("KAFKA_BROKERS", &kafka.brokers);
    let _hook = site.start(&["run"]);
    assert_eq!(receiver.wait_for(1)[0].id(), id);
}
