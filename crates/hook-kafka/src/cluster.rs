//! A handle on one Kafka cluster, shared by everything in the process.
//!
//! One thread watches whether the cluster can be reached and logs each change, so that an outage
//! is one line however many clients suffer it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use rdkafka::{
    ClientContext, Offset,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    error::{KafkaError, RDKafkaErrorCode},
    metadata::Metadata,
    producer::{DeliveryResult, ProducerContext},
};
use tokio::sync::watch;

use crate::{
    Error, Names, Partition, Settings, admin::AdminHandle, complaint::Complaint, embedded::Broker,
    message::partition_list,
};

pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// No partition of the embedded broker is longer than this.
const SHORT_PARTITION: i64 = 100_000;

/// The number of partitions of each topic.
pub type Listing = BTreeMap<String, i32>;

pub struct Cluster {
    settings: Settings,
    pub(crate) embedded: Option<Broker>,
    pub(crate) inspector: BaseConsumer<Quiet>,
    pub(crate) kept_admin: Mutex<Weak<AdminHandle>>,
    away: AtomicBool,
    /// The faults of topics that have been logged.
    pub(crate) warned: Mutex<BTreeSet<String>>,
    listing: watch::Sender<Option<Listing>>,
}

impl Cluster {
    /// Does not wait for a connection.
    pub fn connect(settings: Settings) -> Result<Arc<Self>, Error> {
        Self::with_broker(settings, None)
    }

    pub(crate) fn with_broker(
        settings: Settings,
        embedded: Option<Broker>,
    ) -> Result<Arc<Self>, Error> {
        Ok(Arc::new(Self {
            inspector: settings.inspector().create_with_context(Quiet::default())?,
            settings,
            embedded,
            kept_admin: Mutex::default(),
            away: AtomicBool::new(false),
            warned: Mutex::default(),
            listing: watch::Sender::new(None),
        }))
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn names(&self) -> &Names {
        &self.settings.names
    }

    /// What the brokers call their cluster. The embedded broker is a new one on every start.
    pub fn id(&self) -> Result<String, Error> {
        if self.embedded.is_some() {
            return Ok(uuid::Uuid::new_v4().to_string());
        }
        let id = self.inspector.client().fetch_cluster_id(REQUEST_TIMEOUT);
        id.ok_or_else(|| Error::TimedOut("asking for the cluster's id".to_owned()))
    }

    /// Starts the watching thread, which ends with the last handle.
    pub fn monitor(self: &Arc<Self>) {
        let cluster = Arc::downgrade(self);
        thread::spawn(move || monitor(&cluster));
    }

    /// Whether the monitor has found the cluster unreachable.
    pub fn is_away(&self) -> bool {
        self.away.load(Relaxed)
    }

    /// The monitor lists every topic for as long as a receiver lives.
    pub fn watch_topics(&self) -> watch::Receiver<Option<Listing>> {
        self.listing.subscribe()
    }

    pub fn list_topics(&self) -> Result<Listing, Error> {
        Ok(listing_of(&self.metadata(None, REQUEST_TIMEOUT)?))
    }

    pub fn partitions_of(&self, topic: &str) -> Result<Vec<Partition>, Error> {
        let count = self
            .partition_count(topic)?
            .ok_or_else(|| Error::NoSuchTopic(topic.to_owned()))?;
        Ok(Partition::all(topic, count).collect())
    }

    pub(crate) fn partition_count(&self, topic: &str) -> Result<Option<i32>, Error> {
        let metadata = self.metadata(Some(topic), REQUEST_TIMEOUT)?;
        let mut errors = metadata.topics().iter().filter_map(|topic| topic.error());
        if errors
            .any(|code| RDKafkaErrorCode::from(code) == RDKafkaErrorCode::TopicAuthorizationFailed)
        {
            return Err(Error::Denied(format!("any ACL on the topic {topic}")));
        }
        Ok(listing_of(&metadata).remove(topic))
    }

    /// The offset of the oldest record of each partition.
    pub fn start_offsets(&self, partitions: &[Partition]) -> Result<Vec<i64>, Error> {
        self.offsets(partitions, Offset::Beginning)
    }

    /// The high watermark of each partition, which lies past any open transaction.
    pub fn end_offsets(&self, partitions: &[Partition]) -> Result<Vec<i64>, Error> {
        self.offsets(partitions, Offset::End)
    }

    /// For each partition, an offset before which nothing was written at `time` or later.
    pub fn offsets_since(
        &self,
        partitions: &[Partition],
        time: jiff::Timestamp,
    ) -> Result<Vec<i64>, Error> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        // Asked first, so that a record written in between is not passed.
        let starts = self.start_offsets(partitions)?;
        let bounds = starts.into_iter().zip(self.end_offsets(partitions)?);
        let time = Offset::Offset(time.as_millisecond().max(0));
        let wanted = partition_list(partitions.iter().map(|partition| (partition, time)));
        let found = self.inspector.offsets_for_times(wanted, REQUEST_TIMEOUT)?;
        let offset = |(partition, (start, end)): (&Partition, (i64, i64))| {
            partition
                .find_in(&found)
                .map_or(Ok(()), |found| found.error())?;
            // A search by time finds nothing in the embedded broker, and a command beside
            // `hook dev` cannot tell that broker from a real one.
            let otherwise = if end - start <= SHORT_PARTITION {
                start
            } else {
                end
            };
            Ok(partition.offset_in(&found).unwrap_or(otherwise))
        };
        partitions.iter().zip(bounds).map(offset).collect()
    }

