//! Starts the roles of one process, and stops them under one deadline.
//!
//! A role that ends before it is told to stops the process with an error.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use hook_deliver::Deliver;
use hook_kafka::{
    Cluster,
    stage::{self, Stage},
};
use hook_relay::Relay;
use hook_serve::{Server, tls};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::JoinSet,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    ops::{Ops, Probe},
    settings::Settings,
    telemetry::Exporter,
};

mod admin;

/// Inside Kubernetes' usual grace of 30 s.
const STOP_TIMEOUT: Duration = Duration::from_secs(23);
/// Ingress must start without Kafka.
const REGISTER_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Role {
    Serve,
    Relay,
    Deliver,
    Admin,
}

impl Role {
    pub const ALL: &[Self] = &[Self::Serve, Self::Relay, Self::Deliver, Self::Admin];

    /// Each has its own default, so that they start side by side on one host.
    pub fn ops_address(self, settings: &Settings) -> SocketAddr {
        let default = (Ipv4Addr::LOCALHOST, 9464 + self as u16);
        settings.ops_listen.unwrap_or(default.into())
    }
}

pub struct Process {
    pub ops_address: SocketAddr,
    pub serve_address: Option<SocketAddr>,
    pub admin_address: Option<SocketAddr>,
    admin: Option<hook_admin::Admin>,
    server: Option<hook_serve::Handle>,
    certificates: Vec<tls::Acceptor>,
    /// Each returns how many records it left in a spool.
    roles: JoinSet<u64>,
    probes: Vec<Probe>,
    pub stop: CancellationToken,
}

