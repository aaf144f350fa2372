//! The metrics of `hook serve`. Labels come from the settings and from closed sets.

use std::sync::OnceLock;

use metrics::{
    Counter, Gauge, Histogram, counter, describe_counter, describe_gauge, describe_histogram,
    gauge, histogram,
};

const REQUESTS: &str = "hook_requests_total";
const EVENTS_STORED: &str = "hook_events_stored_total";
const VERIFICATION_FAILURES: &str = "hook_verification_failures_total";
const STORE_DURATION: &str = "hook_store_duration_seconds";
const CONNECTIONS: &str = "hook_connections";
const SPOOLED_RECORDS: &str = "hook_spooled_records_total";
const SPOOL_RECORDS: &str = "hook_spool_records";
const SPOOL_REFUSED_RECORDS: &str = "hook_spool_refused_records";
const SPOOL_BYTES: &str = "hook_spool_bytes";

pub(crate) fn describe() {
    describe_counter!(
        REQUESTS,
        "Requests by source and outcome: accepted, duplicate, handshake, or the reply's error code."
    );
    describe_counter!(
        EVENTS_STORED,
        "Events stored, in Kafka or the spool, by source."
    );
    describe_counter!(
        VERIFICATION_FAILURES,
        "Requests answered 401, by source and cause."
    );
    describe_histogram!(
        STORE_DURATION,
        "Time that a request waited for Kafka or the spool."
    );
    describe_gauge!(CONNECTIONS, "Open connections to the ingress listener.");
    describe_counter!(SPOOLED_RECORDS, "Records written to the spool.");
    describe_gauge!(
        SPOOL_RECORDS,
        "Records in the spool that are waiting for Kafka."
    );
    describe_gauge!(
        SPOOL_REFUSED_RECORDS,
        "Records in the spool that Kafka refuses until a cause is mended."
    );
    describe_gauge!(
        SPOOL_BYTES,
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
                counter!(EVENTS_STORED, "source" => source.to_owned()),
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
    counter!(REQUESTS, "source" => source.to_owned(), "outcome" => outcome)
}

pub(crate) fn verification_failures(source: &str, cause: &'static str) -> Counter {
    counter!(VERIFICATION_FAILURES, "source" => source.to_owned(), "cause" => cause)
}

pub(crate) fn store_duration() -> Histogram {
    histogram!(STORE_DURATION)
}

pub(crate) fn connections() -> Gauge {
    gauge!(CONNECTIONS)
}

pub(crate) fn spooled(records: u64) {
    counter!(SPOOLED_RECORDS).increment(records);
}

pub(crate) fn spool_contents(usage: &crate::spool::Usage) {
    gauge!(SPOOL_RECORDS).set(usage.waiting as f64);
    gauge!(SPOOL_REFUSED_RECORDS).set(usage.refused as f64);
    gauge!(SPOOL_BYTES).set(usage.bytes as f64);
}
