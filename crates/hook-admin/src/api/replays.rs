//! The calls that replay events.

use std::{ops::ControlFlow, sync::Arc};

use axum::{
    Json,
    extract::{Path, State},
};
use hook_deliver::{
    Catalog,
    replay::{self, Redirect, Replay, Selection},
};
use hook_kafka::Partition;
use serde::Deserialize;
use tokio::sync::OwnedSemaphorePermit;
use utoipa::IntoParams;

use super::{Answer, App, Asked, Given, endpoints::ACTOR, overlay};
use crate::{
    Error, Shared,
    index::{
        story::{places, story},
        summaries,
    },
    model::{Preview, ReplayRequest, ReplayState},
    work::replay::Planned,
};

const MAX_NAME: usize = 256;
/// Each takes a connection of its own, so more are found by reading core.
const MAX_PLACES: usize = 100;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Extent {
    /// List them all, and not only 100.
    all: Option<bool>,
}

impl Extent {
    fn limit(&self) -> u32 {
        if self.all == Some(true) {
            u32::MAX
        } else {
            100
        }
    }
}

impl Shared {
    /// A plan reads whole topics, so it has a catalog of its own and holds up no other call.
    fn plan(&self, request: ReplayRequest) -> Result<(Planned, OwnedSemaphorePermit), Error> {
        let mut selection = overlay(&Selection::default(), request.selection)?;
        let redirect = request.to.as_deref().map(Redirect::guarded).transpose()?;
        let turn = self
            .plans
            .clone()
            .try_acquire_owned()
            .map_err(|_| Error::Busy("replays"))?;
        if selection.since.is_none() && !selection.ids.is_empty() {
            // Knowing when they came saves reading all that is older.
            let received = |id: &String| {
                self.index
                    .read(|index| Ok(story(index, id)?.copies[0].timestamp))
                    .ok()
            };
            selection.since = selection.ids.iter().map(received).min().flatten();
        }
        let catalog = Catalog::open(&self.cluster, self.deliver.clone())?;
        let in_core = self.places_in_core(&selection.ids);
        let planned = Planned::new(catalog, selection, in_core.as_deref(), redirect)?;
        Ok((planned, turn))
    }

    /// `None` unless the index has seen every one there.
    fn places_in_core(&self, ids: &[String]) -> Option<Vec<(Partition, i64)>> {
        let place = |id: &String| {
            let mut all = self.index.read(|index| places(index, id)).ok()?.into_iter();
            all.find(|(partition, _)| partition.topic == self.topics.events.name)
        };
        let are_few = (1..=MAX_PLACES).contains(&ids.len());
        are_few.then(|| ids.iter().map(place).collect())?
    }

    fn queue(&self, mut planned: Planned, mut replay: Replay) {
        let id = replay.id.clone();
        let queued = planned.queue(&mut replay, |count| {
            self.queueing
                .lock()
                .entry(id.clone())
                .and_modify(|replay| replay.queued = count);
            if self.stop.is_cancelled() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        if let Err(error) = queued {
            tracing::error!(
                replay = id,
                "cannot queue a replay, so it is cancelled: {error}"
            );
        }
        self.queueing.lock().insert(id, replay);
    }

    /// Newest first: the latest, or the one with this id.
    fn replays(&self, id: Option<&str>, limit: u32) -> Result<Vec<ReplayState>, Error> {
        self.index.read(|index| {
            let mut replays = summaries::replays(index, id, limit)?;
            let mut own = self.queueing.lock();
            for ended in replays
                .iter()
                .filter(|replay| replay.state != replay::State::Queueing)
            {
                own.remove(&ended.id);
            }
            replays.retain(|replay| !own.contains_key(&replay.id));
            replays.extend(
                own.values()
                    .filter(|replay| id.is_none_or(|id| id == replay.id))
                    .cloned(),
            );
            drop(own);
            replays.sort_by_key(|replay| std::cmp::Reverse(replay.timestamp));
            replays
                .into_iter()
                .map(|replay| summaries::progress(index, replay))
                .collect()
        })
    }

    async fn replay(self: &Arc<Self>, id: String) -> Answer<ReplayState> {
        let found = self.blocking(move |shared| {
            Ok(shared
                .replays(Some(&id), 1)?
                .pop()
                .ok_or(hook_deliver::Error::NoSuchReplay(id))?)
        });
        found.await.map(Json)
    }
}

/// What a replay would send. It changes nothing
#[utoipa::path(
    post, path = "/replays/preview", params(Extent), request_body = ReplayRequest,
    responses((status = OK, body = Preview))
)]
pub async fn preview(
    State(shared): App,
    Asked(extent): Asked<Extent>,
    Given(request): Given<ReplayRequest>,
) -> Answer<Preview> {
    let made =
        shared.blocking(move |shared| Ok(shared.plan(request)?.0.preview(extent.limit() as usize)));
    made.await.map(Json)
}

/// Start a replay
#[utoipa::path(post, path = "/replays", request_body = ReplayRequest, responses((status = OK, body = ReplayState)))]
pub async fn start(
    State(shared): App,
    Given(request): Given<ReplayRequest>,
) -> Answer<ReplayState> {
    let by = request.by.clone().unwrap_or(ACTOR.to_owned());
    if by.len() > MAX_NAME {
        return Err(Error::Invalid(format!(
            "by: must be at most {MAX_NAME} bytes"
        )));
    }
    let started = shared.blocking(move |shared| {
        let (mut planned, turn) = shared.plan(request)?;
        let state = planned.start(&by)?;
        let (queuer, replay) = (shared.clone(), state.replay.clone());
        shared
            .queueing
            .lock()
            .insert(replay.id.clone(), replay.clone());
        shared.tasks.spawn_blocking(move || {
            queuer.queue(planned, replay);
            drop(turn);
        });
        Ok(state)
    });
    started.await.map(Json)
}

/// The latest replays, with their progress
#[utoipa::path(get, path = "/replays", operation_id = "replays", params(Extent), responses((status = OK, body = Vec<ReplayState>)))]
pub async fn list(State(shared): App, Asked(extent): Asked<Extent>) -> Answer<Vec<ReplayState>> {
    shared
        .blocking(move |shared| shared.replays(None, extent.limit()))
        .await
        .map(Json)
}

/// One replay, with its progress
#[utoipa::path(get, path = "/replays/{id}", operation_id = "replay", params(("id" = String, Path)), responses((status = OK, body = ReplayState)))]
pub async fn show(State(shared): App, Path(id): Path<String>) -> Answer<ReplayState> {
    shared.replay(id).await
}

/// End the deliveries of a replay that have not been made
#[utoipa::path(post, path = "/replays/{id}/cancel", params(("id" = String, Path)), responses((status = OK, body = ReplayState)))]
pub async fn cancel(State(shared): App, Path(id): Path<String>) -> Answer<ReplayState> {
    let indexed = shared.replay(id.clone()).await;
    let progress = indexed.map(|state| state.progress).unwrap_or_default();
    let cancelled =
        shared.with_catalog(move |catalog| Ok(replay::cancel(catalog, &id, Some(progress))?));
    let (replay, progress) = cancelled.await?;
    Ok(Json(ReplayState::new(replay, progress)))
}
