//! Writes records outside transactions, and reports each acknowledgement.
//!
//! A record is retried until Kafka takes or refuses it, so callers bring their own deadline.
//! After a fatal error the producer is replaced, and what it held ends as `Interrupted`.

use std::{
    future::Future,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use arc_swap::{ArcSwap, Guard};
use rdkafka::{
    ClientConfig,
    error::{KafkaError, RDKafkaErrorCode},
    message::DeliveryResult,
    producer::{Producer, ProducerContext},
};
use relay_core::record::Record;
use tokio::sync::{Notify, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Cluster, Error,
    cluster::{Quiet, close, quiet_through},
};

mod pipe;
mod waves;

use pipe::{Loan, Pipe};
use waves::{Wave, Waves};

const LINGER: Duration = Duration::from_millis(2);
/// The most unanswered records at which one more goes at once. librdkafka sends to a partition
/// while it has four at most, and a topic has three partitions by default.
const MAX_EAGER: usize = 12;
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
type Waiter = oneshot::Sender<Outcome>;
/// What a record keeps until it is answered.
type Kept = (Waiter, Option<Arc<Wave>>);

/// The records of one [`Writer::send_all`], waiting for the next wave.
struct Held {
    topic: String,
    records: Vec<(Record, Waiter)>,
}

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

/// Waiting for a batch to fill saves CPU under load, and only adds delay to a lone request.
/// librdkafka fixes that wait for each producer, so there are two.
pub struct Writer {
    eager: Arc<Slot>,
    lingering: Arc<Slot>,
    unacknowledged: Arc<AtomicUsize>,
    waves: Arc<Waves<Held>>,
    _tasks: [AbortOnDropHandle<()>; 3],
}

/// The records sent through one channel keep their order, key by key.
pub struct Channel(Guard<Arc<Pipe<Reports>>>);

impl Writer {
    /// Must be called inside a tokio runtime.
    pub fn new(cluster: &Cluster) -> Result<Self, Error> {
        let unacknowledged = Arc::<AtomicUsize>::default();
        let slot = |linger| Slot::new(cluster.settings().writer(linger), unacknowledged.clone());
        let (eager, lingering) = (slot(Duration::ZERO)?, slot(LINGER)?);
        let waves = Arc::new(Waves::new(linger_in_effect(&lingering.config)?));
        let tasks = [
            tokio::spawn(eager.clone().tend()),
            tokio::spawn(lingering.clone().tend()),
            tokio::spawn(lingering.clone().send_held(waves.clone())),
        ];
        Ok(Self {
            eager,
            lingering,
            unacknowledged,
            waves,
            _tasks: tasks.map(AbortOnDropHandle::new),
        })
    }

    /// Blocks while the producers connect and get their ids, which librdkafka would otherwise
    /// put off for half a second.
    pub fn warm_up(&self, topic: &str) {
        for slot in [&self.eager, &self.lingering] {
            // The first answer names the brokers, and a later one finds one of them connected.
            let pipe = slot.pipe.load_full();
            let _ = (0..3).try_for_each(|_| {
                pipe.producer
                    .client()
                    .fetch_metadata(Some(topic), HEALTH_INTERVAL)
                    .map(drop)
            });
        }
    }

    /// For a caller that awaits its records before it sends more.
    pub fn channel(&self) -> Channel {
        self.lingering.channel()
    }

    /// For one of many callers at a time. The records keep their order, key by key, and none is
    /// sent after one that could not be.
    pub fn send_all(
        &self,
        topic: &str,
        records: &[Record],
    ) -> Result<Vec<Acknowledgement>, WriteError> {
        let mut acknowledgements = Vec::with_capacity(records.len());
        let mut waiter = || {
            let (waiter, outcome) = oneshot::channel();
            acknowledgements.push(Acknowledgement(outcome));
            waiter
        };
        let is_light = self.unacknowledged.load(Relaxed) + records.len() <= MAX_EAGER;
        let (channel, wave) = if is_light && !self.waves.is_gathering() {
            (self.eager.channel(), None)
        } else {
            let hold = || Held {
                topic: topic.to_owned(),
                records: records.iter().map(|it| (it.clone(), waiter())).collect(),
            };
            let Some(wave) = self.waves.join_or(hold) else {
                return Ok(acknowledgements);
            };
            (self.lingering.channel(), Some(wave))
        };
        for record in records {
            channel.hand_over(topic, None, record, (waiter(), wave.clone()))?;
        }
        Ok(acknowledgements)
    }

    /// Queues a record that need not follow any other.
    pub fn send(&self, topic: &str, record: &Record) -> Result<Acknowledgement, WriteError> {
        self.channel().send(topic, record)
    }
}

impl Channel {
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
        self.hand_over(topic, partition, record, (waiter, None))?;
        Ok(Acknowledgement(outcome))
    }

    fn hand_over(
        &self,
        topic: &str,
        partition: Option<i32>,
        record: &Record,
        kept: Kept,
    ) -> Outcome {
        let unacknowledged = &self.0.producer.context().unacknowledged;
        unacknowledged.fetch_add(1, Relaxed);
        (self.0.send(topic, partition, record, kept)).map_err(|error| {
            unacknowledged.fetch_sub(1, Relaxed);
            WriteError::from(&error)
        })
    }
}

