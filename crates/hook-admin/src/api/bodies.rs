//! The calls that read bodies, which only Kafka holds.

use std::{
    convert::Infallible,
    slice,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    body::Body,
    extract::{Path, State},
    response::{IntoResponse, Response},
};
use hook_kafka::{Cluster, Partition, Reader, Start};
use http::header::CONTENT_TYPE;
use relay_core::envelope::StoredEnvelope;
use serde::Deserialize;
use tokio::sync::mpsc;
use utoipa::IntoParams;

use super::{App, Asked};
use crate::{Error, Shared, index::story::places, model::Streamed};

/// An empty line this often shows both ends that the other is there.
const HEARTBEAT: Duration = Duration::from_secs(2);

/// The value at the first of these places that has not expired.
fn fetch(cluster: &Cluster, places: &[(Partition, i64)]) -> Result<Vec<u8>, Error> {
    for (partition, offset) in places {
        let one = slice::from_ref(partition);
        if !(cluster.start_offsets(one)?[0]..cluster.end_offsets(one)?[0]).contains(offset) {
            continue;
        }
        let mut value = None;
        let reader = Reader::open(cluster, [(partition, Start::At(*offset))])?;
        reader.read_until(
            vec![(partition, offset + 1)],
            || false,
            |message| {
                if message.offset() == *offset {
                    value = message.value().map(<[u8]>::to_vec);
                }
                Ok(())
            },
        )?;
        if let Some(value) = value {
            return Ok(value);
        }
    }
    Err(Error::Expired)
}

/// An event's envelope, byte for byte
#[utoipa::path(get, path = "/events/{id}/envelope", params(("id" = String, Path)), responses((status = OK, body = Object)))]
pub async fn envelope(State(shared): App, Path(id): Path<String>) -> Result<Response, Error> {
    let _turn = shared.fetches.acquire().await;
    let value = shared.blocking(move |shared| {
        let value = fetch(
            &shared.cluster,
            &shared.index.read(|index| places(index, &id))?,
        )?;
        // A topic that was made anew has other records at the old offsets.
        let is_it = StoredEnvelope::parse(&value).is_ok_and(|event| event.id == id);
        is_it.then_some(value).ok_or(Error::Expired)
    });
    Ok(([(CONTENT_TYPE, "application/json")], value.await?).into_response())
}

/// The thing that failed, byte for byte
#[utoipa::path(
    get, path = "/dead-letters/{id}/body", params(("id" = String, Path)),
    responses((status = OK, content_type = "application/octet-stream"))
)]
pub async fn dead_letter(State(shared): App, Path(id): Path<String>) -> Result<Vec<u8>, Error> {
    let _turn = shared.fetches.acquire().await;
    let value = shared.blocking(move |shared| {
        let partitions = shared.cluster.partitions_of(&shared.topics.dlq.name)?;
        let place = id.split_once(':').and_then(|(number, offset)| {
            Some((
                partitions.get(number.parse::<usize>().ok()?)?.clone(),
                offset.parse().ok()?,
            ))
        });
        let place =
            place.ok_or_else(|| Error::NotFound(format!("there is no dead letter {id:?}")))?;
        fetch(&shared.cluster, &[place])
    });
    value.await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    source: Option<String>,
}

/// Each event that reaches core from now on, as a line of JSON
///
/// Empty lines keep the connection alive. A slow reader falls behind, and misses nothing.
#[utoipa::path(
    get, path = "/stream", params(Filter),
    responses((status = OK, body = Streamed, content_type = "application/x-ndjson"))
)]
pub async fn stream(State(shared): App, Asked(filter): Asked<Filter>) -> Result<Response, Error> {
    let turn = shared
        .streams
        .clone()
        .try_acquire_owned()
        .map_err(|_| Error::Busy("streams"))?;
    let reader = shared.blocking(|shared| {
        let partitions = shared.cluster.partitions_of(&shared.topics.events.name)?;
        let ends = shared
            .cluster
            .end_offsets(&partitions)?
            .into_iter()
            .map(Start::At);
        Ok(Reader::open(&shared.cluster, partitions.iter().zip(ends))?)
    });
    let reader = reader.await?;
    let (lines, mut received) = mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        let _turn = turn;
        if let Err(error) = relay_lines(&shared, &reader, &filter, &lines) {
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

fn relay_lines(
    shared: &Arc<Shared>,
    reader: &Reader,
    filter: &Filter,
    lines: &mpsc::Sender<String>,
) -> Result<(), Error> {
    let is_wanted = |event: StoredEnvelope<'_>| {
        (filter.source.as_ref()).is_none_or(|source| source.eq_ignore_ascii_case(&event.source))
    };
    let mut written = Instant::now();
    while !shared.stop.is_cancelled() && !lines.is_closed() {
        let message = reader.poll(HEARTBEAT.saturating_sub(written.elapsed()))?;
        let value = message.as_ref().and_then(|message| message.value());
        let line = match value {
            Some(value) if StoredEnvelope::parse(value).is_ok_and(is_wanted) => {
                let envelope = String::from_utf8_lossy(value).into_owned();
                serde_json::to_string(&Streamed { envelope }).expect("strings serialize")
            }
            _ if written.elapsed() >= HEARTBEAT => String::new(),
            _ => continue,
        };
        let _ = lines.blocking_send(line + "\n");
        written = Instant::now();
    }
    Ok(())
}
