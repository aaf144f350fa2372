//! The path of one request: find the source, read, verify, store, reply.

use std::{future::Future, net::IpAddr, sync::Arc};

use arc_swap::ArcSwap;
use axum::{
    Router,
    body::Body,
    extract::{self, State},
    response::Response,
    routing::any,
};
use http::{Method, request::Parts};
use jiff::Timestamp;
use quick_cache::sync::Cache;
use relay_core::{keys::EventId, payload::Encoding, record::Record};

use crate::{
    Request, Source, Sources,
    address::client_address,
    body::{self, Budget},
    failures::Failures,
    intake::{Intake, take_in},
    metrics,
    reply::{self, Rejection},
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
        let client = || {
            client_address(
                head.extensions.get::<Peer>()?.0,
                &head.headers,
                &sources.trusted_proxies,
            )
        };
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
            rejection.response()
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
        let Intake {
            events,
            dead_letters,
            fault,
        } = take_in(
            source,
            &Request::new(head, &body, now, source, sources),
            sources.max_body,
        )?;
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
        if !dead_letters.is_empty() {
            self.sink.store("dlq", dead_letters).await?;
        }
        if let Some(fault) = fault.filter(|_| ids.is_empty()) {
            return Err(Rejection::Unusable(fault));
        }
        if records.is_empty() {
            metrics::requests(&source.name, "duplicate").increment(1);
            return Ok(reply::stored("duplicate", &ids));
        }
        self.sink.store(&source.name, records).await?;
        source.metrics.accepted(&source.name, new_ids.len());
        new_ids
            .into_iter()
            .for_each(|id| self.stored.insert(id, now));
        Ok(reply::stored("accepted", &ids))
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
    if head.method != Method::POST {
        return Err(Rejection::WrongMethod);
    }
    Ok((
        source,
        Encoding::of(&head.headers).ok_or(Rejection::UnknownEncoding)?,
    ))
}

#[cfg(test)]
mod tests;