/// A producer and its successors.
struct Slot {
    pipe: ArcSwap<Pipe<Reports>>,
    config: ClientConfig,
    has_events: Arc<Notify>,
}

impl Slot {
    fn new(config: ClientConfig, unacknowledged: Arc<AtomicUsize>) -> Result<Arc<Self>, Error> {
        let has_events = Arc::<Notify>::default();
        let pipe = ArcSwap::from_pointee(open_pipe(&config, unacknowledged, &has_events)?);
        Ok(Arc::new(Self {
            pipe,
            config,
            has_events,
        }))
    }

    fn channel(&self) -> Channel {
        Channel(self.pipe.load())
    }

    async fn send_held(self: Arc<Self>, waves: Arc<Waves<Held>>) {
        let send = |Held { topic, records }, wave: &Arc<Wave>| {
            let channel = self.channel();
            // After a failure, the rest end as `Interrupted`.
            let _ = records.into_iter().try_for_each(|(record, waiter)| {
                channel.hand_over(&topic, None, &record, (waiter, Some(wave.clone())))
            });
        };
        waves.release(send).await;
    }

    async fn tend(self: Arc<Self>) {
        let handle_events = async {
            loop {
                self.has_events.notified().await;
                self.pipe.load().handle_events();
            }
        };
        tokio::join!(handle_events, self.replace_when_dead());
    }

    async fn replace_when_dead(&self) {
        let mut logged = None;
        loop {
            tokio::time::sleep(HEALTH_INTERVAL).await;
            let dead = self.pipe.load_full();
            let Some((code, reason)) = dead.producer.client().fatal_error() else {
                continue;
            };
            if logged.replace(code) != Some(code) {
                tracing::error!("replacing the Kafka producer after a fatal error: {reason}");
            }
            match open_pipe(
                &self.config,
                dead.producer.context().unacknowledged.clone(),
                &self.has_events,
            ) {
                Ok(pipe) => {
                    self.pipe.store(Arc::new(pipe));
                    self.has_events.notify_one();
                    close(dead, Duration::ZERO);
                }
                Err(error) => tracing::error!("{error}"),
            }
        }
    }
}

/// The user's properties may have changed it.
fn linger_in_effect(config: &ClientConfig) -> Result<Duration, Error> {
    let text = config.create_native_config()?.get("linger.ms")?;
    let milliseconds = text.trim_end_matches('\0').parse::<f64>().ok();
    let linger = milliseconds.and_then(|ms| Duration::try_from_secs_f64(ms / 1e3).ok());
    Ok(linger.unwrap_or(LINGER))
}

fn open_pipe(
    config: &ClientConfig,
    unacknowledged: Arc<AtomicUsize>,
    has_events: &Arc<Notify>,
) -> Result<Pipe<Reports>, Error> {
    let producer = config.create_with_context(Reports {
        quiet: Quiet::default(),
        unacknowledged,
    })?;
    Ok(Pipe::new(producer, has_events.clone()))
}

struct Reports {
    quiet: Quiet,
    unacknowledged: Arc<AtomicUsize>,
}

quiet_through!(Reports, quiet);

impl ProducerContext for Reports {
    type DeliveryOpaque = Box<Loan<Kept>>;

    fn delivery(&self, result: &DeliveryResult<'_>, loan: Box<Loan<Kept>>) {
        self.unacknowledged.fetch_sub(1, Relaxed);
        let (waiter, _wave) = loan.waiter;
        let _ = waiter.send(result.as_ref().map(drop).map_err(|(error, _)| error.into()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_linger_is_read_as_librdkafka_reads_it() {
        let micros = |text| {
            let linger = linger_in_effect(ClientConfig::new().set("linger.ms", text));
            linger.unwrap().as_micros()
        };
        assert_eq!(["0.5", "50ms", "nan"].map(micros), [500, 50_000, 2_000]);
    }
}
