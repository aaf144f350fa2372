//! `hook serve` against a broker that fails on cue.

use std::{
    thread,
    time::{Duration, Instant},
};

use rdkafka::{
    mocking::MockCluster,
    producer::DefaultProducerContext,
    types::{RDKafkaApiKey, RDKafkaRespErr},
};

use crate::common::{Kafka, Running, Webhook, http::open, kafka::ids, noise, wait_for, wait_until};

const WAITING: &str = "hook_spool_records ";
const SPOOLED: &str = "hook_spooled_records_total";

fn broker() -> (MockCluster<'static, DefaultProducerContext>, Kafka) {
    let mock = MockCluster::new(1).unwrap();
    for topic in ["webhooks.github", "webhooks.dlq"] {
        mock.create_topic(topic, 1, 1).unwrap();
    }
    let kafka = Kafka::at(&mock.bootstrap_servers());
    (mock, kafka)
}

/// Taking the mock broker down would make it bind its port again, and abort if a process that
/// another test is starting still holds the old socket.
fn begin_outage(mock: &MockCluster<'_, DefaultProducerContext>) {
    let error = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS;
    mock.request_errors(RDKafkaApiKey::Produce, &[error; 2000]);
}

/// Posts events until one goes straight to Kafka, and returns their ids.
fn post_until_direct(hook: &Running) -> Vec<String> {
    let mut posted = Vec::new();
    wait_until("a direct write", || {
        let spooled = hook.metric(SPOOLED);
        posted.push(Webhook::about(1, "edited").accepted_by(hook.ingress()));
        hook.metric(SPOOLED) == spooled
    });
    posted
}

/// A write that timed out may still have landed.
fn first_copies(kafka: &Kafka) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    ids(&kafka.read("github"))
        .into_iter()
        .filter(|id| seen.insert(id.clone()))
        .collect()
}

#[test]
fn an_outage_and_a_crash_lose_nothing_and_keep_the_order() {
    let (mock, kafka) = broker();
    let site = kafka.site();
    let hook = site.start(&["serve"]);
    let mut posted = post_until_direct(&hook);

    begin_outage(&mock);
    let started = Instant::now();
    posted.extend((0..60).map(|_| Webhook::about(1, "edited").accepted_by(hook.ingress())));
    assert!(
        started.elapsed() < 60 * Duration::from_millis(500),
        "every request waited for Kafka"
    );
    assert_eq!(Webhook::new("not json").post(hook.ingress()).status, 400);
    assert!(
        site.run(&["serve"])
            .stderr
            .contains("another process is using the spool")
    );
    drop(hook);

    let hook = site.start(&["serve"]);
    assert_eq!(hook.metric(WAITING), 61.0);
    posted.push(Webhook::about(1, "edited").accepted_by(hook.ingress()));
    mock.clear_request_errors(RDKafkaApiKey::Produce);
    posted.extend(post_until_direct(&hook));
    hook.wait_for_metric(WAITING, 0.0);
    assert_eq!(first_copies(&kafka), posted);
    assert_eq!(kafka.read("dlq")[0].value(), b"not json");
}

#[test]
fn a_sender_that_hangs_up_while_kafka_is_slow_strands_nothing() {
    let (mock, kafka) = broker();
    let site = kafka.site();
    let hook = site.start(&["serve"]);
    let mut posted = post_until_direct(&hook);
    mock.broker_round_trip_time(1, Duration::from_secs(2))
        .unwrap();
    let webhook = Webhook::about(1, "closed");
    drop(open(hook.ingress(), &webhook.bytes()));
    assert_eq!(webhook.post(hook.ingress()).status, 200);
    posted.push(webhook.id());
    mock.broker_round_trip_time(1, Duration::ZERO).unwrap();
    hook.wait_for_metric(WAITING, 0.0);
    assert_eq!(first_copies(&kafka), posted);
}

#[test]
fn many_senders_need_no_spool_when_kafka_is_far_away() {
    let (mock, kafka) = broker();
    let site = kafka.site();
    let hook = site.start(&["serve"]);
    post_until_direct(&hook);
    mock.broker_round_trip_time(1, Duration::from_millis(20))
        .unwrap();
    let (ingress, mut senders) = (hook.ingress(), vec![Vec::new(); 40]);
    wait_until("a round without the spool", || {
        let spooled = hook.metric(SPOOLED);
        thread::scope(|scope| {
            for (issue, posted) in (1..).zip(&mut senders) {
                let post = move |_| Webhook::about(issue, "edited").accepted_by(ingress);
                scope.spawn(move || posted.extend((0..10).map(post)));
            }
        });
        hook.metric(SPOOLED) == spooled
    });
    mock.broker_round_trip_time(1, Duration::ZERO).unwrap();
    hook.wait_for_metric(WAITING, 0.0);
    let stored = first_copies(&kafka);
    assert!(senders.iter().flatten().all(|id| stored.contains(id)));
}

