//! The calls that read events' bodies, which only Kafka holds.

use std::{convert::Infallible, ops::ControlFlow};

use axum::{
    body::Body,
    extract::{Path, State},
    response::{IntoResponse, Response},
};
use http::header::CONTENT_TYPE;
use relay_core::envelope::StoredEnvelope;
use tokio::sync::mpsc;

use super::{App, Asked};
use crate::{
    Error, Shared,
    index::story::places,
    model::{StreamQuery, Streamed},
    work::{
        fetch,
        tail::{MAX_LAST, Tail},
    },
};

/// An event's envelope, byte for byte
#[utoipa::path(get, path = "/events/{id}/envelope", params(("id" = String, Path)), responses((status = OK, body = Object)))]
pub async fn envelope(State(shared): App, Path(id): Path<String>) -> Result<Response, Error> {
    let _turn = shared.fetches.acquire().await;
    let value = shared.blocking(move |shared| {
        for (partition, offset) in shared.index.read(|index| places(index, &id))? {
            // A topic that was made anew has other records at the old offsets.
            if let Some(value) =
                fetch(&shared.cluster, &partition, offset)?.and_then(|record| record.value)
                && StoredEnvelope::parse(&value).is_ok_and(|event| event.id == id)
            {
                return Ok(value);
            }
        }
        Err(Error::Expired)
    });
    Ok(([(CONTENT_TYPE, "application/json")], value.await?).into_response())
}

impl Shared {
    fn open_tail(&self, query: StreamQuery) -> Result<Tail, Error> {
        if query.last > Some(MAX_LAST) {
            return Err(Error::Invalid(format!("last: must be at most {MAX_LAST}")));
        }
        let names = self.cluster.names();
        let topic = (query.topic.as_ref())
            .map_or(self.topics.events.name.clone(), |name| names.prefixed(name));
        // A token must not open all that the admin's Kafka user can read.
        let own = [&self.topics.events.name, &names.core(), &names.dlq()];
        if !own.contains(&&topic) && names.source_of(&topic).is_none() {
            return Err(Error::Invalid(
                "topic: must be core, dlq or a source's name".to_owned(),
            ));
        }
        Ok(Tail::open(&self.cluster, &topic, query)?)
    }
}

/// Each event that reaches core from now on, as a line of JSON
///
/// An empty line follows what was asked of the past, and others keep the connection alive. A slow
/// reader falls behind, and misses nothing.
#[utoipa::path(
    get, path = "/stream", params(StreamQuery),
    responses((status = OK, body = Streamed, content_type = "application/x-ndjson"))
)]
pub async fn stream(
    State(shared): App,
    Asked(query): Asked<StreamQuery>,
) -> Result<Response, Error> {
    let turn = shared
        .streams
        .clone()
        .try_acquire_owned()
        .map_err(|_| Error::Busy("streams"))?;
    let tail = shared.blocking(|shared| shared.open_tail(query)).await?;
    let (lines, mut received) = mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        let _turn = turn;
        let send = |line: Option<Streamed>| {
            let json = line.map(|line| serde_json::to_string(&line).expect("strings serialize"));
            match lines.blocking_send(json.unwrap_or_default() + "\n") {
                Ok(()) => ControlFlow::Continue(()),
                Err(_) => ControlFlow::Break(()),
            }
        };
        if let Err(error) = tail.run(|| shared.stop.is_cancelled() || lines.is_closed(), send) {
            tracing::warn!("a live stream has ended: {error}");
        }
    });
    let lines = futures_util::stream::poll_fn(move |context| {
        received
            .poll_recv(context)
            .map(|line| line.map(Ok::<String, Infallible>))
    });
    Ok((
        [(CONTENT_TYPE, "application/x-ndjson")],
        Body::from_stream(lines),
    )
        .into_response())
}
