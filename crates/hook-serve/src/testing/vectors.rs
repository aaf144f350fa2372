//! Runs the cases in `vectors/` through the router.

use std::{collections::BTreeMap, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{Answer, Harness, MAX_BODY, source};
use crate::{Draft, Sources};

#[derive(Deserialize)]
struct Vector {
    name: String,
    secret: String,
    verify_token: Option<String>,
    url: String,
    now: i64,
    tolerance_seconds: Option<u64>,
    method: String,
    headers: BTreeMap<String, String>,
    body_base64: String,
    expect: Expectation,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expectation {
    verdict: String,
    event_type: Option<String>,
    event_id: Option<String>,
    events: Option<Vec<Event>>,
    reply: Option<Reply>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Event {
    event_type: String,
    event_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reply {
    status: u16,
    content_type: Option<String>,
    body: Option<String>,
    json: Option<Value>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
}

impl Reply {
    fn check(&self, answer: &Answer, name: &str) {
        assert_eq!(answer.status, self.status, "{name}");
        let content_type = self
            .content_type
            .iter()
            .map(|value| ("content-type", value));
        for (header, value) in content_type.chain(
            self.headers
                .iter()
                .map(|(header, value)| (&**header, value)),
        ) {
            assert_eq!(answer.headers[header], **value, "{name}");
        }
        self.body
            .iter()
            .for_each(|body| assert_eq!(answer.text, *body, "{name}"));
        self.json
            .iter()
            .for_each(|json| assert_eq!(answer.json(), *json, "{name}"));
    }
}

/// What hook adds to a provider's id, where that alone can recur.
fn id_suffix(provider: &str, data: &Value, body: &[u8]) -> String {
    match provider {
        "mailgun" if data["event-data"].is_object() => {
            format!(":{}", data["event-data"]["timestamp"])
        }
        "telegram" => format!(":{}", relay_core::keys::sha256_hex(body.trim_ascii())),
        "zendesk" => format!(
            "/{}/{}",
            data["time"].as_str().unwrap(),
            relay_core::keys::sha256_hex(body.trim_ascii())
        ),
        _ => String::new(),
    }
}

fn read(provider: &str) -> Vec<Vector> {
    let path = format!("{}/vectors/{provider}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(&path).expect(&path)).unwrap()
}

/// Runs every case in `vectors/<provider>.json`.
pub async fn check_vectors(provider: &str) {
    let vectors = read(provider);
    assert!(!vectors.is_empty());
    for vector in vectors {
        let (name, expect) = (&vector.name, vector.expect);
        let mut source = source(provider, &[&vector.secret]);
        source
            .secrets
            .set_verify_token(&vector.verify_token.unwrap_or_default());
        assert_eq!(
            source
                .tolerance
                .filter(|tolerance| *tolerance != Duration::MAX),
            vector.tolerance_seconds.map(Duration::from_secs),
            "{name}"
        );
        let url: http::Uri = vector.url.parse().unwrap();
        let mut sources = Sources::new([source], MAX_BODY);
        sources.public_url = Some(format!("https://{}", url.authority().unwrap()));
        let harness = Harness::at(sources, Timestamp::from_second(vector.now).unwrap());
        let mut draft = Draft {
            body: BASE64_STANDARD.decode(vector.body_base64).unwrap(),
            ..Draft::default()
        };
        for (name, value) in &vector.headers {
            draft.default_header(name, value).unwrap();
        }

        let answer = harness
            .send(
                &vector.method,
                url.path_and_query().unwrap().as_str(),
                &draft,
            )
            .await;
        let lone = expect.event_type.map(|event_type| Event {
            event_type,
            event_id: expect.event_id,
        });
        let events = expect.events.unwrap_or(Vec::from_iter(lone));
        let success = expect.reply.as_ref().map_or(200, |reply| reply.status);
        let expected = match expect.verdict.as_str() {
            "accept" => (success, events.len().max(1), 0),
            "handshake" => (success, 0, 0),
            "unauthorized" => (401, 0, 0),
            "bad_request" => (400, 0, 1),
            other => panic!("{name}: unknown verdict {other}"),
        };
        let envelopes = harness.envelopes(provider);
        let found = (answer.status, envelopes.len(), harness.stored("dlq").len());
        assert_eq!(found, expected, "{name}: {}", answer.text);
        expect
            .reply
            .iter()
            .for_each(|reply| reply.check(&answer, name));
        for (envelope, event) in envelopes.iter().zip(events) {
            assert_eq!(envelope["type"], event.event_type, "{name}");
            if let Some(id) = event.event_id {
                let suffix = id_suffix(provider, &envelope["data"], &draft.body);
                assert_eq!(
                    envelope["dedup_key"],
                    format!("{provider}:{id}{suffix}"),
                    "{name}"
                );
            }
        }
    }
}

#[test]
fn every_provider_has_vectors_and_every_file_a_provider() {
    let registry = crate::Registry::built_in();
    assert!(registry.names().all(|name| !read(name).is_empty()));
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/vectors")).unwrap();
    assert_eq!(files.count(), registry.names().count());
}
