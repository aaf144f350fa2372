//! A stage's place in its consumer group.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use rdkafka::{
    TopicPartitionList,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    types::RDKafkaRespErr,
};

use crate::{
    Cluster, Error, Listing, Partition,
    cluster::{Quiet, close, quiet_through},
};

/// Long enough to leave the group, so that the others need not wait for a timeout.
const CLOSE_WAIT: Duration = Duration::from_secs(2);

pub(super) enum Change {
    /// The group waits until the session calls [`Membership::let_go`].
    Revoked,
    /// Fetching starts when the session calls `assign`, after it has restored the state.
    Assigned(Vec<Partition>),
}

#[derive(Default)]
pub(super) struct Rebalances {
    quiet: Quiet,
    change: Mutex<Option<Change>>,
    closing: AtomicBool,
}

quiet_through!(Rebalances, quiet);

impl ConsumerContext for Rebalances {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        event: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let is_assignment = event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        if self.closing.load(Relaxed) {
            let _ = match is_assignment {
                true => consumer.assign(&TopicPartitionList::new()),
                false => consumer.unassign(),
            };
            return;
        }
        let change = if is_assignment {
            let elements = list.elements();
            Change::Assigned(
                elements
                    .iter()
                    .map(|element| Partition::new(element.topic(), element.partition()))
                    .collect(),
            )
        } else {
            Change::Revoked
        };
        *self.change.lock() = Some(change);
    }
}

pub(super) struct Membership {
    consumer: Option<BaseConsumer<Rebalances>>,
    /// The embedded broker rebalances slowly, and one process has nobody to share with.
    alone: bool,
    topics: Option<Vec<String>>,
}

impl Membership {
    pub fn new(cluster: &Cluster, group: &str) -> Result<Self, Error> {
        let alone = cluster.embedded.is_some();
        let consumer = cluster
            .settings()
            .consumer(group, alone)
            .create_with_context(Rebalances::default())?;
        Ok(Self {
            consumer: Some(consumer),
            alone,
            topics: None,
        })
    }

    /// Unparks this thread whenever there is something new to poll.
    pub fn wake_on_input(&mut self) {
        let thread = std::thread::current();
        let consumer = self.consumer.as_mut().expect("present until dropped");
        consumer.set_nonempty_callback(move || thread.unpark());
    }

    pub fn consumer(&self) -> &BaseConsumer<Rebalances> {
        self.consumer.as_ref().expect("present until dropped")
    }

    pub fn follow(&mut self, topics: Vec<String>, listing: &Listing) -> Result<(), Error> {
        if self.topics.as_ref() == Some(&topics) {
            return Ok(());
        }
        if self.alone {
            let partitions = topics
                .iter()
                .flat_map(|topic| Partition::all(topic, listing[topic]));
            *self.consumer().context().change.lock() = Some(Change::Assigned(partitions.collect()));
        } else if topics.is_empty() {
            self.consumer().unsubscribe();
        } else {
            self.consumer()
                .subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>())?;
        }
        self.topics = Some(topics);
        Ok(())
    }

    pub fn has_nothing_to_follow(&self) -> bool {
        self.topics.as_ref().is_some_and(Vec::is_empty)
    }

    pub fn has_changed(&self) -> bool {
        self.consumer().context().change.lock().is_some()
    }

    pub fn let_go(&self) {
        let _ = self.consumer().unassign();
    }

    pub fn take_change(&self) -> Option<Change> {
        self.consumer().context().change.lock().take()
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.consumer().context().closing.store(true, Relaxed);
        // librdkafka will not close while it waits for the answer to a rebalance.
        if let Some(Change::Revoked) = self.take_change() {
            self.let_go();
        }
        let _ = self.consumer().assign(&TopicPartitionList::new());
        close(self.consumer.take(), CLOSE_WAIT);
    }
}