#[test]
fn a_full_spool_refuses_and_then_recovers_unaided() {
    let (mock, kafka) = broker();
    begin_outage(&mock);
    let site = kafka.site().with("HOOK_SERVE__SPOOL_MAX", "100KiB");
    let hook = site.start(&["serve"]);
    let mut posted = Vec::new();
    let (refused, reply) = wait_for("a refusal", || {
        let webhook = Webhook::new(format!("[\"{}\"]", noise(30_000)));
        let reply = webhook.post(hook.ingress());
        posted.push(webhook.id());
        (reply.status != 200).then_some((webhook, reply))
    });
    assert!(
        reply.status == 503 && reply.head.contains("retry-after") && posted.len() == 4,
        "{reply:?}"
    );
    assert!(!hook.is_ready());

    mock.clear_request_errors(RDKafkaApiKey::Produce);
    wait_until("readiness", || hook.is_ready());
    refused.accepted_by(hook.ingress());
    hook.wait_for_metric(WAITING, 0.0);
    assert_eq!(first_copies(&kafka), posted);
}

#[cfg(target_os = "linux")]
#[test]
fn a_disk_that_takes_no_more_refuses_and_then_recovers_unaided() {
    let (mock, kafka) = broker();
    begin_outage(&mock);
    let site = kafka.site();
    // A limit on file size makes writes fail as a full disk does, once its signal is ignored.
    let mut command = std::process::Command::new("/bin/sh");
    command.args([
        "-c",
        "trap '' XFSZ; exec \"$0\" serve",
        env!("CARGO_BIN_EXE_hook"),
    ]);
    command
        .current_dir(&site.directory)
        .env_clear()
        .envs(&site.variables);
    let hook = site.start_command(command);
    let limit = |bytes| {
        rlimit::prlimit(
            hook.id() as i32,
            rlimit::Resource::FSIZE,
            Some((bytes, rlimit::INFINITY)),
            None,
        )
        .unwrap()
    };

    let mut posted = vec![Webhook::about(1, "opened").accepted_by(hook.ingress())];
    limit(200_000);
    let large = Webhook::new(format!("[\"{}\"]", noise(400_000)));
    assert_eq!(large.post(hook.ingress()).status, 503);
    assert!(!hook.is_ready());
    limit(rlimit::INFINITY);
    wait_until("readiness", || hook.is_ready());
    posted.push(large.accepted_by(hook.ingress()));
    mock.clear_request_errors(RDKafkaApiKey::Produce);
    hook.wait_for_metric(WAITING, 0.0);
    assert_eq!(first_copies(&kafka), posted);
}

#[test]
fn records_without_permission_wait_and_then_drain() {
    let (mock, kafka) = broker();
    let site = kafka.site();
    let hook = site.start(&["serve"]);
    let mut posted = post_until_direct(&hook);
    mock.request_errors(
        RDKafkaApiKey::Produce,
        &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED; 500],
    );
    posted.push(Webhook::about(1, "closed").accepted_by(hook.ingress()));
    hook.wait_for_metric("hook_spool_refused_records", 1.0);
    assert!(hook.is_ready() && site.run(&["check"]).stdout.contains("no permission"));

    mock.clear_request_errors(RDKafkaApiKey::Produce);
    hook.wait_for_metric("hook_spool_refused_records", 0.0);
    assert_eq!(first_copies(&kafka), posted);
}

#[test]
fn a_producer_is_replaced_after_a_fatal_error() {
    let (mock, kafka) = broker();
    let site = kafka.site();
    let hook = site.start(&["serve"]);
    let mut posted = post_until_direct(&hook);
    mock.request_errors(
        RDKafkaApiKey::Produce,
        &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER],
    );
    posted.extend(post_until_direct(&hook));
    hook.wait_for_log("replacing the Kafka producer");
    assert_eq!(first_copies(&kafka), posted);
}
