//! A replay, from its plan to its last queued record.

use std::{collections::BTreeMap, ops::ControlFlow};

use hook_deliver::{
    Catalog,
    replay::{self, Plan, Progress, Redirect, Replay, Selection, State},
};
use hook_kafka::Partition;

use crate::{
    Error,
    model::{Preview, ReplayState},
};

/// What may surprise whoever finds that a selection is empty.
pub fn why_nothing(selection: &Selection) -> &'static str {
    if selection.into_core {
        "no event that Kafka still holds meets every condition"
    } else if selection.endpoints.is_empty() && selection.status.is_none() {
        "without an endpoint or a status, only failed deliveries are selected"
    } else {
        "an event must meet every condition, and be one that the endpoint's events and filter take"
    }
}

pub struct Planned {
    pub catalog: Catalog,
    plan: Plan,
    redirect: Option<Redirect>,
    why_nothing: &'static str,
}

impl Planned {
    /// Reads the topics, and changes nothing.
    pub fn new(
        catalog: Catalog,
        selection: Selection,
        in_core: Option<&[(Partition, i64)]>,
        redirect: Option<Redirect>,
    ) -> Result<Self, Error> {
        Ok(Self {
            why_nothing: why_nothing(&selection),
            plan: replay::plan(&catalog, selection, in_core)?,
            catalog,
            redirect,
        })
    }

    /// With the oldest `limit` items.
    pub fn preview(&self, limit: usize) -> Preview {
        let mut counts = BTreeMap::<Option<&str>, usize>::new();
        for item in &self.plan.items {
            *counts.entry(item.endpoint.as_deref()).or_default() += 1;
        }
        // A redirect ignores a pause.
        let waiting = counts.keys().flatten().filter(|_| self.redirect.is_none());
        let notices = waiting.filter_map(|name| self.catalog.get(name).ok()?.pause?.notice(name));
        let named =
            |(name, count): (&Option<&str>, &usize)| (name.unwrap_or("core").to_owned(), *count);
        Preview {
            total: self.plan.items.len(),
            targets: counts.iter().map(named).collect(),
            sample: self.plan.items.iter().take(limit).cloned().collect(),
            warnings: notices.collect(),
        }
    }

    /// Records the replay. [`Planned::queue`] follows.
    pub fn start(&mut self, by: &str) -> Result<ReplayState, Error> {
        if self.plan.items.is_empty() {
            return Err(Error::NotFound(format!(
                "nothing matches, so nothing was replayed; {}",
                self.why_nothing
            )));
        }
        let replay = Replay::start(
            &mut self.catalog,
            &mut self.plan,
            self.redirect.as_ref(),
            by,
        )?;
        Ok(ReplayState {
            warnings: self.preview(0).warnings,
            ..ReplayState::new(replay, Progress::default())
        })
    }

    /// A replay that cannot be queued whole is cancelled.
    pub fn queue(
        &mut self,
        replay: &mut Replay,
        on_progress: impl FnMut(u64) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let queued = replay.queue(&mut self.catalog, &self.plan, on_progress);
        if queued.is_err() {
            replay.state = State::Cancelled;
            let _ = replay::cancel(&mut self.catalog, &replay.id, Some(Progress::default()));
        }
        Ok(queued?)
    }
}