pub struct Started {
    pub process: Process,
    ops: Ops,
    signals: Signals,
    spans: Option<Exporter>,
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl Process {
    pub async fn start(
        roles: &[Role],
        settings: &Settings,
        cluster: &Arc<Cluster>,
    ) -> Result<Started> {
        let roles = &admin::startable(roles, settings)?;
        let signals = Signals {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
        };
        // The usual soft limit of 1,024 is far below serve.max_connections.
        let _ = rlimit::increase_nofile_limit(1 << 20);
        settings
            .warnings
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        let ops = Ops::bind(roles[0].ops_address(settings)).await?;
        let mut process = Self {
            ops_address: ops.address(),
            serve_address: None,
            admin_address: None,
            admin: None,
            server: None,
            certificates: Vec::new(),
            roles: JoinSet::new(),
            probes: Vec::new(),
            stop: CancellationToken::new(),
        };
        let spans = settings.tracing.as_ref().map(Exporter::start).transpose()?;
        cluster.monitor();
        let mut deliver = None;
        if roles.contains(&Role::Deliver) {
            deliver = Some(prepare_delivery(settings, cluster).await?);
        }
        for role in roles {
            match role {
                Role::Serve => process.start_serve(settings, cluster).await?,
                Role::Relay => process.start_stage(
                    "relay",
                    Relay::new(settings.relay.clone(), cluster.settings()),
                    cluster,
                ),
                Role::Admin => process.start_admin(settings, cluster).await?,
                Role::Deliver => {
                    process.start_stage("deliver", deliver.take().expect("prepared"), cluster)
                }
            }
        }
        tracing::info!(address = %process.ops_address, "serving /healthz, /readyz and /metrics");
        Ok(Started {
            process,
            ops,
            signals,
            spans,
        })
    }

    async fn start_serve(&mut self, settings: &Settings, cluster: &Arc<Cluster>) -> Result<()> {
        let sources = settings.sources();
        let enabled = sources.enabled().count();
        let server = Server::bind(&settings.serve, sources, cluster).await?;
        tracing::info!(address = %server.address(), sources = enabled, "receiving webhooks");
        if enabled == 0 {
            tracing::warn!(
                "no source has a secret, so every request is refused; set one, such as HMAC_SECRET_GITHUB"
            );
        }
        self.certificates.extend(server.tls());
        let handle = server.handle();
        (self.serve_address, self.server) = (Some(server.address()), Some(server.handle()));
        self.probes.push(Probe {
            role: "serve",
            check: Box::new(move || handle.readiness()),
        });
        self.roles.spawn(server.run(
            hook_deliver::link::routes(&settings.deliver.base, cluster),
            self.stop.clone(),
        ));
        Ok(())
    }

    fn start_stage(
        &mut self,
        role: &'static str,
        stage: impl Stage + Send + 'static,
        cluster: &Arc<Cluster>,
    ) {
        let status = Arc::new(stage::Status::default());
        let (probed_status, probed_cluster) = (status.clone(), cluster.clone());
        self.probes.push(Probe {
            role,
            check: Box::new(move || Ok(probed_status.readiness(&probed_cluster)?)),
        });
        let (cluster, stop) = (cluster.clone(), self.stop.clone());
        self.roles.spawn_blocking(move || {
            stage::run(role, &stage, &cluster, &status, &stop);
            0
        });
    }

    fn reload(&self, settings: Result<Settings>) {
        for certificate in &self.certificates {
            match certificate.reload() {
                Ok(()) => tracing::info!("reloaded the certificate"),
                Err(error) => tracing::error!("the old certificate stays in effect: {error}"),
            }
        }
        if let Ok(settings) = &settings {
            self.give_admin_sources(settings);
        }
        match (settings, &self.server) {
            (Err(error), _) => tracing::error!("the old settings stay in effect: {error:#}"),
            (Ok(settings), Some(server)) => {
                settings
                    .warnings
                    .iter()
                    .for_each(|warning| tracing::warn!("{warning}"));
                // A bad paste must not turn a working source's events into 401s.
                if let Some(broken) = settings.sources.iter().find(|source| {
                    source.has_malformed_secret
                        && !source.is_enabled()
                        && server.is_enabled(&source.name)
                }) {
                    return self.reload(Err(anyhow!(
                        "{} would be left with no usable secret",
                        broken.name
                    )));
                }
                server.reload(settings.sources());
                tracing::info!("reloaded the sources and their secrets");
            }
            (Ok(_), None) => tracing::info!("this role has no settings to reload"),
        }
    }
}

/// Comes before the first request, so that a new endpoint gets every event that is accepted.
async fn prepare_delivery(settings: &Settings, cluster: &Arc<Cluster>) -> Result<Deliver> {
    let settings = settings.deliver.checked()?;
    let has_endpoints = !settings.endpoints.is_empty();
    let deliver = Deliver::new(settings, cluster)?;
    if has_endpoints {
        let registering = deliver.clone();
        let registered = tokio::task::spawn_blocking(move || registering.register());
        // The time is on the disk by now, and the stage reports what went wrong.
        let _ = tokio::time::timeout(REGISTER_WAIT, registered).await;
    }
    Ok(deliver)
}

impl Started {
    /// Runs until SIGTERM or Ctrl-C, and returns how many records are then waiting in the spool.
    pub async fn run(self, load_settings: impl Fn() -> Result<Settings>) -> Result<u64> {
        let Self {
            mut process,
            ops,
            mut signals,
            spans: _flushed_last,
        } = self;
        let probes = std::mem::take(&mut process.probes);
        let mut ops = AbortOnDropHandle::new(tokio::spawn(ops.run(probes, process.stop.clone())));
        let outcome = loop {
            tokio::select! {
                _ = signals.terminate.recv() => break Ok(()),
                _ = signals.interrupt.recv() => break Ok(()),
                _ = signals.hangup.recv() => process.reload(load_settings()),
                ended = process.roles.join_next() => break Err(anyhow!("a role ended by itself: {ended:?}")),
                ended = &mut ops => break Err(anyhow!("the ops listener ended by itself: {ended:?}")),
            }
        };
        tracing::info!("stopping");
        process.stop.cancel();
        let all_stopped = async {
            let mut waiting = 0;
            while let Some(left) = process.roles.join_next().await {
                waiting += left?;
            }
            anyhow::Ok(waiting)
        };
        let waiting = tokio::select! {
            stopped = tokio::time::timeout(STOP_TIMEOUT, all_stopped) => stopped.context("gave up waiting for the roles; nothing that was acknowledged is lost")??,
            _ = signals.interrupt.recv() => return Err(anyhow!("interrupted again; nothing that was acknowledged is lost")),
        };
        if waiting > 0 {
            tracing::warn!(
                "{waiting} records stay in the spool, and drain when hook next starts on this data_dir"
            );
        }
        outcome.map(|()| waiting)
    }
}
