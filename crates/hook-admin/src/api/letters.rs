//! The calls about dead letters.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use axum::{
    Json,
    extract::{Path, State},
};

use super::{Answer, App, Asked, Given};
use crate::{
    Error, Shared,
    index::lists,
    model::{DeadLetter, DeadLetterQuery, IngestRequest, Ingested, Page},
    work,
};

const INDEX_POLL: Duration = Duration::from_millis(10);

impl Shared {
    /// So that a script which has seen a delivery fail finds its letter.
    async fn await_letters(self: &Arc<Self>) -> Result<(), Error> {
        let ends = self.blocking(|shared| {
            let partitions = shared.cluster.partitions_of(&shared.topics.dlq.name)?;
            Ok(shared.cluster.end_offsets(&partitions)?)
        });
        let written: i64 = ends.await?.iter().sum();
        while self.index.letters_read.load(Relaxed) < written {
            tokio::time::sleep(INDEX_POLL).await;
        }
        Ok(())
    }
}

/// The dead letters
#[utoipa::path(
    get, path = "/dead-letters", operation_id = "dead_letters", params(DeadLetterQuery),
    responses((status = OK, body = Page<DeadLetter>))
)]
pub async fn list(
    State(shared): App,
    Asked(query): Asked<DeadLetterQuery>,
) -> Answer<Page<DeadLetter>> {
    if query.cursor.is_none() && !shared.index.state.lock().catching_up {
        shared.briefly(shared.await_letters()).await;
    }
    let endpoints = shared.existing().await;
    shared
        .look(move |index| lists::dead_letters(index, &query, &endpoints))
        .await
}

/// The thing that failed, byte for byte
#[utoipa::path(
    get, path = "/dead-letters/{id}/body", operation_id = "dead_letter", params(("id" = String, Path)),
    responses((status = OK, content_type = "application/octet-stream"))
)]
pub async fn body(State(shared): App, Path(id): Path<String>) -> Result<Vec<u8>, Error> {
    let _turn = shared.fetches.acquire().await;
    shared
        .blocking(move |shared| work::letters::body(&shared.cluster, &id))
        .await
}

/// Ingest unusable requests again, by the sources' definitions that the admin holds
#[utoipa::path(post, path = "/dead-letters/ingest", request_body = IngestRequest, responses((status = OK, body = Vec<Ingested>)))]
pub async fn ingest(
    State(shared): App,
    Given(request): Given<IngestRequest>,
) -> Answer<Vec<Ingested>> {
    let done = shared.blocking(move |shared| {
        let _turn = shared
            .plans
            .try_acquire()
            .map_err(|_| Error::Busy("replays"))?;
        let definitions = shared.definitions.lock().clone();
        work::ingest::ingest(&shared.cluster, &shared.topics, &definitions, &request)
    });
    done.await.map(Json)
}
