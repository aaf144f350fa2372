//! Delivery's own metrics. `hook_kafka::stage` adds those of its loop.

use metrics::{
    Counter, Gauge, Histogram, counter, describe_counter, describe_gauge, describe_histogram,
    gauge, histogram,
};

use crate::records::{Attempt, BreakerState, Failure, Outcome};

const ATTEMPTS: &str = "hook_deliver_attempts_total";
const DURATION: &str = "hook_deliver_attempt_duration_seconds";
const DELIVERIES: &str = "hook_deliver_deliveries_total";
const DEAD_LETTERS: &str = "hook_deliver_dead_letters_total";
const PENDING: &str = "hook_deliver_pending";
const BREAKER_OPEN: &str = "hook_deliver_breaker_open";
const PAUSED: &str = "hook_deliver_paused";

pub(crate) fn describe() {
    describe_counter!(ATTEMPTS, "HTTP requests, by endpoint and outcome.");
    describe_histogram!(DURATION, "Time that an attempt took, by endpoint.");
    describe_counter!(
        DELIVERIES,
        "Deliveries that ended, by endpoint and status: completed, failed, filtered, missing_field or cancelled."
    );
    describe_counter!(DEAD_LETTERS, "Failed deliveries, by endpoint and failure.");
    describe_gauge!(
        PENDING,
        "Stored deliveries of this copy's partitions, by endpoint."
    );
    describe_gauge!(
        BREAKER_OPEN,
        "1 while the endpoint's breaker is open in this copy."
    );
    describe_gauge!(PAUSED, "1 while the endpoint is paused.");
}

pub(crate) struct LaneMetrics {
    attempts: [Counter; Outcome::ALL.len()],
    duration: Histogram,
    breaker_open: Gauge,
    paused: Gauge,
}

impl LaneMetrics {
    pub fn new(endpoint: &str) -> Self {
        let name = || endpoint.to_owned();
        // An alert on a counter's increase misses the first, unless the series starts at zero.
        for failure in [Failure::Exhausted, Failure::Permanent, Failure::Expired] {
            count_ended(endpoint, "failed", Some(failure.as_str()), 0);
        }
        pending(endpoint).increment(0);
        Self {
            attempts: Outcome::ALL.map(
                |outcome| counter!(ATTEMPTS, "endpoint" => name(), "outcome" => outcome.as_str()),
            ),
            duration: histogram!(DURATION, "endpoint" => name()),
            breaker_open: gauge!(BREAKER_OPEN, "endpoint" => name()),
            paused: gauge!(PAUSED, "endpoint" => name()),
        }
    }

    pub fn count(&self, attempt: &Attempt) {
        self.attempts[attempt.outcome as usize].increment(1);
        self.duration.record(attempt.duration_ms as f64 / 1000.0);
    }

    pub fn show(&self, breaker: BreakerState, paused: bool) {
        self.breaker_open
            .set(u8::from(breaker == BreakerState::Open));
        self.paused.set(u8::from(paused));
    }
}

pub(crate) fn pending(endpoint: &str) -> Gauge {
    gauge!(PENDING, "endpoint" => endpoint.to_owned())
}

pub(crate) fn count_ended(
    endpoint: &str,
    status: &'static str,
    failure: Option<&'static str>,
    count: u64,
) {
    counter!(DELIVERIES, "endpoint" => endpoint.to_owned(), "status" => status).increment(count);
    if let Some(failure) = failure {
        counter!(DEAD_LETTERS, "endpoint" => endpoint.to_owned(), "failure" => failure)
            .increment(count);
    }
}
