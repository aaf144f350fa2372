//! The whole contents of the embedded broker.

use std::collections::BTreeMap;

use rdkafka::{
    Offset,
    consumer::{BaseConsumer, CommitMode, Consumer},
};
use relay_core::record::Record;
use serde::{Deserialize, Serialize};

use crate::{
    Cluster, Error, Partition, Reader, Writer,
    cluster::{Quiet, REQUEST_TIMEOUT},
    message::partition_list,
};

/// Its serde form is part of the stored format of `hook dev`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    records: BTreeMap<Partition, Vec<Record>>,
    /// For each group, how many of a partition's records it has consumed.
    consumed: BTreeMap<String, Vec<(Partition, i64)>>,
}

impl Snapshot {
    /// Nothing may be writing to the broker.
    pub fn take(cluster: &Cluster) -> Result<Self, Error> {
        let mut topics = cluster.list_topics()?;
        // Anyone can cause a rejection, and what is restored counts against the capacity.
        topics.remove(&cluster.settings().reports_topic().name);
        let partitions: Vec<_> = topics
            .iter()
            .flat_map(|(topic, count)| Partition::all(topic, *count))
            .collect();
        let mut snapshot = Self::default();
        snapshot.records.extend(
            partitions
                .iter()
                .map(|partition| (partition.clone(), Vec::new())),
        );
        let mut offsets: BTreeMap<Partition, Vec<i64>> = BTreeMap::new();
        Reader::read_all(
            cluster,
            &partitions,
            || false,
            |message| {
                let partition = Partition::new(message.topic(), message.partition());
                offsets
                    .entry(partition.clone())
                    .or_default()
                    .push(message.offset());
                snapshot
                    .records
                    .entry(partition)
                    .or_default()
                    .push(message.to_record());
                Ok(())
            },
        )?;

        for group in broker(cluster).groups.lock().iter() {
            let wanted =
                partition_list(offsets.keys().map(|partition| (partition, Offset::Invalid)));
            if wanted.count() == 0 {
                break;
            }
            let committed =
                group_client(cluster, group)?.committed_offsets(wanted, REQUEST_TIMEOUT)?;
            let consumed = offsets.iter().filter_map(|(partition, offsets)| {
                let next = partition.offset_in(&committed)?;
                Some((
                    partition.clone(),
                    offsets.partition_point(|offset| *offset < next) as i64,
                ))
            });
            snapshot.consumed.insert(group.clone(), consumed.collect());
        }
        Ok(snapshot)
    }

    /// Fills an empty broker.
    pub async fn restore(&self, cluster: &Cluster) -> Result<(), Error> {
        let broker = broker(cluster);
        let counts: BTreeMap<_, _> = self
            .records
            .keys()
            .map(|partition| (&partition.topic, partition.number + 1))
            .collect();
        for (topic, count) in counts {
            // Asking first also lets the broker go back to waiting. It would miss a call that
            // follows another at once, for up to a second.
            if cluster.partition_count(topic)?.is_none() {
                broker.create_topic(topic, count);
            }
        }
        let writer = Writer::new(cluster)?;
        let channel = writer.channel();
        for (partition, records) in &self.records {
            let not_written = |error: crate::WriteError| Error::NotWritten {
                topic: partition.topic.clone(),
                cause: error.to_string(),
            };
            if cluster.names().source_of(&partition.topic).is_some()
                || partition.topic == cluster.names().dlq()
            {
                broker.capacity.count_accepted(records);
            }
            if !records.is_empty() {
                writer.warm_up(&partition.topic);
            }
            let mut acknowledgements = Vec::new();
            for record in records {
                broker.capacity.count_written(partition, record.size());
                acknowledgements.push(
                    channel
                        .send_to(&partition.topic, Some(partition.number), record)
                        .map_err(not_written)?,
                );
            }
            for acknowledgement in acknowledgements {
                acknowledgement.await.map_err(not_written)?;
            }
        }
        for (group, consumed) in self
            .consumed
            .iter()
            .filter(|(_, consumed)| !consumed.is_empty())
        {
            broker.note_group(group.clone());
            let offsets = partition_list(
                consumed
                    .iter()
                    .map(|(partition, count)| (partition, Offset::Offset(*count))),
            );
            group_client(cluster, group)?.commit(&offsets, CommitMode::Sync)?;
        }
        Ok(())
    }
}

fn broker(cluster: &Cluster) -> &super::Broker {
    cluster
        .embedded_broker()
        .expect("only the embedded broker has snapshots")
}

fn group_client(cluster: &Cluster, group: &str) -> Result<BaseConsumer<Quiet>, Error> {
    Ok(cluster
        .settings()
        .consumer(group, true)
        .create_with_context(Quiet::default())?)
}
