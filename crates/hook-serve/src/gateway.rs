//! The path of one request: find the source, read, verify, store, reply.

use std::{future::Future, net::IpAddr, sync::Arc};

use arc_swap::ArcSwap;
use axum::{
    Router,
    body::Body,
    extract::{self, State},
    response::{IntoResponse, Response},
    routing::any,
};
use http::{HeaderValue, Method, header, request::Parts};
use jiff::Timestamp;
use quick_cache::sync::Cache;
use relay_core::{keys::EventId, payload::Encoding, record::Record, report::Subject};
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::{
    Cause, Reply, Request, Source, Sources,
    address::client_address,
    body::{self, Budget},
    diagnosis::diagnose,
    failures::Failures,
    feed::Feed,
    intake::{Intake, Taken, take_in},
    metrics,
    reply::{self, Rejection},
    setup_tokens::{self, SetupToken},
    trace,
};

const REMEMBERED_IDS: usize = 50_000;
/// The label of requests that name no source.
const NO_SOURCE: &str = "";

/// Where records go. `Ok` means that they will survive a crash.
pub(crate) trait Sink: Send + Sync + 'static {
    /// `name` is a source's, or `dlq`.
    fn store(
        &self,
        name: &str,
        records: Vec<Record>,
    ) -> impl Future<Output = Result<(), Rejection>> + Send;
}

/// The address at the other end of the request's connection.
#[derive(Clone, Copy)]
pub(crate) struct Peer(pub IpAddr);

pub(crate) struct Gateway<S> {
    pub sources: ArcSwap<Sources>,
    pub sink: S,
    clock: Box<dyn Fn() -> Timestamp + Send + Sync>,
    budget: Budget,
    /// When each of the latest events was stored. Only a shortcut: the relay is what is exact.
    stored: Cache<EventId, Timestamp>,
    failures: Failures,
    pub feed: Feed,
    /// Anyone can post a set-up token, so they get one thread between them.
    setup_turn: tokio::sync::Mutex<()>,
}

