//! The topics of delivery, and plain reads and writes of them.

use std::time::Duration;

use hook_kafka::{Cluster, Error, Message, Reader, Retention, TopicSpec, WriteError, Writer};
use jiff::Timestamp;
use relay_core::record::Record;
use tokio::runtime::Handle;

use crate::Settings;

const WRITE_TIMEOUT: Duration = Duration::from_secs(15);
/// How far the clock that stamped a record may be behind the one that stamped its envelope.
pub(crate) const CLOCK_SKEW: Duration = Duration::from_mins(5);

#[derive(Clone, Debug)]
pub struct Topics {
    /// Core, unless the relay writes elsewhere.
    pub events: TopicSpec,
    pub dlq: TopicSpec,
    /// Pending deliveries and their bodies.
    pub state: TopicSpec,
    /// [`crate::records::Delivery`], by event id.
    pub attempts: TopicSpec,
    /// Envelopes whose `data` is a [`crate::records::Alert`].
    pub alerts: TopicSpec,
    /// [`crate::records::Health`], by input partition.
    pub health: TopicSpec,
    /// What [`crate::Catalog`] holds.
    pub endpoints: TopicSpec,
    /// [`crate::replay::Replay`], by id; the last one counts.
    pub replays: TopicSpec,
    /// Envelopes that a replay sends again.
    pub replay_queue: TopicSpec,
}

impl Topics {
    pub fn new(settings: &Settings, kafka: &hook_kafka::Settings) -> Self {
        let internal = |name, retention| kafka.topic(kafka.names.internal(name), retention);
        let single = |name, retention| TopicSpec {
            partitions: 1,
            ..internal(name, retention)
        };
        let (dlq, usual) = (kafka.dlq_topic(), Retention::For(kafka.retention));
        Self {
            events: kafka.topic(settings.input_topic.clone(), usual),
            state: internal("deliver", Retention::Compacted),
            // They tell whether a dead letter has since been replayed, so they last as long.
            attempts: internal("attempts", dlq.retention),
            alerts: single("alerts", usual),
            health: single("health", Retention::Compacted),
            endpoints: single("endpoints", Retention::Compacted),
            replays: single("replays", dlq.retention),
            replay_queue: internal("replay-queue", usual),
            dlq,
        }
    }

    pub fn all(&self) -> [&TopicSpec; 9] {
        [
            &self.events,
            &self.dlq,
            &self.state,
            &self.attempts,
            &self.alerts,
            &self.health,
            &self.endpoints,
            &self.replays,
            &self.replay_queue,
        ]
    }
}

/// Reads what the topic holds, or at least what was received from `since` on. A topic that does
/// not exist is empty.
pub fn scan(
    cluster: &Cluster,
    topic: &TopicSpec,
    since: Option<Timestamp>,
    on_message: impl FnMut(&Message<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let partitions = match cluster.partitions_of(&topic.name) {
        Err(Error::NoSuchTopic(_)) => return Ok(()),
        found => found?,
    };
    let starts = match since.and_then(|since| since.checked_sub(CLOCK_SKEW).ok()) {
        Some(time) => cluster.offsets_since(&partitions, time),
        None => cluster.start_offsets(&partitions),
    }?;
    Reader::read_from(cluster, &partitions, &starts, || false, on_message)
}

/// Blocks until Kafka has the records, in their order.
pub fn write(writer: &Writer, topic: &TopicSpec, records: &[Record]) -> Result<(), Error> {
    let write_all = async {
        let channel = writer.channel();
        let sent = records
            .iter()
            .map(|record| channel.send(&topic.name, record));
        for acknowledgement in sent.collect::<Result<Vec<_>, _>>()? {
            acknowledgement.await?;
        }
        Ok::<_, WriteError>(())
    };
    Handle::current()
        .block_on(async { tokio::time::timeout(WRITE_TIMEOUT, write_all).await })
        .map_err(|_| Error::TimedOut(format!("writing to {}", topic.name)))?
        .map_err(|error| Error::NotWritten {
            topic: topic.name.clone(),
            cause: error.to_string(),
        })
}
