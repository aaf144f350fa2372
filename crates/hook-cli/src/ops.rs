//! The listener for `/healthz`, `/readyz` and `/metrics`.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::{Router, routing::get};
use http::{StatusCode, header};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

const SECONDS_BUCKETS: &[f64] = &[
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0,
];
/// Histograms keep every sample until then.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

/// One role's answer to "are you ready?".
pub struct Probe {
    pub role: &'static str,
    pub check: Box<dyn Fn() -> Result<(), String> + Send + Sync>,
}

pub struct Ops {
    listener: TcpListener,
    metrics: PrometheusHandle,
}

impl Ops {
    /// Comes before the roles, which register their metrics as they start.
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(address).await;
        let listener = listener
            .with_context(|| format!("cannot listen on {address} (ops_listen, HOOK_OPS_LISTEN)"))?;
        let buckets = PrometheusBuilder::new()
            .set_buckets_for_metric(Matcher::Suffix("_seconds".to_owned()), SECONDS_BUCKETS)?;
        let recorder = buckets.build_recorder();
        let metrics = recorder.handle();
        if metrics::set_global_recorder(recorder).is_err() {
            tracing::warn!(
                "this program has a metrics recorder of its own, so /metrics stays empty"
            );
        }
        Ok(Self { listener, metrics })
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.local_addr().expect("the listener is bound")
    }

    /// The first probe decides readiness and the others are only shown: a process that can still
    /// spool must keep getting requests while its relay waits for Kafka.
    pub async fn run(self, probes: Vec<Probe>, stopping: CancellationToken) -> Result<()> {
        let probes = Arc::new(probes);
        let readiness = async move || {
            let results: Vec<_> = probes.iter().map(|probe| (probe.check)()).collect();
            let lines = probes.iter().zip(&results).map(|(probe, result)| {
                format!(
                    "{}: {}\n",
                    probe.role,
                    result.as_ref().err().map_or("ready", String::as_str)
                )
            });
            match results.first() {
                _ if stopping.is_cancelled() => {
                    (StatusCode::SERVICE_UNAVAILABLE, "stopping\n".to_owned())
                }
                Some(Err(_)) => (StatusCode::SERVICE_UNAVAILABLE, lines.collect()),
                _ => (StatusCode::OK, lines.collect()),
            }
        };
        let metrics = self.metrics.clone();
        let routes = Router::new()
            // A role that dies stops the process, so answering at all is health.
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route(
                "/metrics",
                get(async move || {
                    (
                        [(header::CONTENT_TYPE, "text/plain; version=0.0.4")],
                        metrics.render(),
                    )
                }),
            );
        let upkeep = async {
            loop {
                tokio::time::sleep(UPKEEP_INTERVAL).await;
                self.metrics.run_upkeep();
            }
        };
        tokio::select! {
            result = axum::serve(self.listener, routes) => Ok(result?),
            never = upkeep => never,
        }
    }
}