impl<S: Sink> Gateway<S> {
    pub fn new(
        sources: Sources,
        sink: S,
        clock: impl Fn() -> Timestamp + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            sources: ArcSwap::from_pointee(sources),
            sink,
            clock: Box::new(clock),
            budget: Budget::default(),
            stored: Cache::new(REMEMBERED_IDS),
            failures: Failures::default(),
            feed: Feed::default(),
            setup_turn: tokio::sync::Mutex::default(),
        })
    }

    pub fn router(self: &Arc<Self>) -> Router {
        Router::new()
            .fallback(any(Self::handle))
            .with_state(self.clone())
    }

    async fn handle(State(gateway): State<Arc<Self>>, request: extract::Request) -> Response {
        let (head, body) = request.into_parts();
        let sources = gateway.sources.load_full();
        let source = source_name(head.uri.path()).and_then(|name| sources.get(name));
        let client = || client_of(&sources, &head);
        let result = match source
            .ok_or(Rejection::NotFound)
            .and_then(|source| screen(source, &head, client))
        {
            Ok((source, encoding)) => {
                gateway
                    .receive(&sources, source, &head, encoding, body)
                    .await
            }
            Err(rejection) => {
                tokio::spawn(body::discard(body, sources.max_body));
                Err(rejection)
            }
        };
        result.unwrap_or_else(|rejection| {
            gateway.report(
                source.map_or(NO_SOURCE, |source| &source.name),
                &rejection,
                client(),
            );
            match (&rejection, source) {
                (Rejection::Unauthorized(_), Some(source)) if source.handler.empty_refusal() => {
                    rejection.classify().0.into_response()
                }
                _ => rejection.response(),
            }
        })
    }

    async fn receive(
        &self,
        sources: &Sources,
        source: &Source,
        head: &Parts,
        encoding: Encoding,
        body: Body,
    ) -> Result<Response, Rejection> {
        let (body, mut share) = self.budget.read(body, sources.max_body).await?;
        if encoding == Encoding::Gzip {
            self.budget.admit_inflation(&mut share).await;
        }
        let now = (self.clock)();
        let judge = || {
            self.judge(
                sources,
                source,
                &Request::new(head, &body, now, source, sources),
            )
        };
        // Hashing and parsing a large body takes long enough to hold up the other requests.
        let taken = if body.len() > body::LARGE_BYTES
            && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread
        {
            tokio::task::block_in_place(judge)
        } else {
            judge()
        };
        let intake = match taken? {
            Taken::Events(intake) => intake,
            Taken::Handshake(reply) => return Ok(shake_hands(source, reply)),
            Taken::OpenHandshake(mut reply) => {
                if let Some(token) = reply.setup_token.take() {
                    let token = SetupToken {
                        token,
                        received: now,
                        client: client_of(sources, head),
                    };
                    self.keep_setup_token(sources, source, token).await?;
                }
                // Or the listener would take the connection for a provider's, and keep it.
                reply
                    .headers
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
                return Ok(shake_hands(source, reply));
            }
        };
        let refusal = intake.refusal();
        let Intake {
            events,
            dead_letters,
            fault,
            reply,
            ..
        } = intake;
        drop(body);
        self.budget.settle_inflation(
            &mut share,
            events.iter().map(|(_, record)| record.size()).sum(),
        );

        let ids: Vec<_> = events.iter().map(|(id, _)| *id).collect();
        let is_stored = |id: &EventId| {
            self.stored
                .get(id)
                .is_some_and(|at| now.duration_since(at).unsigned_abs() < source.dedup_window)
        };
        let (mut new_ids, mut records) = (Vec::new(), Vec::new());
        for (id, (_, record)) in ids.iter().zip(events).filter(|(id, _)| !is_stored(id)) {
            new_ids.push(*id);
            records.push(record);
        }
        let span = trace::received(source, head, now, &ids, &mut records);
        if !dead_letters.is_empty() {
            self.sink.store("dlq", dead_letters).await?;
        }
        if let Some(refusal) = refusal {
            return Err(Rejection::Unusable(refusal));
        }
        if let Some(fault) = &fault
            && self.failures.admit(&source.name, "bad_member").is_some()
        {
            tracing::warn!(source = source.name, "stored a dead letter: {fault}");
        }
        let is_duplicate = records.is_empty() && !ids.is_empty();
        if !records.is_empty() {
            let stored = self.sink.store(&source.name, records).await;
            if let (Some(span), Err(rejection)) = (&span, &stored) {
                span.fail(rejection.to_string());
            }
            stored?;
        }
        let status = if is_duplicate {
            metrics::requests(&source.name, "duplicate").increment(1);
            "duplicate"
        } else {
            source.metrics.accepted(&source.name, new_ids.len());
            "accepted"
        };
        new_ids
            .into_iter()
            .for_each(|id| self.stored.insert(id, now));
        Ok(reply.map_or_else(|| reply::stored(status, &ids), Reply::response))
    }

    /// Takes a request in and, if its signature does not match, says why as far as the budget goes.
    fn judge(
        &self,
        sources: &Sources,
        source: &Source,
        request: &Request<'_>,
    ) -> Result<Taken, Rejection> {
        take_in(source, request).map_err(|rejection| match rejection {
            Rejection::Unauthorized(Cause::Mismatch) => self
                .failures
                .afford(|deadline| diagnose(sources, source, request, Some(deadline)))
                .unwrap_or(Cause::Undiagnosed)
                .into(),
            other => other,
        })
    }

    async fn keep_setup_token(
        &self,
        sources: &Sources,
        source: &Source,
        token: SetupToken,
    ) -> Result<(), Rejection> {
        let (directory, name) = (
            sources.setup_dir.clone().ok_or(Rejection::NotStored)?,
            source.name.clone(),
        );
        let _turn = self.setup_turn.lock().await;
        let kept =
            tokio::task::spawn_blocking(move || setup_tokens::keep(&directory, &name, token));
        let kept = kept.await.expect("keeping a token does not panic");
        if self.failures.admit(&source.name, "setup_token").is_some() {
            match &kept {
                Ok(()) => tracing::info!(
                    "a set-up token arrived; `hook sources {}` shows it",
                    source.name
                ),
                Err(error) => tracing::error!("cannot keep a set-up token in data_dir: {error}"),
            }
        }
        kept.map_err(|_| Rejection::NotStored)
    }

    fn report(&self, source: &str, rejection: &Rejection, client: Option<IpAddr>) {
        let (status, code) = rejection.classify();
        metrics::requests(source, code).increment(1);
        let (kind, reason): (_, &dyn std::fmt::Display) = match rejection {
            Rejection::Unauthorized(cause) => {
                metrics::verification_failures(source, cause.label()).increment(1);
                (cause.label(), cause)
            }
            // Scanners cause these all day.
            Rejection::NotFound | Rejection::WrongMethod => return,
            _ => (code, rejection),
        };
        let Some(similar) = self.failures.admit(source, kind) else {
            return;
        };
        self.feed.offer(Subject::Rejection {
            source: source.to_owned(),
            status: status.as_u16(),
            cause: kind.to_owned(),
            reason: reason.to_string(),
            client,
            similar,
        });
        let (status, client) = (status.as_u16(), client.map(tracing::field::display));
        let similar = (similar > 0).then_some(similar);
        if status >= 500 {
            tracing::error!(
                source,
                status,
                client,
                similar,
                "refused a request: {reason}"
            );
        } else {
            tracing::warn!(
                source,
                status,
                client,
                similar,
                "refused a request: {reason}"
            );
        }
    }
}

fn client_of(sources: &Sources, head: &Parts) -> Option<IpAddr> {
    let peer = head.extensions.get::<Peer>()?.0;
    client_address(peer, &head.headers, &sources.trusted_proxies)
}

fn shake_hands(source: &Source, reply: Reply) -> Response {
    metrics::requests(&source.name, "handshake").increment(1);
    reply.response()
}

/// Forgives letter case and stray slashes, since providers count a redirect as a failure.
fn source_name(path: &str) -> Option<&str> {
    let (first, rest) = path.trim_start_matches('/').split_once('/')?;
    first
        .eq_ignore_ascii_case("webhook")
        .then(|| rest.trim_matches('/'))
}

/// What can be refused before the body is read.
fn screen<'a>(
    source: &'a Source,
    head: &Parts,
    client: impl FnOnce() -> Option<IpAddr>,
) -> Result<(&'a Source, Encoding), Rejection> {
    if !source.allows(client) {
        return Err(Rejection::Forbidden);
    }
    if head.method != Method::POST && !source.handshake_methods.contains(&head.method) {
        return Err(Rejection::WrongMethod);
    }
    Ok((
        source,
        Encoding::of(&head.headers).ok_or(Rejection::UnknownEncoding)?,
    ))
}

#[cfg(test)]
mod tests;
