//! `hook replay` with no admin.

use std::{ops::ControlFlow, sync::Arc, time::Duration};

use anyhow::Result;
use hook_admin::{
    model::{Preview, ReplayState},
    work::replay::Planned,
};
use hook_deliver::{
    Catalog,
    replay::{self, Redirect, Selection, Watch},
};
use hook_kafka::Cluster;

use super::Replays;
use crate::{api::Refusal, settings::Settings};

pub struct Direct {
    cluster: Arc<Cluster>,
    delivery: Arc<hook_deliver::Settings>,
    will_wait: bool,
    unqueued: Option<Planned>,
    watch: Option<Watch>,
}

impl Direct {
    pub fn connect(settings: Settings, will_wait: bool) -> Result<Self> {
        Ok(Self {
            delivery: Arc::new(settings.deliver.checked()?),
            cluster: Cluster::connect(settings.kafka)?,
            will_wait,
            unqueued: None,
            watch: None,
        })
    }

    fn catalog(&self) -> Result<Catalog> {
        Ok(Catalog::open(&self.cluster, self.delivery.clone())?)
    }

    fn plan(&self, selection: Selection, to: Option<&str>) -> Result<Planned> {
        let redirect = to.map(Redirect::trusted).transpose()?;
        Ok(Planned::new(self.catalog()?, selection, None, redirect).map_err(Refusal::from)?)
    }
}

impl Replays for Direct {
    fn list(&self) -> Result<Vec<ReplayState>> {
        let catalog = self.catalog()?;
        let replays = replay::list(&self.cluster, catalog.topics())?;
        let progress = replay::read_progress(&catalog, &replays)?;
        let states = replays.into_iter().zip(progress);
        Ok(states
            .map(|(replay, progress)| ReplayState::new(replay, progress))
            .collect())
    }

    fn cancel(&self, id: &str) -> Result<ReplayState> {
        let (replay, progress) = replay::cancel(&mut self.catalog()?, id, None)?;
        Ok(ReplayState::new(replay, progress))
    }

    fn resolve(&self, name: &str) -> Result<String> {
        let hint = format!(
            "{name:?} is no event id; if it is the provider's, `hook events {name}` finds the event"
        );
        Err(Refusal::not_found(&hint).into())
    }

    fn preview(&self, selection: Selection, to: Option<&str>) -> Result<Preview> {
        Ok(self.plan(selection, to)?.preview(usize::MAX))
    }

    fn start(&mut self, selection: Selection, to: Option<&str>, by: &str) -> Result<ReplayState> {
        let mut planned = self.plan(selection, to)?;
        let state = planned.start(by).map_err(Refusal::from)?;
        self.watch = self
            .will_wait
            .then(|| Watch::open(&planned.catalog))
            .transpose()?;
        self.unqueued = Some(planned);
        Ok(state)
    }

    fn advance(&mut self, state: ReplayState, on_queued: &dyn Fn(u64)) -> Result<ReplayState> {
        let ReplayState {
            mut replay,
            mut progress,
            ..
        } = state;
        if let Some(mut planned) = self.unqueued.take() {
            planned.queue(&mut replay, |queued| {
                on_queued(queued);
                ControlFlow::Continue(())
            })?;
        } else if let Some(watch) = &self.watch {
            watch.poll(&replay, &mut progress, Duration::from_secs(1))?;
        }
        Ok(ReplayState::new(replay, progress))
    }
}
