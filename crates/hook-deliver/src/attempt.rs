//! One signed POST, and what came of it.

use std::{
    error::Error as _,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use http::{StatusCode, header};
use jiff::Timestamp;
use relay_core::{
    envelope::StoredEnvelope,
    keys::sha256_hex,
    trace::{Kind, Span, TRACEPARENT},
};
use reqwest::{Client, ClientBuilder, Response, redirect};
use tokio::time::{Instant, timeout_at};

use crate::{
    Endpoint, Error, Settings,
    endpoint::Target,
    guard::{Blocked, Guard},
    link::{self, Place},
    new_id, now,
    pending::Pending,
    records::{Attempt, Outcome, own_event},
    retry::retry_after,
    scrub::without_credentials,
};

const MAX_REPLY_READ: usize = 4096;
/// The status has decided by then, and a slow body must not hold a slot for the whole timeout.
const REPLY_WAIT: Duration = Duration::from_secs(1);
/// Below the 5 s after which Node.js and others close an idle connection, perhaps under a request.
const IDLE_CONNECTION: Duration = Duration::from_secs(4);
/// hyper shares it among a name's addresses; with none, a silent first address hides the others.
/// It also ends the handshakes that the pool carries on after their request has gone another way.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// An envelope on its way, shared by the endpoints that get it.
pub(crate) struct Body {
    pub event_id: String,
    traceparent: Option<String>,
    pub bytes: Bytes,
    /// Where a `data_url` finds it.
    pub places: Vec<Place>,
    sha256: OnceLock<String>,
}

impl Body {
    pub fn new(of: &Pending, bytes: Bytes, places: Vec<Place>) -> Self {
        Self {
            event_id: of.event_id.clone(),
            traceparent: of.traceparent.clone(),
            bytes,
            places,
            sha256: OnceLock::new(),
        }
    }
}

/// An attempt as it is known before its end.
pub(crate) fn begin(number: u32, timestamp: Timestamp) -> Attempt {
    Attempt {
        id: new_id("att"),
        number,
        timestamp,
        duration_ms: 0,
        payload_sha256: None,
        key_version: None,
        outcome: Outcome::Interrupted,
        http_status: None,
        reply: None,
        error: None,
    }
}

/// Makes attempts.
pub struct Sender {
    settings: Arc<Settings>,
    guard: Guard,
    /// Unguarded and guarded. Each loads the system's certificates, so it is made when needed.
    clients: [OnceLock<Client>; 2],
}

type NoReply = (Outcome, String);

impl Sender {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self {
            guard: Guard::new(&settings.allow_networks),
            clients: Default::default(),
            settings,
        }
    }

    /// Sends a `hook:test` event once, paused or not. Nothing is stored.
    pub async fn test(&self, endpoint: &Endpoint) -> Result<Attempt, Error> {
        let data = serde_json::json!({"endpoint": endpoint.name()});
        let bytes = own_event("test", &data, now()).value.unwrap_or_default();
        let event = StoredEnvelope::parse(&bytes).expect("it was just made");
        self.once(endpoint, &event.id, bytes.clone()).await
    }

    /// Sends an envelope once, whatever the endpoint subscribes to. Nothing is stored.
    pub async fn once(
        &self,
        endpoint: &Endpoint,
        event_id: &str,
        envelope: Bytes,
    ) -> Result<Attempt, Error> {
        let target = endpoint.target.as_ref();
        let target = target.ok_or_else(|| Error::Undecryptable(endpoint.name().to_owned()))?;
        let pending = Pending {
            event_id: event_id.to_owned(),
            ..Pending::default()
        };
        let body = Body::new(&pending, envelope, Vec::new());
        Ok(self.attempt(endpoint, target, &body, 1).await.0)
    }

    /// Returns the record, and the wait that `Retry-After` asked for.
    pub(crate) async fn attempt(
        &self,
        endpoint: &Endpoint,
        target: &Target,
        body: &Body,
        number: u32,
    ) -> (Attempt, Option<Duration>) {
        let (started, mut attempt) = (Instant::now(), begin(number, now()));
        let parent = || body.traceparent.as_deref().map(str::as_bytes);
        let span = Span::start("deliver", Kind::Client, attempt.timestamp, parent);
        let short = link::shorten(&self.settings, endpoint.options(), body, attempt.timestamp);
        attempt.key_version = Some(target.signer.version.clone());
        attempt.payload_sha256 = Some(match &short {
            Some(bytes) => sha256_hex(bytes),
            None => body.sha256.get_or_init(|| sha256_hex(&body.bytes)).clone(),
        });
        let bytes = short.unwrap_or_else(|| body.bytes.clone());
        let timeout = endpoint.options().timeout;
        let deadline = started + timeout.unsigned_abs();
        let post = self.post(
            target,
            &body.event_id,
            bytes,
            attempt.timestamp,
            span.as_ref(),
        );
        let timed_out = |_| Err((Outcome::Timeout, format!("no reply within {timeout:#}")));
        let mut asked = None;
        match timeout_at(deadline, post).await.unwrap_or_else(timed_out) {
            Ok(response) => {
                attempt.outcome = outcome_of(response.status());
                attempt.http_status = Some(response.status().as_u16());
                asked = (response.headers().get(header::RETRY_AFTER))
                    .and_then(|value| retry_after(value.to_str().ok()?, Timestamp::now()));
                let reply = read_start(response, deadline.min(Instant::now() + REPLY_WAIT)).await;
                attempt.reply = Some(without_credentials(&reply, target));
            }
            Err((outcome, error)) => {
                attempt.outcome = outcome;
                attempt.error = Some(without_credentials(error.as_bytes(), target));
            }
        }
        attempt.duration_ms = started.elapsed().as_millis() as u64;
        if let Some(span) = span {
            describe(&span, endpoint, body, &attempt);
        }
        (attempt, asked)
    }

    async fn post(
        &self,
        target: &Target,
        event_id: &str,
        body: Bytes,
        now: Timestamp,
        span: Option<&Span>,
    ) -> Result<Response, NoReply> {
        if target.guarded {
            let checked = self.guard.check_literal(&target.url);
            checked.map_err(|blocked| (Outcome::Blocked, blocked.to_string()))?;
        }
        let mut request = (self.client(target.guarded).map_err(classify)?)
            .post(target.url.clone())
            .header(header::CONTENT_TYPE, "application/json")
            .headers(target.headers.clone());
        for (name, value) in target.signer.headers(event_id, now, &body) {
            request = request.header(name, value);
        }
        if let Some(span) = span {
            request = request.header(TRACEPARENT, span.traceparent());
        }
        request.body(body).send().await.map_err(classify)
    }

    fn client(&self, guarded: bool) -> reqwest::Result<&Client> {
        let cell = &self.clients[usize::from(guarded)];
        if let Some(client) = cell.get() {
            return Ok(client);
        }
        let mut builder = client_builder();
        if guarded {
            // A proxy would resolve the name itself, out of the guard's sight.
            builder = builder.no_proxy().dns_resolver(self.guard.clone());
        }
        let client = builder.build()?;
        Ok(cell.get_or_init(|| client))
    }
}

