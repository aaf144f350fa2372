//! Drives the real router, with a fixed clock and a sink that keeps what it is given.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::body::Body;
use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderMap;
use http_body_util::BodyExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use relay_core::record::Record;
use serde::Deserialize;
use serde_json::Value;
use tower::ServiceExt;

use crate::{
    Draft, Payload, Registry, Source, SourceHandler, Sources,
    gateway::{Gateway, Peer, Sink},
    reply::Rejection,
};

pub const MAX_BODY: usize = 1 << 20;

#[derive(Default)]
pub struct MemorySink {
    pub records: Mutex<Vec<(String, Record)>>,
    pub failing: AtomicBool,
}

impl Sink for MemorySink {
    async fn store(&self, name: &str, records: Vec<Record>) -> Result<(), Rejection> {
        let failing = self.failing.swap(false, SeqCst);
        tokio::task::yield_now().await;
        if failing {
            return Err(Rejection::NotStored);
        }
        self.records
            .lock()
            .extend(records.into_iter().map(|record| (name.to_owned(), record)));
        Ok(())
    }
}

pub struct Harness {
    pub gateway: Arc<Gateway<MemorySink>>,
    pub now: Timestamp,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }
}

pub fn source(provider: &str, secrets: &[&str]) -> Source {
    let mut source = Source::new(
        provider,
        Registry::built_in().get(provider).unwrap().clone(),
    );
    for secret in secrets {
        source.secrets.add(&*source.handler, secret).unwrap();
    }
    source
}

impl Harness {
    pub fn new(sources: impl IntoIterator<Item = Source>) -> Self {
        Self::at(
            Sources::new(sources, MAX_BODY),
            Timestamp::from_second(1_800_000_000).unwrap(),
        )
    }

    pub fn with_secret(provider: &str, secret: &str) -> Self {
        Self::new([source(provider, &[secret])])
    }

    fn at(sources: Sources, now: Timestamp) -> Self {
        Self {
            gateway: Gateway::new(sources, MemorySink::default(), move || now),
            now,
        }
    }

    pub async fn post(&self, path: &str, draft: &Draft) -> Answer {
        self.send("POST", path, draft).await
    }

    pub async fn send(&self, method: &str, path: &str, draft: &Draft) -> Answer {
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .extension(Peer([192, 0, 2, 1].into()));
        let mut request = request.body(Body::from(draft.body.clone())).unwrap();
        *request.headers_mut() = draft.headers.clone();
        let (head, body) = self
            .gateway
            .router()
            .oneshot(request)
            .await
            .unwrap()
            .into_parts();
        let text = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
        Answer {
            status: head.status.as_u16(),
            headers: head.headers,
            text,
        }
    }

    /// The records stored under a source's name, or under `dlq`.
    pub fn stored(&self, name: &str) -> Vec<Record> {
        let records = self.gateway.sink.records.lock();
        records
            .iter()
            .filter(|(to, _)| to == name)
            .map(|(_, record)| record.clone())
            .collect()
    }

    pub fn envelopes(&self, source: &str) -> Vec<Value> {
        self.stored(source)
            .iter()
            .map(|record| serde_json::from_slice(record.value.as_ref().unwrap()).unwrap())
            .collect()
    }
}

pub fn entity_of(handler: &dyn SourceHandler, json: &str) -> Option<String> {
    handler.cooldown_key(&Payload::from_json(json.as_bytes()).unwrap())
}

#[derive(Deserialize)]
struct Vector {
    name: String,
    secret: String,
    url: String,
    now: i64,
    tolerance_seconds: Option<u64>,
    method: String,
    headers: BTreeMap<String, String>,
    body_base64: String,
    expect: Expectation,
}

#[derive(Deserialize)]
struct Expectation {
    verdict: String,
    event_type: Option<String>,
    event_id: Option<String>,
}

/// Runs every case in `vectors/<provider>.json`.
pub async fn check_vectors(provider: &str) {
    let path = format!("{}/vectors/{provider}.json", env!("CARGO_MANIFEST_DIR"));
    let vectors: Vec<Vector> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert!(!vectors.is_empty());
    for Vector {
        name,
        secret,
        url,
        now,
        tolerance_seconds,
        method,
        headers,
        body_base64,
        expect,
    } in vectors
    {
        let source = source(provider, &[&secret]);
        assert_eq!(
            source.tolerance,
            tolerance_seconds.map(Duration::from_secs),
            "{name}"
        );
        let url: http::Uri = url.parse().unwrap();
        let mut sources = Sources::new([source], MAX_BODY);
        sources.public_url = Some(format!("https://{}", url.authority().unwrap()));
        let harness = Harness::at(sources, Timestamp::from_second(now).unwrap());
        let mut draft = Draft {
            body: BASE64_STANDARD.decode(body_base64).unwrap(),
            ..Draft::default()
        };
        headers
            .iter()
            .for_each(|(name, value)| draft.default_header(name, value).unwrap());

        let answer = harness
            .send(&method, url.path_and_query().unwrap().as_str(), &draft)
            .await;
        let envelopes = harness.envelopes(provider);
        let found = (answer.status, envelopes.len(), harness.stored("dlq").len());
        match expect.verdict.as_str() {
            "accept" => {
                assert_eq!(found, (200, 1, 0), "{name}: {}", answer.text);
                assert_eq!(envelopes[0]["type"], expect.event_type.unwrap(), "{name}");
                assert_eq!(
                    envelopes[0]["dedup_key"],
                    format!("{provider}:{}", expect.event_id.unwrap()),
                    "{name}"
                );
            }
            "unauthorized" => assert_eq!(found, (401, 0, 0), "{name}"),
            "bad_request" => assert_eq!(found, (400, 0, 1), "{name}"),
            other => panic!("{name}: unknown verdict {other}"),
        }
    }
}
