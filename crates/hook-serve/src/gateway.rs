//! The path of one request: find the source, read, verify, store, reply.

use std::{future::Future, net::IpAddr, sync::Arc};

use arc_swap::ArcSwap;
use axum::{
    Router,
    body::Body,
    extract::{self, State},
    handler::Handler,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, HeaderValue, Method, header, request::Parts};
use jiff::Timestamp;
use quick_cache::sync::Cache;
use relay_core::{keys::EventId, payload::Encoding, record::Record, report::Subject, trace::Span};
use tokio::runtime::{Handle, RuntimeFlavor};
use tower::ServiceExt;

use crate::{
    Cause, Reply, Request, Source, Sources,
    address::client_address,
    body::{self, Budget},
    diagnosis::diagnose,
    failures::Failures,
    feed::Feed,
    intake::{Intake, Taken, take_in},
    listener::{Answers, Services},
    metrics,
    reply::{self, Rejection},
    setup_tokens::{self, SetupToken},
    trace,
};

/// More would no longer fit the processor's cache.
const REMEMBERED_IDS: usize = 10_000;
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

pub(crate) struct Routes<S> {
    gateway: Arc<Gateway<S>>,
    others: Router,
}

impl<S: Sink> Services for Arc<Routes<S>> {
    /// Webhooks pass by the router, whose matching and boxed layers they have no use for.
    fn for_peer(&self, peer: IpAddr) -> impl Answers + 'static {
        let route = |State((routes, peer)): State<(Self, _)>, request: extract::Request| {
            let (head, body) = boxed_parts(request);
            async move {
                if source_name(head.uri.path()).is_some() {
                    return routes.gateway.handle(head, body, Some(peer)).await;
                }
                let request = extract::Request::from_parts(*head, body);
                let Ok(response) = Box::pin(routes.others.clone().oneshot(request)).await;
                response
            }
        };
        route.with_state((self.clone(), peer))
    }
}

