//! Tests of the real binary against a real Kafka, at `KAFKA_BROKERS`.

#[path = "../common/mod.rs"]
mod common;

mod admin;
mod dedup;
mod deliver;
mod ingress;
mod relay;
mod ways;

/// An envelope as another producer might write it, `seconds` into 2027.
fn envelope(name: &str, entity: Option<&str>, seconds: i64) -> String {
    let timestamp = jiff::Timestamp::from_second(1_798_761_600 + seconds).unwrap();
    let envelope = serde_json::json!({
        "id": name, "version": 1, "source": "github", "type": "push", "timestamp": timestamp,
        "dedup_key": format!("github:{name}"), "cooldown_key": entity, "headers": {}, "data": {},
    });
    envelope.to_string()
}
