//! Writes records outside transactions, and reports each acknowledgement.
//!
//! A record is retried until Kafka takes or refuses it, so callers bring their own deadline.
//! After a fatal error the producer is replaced, and what it held ends as `Interrupted`.

use std::{
    future::Future,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use arc_swap::ArcSwap;
use rdkafka::{
    error::{KafkaError, RDKafkaErrorCode},
    message::DeliveryResult,
    producer::{Producer, ProducerContext, ThreadedProducer},
};
use relay_core::record::Record;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Cluster, Error,
    cluster::{Quiet, close, quiet_through},
    message::outgoing,
};

const HEALTH_INTERVAL: Duration = Duration::from_millis(500);

/// Why Kafka will not take a record until someone mends the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the record is larger than the topic's max.message.bytes")]
    TooLarge,
    #[error("hook has no permission to write to the topic")]
    NoPermission,
    #[error("the topic does not exist")]
    NoTopic,
    #[error("the broker calls the record invalid")]
    Invalid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Refused(Refusal),
    /// Nothing was sent.
    #[error("the producer's queue is full")]
    Busy,
    /// The record may or may not have been written.
    #[error("the write was interrupted")]
    Interrupted,
}

impl From<&KafkaError> for WriteError {
    fn from(error: &KafkaError) -> Self {
        use RDKafkaErrorCode as Code;
        match error.rdkafka_error_code() {
            Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => {
                Self::Refused(Refusal::TooLarge)
            }
            Some(Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed) => {
                Self::Refused(Refusal::NoPermission)
            }
            Some(Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::UnknownPartition) => {
                Self::Refused(Refusal::NoTopic)
            }
            Some(
                Code::InvalidRecord
                | Code::InvalidTopic
                | Code::InvalidTimestamp
                | Code::PolicyViolation,
            ) => Self::Refused(Refusal::Invalid),
            Some(Code::QueueFull) => Self::Busy,
            _ => Self::Interrupted,
        }
    }
}

type Outcome = Result<(), WriteError>;
type Waiter = Box<oneshot::Sender<Outcome>>;
type Current = ArcSwap<ThreadedProducer<Reports>>;

/// Resolves once every in-sync replica has the record.
pub struct Acknowledgement(oneshot::Receiver<Outcome>);

impl Future for Acknowledgement {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        Pin::new(&mut self.0)
            .poll(context)
            .map(|outcome| outcome.unwrap_or(Err(WriteError::Interrupted)))
    }
}

pub struct Writer {
    producer: Arc<Current>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

impl Writer {
    /// Must be called inside a tokio runtime.
    pub fn new(cluster: &Cluster) -> Result<Self, Error> {
        let (reports, received) = mpsc::unbounded_channel();
        let config = cluster.settings().writer();
        let create = move || {
            config.create_with_context(Reports {
                quiet: Quiet::default(),
                reports: reports.clone(),
            })
        };
        let producer = Arc::new(ArcSwap::from_pointee(create()?));
        let tasks = [
            tokio::spawn(wake_waiters(received)),
            tokio::spawn(replace_when_dead(producer.clone(), create)),
        ];
        Ok(Self {
            producer,
            _tasks: tasks.map(AbortOnDropHandle::new),
        })
    }

    /// Queues the record. Records of one key are written in the order of these calls.
    pub fn send(&self, topic: &str, record: &Record) -> Result<Acknowledgement, WriteError> {
        self.send_to(topic, None, record)
    }

    pub(crate) fn send_to(
        &self,
        topic: &str,
        partition: Option<i32>,
        record: &Record,
    ) -> Result<Acknowledgement, WriteError> {
        let (waiter, outcome) = oneshot::channel();
        let mut outgoing = outgoing(topic, record, Box::new(waiter));
        outgoing.partition = partition;
        self.producer
            .load()
            .send(outgoing)
            .map_err(|(error, _)| WriteError::from(&error))?;
        Ok(Acknowledgement(outcome))
    }
}

/// Waking each waiter from librdkafka's thread would cost a system call per record. This way a
/// whole batch costs one.
async fn wake_waiters(mut reports: mpsc::UnboundedReceiver<(Waiter, Outcome)>) {
    let mut batch = Vec::new();
    while reports.recv_many(&mut batch, 1024).await > 0 {
        for (waiter, outcome) in batch.drain(..) {
            let _ = waiter.send(outcome);
        }
    }
}

async fn replace_when_dead(
    current: Arc<Current>,
    create: impl Fn() -> Result<ThreadedProducer<Reports>, KafkaError>,
) {
    let mut logged = None;
    loop {
        tokio::time::sleep(HEALTH_INTERVAL).await;
        let Some((code, reason)) = current.load().client().fatal_error() else {
            continue;
        };
        if logged.replace(code) != Some(code) {
            tracing::error!("replacing the Kafka producer after a fatal error: {reason}");
        }
        match create() {
            Ok(producer) => close(current.swap(Arc::new(producer)), Duration::ZERO),
            Err(error) => tracing::error!("{}", Error::from(error)),
        }
    }
}

struct Reports {
    quiet: Quiet,
    /// Bounded by the producer's queue.
    reports: mpsc::UnboundedSender<(Waiter, Outcome)>,
}

quiet_through!(Reports, quiet);

impl ProducerContext for Reports {
    type DeliveryOpaque = Waiter;

    fn delivery(&self, result: &DeliveryResult<'_>, waiter: Waiter) {
        let outcome = result.as_ref().map(drop).map_err(|(error, _)| error.into());
        let _ = self.reports.send((waiter, outcome));
    }
}