/// What is kept of a verified request while its records are stored.
struct Admitted {
    /// Of all its events, and of those that are not known to be stored.
    ids: Vec<EventId>,
    new_ids: Vec<EventId>,
    records: Vec<Record>,
    dead_letters: Vec<Record>,
    fault: Option<String>,
    refusal: Option<String>,
    reply: Option<Box<Reply>>,
    span: Option<Span>,
}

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

    pub fn routes(self: &Arc<Self>, others: Router) -> Arc<Routes<S>> {
        let gateway = self.clone();
        let not_found = async move |request: extract::Request| {
            let (head, body) = boxed_parts(request);
            gateway.handle(head, body, None).await
        };
        Arc::new(Routes {
            gateway: self.clone(),
            others: others.fallback(not_found),
        })
    }

    async fn handle(&self, head: Box<Parts>, body: Body, peer: Option<IpAddr>) -> Response {
        let sources = self.sources.load_full();
        let source = source_name(head.uri.path()).and_then(|name| sources.get(name));
        let client =
            peer.and_then(|peer| client_address(peer, &head.headers, &sources.trusted_proxies));
        let screened = source
            .ok_or(Rejection::NotFound)
            .and_then(|source| screen(source, &head, client));
        let result = match screened {
            Ok(source) => self.receive(&sources, source, client, head, body).await,
            Err(rejection) => {
                tokio::spawn(body::discard(body, sources.max_body));
                Err(rejection)
            }
        };
        result.unwrap_or_else(|rejection| {
            let name = source.map_or(NO_SOURCE, |source| &source.name);
            self.report(name, &rejection, client);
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
        client: Option<IpAddr>,
        head: Box<Parts>,
        body: Body,
    ) -> Result<Response, Rejection> {
        let (body, mut share) = self.budget.read(body, sources.max_body).await?;
        if Encoding::of(&head.headers) == Some(Encoding::Gzip) {
            self.budget.admit_inflation(&mut share).await;
        }
        let now = (self.clock)();
        let judge = || {
            self.judge(
                sources,
                source,
                &Request::new(&head, &body, now, source, sources),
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
        let admitted = match taken? {
            Taken::Events(intake) => self.admit(source, &head, now, intake),
            Taken::Handshake(reply) => return Ok(shake_hands(source, reply)),
            Taken::OpenHandshake(reply) => {
                return Box::pin(self.shake_open_hands(sources, source, client, now, reply)).await;
            }
        };
        // Freed now, while it is still in the processor's cache.
        drop(body);
        let headers = emptied(*head);
        let size = admitted.records.iter().map(Record::size).sum();
        self.budget.settle_inflation(&mut share, size);
        self.store(source, now, admitted, headers).await
    }

    fn admit(&self, source: &Source, head: &Parts, now: Timestamp, intake: Intake) -> Admitted {
        let ids: Vec<_> = intake.events.iter().map(|(id, _)| *id).collect();
        let is_stored = |id: &EventId| {
            self.stored
                .get(id)
                .is_some_and(|at| now.duration_since(at).unsigned_abs() < source.dedup_window)
        };
        let refusal = intake.refusal();
        let mut new_ids = Vec::with_capacity(ids.len());
        let new = intake.events.into_iter().filter(|(id, _)| !is_stored(id));
        let noted = new.map(|(id, record)| {
            new_ids.push(id);
            record
        });
        let mut records: Vec<_> = noted.collect();
        Admitted {
            span: trace::received(source, head, now, &ids, &mut records),
            ids,
            new_ids,
            records,
            dead_letters: intake.dead_letters,
            fault: intake.fault,
            refusal,
            reply: intake.reply.map(Box::new),
        }
    }

    async fn store(
        &self,
        source: &Source,
        now: Timestamp,
        admitted: Admitted,
        headers: HeaderMap,
    ) -> Result<Response, Rejection> {
        if let Some(fault) = admitted.fault {
            self.sink.store("dlq", admitted.dead_letters).await?;
            if let Some(refusal) = admitted.refusal {
                return Err(Rejection::Unusable(refusal));
            }
            if self.failures.admit(&source.name, "bad_member").is_some() {
                tracing::warn!(source = source.name, "stored a dead letter: {fault}");
            }
        }
        if !admitted.records.is_empty() {
            let stored = self.sink.store(&source.name, admitted.records).await;
            if let (Some(span), Err(rejection)) = (&admitted.span, &stored) {
                span.fail(rejection.to_string());
            }
            stored?;
        }
        let status = if admitted.new_ids.is_empty() && !admitted.ids.is_empty() {
            metrics::requests(&source.name, "duplicate").increment(1);
            "duplicate"
        } else {
            source
                .metrics
                .accepted(&source.name, admitted.new_ids.len());
            "accepted"
        };
        for id in admitted.new_ids {
            self.stored.insert(id, now);
        }
        Ok(match admitted.reply {
            Some(reply) => reply.response(),
            None => reply::stored(status, &admitted.ids, headers),
        })
    }

    async fn shake_open_hands(
        &self,
        sources: &Sources,
        source: &Source,
        client: Option<IpAddr>,
        received: Timestamp,
        mut reply: Reply,
    ) -> Result<Response, Rejection> {
        if let Some(token) = reply.setup_token.take() {
            let token = SetupToken {
                token,
                received,
                client,
            };
            self.keep_setup_token(sources, source, token).await?;
        }
        // Or the listener would take the connection for a provider's, and keep it.
        reply
            .headers
            .insert(header::CONNECTION, HeaderValue::from_static("close"));
        Ok(shake_hands(source, reply))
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

/// Each async layer keeps room for its arguments, and all that room is copied for each request.
fn boxed_parts(request: extract::Request) -> (Box<Parts>, Body) {
    let (head, body) = request.into_parts();
    (Box::new(head), body)
}

/// The request's header map, for the reply. hyper keeps that one for the next request, so a
/// connection allocates only one.
fn emptied(head: Parts) -> HeaderMap {
    let mut headers = head.headers;
    headers.clear();
    headers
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
    client: Option<IpAddr>,
) -> Result<&'a Source, Rejection> {
    if !source.allows(client) {
        return Err(Rejection::Forbidden);
    }
    if head.method != Method::POST && !source.handshake_methods.contains(&head.method) {
        return Err(Rejection::WrongMethod);
    }
    Encoding::of(&head.headers).ok_or(Rejection::UnknownEncoding)?;
    Ok(source)
}

#[cfg(test)]
mod tests;