    fn offsets(&self, partitions: &[Partition], which: Offset) -> Result<Vec<i64>, Error> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let wanted = partition_list(partitions.iter().map(|partition| (partition, which)));
        let found = self.inspector.offsets_for_times(wanted, REQUEST_TIMEOUT)?;
        let offset = |partition: &Partition| {
            partition
                .offset_in(&found)
                .ok_or_else(|| Error::Client(format!("{partition} has no leader")))
        };
        partitions.iter().map(offset).collect()
    }

    pub(crate) fn metadata(
        &self,
        topic: Option<&str>,
        timeout: Duration,
    ) -> Result<Metadata, Error> {
        let metadata = self.inspector.fetch_metadata(topic, timeout);
        // The real cause waits in the client's queue, behind its log lines.
        self.inspector.poll(Duration::from_millis(1));
        while metadata.is_err() && self.inspector.poll(Duration::from_millis(10)).is_some() {}
        let mut complaint = self.inspector.context().complaint.lock();
        if metadata.is_ok() {
            complaint.forget();
        }
        metadata.map_err(|error| Error::Unreachable {
            brokers: self.settings.brokers.clone(),
            cause: complaint.text().unwrap_or_else(|| error.to_string()),
        })
    }

    fn probe(&self) -> Result<(), Error> {
        if self.listing.is_closed() {
            return self
                .metadata(Some(&self.names().core()), PROBE_TIMEOUT)
                .map(drop);
        }
        let listing = Some(listing_of(&self.metadata(None, PROBE_TIMEOUT)?));
        if *self.listing.borrow() != listing {
            self.listing.send_replace(listing);
        }
        Ok(())
    }
}

fn monitor(cluster: &Weak<Cluster>) {
    metrics::describe_gauge!(
        "hook_kafka_reachable",
        "1 while Kafka answers, otherwise 0."
    );
    let reachable = metrics::gauge!("hook_kafka_reachable");
    let mut last_cause = None;
    while let Some(cluster) = cluster.upgrade() {
        // One slow broker fails one probe.
        let result = cluster.probe().or_else(|_| cluster.probe());
        reachable.set(u8::from(result.is_ok()));
        // A broker that was down may come back and refuse the password.
        let cause = cluster.inspector.context().complaint.lock().cause();
        let is_news = std::mem::replace(&mut last_cause, cause) != cause;
        match (cluster.away.swap(result.is_err(), Relaxed), result) {
            (was_away, Err(error)) if !was_away || is_news => tracing::error!("{error}"),
            (true, Ok(())) => tracing::info!("Kafka is reachable again"),
            _ => {}
        }
        drop(cluster);
        thread::sleep(PROBE_INTERVAL);
    }
}

fn listing_of(metadata: &Metadata) -> Listing {
    let topics = metadata
        .topics()
        .iter()
        .filter(|topic| !topic.partitions().is_empty());
    topics
        .map(|topic| (topic.name().to_owned(), topic.partitions().len() as i32))
        .collect()
}

/// Keeps librdkafka's chatter at debug level, and remembers what it complained of.
#[derive(Default)]
pub(crate) struct Quiet {
    complaint: Mutex<Complaint>,
}

impl ClientContext for Quiet {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(target: "librdkafka", facility, "{message}");
        // librdkafka only logs a broker's hanging up.
        if facility == "FAIL" {
            let without_thread = message.split_once("]: ").map_or(message, |(_, rest)| rest);
            self.complaint.lock().hear(without_thread);
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(target: "librdkafka", "{reason}");
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            self.complaint.lock().hear(reason);
        }
    }
}

impl ConsumerContext for Quiet {}

impl ProducerContext for Quiet {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}

/// Makes a client context pass its logs and errors to the [`Quiet`] in one of its fields.
macro_rules! quiet_through {
    ($context:ty, $field:ident) => {
        impl rdkafka::ClientContext for $context {
            fn log(&self, level: rdkafka::config::RDKafkaLogLevel, facility: &str, message: &str) {
                rdkafka::ClientContext::log(&self.$field, level, facility, message);
            }

            fn error(&self, error: rdkafka::error::KafkaError, reason: &str) {
                rdkafka::ClientContext::error(&self.$field, error, reason);
            }
        }
    };
}
pub(crate) use quiet_through;

/// Closing a client can block for as long as Kafka is away, so it happens on another thread.
pub(crate) fn close(client: impl Send + 'static, wait: Duration) {
    let (closed, is_closed) = std::sync::mpsc::channel::<()>();
    thread::spawn(move || drop((client, closed)));
    let _ = is_closed.recv_timeout(wait);
}
