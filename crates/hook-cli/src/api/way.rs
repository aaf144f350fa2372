//! Whether a command that can do without the admin asks it, or uses Kafka itself.

use std::time::Duration;

use anyhow::{Context, Result};
use hook_admin::model::AdminState;
use tokio::{runtime::Handle, time::timeout};

use super::{Api, Flags, Refusal, warn_if_behind};
use crate::settings::Settings;

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Choice {
    #[command(flatten)]
    admin: Flags,
    /// Use Kafka and these settings, even if an admin runs
    #[arg(long, global = true, conflicts_with = "admin_url")]
    direct: bool,
}

/// For commands that run on a blocking thread.
pub fn wait<T>(future: impl Future<Output = T>) -> T {
    Handle::current().block_on(future)
}

impl Choice {
    /// `None` means Kafka. Work that `prefers_here` goes only to an admin that was named.
    pub fn admin(&self, settings: &mut Settings, prefers_here: bool) -> Result<Option<Api>> {
        self.admin.join_dev(settings);
        let is_named = self.admin.admin_url.is_some() || settings.admin.url.is_some();
        if self.direct || prefers_here && !is_named {
            return Ok(None);
        }
        match wait(self.probe(settings)) {
            Ok((api, state)) if is_named => {
                warn_if_behind(&state);
                Ok(Some(api))
            }
            Ok((api, state)) => Ok(can_stand_in(&state, settings).then_some(api)),
            Err(_) if !is_named => Ok(None),
            Err(error) if error.is::<Refusal>() => Err(error),
            Err(error) => self.do_without(error).map(|()| None),
        }
    }

    /// After the admin has failed: an error if `--admin-url` insists on it, and else a warning.
    pub fn do_without(&self, error: anyhow::Error) -> Result<()> {
        if self.admin.admin_url.is_some() {
            return Err(error);
        }
        eprintln!("warning: using Kafka directly: {error}");
        Ok(())
    }

    async fn probe(&self, settings: &Settings) -> Result<(Api, AdminState)> {
        let api = Api::new(&self.admin, settings)?;
        let state = match self.admin.admin_url {
            Some(_) => api.state().await,
            None => timeout(PROBE_TIMEOUT, api.state())
                .await
                .context("the admin does not answer")?,
        }?;
        Ok((api, state))
    }
}

/// Whether an admin that was only found knows all that these settings' Kafka would tell.
fn can_stand_in(state: &AdminState, settings: &Settings) -> bool {
    let mut given = settings
        .effective
        .iter()
        .filter(|setting| setting.origin.is_some());
    let names_kafka =
        given.any(|setting| matches!(&*setting.key, "KAFKA_BROKERS" | "kafka.topic_prefix"));
    let is_same = state.brokers == settings.kafka.brokers
        && state.topic_prefix == settings.kafka.names.prefix();
    (is_same || !names_kafka) && state.kafka_reachable && !state.index.catching_up
}
