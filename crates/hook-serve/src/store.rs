//! Stores records: in Kafka if it answers in time, and otherwise in the spool.
//!
//! Each topic has its own [`Lane`] and its own drain, so trouble with one holds up no other.
//! A write that timed out may still land; the relay drops the copy.

use std::{collections::HashMap, convert::Infallible, future::Future, sync::Arc, time::Duration};

use hook_kafka::{Acknowledgement, Cluster, Writer};
use parking_lot::RwLock;
use relay_core::record::Record;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Sources, StartError,
    feed::Feed,
    gateway::Sink,
    metrics,
    reply::Rejection,
    spool::{Shelf, Spool},
};

mod drain;
mod lane;

use lane::{Lane, Stall};

/// Sentry gives up on a request after one second.
const KAFKA_WAIT: Duration = Duration::from_millis(500);

const START_WAIT: Duration = Duration::from_millis(300);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct Store {
    shared: Arc<Shared>,
    lanes: RwLock<HashMap<String, Arc<Lane>>>,
    duration: ::metrics::Histogram,
    /// Cancelled when the store is dropped, or when any of its tasks ends.
    alive: CancellationToken,
    _owner: DropGuard,
}

struct Shared {
    cluster: Arc<Cluster>,
    writer: Writer,
    spool: Arc<Spool>,
    /// Topics are prepared one at a time, since each takes a client of its own.
    preparing: tokio::sync::Mutex<()>,
}

impl Store {
    pub async fn open(cluster: &Arc<Cluster>, spool: Arc<Spool>) -> Result<Self, StartError> {
        let alive = CancellationToken::new();
        let store = Self {
            shared: Arc::new(Shared {
                cluster: cluster.clone(),
                writer: Writer::new(cluster)?,
                spool: spool.clone(),
                preparing: Default::default(),
            }),
            lanes: RwLock::default(),
            duration: metrics::store_duration(),
            _owner: alive.clone().drop_guard(),
            alive,
        };
        store.spawn(spool.clone().run());
        // Also the sources that have since been removed.
        for (name, newest) in spool.backlog().await? {
            if let Some(broker) = cluster.embedded_broker() {
                for batch in spool.read(Shelf::Waiting, &name, 0, usize::MAX).await? {
                    broker.capacity().count_accepted(&batch.records()?);
                }
            }
            store.open_lane(&name, newest);
        }
        Ok(store)
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let (alive, guard) = (self.alive.clone(), self.alive.clone().drop_guard());
        tokio::spawn(async move {
            alive.run_until_cancelled(task).await;
            drop(guard);
        });
    }

    pub async fn broken(&self) {
        self.alive.cancelled().await;
    }

    /// Creates the topics ahead of the first request.
    pub fn prepare(&self, sources: &Sources) {
        for source in sources.enabled() {
            source.metrics.register(&source.name);
            self.lane(&source.name);
        }
        self.lane("dlq");
    }

    /// Waits a little for the topics, so that the first requests need not go through the spool.
    pub async fn wait_until_prepared(&self) {
        let deadline = Instant::now() + START_WAIT;
        while self.lanes.read().values().any(|lane| lane.is_stalled()) && Instant::now() < deadline
        {
            sleep(POLL_INTERVAL).await;
        }
    }

    fn lane(&self, name: &str) -> Arc<Lane> {
        let known = self.lanes.read().get(name).cloned();
        known.unwrap_or_else(|| self.open_lane(name, 0))
    }

    fn open_lane(&self, name: &str, newest_spooled: i64) -> Arc<Lane> {
        let settings = self.shared.cluster.settings();
        let mut lanes = self.lanes.write();
        let lane = lanes.entry(name.to_owned()).or_insert_with(|| {
            let topic = if name == "dlq" {
                settings.dlq_topic()
            } else {
                settings.source_topic(name)
            };
            let lane = Arc::new(Lane::new(name, topic, newest_spooled));
            self.spawn(drain::run(self.shared.clone(), lane.clone(), lane.stall()));
            lane
        });
        lane.clone()
    }

    pub async fn publish(&self, feed: &Feed) -> Infallible {
        let Shared {
            cluster,
            writer,
            spool,
            ..
        } = &*self.shared;
        feed.publish(cluster, writer, spool).await
    }

    pub fn readiness(&self) -> Result<(), String> {
        self.shared.spool.failure().map_or(Ok(()), Err)
    }

    /// Gives the drains a last chance, and returns how many records are still waiting.
    pub async fn finish(&self, patience: Duration) -> u64 {
        let Shared { cluster, spool, .. } = &*self.shared;
        let deadline = Instant::now() + patience;
        while spool.usage().waiting > 0 && !cluster.is_away() && Instant::now() < deadline {
            sleep(POLL_INTERVAL).await;
        }
        spool.usage().waiting
    }

    async fn write_directly(
        &self,
        lane: &Arc<Lane>,
        records: &[Record],
        deadline: Instant,
    ) -> bool {
        let sent = self.shared.writer.send_all(&lane.topic.name, records);
        let Ok(mut acknowledgements) = sent else {
            return false;
        };
        if let Ok(all_taken) = timeout_at(deadline, all_taken(&mut acknowledgements)).await {
            return all_taken;
        }
        // Until Kafka answers for these, later requests need not wait to learn the same.
        let stall = lane.stall();
        tokio::spawn(async move {
            all_taken(&mut acknowledgements).await;
            drop(stall);
        });
        false
    }
}

async fn all_taken(acknowledgements: &mut Vec<Acknowledgement>) -> bool {
    while let Some(last) = acknowledgements.last_mut() {
        if last.await.is_err() {
            return false;
        }
        acknowledgements.pop();
    }
    true
}

impl Sink for Store {
    async fn store(&self, name: &str, records: Vec<Record>) -> Result<(), Rejection> {
        let Shared { cluster, spool, .. } = &*self.shared;
        let (started, lane) = (Instant::now(), self.lane(name));
        let direct = match cluster.embedded_broker() {
            Some(broker) if !broker.capacity().reserve(&records) => {
                return Err(Rejection::EmbeddedFull);
            }
            Some(_) => false,
            None => !cluster.is_away() && lane.is_clear_for(&records),
        };
        let mut result = Ok(());
        let deadline = started + KAFKA_WAIT;
        if !(direct && self.write_directly(&lane, &records, deadline).await) {
            // A task of its own: a batch in the spool must wake the drain, whatever becomes of
            // the request.
            let spool = spool.clone();
            let spooled = tokio::spawn(async move {
                let keys = lane.key_slots(&records);
                spool
                    .append(&lane.name, records)
                    .await
                    .map(|batch| lane.note_spooled(&keys, batch))
            });
            result = spooled.await.ok().flatten().ok_or(Rejection::NotStored);
        }
        self.duration.record(started.elapsed());
        result
    }
}
