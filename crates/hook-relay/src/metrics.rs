//! The relay's own metrics. `hook_kafka::stage` adds those of its loop.

use metrics::{Counter, counter, describe_counter};

const RECORDS: &str = "hook_relay_records_total";

/// What a transaction has done so far. Only committed work is counted.
#[derive(Default)]
pub(crate) struct Tally {
    pub relayed: u64,
    pub duplicate: u64,
    pub coalesced: u64,
    pub dead_lettered: u64,
}

pub(crate) struct Records([Counter; 4]);

impl Records {
    pub fn new() -> Self {
        describe_counter!(
            RECORDS,
            "Input records by outcome: relayed, duplicate, coalesced or dead_lettered."
        );
        Self(
            ["relayed", "duplicate", "coalesced", "dead_lettered"]
                .map(|outcome| counter!(RECORDS, "outcome" => outcome)),
        )
    }

    pub fn add(
        &self,
        Tally {
            relayed,
            duplicate,
            coalesced,
            dead_lettered,
        }: Tally,
    ) {
        for (counter, count) in self
            .0
            .iter()
            .zip([relayed, duplicate, coalesced, dead_lettered])
        {
            counter.increment(count);
        }
    }
}
