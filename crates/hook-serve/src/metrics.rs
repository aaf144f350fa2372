//! The metrics of `hook serve`. Labels come from the settings and from closed sets.

use std::sync::OnceLock;

use metrics::{
    Counter, Gauge, Histogram, counter, describe_counter, describe_gauge, describe_histogram,
    gauge, histogram,
};

pub(crate) fn describe() {
    describe_counter!(
        "hook_requests_total",
        "Requests by source and outcome: accepted, duplicate, handshake, or the reply's error code."
    );
    describe_counter!(
        "hook_events_stored_total",
        "Events stored, in Kafka or the spool, by source."
    );
    describe_counter!(
        "hook_verification_failures_total",
        "Requests answered 401, by source and cause."
    );
    describe_histogram!(
        "hook_store_duration_seconds",
        "Time that a request waited for Kafka or the spool."
    );
    describe_gauge!(
        "hook_connections",
        "Open connections to the ingress listener."
    );
    describe_counter!(
        "hook_spooled_records_total",
        "Records written to the spool."
    );
    describe_gauge!(
        "hook_spool_records",
        "Records in the spool that are waiting for Kafka."
    );
    describe_gauge!(
        "hook_spool_refused_records",
        "Records in the spool that Kafka refuses until a cause is mended."
    );
    describe_gauge!(
        "hook_spool_bytes",
        "Compressed size of the spool's records, which serve.spool_max limits."
    );
}

/// The handles of the hot path. A source that is never used adds no series.
#[derive(Default)]
pub(crate) struct SourceMetrics(OnceLock<(Counter, Counter)>);

impl SourceMetrics {
    pub fn register(&self, source: &str) -> &(Counter, Counter) {
        self.0.get_or_init(|| {
            (
                requests(source, "accepted"),
                counter!("hook_events_stored_total", "source" => source.to_owned()),
            )
        })
    }

    pub fn accepted(&self, source: &str, events: usize) {
        let (requests, stored) = self.register(source);
        requests.increment(1);
        stored.increment(events as u64);
    }
}

pub(crate) fn requests(source: &str, outcome: &'static str) -> Counter {
    counter!("hook_requests_total", "source" => source.to_owned(), "outcome" => outcome)
}

pub(crate) fn verification_failures(source: &str, cause: &'static str) -> Counter {
    counter!("hook_verification_failures_total", "source" => source.to_owned(), "cause" => cause)
}

pub(crate) fn store_duration() -> Histogram {
    histogram!("hook_store_duration_seconds")
}

pub(crate) fn connections() -> Gauge {
    gauge!("hook_connections")
}

pub(crate) fn spooled(records: u64) {
    counter!("hook_spooled_records_total").increment(records);
}

pub(crate) fn spool_contents(usage: &crate::spool::Usage) {
    gauge!("hook_spool_records").set(usage.waiting as f64);
    gauge!("hook_spool_refused_records").set(usage.refused as f64);
    gauge!("hook_spool_bytes").set(usage.bytes as f64);
}
