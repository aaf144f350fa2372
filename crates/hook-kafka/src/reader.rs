//! Reads chosen partitions, outside any consumer group and committed records only.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use rdkafka::{
    Offset,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    message::BorrowedMessage,
};

use crate::{
    Cluster, Error, Message, Partition,
    cluster::{Quiet, close},
    message::partition_list,
    settings::TRANSACTION_TIMEOUT,
};

/// Outlasts a dead writer's open transaction, which the broker looks for every ten seconds.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(TRANSACTION_TIMEOUT.as_secs() + 35);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Beginning,
    /// An offset that has expired means the beginning.
    At(i64),
}

pub struct Reader(Option<BaseConsumer<Quiet>>);

impl Reader {
    pub fn open<'a>(
        cluster: &Cluster,
        starts: impl IntoIterator<Item = (&'a Partition, Start)>,
    ) -> Result<Self, Error> {
        let group = cluster.names().reader_group();
        let consumer: BaseConsumer<Quiet> = cluster
            .settings()
            .consumer(&group, cluster.embedded.is_some())
            .set("auto.offset.reset", "earliest")
            .create_with_context(Quiet::default())?;
        consumer.assign(&partition_list(starts.into_iter().map(
            |(partition, start)| match start {
                // `Offset::Beginning` makes a new client wait half a second before it asks.
                Start::Beginning => (partition, Offset::Offset(0)),
                Start::At(offset) => (partition, Offset::Offset(offset)),
            },
        )))?;
        Ok(Self(Some(consumer)))
    }

    fn consumer(&self) -> &BaseConsumer<Quiet> {
        self.0.as_ref().expect("present until dropped")
    }

    pub fn poll(&self, timeout: Duration) -> Result<Option<Message<'_>>, Error> {
        polled(self.consumer().poll(timeout))
    }

    /// The next offset of each partition that has been read from, past transaction markers too.
    pub fn positions(&self, partitions: &[Partition]) -> Result<Vec<Option<i64>>, Error> {
        let positions = self.consumer().position()?;
        Ok(partitions.iter().map(|p| p.offset_in(&positions)).collect())
    }

    /// Reads the partitions from their beginning to at least where they end now, waiting for
    /// transactions that are open.
    pub fn read_all(
        cluster: &Cluster,
        partitions: &[Partition],
        stopped: impl Fn() -> bool,
        on_message: impl FnMut(&Message<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let starts = cluster.start_offsets(partitions)?;
        Self::read_from(cluster, partitions, &starts, stopped, on_message)
    }

    /// [`Reader::read_all`], from one offset for each partition.
    pub fn read_from(
        cluster: &Cluster,
        partitions: &[Partition],
        starts: &[i64],
        stopped: impl Fn() -> bool,
        on_message: impl FnMut(&Message<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let bounds = starts.iter().zip(cluster.end_offsets(partitions)?);
        let (starts, unread): (Vec<_>, Vec<_>) = partitions
            .iter()
            .zip(bounds)
            .filter(|(_, (start, end))| *start < end)
            .map(|(partition, (start, end))| ((partition, Start::At(*start)), (partition, end)))
            .unzip();
        if unread.is_empty() {
            return Ok(());
        }
        Self::open(cluster, starts)?.read_until(unread, stopped, on_message)
    }

    /// Visits the records at these offsets, unless they have expired or never were.
    pub fn read_at(
        cluster: &Cluster,
        places: &[(Partition, i64)],
        mut on_message: impl FnMut(&Message<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let partitions: BTreeSet<_> = places.iter().map(|(it, _)| it.clone()).collect();
        let partitions = Vec::from_iter(partitions);
        let starts = cluster.start_offsets(&partitions)?;
        let ends = cluster.end_offsets(&partitions)?;
        for (partition, offset) in places {
            let position = partitions.binary_search(partition).expect("it was listed");
            if !(starts[position]..ends[position]).contains(offset) {
                continue;
            }
            Self::open(cluster, [(partition, Start::At(*offset))])?.read_until(
                vec![(partition, offset + 1)],
                || false,
                |message| match message.offset() == *offset {
                    true => on_message(message),
                    false => Ok(()),
                },
            )?;
        }
        Ok(())
    }

    /// Reads until each partition has reached its offset, which must lie past its start.
    pub fn read_until(
        &self,
        mut unread: Vec<(&Partition, i64)>,
        stopped: impl Fn() -> bool,
        mut on_message: impl FnMut(&Message<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut progress = Instant::now();
        while let Some((waited_for, _)) = unread.first() {
            if stopped() {
                return Err(Error::Stopped);
            }
            if progress.elapsed() > STALL_TIMEOUT {
                return Err(Error::TimedOut(format!("reading {waited_for} to its end")));
            }
            for _ in 0..256 {
                let Some(message) = self.poll(Duration::from_millis(5))? else {
                    break;
                };
                on_message(&message)?;
                progress = Instant::now();
            }
            // Unlike the last record's offset, the position moves past transaction markers.
            let positions = self.consumer().position()?;
            unread.retain(|(partition, end)| partition.offset_in(&positions) < Some(*end));
        }
        Ok(())
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        close(self.0.take(), Duration::ZERO);
    }
}

/// Drops the errors that librdkafka recovers from by itself.
pub(crate) fn polled(
    result: Option<KafkaResult<BorrowedMessage<'_>>>,
) -> Result<Option<Message<'_>>, Error> {
    use RDKafkaErrorCode as Code;
    match result.transpose() {
        Ok(message) => Ok(message.map(Message)),
        Err(KafkaError::MessageConsumption(
            Code::AllBrokersDown
            | Code::BrokerTransportFailure
            | Code::Resolve
            | Code::OperationTimedOut,
        )) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
