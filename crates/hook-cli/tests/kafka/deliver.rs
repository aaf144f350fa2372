//! Delivery, from a signed request to the endpoint and the records that it leaves.

use serde_json::Value;

use crate::common::{Kafka, Running, Webhook, wait_for};

mod catalog;
mod durability;
mod replay;
mod requests;
mod retries;
mod turns;

const SECRET_KEY: &str = "the secret key of the tests";

fn post(hook: &Running, issue: u32) -> String {
    Webhook::about(issue, "opened").accepted_by(hook.ingress())
}

/// The records of one endpoint, in order for each event.
fn records(kafka: &Kafka, endpoint: &str) -> Vec<Value> {
    let all = kafka.read("sys.attempts").into_iter().map(|r| r.json());
    all.filter(|record| record["endpoint"] == endpoint)
        .collect()
}

/// Waits until that many records have the status, and returns them.
#[track_caller]
fn with_status(kafka: &Kafka, endpoint: &str, status: &str, count: usize) -> Vec<Value> {
    let found = wait_for(&format!("{count} {status} at {endpoint}"), || {
        let mut found = records(kafka, endpoint);
        found.retain(|record| record["status"] == status);
        (found.len() >= count).then_some(found)
    });
    assert_eq!(found.len(), count, "{found:#?}");
    found
}

/// Each attempt as its number and outcome.
fn attempts(kafka: &Kafka, endpoint: &str) -> Vec<String> {
    let summary = |record: &Value| {
        let attempt = &record["attempt"];
        Some(format!(
            "{} {}",
            attempt["number"],
            attempt["outcome"].as_str()?
        ))
    };
    records(kafka, endpoint)
        .iter()
        .filter_map(summary)
        .collect()
}

#[track_caller]
fn assert_nowhere(kafka: &Kafka, log: &str, secrets: &[&str]) {
    let topics = "dlq sys.attempts sys.alerts sys.deliver sys.endpoints sys.health sys.replays sys.replay-queue";
    let mut text = log.to_owned();
    for record in topics.split(' ').flat_map(|topic| kafka.read(topic)) {
        let key = rdkafka::Message::key(&record.0).unwrap_or_default();
        text += &String::from_utf8_lossy(&[key, record.value()].concat());
        text.extend(
            ["hook_dead_letter", "hook_endpoint"]
                .iter()
                .flat_map(|name| record.header(name)),
        );
    }
    for secret in secrets {
        assert!(!text.contains(secret), "{secret} has leaked");
    }
}
