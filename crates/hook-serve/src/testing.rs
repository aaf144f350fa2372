//! Drives the real router, with a fixed clock and a sink that keeps what it is given.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use axum::body::Body;
use http::HeaderMap;
use http_body_util::BodyExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use relay_core::record::Record;
use serde_json::Value;
use tower::ServiceExt;

use crate::{
    Draft, Payload, Registry, Source, SourceHandler, Sources,
    gateway::{Gateway, Sink},
    listener::Services,
    reply::Rejection,
};

mod vectors;

pub use vectors::check_vectors;

pub const PUBLIC_URL: &str = "https://gateway.example";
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
    pub setup_dir: tempfile::TempDir,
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
    source_of(
        provider,
        Registry::built_in().get(provider).unwrap().clone(),
        secrets,
    )
}

pub fn source_of(name: &str, handler: Arc<dyn SourceHandler>, secrets: &[&str]) -> Source {
    let mut source = Source::new(name, handler);
    for secret in secrets {
        source.secrets.add(&*source.handler, secret).unwrap();
    }
    source
}

impl Harness {
    pub fn new(sources: impl IntoIterator<Item = Source>) -> Self {
        let mut sources = Sources::new(sources, MAX_BODY);
        sources.public_url = Some(PUBLIC_URL.to_owned());
        Self::at(sources, Timestamp::from_second(1_800_000_000).unwrap())
    }

    pub fn with_secret(provider: &str, secret: &str) -> Self {
        Self::new([source(provider, &[secret])])
    }

    fn at(mut sources: Sources, now: Timestamp) -> Self {
        let setup_dir = tempfile::tempdir().unwrap();
        sources.setup_dir = Some(setup_dir.path().to_owned());
        Self {
            setup_dir,
            gateway: Gateway::new(sources, MemorySink::default(), move || now),
            now,
        }
    }

    fn handler(&self, source: &str) -> Arc<dyn SourceHandler> {
        self.gateway
            .sources
            .load()
            .get(source)
            .unwrap()
            .handler
            .clone()
    }

    pub fn sample(&self, source: &str, secret: &str) -> Draft {
        self.signed(source, secret, self.handler(source).sample(self.now))
    }

    pub fn signed(&self, source: &str, secret: &str, mut draft: Draft) -> Draft {
        if draft.url.is_empty() {
            draft.url = format!("{PUBLIC_URL}/webhook/{source}");
        }
        draft.event.get_or_insert("example".to_owned());
        self.handler(source)
            .sign(secret, &mut draft, self.now)
            .unwrap();
        draft
    }

    /// The sample, signed as `hook dev` would have it.
    pub fn sample_of(&self, source: &str, generated: &crate::Generated) -> Draft {
        let draft = Draft {
            private_key: generated.private_key.clone(),
            ..self.handler(source).sample(self.now)
        };
        self.signed(source, &generated.secret, draft)
    }

    pub async fn post(&self, path: &str, draft: &Draft) -> Answer {
        self.send("POST", path, draft).await
    }

    pub async fn send(&self, method: &str, path: &str, draft: &Draft) -> Answer {
        let request = http::Request::builder().method(method).uri(path);
        let mut request = request.body(Body::from(draft.body.clone())).unwrap();
        *request.headers_mut() = draft.headers.clone();
        let (head, body) = self
            .gateway
            .routes(axum::Router::new())
            .for_peer([192, 0, 2, 1].into())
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

pub fn form(body: &str) -> Draft {
    Draft::of_type(relay_core::payload::form::URL_ENCODED, body)
}

/// The same request with a part of its body changed.
pub fn replaced(draft: &Draft, old: &str, new: &str) -> Draft {
    let body = str::from_utf8(&draft.body).unwrap();
    assert!(body.contains(old), "{old} is not in {body}");
    Draft {
        body: body.replace(old, new).into(),
        ..draft.clone()
    }
}
