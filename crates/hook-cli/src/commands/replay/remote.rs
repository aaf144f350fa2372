//! `hook replay` through the admin.

use std::{thread, time::Duration};

use anyhow::Result;
use hook_admin::model::{Preview, ReplayRequest, ReplayState};
use hook_deliver::replay::Selection;
use http::Method;

use super::Replays;
use crate::{
    api::{Api, wait},
    commands::events,
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const ALL: [(&str, bool); 1] = [("all", true)];

fn request(selection: Selection, to: Option<&str>, by: Option<&str>) -> Result<ReplayRequest> {
    Ok(ReplayRequest {
        selection: serde_json::from_value(serde_json::to_value(selection)?)?,
        to: to.map(str::to_owned),
        by: by.map(str::to_owned),
    })
}

impl Replays for Api {
    fn list(&self) -> Result<Vec<ReplayState>> {
        let mut replays: Vec<_> = wait(self.get(&["replays"], &ALL))?;
        replays.reverse();
        Ok(replays)
    }

    fn cancel(&self, id: &str) -> Result<ReplayState> {
        wait(self.send(Method::POST, &["replays", id, "cancel"], &()))
    }

    fn resolve(&self, name: &str) -> Result<String> {
        wait(events::resolve(self, name))
    }

    fn preview(&self, selection: Selection, to: Option<&str>) -> Result<Preview> {
        let request = request(selection, to, None)?;
        wait(self.send_with(Method::POST, &["replays", "preview"], &ALL, &request))
    }

    fn start(&mut self, selection: Selection, to: Option<&str>, by: &str) -> Result<ReplayState> {
        wait(self.send(
            Method::POST,
            &["replays"],
            &request(selection, to, Some(by))?,
        ))
    }

    fn advance(&mut self, state: ReplayState, on_queued: &dyn Fn(u64)) -> Result<ReplayState> {
        on_queued(state.replay.queued);
        thread::sleep(POLL_INTERVAL);
        wait(self.get(&["replays", &state.replay.id], &()))
    }
}
