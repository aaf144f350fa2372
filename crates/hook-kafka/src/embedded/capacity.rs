//! Counts what the embedded broker holds, so that hook refuses before the broker drops.

use std::collections::HashMap;

use parking_lot::Mutex;
use rdkafka::message::Headers;
use relay_core::record::Record;

use crate::{Error, Partition, message::Outgoing};

/// The broker drops a partition's oldest records past this.
const PARTITION_LIMIT: usize = 5 << 20;
/// Intake stops here, which leaves room to finish the work that was accepted.
const INTAKE_LIMIT: usize = 4 << 20;
/// Kafka's framing of a record that is alone in its batch.
const FRAMING: usize = 128;
/// The state and outcome records that one event can cause.
const BOOKKEEPING: usize = 512;

/// Sizes are counted before compression, so the counts err on the safe side.
pub struct Capacity {
    partitions: i32,
    /// By partition number, over all sources: their records meet in that partition of core.
    accepted: Mutex<Vec<usize>>,
    written: Mutex<HashMap<Partition, usize>>,
}

impl Capacity {
    pub(super) fn new(partitions: i32) -> Self {
        Self {
            partitions,
            accepted: Mutex::new(vec![0; partitions as usize]),
            written: Mutex::default(),
        }
    }

    /// Makes room for all of the records and what follows from them, or for none.
    pub fn reserve(&self, records: &[Record]) -> bool {
        let mut accepted = self.accepted.lock();
        let mut after = accepted.clone();
        self.add(&mut after, records);
        let fits = after
            .iter()
            .chain(self.written.lock().values())
            .all(|bytes| *bytes <= INTAKE_LIMIT);
        if fits {
            *accepted = after;
        }
        fits
    }

    /// Counts records that an earlier run accepted.
    pub fn count_accepted(&self, records: &[Record]) {
        self.add(&mut self.accepted.lock(), records);
    }

    fn add(&self, counts: &mut [usize], records: &[Record]) {
        for record in records {
            counts[self.partition_of(record.key.as_deref()) as usize] +=
                record.size() + FRAMING + BOOKKEEPING;
        }
    }

    pub(crate) fn record_written<D: rdkafka::util::IntoOpaque>(
        &self,
        record: &Outgoing<'_, D>,
    ) -> Result<(), Error> {
        let headers = record.headers.iter().flat_map(Headers::iter);
        let header_size: usize = headers
            .map(|header| header.key.len() + header.value.map_or(0, <[u8]>::len))
            .sum();
        let size = header_size
            + [record.key, record.payload]
                .iter()
                .flatten()
                .map(|bytes| bytes.len())
                .sum::<usize>();
        let partition = Partition::new(
            record.topic,
            record
                .partition
                .unwrap_or_else(|| self.partition_of(record.key)),
        );
        if self.count_written(&partition, size) > PARTITION_LIMIT {
            return Err(Error::EmbeddedFull(partition.to_string()));
        }
        Ok(())
    }

    pub(super) fn count_written(&self, partition: &Partition, size: usize) -> usize {
        let mut written = self.written.lock();
        let bytes = written.entry(partition.clone()).or_default();
        *bytes += size + FRAMING;
        *bytes
    }

    fn partition_of(&self, key: Option<&[u8]>) -> i32 {
        let hash = murmur2::murmur2(key.unwrap_or_default(), murmur2::KAFKA_SEED);
        (hash & 0x7fff_ffff) as i32 % self.partitions
    }
}
