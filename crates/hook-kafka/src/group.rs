//! Looks at a consumer group's progress, without joining it.

use std::time::Duration;

use rdkafka::{
    Offset,
    consumer::{BaseConsumer, Consumer},
};

use crate::{
    Cluster, Error, Partition,
    cluster::{Quiet, REQUEST_TIMEOUT, close},
    message::partition_list,
};

pub struct Group(Option<BaseConsumer<Quiet>>);

impl Group {
    pub fn open(cluster: &Cluster, name: &str) -> Result<Self, Error> {
        let mut config = cluster.settings().consumer(name, false);
        // Or the answer would wait for every open transaction.
        config.set("isolation.level", "read_uncommitted");
        Ok(Self(Some(config.create_with_context(Quiet::default())?)))
    }

    /// The offset that the group has committed for each partition, if any.
    pub fn committed(&self, partitions: &[Partition]) -> Result<Vec<Option<i64>>, Error> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let consumer = self.0.as_ref().expect("present until dropped");
        // Log lines queue up in a client that is never polled.
        while consumer.poll(Duration::from_millis(1)).is_some() {}
        let wanted = partition_list(partitions.iter().map(|p| (p, Offset::Invalid)));
        let found = consumer.committed_offsets(wanted, REQUEST_TIMEOUT)?;
        Ok(partitions.iter().map(|p| p.offset_in(&found)).collect())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        close(self.0.take(), Duration::ZERO);
    }
}
