//! The writing half of a stage: one transaction at a time.

use std::{
    sync::Arc,
    task::Poll,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rdkafka::{
    Message as _, TopicPartitionList,
    consumer::{CommitMode, Consumer, ConsumerGroupMetadata},
    error::KafkaError,
    message::DeliveryResult,
    producer::{BaseProducer, BaseRecord, Producer, ProducerContext, PurgeConfig},
};
use relay_core::record::Record;

use super::{
    caller::{Call, Caller},
    membership::Membership,
};
use crate::{
    Cluster, Error, Message, Partition, Refusal, WriteError,
    cluster::{Quiet, close, quiet_through},
    message::{Outgoing, outgoing},
    settings::TRANSACTION_TIMEOUT,
};

const ABORT_TIMEOUT: Duration = Duration::from_secs(2);
/// rdkafka's own waiting is in steps of 100 ms, thirty times a whole transaction.
const WAIT_STEP: Duration = Duration::from_micros(150);

type StageProducer = BaseProducer<Failures>;

/// Where one task's state lives.
pub(super) struct StateHome {
    pub partition: Partition,
    /// Goes with each record that the task writes, so that a refusal can be traced to it.
    pub input: Arc<Partition>,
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
            .send(outgoing(topic, record, self.state.input.clone()))
    }

    /// Sends a message on with its key, value and headers.
    pub fn forward(&mut self, topic: &str, message: &Message<'_>) -> Result<(), Error> {
        self.transaction
            .send(message.outgoing(topic, self.state.input.clone()))
    }

    /// `None` deletes the key.
    pub fn write_state(&mut self, key: &[u8], payload: Option<&[u8]>) -> Result<(), Error> {
        let key = [self.state.key_prefix.as_bytes(), key].concat();
        let partition = &self.state.partition;
        let record = BaseRecord::with_opaque_to(&partition.topic, self.state.input.clone())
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
    caller: Caller,
    commit: Option<Call<Result<(), Error>>>,
    cluster: Arc<Cluster>,
    open: bool,
}

impl Transactions {
    pub fn new(cluster: &Arc<Cluster>, transactional_id: &str) -> Result<Self, Error> {
        let mut transactions = Self {
            producers: Vec::new(),
            caller: Caller::new(),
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
            let config = cluster.settings().stage_producer(id.as_deref());
            transactions.producers.insert(
                0,
                Arc::new(config.create_with_context(Failures::default())?),
            );
            if id.is_some() {
                // Also aborts whatever this copy's previous producer left open.
                transactions
                    .producer()
                    .init_transactions(TRANSACTION_TIMEOUT)?;
            }
        }
        Ok(transactions)
    }

    fn producer(&self) -> &StageProducer {
        &self.producers[0]
    }

    fn begin(&mut self) -> Result<(), Error> {
        self.await_commit(Duration::MAX)?;
        if !self.open && self.cluster.embedded.is_none() {
            self.producer().begin_transaction()?;
            self.open = true;
        }
        Ok(())
    }

    fn send(&mut self, record: Outgoing<'_, Arc<Partition>>) -> Result<(), Error> {
        self.begin()?;
        if let Some(broker) = &self.cluster.embedded {
            broker.capacity().record_written(&record)?;
        }
        let topic = record.topic;
        let sent = match self.producer().send(record) {
            Err((error, record)) if WriteError::from(&error) == WriteError::Busy => {
                wait_for_acknowledgements(self.producer())?;
                self.producer().send(record)
            }
            sent => sent,
        };
        sent.map_err(|(error, record)| {
            let error = not_written(topic, &error, &record.delivery_opaque);
            explain(self.producer(), error)
        })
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
            wait_for_acknowledgements(self.producer())?;
            return Ok(membership.consumer().commit(&offsets, CommitMode::Sync)?);
        }
        self.begin()?;
        let (producer, generation) = (self.producers[0].clone(), generation.clone());
        let commit = move || {
            producer
                .send_offsets_to_transaction(&offsets, &generation, TRANSACTION_TIMEOUT)
                .map_err(|error| explain(&producer, error.into()))?;
            wait_for_acknowledgements(&producer)?;
            Ok(producer.commit_transaction(TRANSACTION_TIMEOUT)?)
        };
        let timeout = TRANSACTION_TIMEOUT + ABORT_TIMEOUT / 2;
        self.commit = Some(self.caller.start(commit, timeout));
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
        let timed_out = || Error::TimedOut("committing a transaction".to_owned());
        answer.ok_or_else(|| explain(self.producer(), timed_out()))??;
        self.open = false;
        self.producers.rotate_left(1);
        Ok(true)
    }

    /// Leaves alone the producer that is committing.
    pub fn tend(&self) {
        let idle = self.producers.iter().skip(self.commit.is_some().into());
        idle.for_each(|producer| tend(producer));
    }
}

/// Empties the producer's queue of acknowledgements and log lines.
fn tend(producer: &StageProducer) {
    (0..producer.in_flight_count().min(64)).for_each(|_| producer.poll(Duration::ZERO));
}

fn wait_for_acknowledgements(producer: &StageProducer) -> Result<(), Error> {
    let deadline = Instant::now() + TRANSACTION_TIMEOUT;
    let mut waiting = producer.in_flight_count();
    while waiting > 0 {
        producer.poll(Duration::ZERO);
        let before = std::mem::replace(&mut waiting, producer.in_flight_count());
        if Instant::now() > deadline {
            let error = Error::TimedOut("waiting for Kafka's acknowledgements".to_owned());
            return Err(explain(producer, error));
        }
        if waiting == before {
            thread::sleep(WAIT_STEP);
        }
    }
    producer.context().first.lock().take().map_or(Ok(()), Err)
}

/// A refused record spoils the transaction, and later calls then fail in vaguer words.
fn explain(producer: &StageProducer, error: Error) -> Error {
    tend(producer);
    producer.context().first.lock().take().unwrap_or(error)
}

impl Drop for Transactions {
    fn drop(&mut self) {
        let _ = self.await_commit(ABORT_TIMEOUT);
        if self.open {
            // Left open, it would hold up every reader until it timed out.
            self.producer().purge(PurgeConfig::default().queue());
            let _ = self.producer().flush(ABORT_TIMEOUT);
            let _ = self.producer().abort_transaction(ABORT_TIMEOUT);
        }
        close(std::mem::take(&mut self.producers), Duration::ZERO);
    }
}

fn not_written(topic: &str, error: &KafkaError, input: &Partition) -> Error {
    let cause = match WriteError::from(error) {
        WriteError::Refused(Refusal::TooLarge) => {
            return Error::TooLarge {
                input: input.clone(),
                topic: topic.to_owned(),
            };
        }
        WriteError::Refused(refusal) => refusal.to_string(),
        _ => error.to_string(),
    };
    Error::NotWritten {
        topic: topic.to_owned(),
        cause,
    }
}

#[derive(Default)]
struct Failures {
    quiet: Quiet,
    first: Mutex<Option<Error>>,
}

quiet_through!(Failures, quiet);

impl ProducerContext for Failures {
    type DeliveryOpaque = Arc<Partition>;

    fn delivery(&self, result: &DeliveryResult<'_>, input: Arc<Partition>) {
        if let Err((error, message)) = result {
            self.first
                .lock()
                .get_or_insert_with(|| not_written(message.topic(), error, &input));
        }
    }
}
