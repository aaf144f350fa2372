//! Exports spans as OTLP over HTTP, from a thread of the exporter's own.
//!
//! Its queue is bounded, so a collector that is slow or away costs spans and never events.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result};
use bytes::Bytes;
use opentelemetry::global;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{Sampler, SdkTracerProvider},
};
use tokio::runtime::Handle;

use crate::settings::Tracing;

const EXPORT_TIMEOUT: Duration = Duration::from_secs(5);
/// What the roles leave of the 25 s in which a process stops.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(1500);

/// Sends the last spans when it is dropped.
pub struct Exporter(SdkTracerProvider);

impl Exporter {
    pub fn start(settings: &Tracing) -> Result<Self> {
        let client = Client {
            http: reqwest::Client::builder().timeout(EXPORT_TIMEOUT).build()?,
            runtime: Handle::current(),
            failing: AtomicBool::new(false),
        };
        let exporter = SpanExporter::builder()
            .with_http()
            .with_http_client(client)
            .with_endpoint(format!(
                "{}/v1/traces",
                settings.endpoint.trim_end_matches("/v1/traces")
            ))
            .build()
            .context("cannot export traces (tracing.endpoint)")?;
        let share = Sampler::TraceIdRatioBased(settings.sample_ratio);
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(exporter)
            .with_sampler(Sampler::ParentBased(Box::new(share)))
            .with_resource(
                Resource::builder()
                    .with_service_name(settings.service_name.clone())
                    .build(),
            )
            .build();
        global::set_text_map_propagator(TraceContextPropagator::new());
        global::set_tracer_provider(provider.clone());
        relay_core::trace::enable();
        Ok(Self(provider))
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        // The client has logged any failure.
        let _ = self.0.shutdown_with_timeout(FLUSH_TIMEOUT);
    }
}

/// Lends our runtime to the exporter's thread, and logs an outage once.
#[derive(Debug)]
struct Client {
    http: reqwest::Client,
    runtime: Handle,
    failing: AtomicBool,
}

#[async_trait::async_trait]
impl HttpClient for Client {
    async fn send_bytes(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        let http = self.http.clone();
        let result = self
            .runtime
            .spawn(async move { http.send_bytes(request).await })
            .await?;
        let failure = match &result {
            Ok(reply) => {
                (!reply.status().is_success()).then(|| format!("it answered {}", reply.status()))
            }
            // The outer errors repeat the URL, which may be a credential.
            Err(error) => std::iter::successors(error.source(), |cause| (*cause).source())
                .last()
                .map(ToString::to_string)
                .or(Some("the request failed".to_owned())),
        };
        match (self.failing.swap(failure.is_some(), Relaxed), failure) {
            (false, Some(cause)) => {
                tracing::warn!("spans are not reaching the collector (tracing.endpoint): {cause}")
            }
            (true, None) => tracing::info!("spans are reaching the collector again"),
            _ => {}
        }
        result
    }
}
