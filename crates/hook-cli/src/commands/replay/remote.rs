//! `hook replay --admin-url`

use std::time::Duration;

use anyhow::Result;
use hook_admin::model::{Endpoint, Preview, ReplayRequest, ReplayState};
use hook_deliver::replay::State;
use http::Method;

use super::{Args, bar, conclude, print_plan, print_replays, warn_if_paused};
use crate::api::Api;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub async fn run(api: &Api, args: &Args) -> Result<()> {
    if let Some(id) = &args.cancel {
        let cancelled: ReplayState = api
            .send(Method::POST, &["replays", id, "cancel"], &())
            .await?;
        return print_replays(&[cancelled.replay], args.json);
    } else if args.list {
        let latest: Vec<ReplayState> = api.get(&["replays"], &()).await?;
        let replays = latest.into_iter().rev().map(|state| state.replay);
        return print_replays(&Vec::from_iter(replays), args.json);
    }
    let request = ReplayRequest {
        selection: serde_json::from_value(serde_json::to_value(args.selection()?)?)?,
        to: args.to.clone(),
    };
    if args.to.is_none() && !args.into_core {
        // With none named, any may be a target.
        for Endpoint { name, pause, .. } in api.get::<Vec<Endpoint>>(&["endpoints"], &()).await? {
            if args.endpoints.is_empty() || args.endpoints.contains(&name) {
                warn_if_paused(&name, pause);
            }
        }
    }
    if args.dry_run {
        let preview: Preview = api
            .send(Method::POST, &["replays", "preview"], &request)
            .await?;
        if preview.sample.len() < preview.total {
            eprintln!("the admin lists only the oldest {}", preview.sample.len());
        }
        return print_plan(&preview.sample, preview.total, args.json);
    }
    let mut state: ReplayState = api.send(Method::POST, &["replays"], &request).await?;
    if !args.into_core {
        eprintln!("started; --cancel {} ends it", state.replay.id);
    }
    let shown = bar(
        if args.wait { "delivering" } else { "queueing" },
        state.replay.total,
    );
    while state.replay.state == State::Queueing || args.wait && !state.finished {
        tokio::time::sleep(POLL_INTERVAL).await;
        state = api.get(&["replays", &state.replay.id], &()).await?;
        shown.set_position(if args.wait {
            state.progress.settled()
        } else {
            state.replay.queued
        });
    }
    drop(shown);
    conclude(
        &state.replay,
        args.wait.then_some(state.progress),
        args.json,
    )
}
