//! The calls that replay events.

use std::{collections::BTreeMap, ops::ControlFlow, sync::Arc};

use axum::{
    Json,
    extract::{Path, State},
};
use hook_deliver::{
    Catalog,
    replay::{self, Plan, Redirect, Replay, Selection},
};
use tokio::sync::OwnedSemaphorePermit;

use super::{Answer, App, Given, endpoints::ACTOR, overlay};
use crate::{
    Error, Shared,
    index::{story::story, summaries},
    model::{Preview, ReplayRequest, ReplayState},
};

const SAMPLE: usize = 100;

/// A plan reads whole topics, so it has a catalog of its own and holds up no other call.
struct Planned {
    catalog: Catalog,
    plan: Plan,
    redirect: Option<Redirect>,
    _turn: OwnedSemaphorePermit,
}

impl Shared {
    fn plan(&self, request: ReplayRequest) -> Result<Planned, Error> {
        let mut selection = overlay(&Selection::default(), request.selection)?;
        let redirect = request.to.as_deref().map(Redirect::guarded).transpose()?;
        let _turn = self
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
        let plan = replay::plan(&catalog, selection)?;
        Ok(Planned {
            catalog,
            plan,
            redirect,
            _turn,
        })
    }

    fn queue(&self, mut planned: Planned, mut replay: Replay) {
        let id = replay.id.clone();
        let queued = replay.queue(&mut planned.catalog, &planned.plan, |count| {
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
            replay.state = replay::State::Cancelled;
            let _ = replay::cancel(&mut planned.catalog, &id, Some(Default::default()));
        }
        self.queueing.lock().insert(id, replay);
    }

    /// Newest first: the latest, or the one with this id.
    fn replays(&self, id: Option<&str>) -> Result<Vec<ReplayState>, Error> {
        self.index.read(|index| {
            let mut replays = summaries::replays(index, id)?;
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
                .replays(Some(&id))?
                .pop()
                .ok_or(hook_deliver::Error::NoSuchReplay(id))?)
        });
        found.await.map(Json)
    }
}

/// What a replay would send. It changes nothing
#[utoipa::path(post, path = "/replays/preview", request_body = ReplayRequest, responses((status = OK, body = Preview)))]
pub async fn preview(State(shared): App, Given(request): Given<ReplayRequest>) -> Answer<Preview> {
    let mut items = shared
        .blocking(|shared| Ok(shared.plan(request)?.plan.items))
        .await?;
    let mut targets = BTreeMap::<String, usize>::new();
    for item in &items {
        *targets
            .entry(item.endpoint.as_deref().unwrap_or("core").to_owned())
            .or_default() += 1;
    }
    let total = items.len();
    items.truncate(SAMPLE);
    Ok(Json(Preview {
        total,
        targets,
        sample: items,
    }))
}

/// Start a replay
#[utoipa::path(post, path = "/replays", request_body = ReplayRequest, responses((status = OK, body = ReplayState)))]
pub async fn start(
    State(shared): App,
    Given(request): Given<ReplayRequest>,
) -> Answer<ReplayState> {
    let started = shared.blocking(|shared| {
        let mut planned = shared.plan(request)?;
        if planned.plan.items.is_empty() {
            return Err(Error::NotFound("nothing matches the selection".to_owned()));
        }
        let replay = Replay::start(
            &mut planned.catalog,
            &mut planned.plan,
            planned.redirect.as_ref(),
            ACTOR,
        )?;
        shared
            .queueing
            .lock()
            .insert(replay.id.clone(), replay.clone());
        let (queuer, queued) = (shared.clone(), replay.clone());
        shared
            .tasks
            .spawn_blocking(move || queuer.queue(planned, queued));
        Ok(ReplayState {
            replay,
            progress: Default::default(),
            finished: false,
        })
    });
    started.await.map(Json)
}

/// The latest 100 replays, with their progress
#[utoipa::path(get, path = "/replays", operation_id = "replays", responses((status = OK, body = Vec<ReplayState>)))]
pub async fn list(State(shared): App) -> Answer<Vec<ReplayState>> {
    shared
        .blocking(|shared| shared.replays(None))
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
    let replay = shared
        .with_catalog(move |catalog| Ok(replay::cancel(catalog, &id, Some(progress))?))
        .await?;
    shared
        .look(|index| summaries::progress(index, replay))
        .await
}
