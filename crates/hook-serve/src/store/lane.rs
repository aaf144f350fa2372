//! Decides whether a topic's new records may go straight to Kafka.
//!
//! They may not while their key has records in the spool, or they would overtake those. Keys
//! share slots, which only ever sends a record through the spool that need not have gone there.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicUsize, Ordering::SeqCst},
    },
};

use hook_kafka::TopicSpec;
use relay_core::record::Record;
use tokio::sync::Notify;

/// Many more than the requests under way at once, so that traffic soon leaves the spool again.
const SLOTS: usize = 4096;

pub(super) struct Lane {
    /// A source's name, or `dlq`.
    pub name: String,
    pub topic: TopicSpec,
    /// The topic's own limit, which is lower than hook's if someone else made it.
    pub max_batch_size: AtomicUsize,
    pub has_work: Notify,
    /// How many reasons there are to think that Kafka would not answer in time.
    stalls: AtomicUsize,
    /// The newest spooled batch of each slot's keys, and of all.
    newest_by_slot: Box<[AtomicI64]>,
    newest: AtomicI64,
    drained: AtomicI64,
    hasher: RandomState,
}

pub(super) struct Stall(Arc<Lane>);

impl Drop for Stall {
    fn drop(&mut self) {
        self.0.stalls.fetch_sub(1, SeqCst);
    }
}

impl Lane {
    /// The keys in the batches up to `newest_spooled` are unknown, so they hold up every key.
    pub fn new(name: &str, topic: TopicSpec, newest_spooled: i64) -> Self {
        Self {
            name: name.to_owned(),
            max_batch_size: topic.max_record_size.into(),
            topic,
            has_work: Notify::new(),
            stalls: AtomicUsize::new(0),
            newest_by_slot: (0..SLOTS).map(|_| AtomicI64::new(newest_spooled)).collect(),
            newest: AtomicI64::new(newest_spooled),
            drained: AtomicI64::new(0),
            hasher: RandomState::new(),
        }
    }

    /// Sends everything to the spool until the result is dropped.
    pub fn stall(self: &Arc<Self>) -> Stall {
        self.stalls.fetch_add(1, SeqCst);
        Stall(self.clone())
    }

    pub fn is_stalled(&self) -> bool {
        self.stalls.load(SeqCst) > 0
    }

    pub fn is_clear_for(&self, records: &[Record]) -> bool {
        let drained = self.drained();
        let is_drained = |newest: &AtomicI64| newest.load(SeqCst) <= drained;
        !self.is_stalled()
            && (is_drained(&self.newest)
                || self
                    .key_slots(records)
                    .iter()
                    .all(|slot| is_drained(&self.newest_by_slot[*slot])))
    }

    pub fn key_slots(&self, records: &[Record]) -> Vec<usize> {
        records
            .iter()
            .map(|record| self.hasher.hash_one(&record.key) as usize % SLOTS)
            .collect()
    }

    /// Must come before the reply, which is what lets the key's next event be sent.
    pub fn note_spooled(&self, slots: &[usize], batch: i64) {
        for slot in slots {
            self.newest_by_slot[*slot].fetch_max(batch, SeqCst);
        }
        self.newest.fetch_max(batch, SeqCst);
        self.has_work.notify_one();
    }

    pub fn drained(&self) -> i64 {
        self.drained.load(SeqCst)
    }

    pub fn note_drained(&self, batch: i64) {
        self.drained.store(batch, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use hook_kafka::Retention;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn lane(newest_spooled: i64) -> Arc<Lane> {
        let topic = TopicSpec {
            name: "t".to_owned(),
            partitions: 1,
            retention: Retention::Compacted,
            max_record_size: 1,
        };
        Arc::new(Lane::new("t", topic, newest_spooled))
    }

    #[test]
    fn a_backlog_from_before_the_start_and_a_stall_hold_up_every_key() {
        let (lane, records) = (lane(7), [Record::new("a", "")]);
        assert!(!lane.is_clear_for(&records));
        lane.note_drained(7);
        let stall = lane.stall();
        assert!(!lane.is_clear_for(&records));
        drop(stall);
        assert!(lane.is_clear_for(&records));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_record_overtakes_its_key(steps in prop::collection::vec((0..4_u8, any::<bool>(), 0..3_usize), 0..60)) {
            let (lane, mut spooled) = (lane(0), VecDeque::new());
            for (batch, (key, kafka_answers, drains)) in (1..).zip(steps) {
                let records = [Record::new(vec![key], "")];
                let clear = lane.is_clear_for(&records);
                prop_assert!(clear || !spooled.is_empty());
                if clear && kafka_answers {
                    prop_assert!(spooled.iter().all(|(_, waiting)| *waiting != key));
                } else {
                    lane.note_spooled(&lane.key_slots(&records), batch);
                    spooled.push_back((batch, key));
                }
                spooled.drain(..drains.min(spooled.len()) / 2).for_each(|(batch, _)| lane.note_drained(batch));
            }
        }
    }
}
