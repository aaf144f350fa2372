//! The metrics of `hook admin`.

use metrics::{counter, describe_counter, describe_gauge, gauge};

pub(crate) fn describe() {
    describe_counter!("hook_index_records_total", "Records read into the index.");
    describe_gauge!(
        "hook_index_behind_records",
        "Offsets that the index has yet to read."
    );
    describe_gauge!(
        "hook_index_relay_lag_records",
        "Records in the source topics that the relay has not committed, also while no relay runs."
    );
    indexed(0);
    behind(0);
    relay_lag(0);
}

pub(crate) fn indexed(records: usize) {
    counter!("hook_index_records_total").increment(records as u64);
}

pub(crate) fn behind(records: i64) {
    gauge!("hook_index_behind_records").set(records as f64);
}

pub(crate) fn relay_lag(records: i64) {
    gauge!("hook_index_relay_lag_records").set(records as f64);
}
