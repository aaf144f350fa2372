//! The writing half of a stage: one transaction at a time.

use std::{sync::Arc, task::Poll, time::Duration};

use rdkafka::{
    TopicPartitionList,
    consumer::{CommitMode, Consumer, ConsumerGroupMetadata},
    producer::{BaseRecord, Producer, PurgeConfig},
};
use relay_core::record::Record;

use super::{
    caller::{Call, Caller},
    membership::Membership,
    producer::{Input, StageProducer},
};
use crate::{
    Cluster, Error, Message, Partition,
    cluster::close,
    message::{Outgoing, outgoing},
    settings::TRANSACTION_TIMEOUT,
};

const ABORT_TIMEOUT: Duration = Duration::from_secs(2);

/// Where one task's state lives.
pub(super) struct StateHome {
    pub partition: Partition,
    pub input: Input,
    /// `<input topic>/<input partition>/`
    pub key_prefix: String,
}

/// Takes what a task writes. All of it becomes visible at once, or none of it.
pub struct Output<'a> {
    pub(super) transaction: &'a mut Transactions,
    pub(super) state: &'a StateHome,
}

impl Output<'_> {
    pub fn send(&mut self, topic: &str, record: &Record) -> Result<(), Error> {
        self.transaction
            .send(outgoing(topic, record, self.state.input))
    }

    /// Sends a message on with its key, value and headers.
    pub fn forward(&mut self, topic: &str, message: &Message<'_>) -> Result<(), Error> {
        self.transaction
            .send(message.outgoing(topic, self.state.input))
    }

    /// `None` deletes the key.
    pub fn write_state(&mut self, key: &[u8], payload: Option<&[u8]>) -> Result<(), Error> {
        let key = [self.state.key_prefix.as_bytes(), key].concat();
        let partition = &self.state.partition;
        let record = BaseRecord::with_opaque_to(&partition.topic, self.state.input)
            .partition(partition.number)
            .key(&key[..]);
        self.transaction.send(BaseRecord { payload, ..record })
    }
}

/// The embedded broker only pretends to have transactions. It also cannot fail apart from this
/// process, so there the writes and the offsets simply follow each other.
pub(super) struct Transactions {
    /// The first has the turn. A producer that begins while the broker is still finishing its
    /// last transaction is turned away, and librdkafka then waits a fixed 20 ms.
    producers: Vec<Arc<StageProducer>>,
    committer: Caller,
    /// Sends the offsets while the committer sends the records.
    offset_sender: Caller,
    commit: Option<Call<Result<(), Error>>>,
    cluster: Arc<Cluster>,
    open: bool,
}

impl Transactions {
    /// `batch_limit` is the largest batch that all of the stage's topics take.
    pub fn new(
        cluster: &Arc<Cluster>,
        transactional_id: &str,
        batch_limit: usize,
    ) -> Result<Self, Error> {
        let mut transactions = Self {
            producers: Vec::new(),
            committer: Caller::new(),
            offset_sender: Caller::new(),
            commit: None,
            cluster: cluster.clone(),
            open: false,
        };
        let ids = match cluster.embedded {
            Some(_) => vec![None],
            None => vec![
                Some(format!("{transactional_id}.a")),
                Some(format!("{transactional_id}.b")),
            ],
        };
        for id in ids {
            let producer = StageProducer::new(cluster.settings(), id.as_deref(), batch_limit)?;
            transactions.producers.insert(0, Arc::new(producer));
            if id.is_some() {
                // Also aborts whatever this copy's previous producer left open.
                (transactions.producer().client).init_transactions(TRANSACTION_TIMEOUT)?;
            }
        }
        Ok(transactions)
    }

    /// An [`Input`] is a position in this list.
    pub fn set_inputs(&self, inputs: &[Partition]) {
        (self.producers.iter()).for_each(|producer| producer.set_inputs(inputs));
    }

    fn producer(&self) -> &StageProducer {
        &self.producers[0]
    }

    fn begin(&mut self) -> Result<(), Error> {
        self.await_commit(Duration::MAX)?;
        if !self.open && self.cluster.embedded.is_none() {
            self.producer().client.begin_transaction()?;
            self.open = true;
        }
        Ok(())
    }

    fn send(&mut self, record: Outgoing<'_, Input>) -> Result<(), Error> {
        self.begin()?;
        if let Some(broker) = &self.cluster.embedded {
            broker.capacity().record_written(&record)?;
        }
        self.producer().send(record)
    }

    /// `generation` is the group's as it was when the partitions were assigned. The broker
    /// refuses it once they have gone to another copy.
    pub fn start_commit(
        &mut self,
        offsets: TopicPartitionList,
        generation: &Arc<ConsumerGroupMetadata>,
        membership: &Membership,
    ) -> Result<(), Error> {
        if self.cluster.embedded.is_some() {
            self.producer().flush()?;
            membership.consumer().commit(&offsets, CommitMode::Sync)?;
            // As the committer does.
            std::thread::current().unpark();
            return Ok(());
        }
        self.begin()?;
        let (producer, generation) = (self.producers[0].clone(), generation.clone());
        let offset_sender = self.offset_sender.clone();
        let timeout = TRANSACTION_TIMEOUT + ABORT_TIMEOUT / 2;
        let commit = move || {
            let same = producer.clone();
            let send_offsets = move || {
                (same.client).send_offsets_to_transaction(
                    &offsets,
                    &generation,
                    TRANSACTION_TIMEOUT,
                )
            };
            let sending = offset_sender.start(send_offsets, timeout);
            let answered = producer.await_answers();
            // Awaited in any case: librdkafka takes no other call meanwhile, not even an abort.
            let sent = match sending.poll(Duration::MAX) {
                Poll::Ready(Some(sent)) => sent.map_err(Error::from),
                _ => Err(commit_timed_out()),
            };
            producer.check(sent.and(answered))?;
            Ok(producer.client.commit_transaction(TRANSACTION_TIMEOUT)?)
        };
        self.commit = Some(self.committer.start(commit, timeout));
        Ok(())
    }

    /// Whether the last commit that was started is through.
    pub fn await_commit(&mut self, patience: Duration) -> Result<bool, Error> {
        let Some(commit) = &self.commit else {
            return Ok(true);
        };
        let Poll::Ready(answer) = commit.poll(patience) else {
            return Ok(false);
        };
        self.commit = None;
        answer.ok_or_else(|| self.producer().explain(commit_timed_out()))??;
        self.open = false;
        self.producers.rotate_left(1);
        Ok(true)
    }

    /// Leaves alone the producer that is committing.
    pub fn tend(&self) {
        let idle = self.producers.iter().skip(self.commit.is_some().into());
        idle.for_each(|producer| producer.tend());
    }
}

fn commit_timed_out() -> Error {
    Error::TimedOut("committing a transaction".to_owned())
}

impl Drop for Transactions {
    fn drop(&mut self) {
        let _ = self.await_commit(ABORT_TIMEOUT);
        if self.open {
            // Left open, it would hold up every reader until it timed out.
            let client = &self.producer().client;
            client.purge(PurgeConfig::default().queue());
            let _ = client.flush(ABORT_TIMEOUT);
            let _ = client.abort_transaction(ABORT_TIMEOUT);
        }
        close(std::mem::take(&mut self.producers), Duration::ZERO);
    }
}
