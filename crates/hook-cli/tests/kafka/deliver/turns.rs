//! Which of an endpoint's waiting deliveries goes next.

use std::{thread, time::Duration};

use super::*;
use crate::common::{
    receiver::{Received, Receiver, status},
    wait_until,
};

fn is_poison(request: &Received) -> bool {
    request.json()["data"]["action"] == "poison"
}

#[test]
fn a_due_retry_does_not_wait_for_the_backlog_of_any_partition() {
    let kafka = Kafka::real();
    let receiver = Receiver::new(|r| {
        thread::sleep(Duration::from_millis(200));
        status(if is_poison(r) && r.copy == 1 {
            500
        } else {
            200
        })
    });
    let site =
        kafka
            .site()
            .with_endpoint("app", &receiver.url(), "concurrency = 1\nretry = [\"1s\"]");
    let hook = site.start(&["run"]);
    post(&hook, 0);
    let partition = rdkafka::Message::partition(&kafka.expect("core", 1)[0].0);
    // Each issue keeps to one partition.
    let issue = (1..)
        .find(|issue| {
            let probe = post(&hook, *issue);
            let core = kafka.expect("core", 1 + *issue as usize);
            core.iter()
                .any(|r| r.id() == probe && rdkafka::Message::partition(&r.0) != partition)
        })
        .unwrap();

    let id = Webhook::about(0, "poison").accepted_by(hook.ingress());
    let copies = || receiver.ids().iter().filter(|other| **other == id).count();
    wait_until("the first attempt", || copies() == 1);
    (0..140).for_each(|n| drop(post(&hook, issue * (n % 2))));
    wait_until("the retry", || copies() == 2);
    let overtaken_by = receiver
        .ids()
        .iter()
        .rposition(|other| *other == id)
        .unwrap();
    assert!(overtaken_by < 40, "{overtaken_by}");
}

#[test]
fn poison_events_do_not_keep_the_breaker_open() {
    let kafka = Kafka::real();
    let receiver = Receiver::new(|r| status(if is_poison(r) { 500 } else { 200 }));
    let settings =
        "retry = [\"1ms\"]\nmax_attempts = 1000\nbreaker_threshold = 12\nbreaker_cooldown = \"1s\"";
    let site = kafka.site().with_endpoint("app", &receiver.url(), settings);
    let hook = site.start(&["run"]);
    for _ in 0..12 {
        Webhook::about(1, "poison").accepted_by(hook.ingress());
    }
    hook.wait_for_metric("hook_deliver_breaker_open", 1.0);
    // Twelve doubling waits for the earlier ones would take minutes.
    post(&hook, 1);
    with_status(&kafka, "app", "completed", 1);
}

#[test]
fn order_that_is_turned_on_holds_for_the_backlog() {
    let (kafka, receiver) = (Kafka::real(), Receiver::always(503));
    let site = |more| {
        let settings = format!("retry = [\"100ms\"]\nmax_attempts = 1000\n{more}");
        kafka
            .site()
            .with_endpoint("app", &receiver.url(), &settings)
    };
    let (unordered, ordered) = (site(""), site("ordered = true"));
    let hook = unordered.start(&["run"]);
    let ids = [1, 1, 1].map(|issue| post(&hook, issue));
    hook.wait_for_metric("hook_deliver_pending", 3.0);
    hook.stop();

    let before = receiver.ids().len();
    let _hook = ordered.start(&["deliver"]);
    receiver.wait_for(before + 4);
    receiver.answer(|_| status(200));
    with_status(&kafka, "app", "completed", 3);
    let mut since = receiver.ids().split_off(before);
    since.dedup();
    assert_eq!(since, ids);
}