fn client_builder() -> ClientBuilder {
    Client::builder()
        .user_agent(concat!("hook/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_CONNECTION)
}

fn describe(span: &Span, endpoint: &Endpoint, body: &Body, attempt: &Attempt) {
    span.set("hook.event.id", body.event_id.clone());
    span.set("hook.endpoint", endpoint.name().to_owned());
    span.set("hook.attempt", i64::from(attempt.number));
    if let Some(status) = attempt.http_status {
        span.set("http.response.status_code", i64::from(status));
    }
    if attempt.outcome != Outcome::Success {
        span.fail(attempt.summary());
    }
}

fn outcome_of(status: StatusCode) -> Outcome {
    match status.as_u16() {
        200..=299 => Outcome::Success,
        408 => Outcome::Timeout,
        429 => Outcome::Throttled,
        500..=599 => Outcome::Server,
        _ => Outcome::Client,
    }
}

fn classify(error: reqwest::Error) -> NoReply {
    let error = error.without_url();
    let causes = || std::iter::successors(error.source(), |cause| (*cause).source());
    let outcome = if causes().any(|cause| cause.is::<Blocked>()) {
        Outcome::Blocked
    } else if error.is_dns() {
        Outcome::Dns
    } else if error.is_timeout() {
        Outcome::Timeout
    } else if let Some(tls) = causes().find(|cause| cause.is::<native_tls::Error>()) {
        return (Outcome::Tls, tls.to_string());
    } else {
        Outcome::Connection
    };
    (outcome, causes().last().unwrap_or(&error).to_string())
}

async fn read_start(mut response: Response, deadline: Instant) -> Vec<u8> {
    let mut start = Vec::new();
    while start.len() < MAX_REPLY_READ
        && let Ok(Ok(Some(chunk))) = timeout_at(deadline, response.chunk()).await
    {
        start.extend_from_slice(&chunk[..chunk.len().min(MAX_REPLY_READ)]);
    }
    start
}

#[cfg(test)]
mod tests {
    use tokio::{
        net::{TcpListener, TcpSocket, TcpStream},
        time::timeout,
    };

    use super::*;

    #[tokio::test]
    async fn a_silent_first_address_does_not_hide_the_next() {
        // Linux drops the handshakes that a full queue has no room for.
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let full = socket.listen(0).unwrap();
        let silent = full.local_addr().unwrap();
        let _queued = TcpStream::connect(silent).await.unwrap();

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        // So many that each has a second.
        let mut addresses = [listener.local_addr().unwrap(); 30];
        addresses[0] = silent;
        tokio::spawn(axum::serve(listener, axum::Router::new()).into_future());

        let builder = client_builder().no_proxy();
        let client = builder
            .resolve_to_addrs("receiver.test", &addresses)
            .build();
        let post = client.unwrap().post("http://receiver.test/").send();
        let reply = timeout(CONNECT_TIMEOUT / 2, post).await.unwrap();
        assert_eq!(reply.unwrap().status(), StatusCode::NOT_FOUND);
    }
}
