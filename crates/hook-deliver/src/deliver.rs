//! Delivery as a stage over core, the replay queue and the alerts.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use hook_kafka::{
    Cluster, Listing, Partition, TopicSpec,
    stage::{Room, Stage},
};
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::{
    Catalog, Error, Settings, Topics, now, router::Router, task::DeliverTask, topics::CLOCK_SKEW,
};

/// What all windows together may hold unsettled. Reading waits while they are full.
const MAX_DELIVERIES: usize = 2048;
const MAX_BYTES: usize = 48 << 20;
/// About how long filters may keep the loop from its retries and commits.
const BATCH_FILTER_MICROS: usize = 200_000;

#[derive(Clone)]
pub struct Deliver(Arc<Shared>);

pub(crate) struct Shared {
    pub settings: Arc<Settings>,
    pub cluster: Arc<Cluster>,
    pub topics: Topics,
    pub router: Mutex<Router>,
    pub load: Arc<Load>,
    catalog: Mutex<Option<Catalog>>,
    /// The settings file's endpoints, when this host first saw each, and the file that says so.
    sightings: Vec<(String, Timestamp, PathBuf)>,
}

#[derive(Default)]
pub(crate) struct Load {
    deliveries: AtomicUsize,
    bytes: AtomicUsize,
    /// What the filters have lately taken for one event. It rises at once, and falls slowly.
    filter_micros: AtomicUsize,
}

/// One event's share of the [`Load`].
pub(crate) struct Share(Arc<Load>, usize, usize);

impl Load {
    pub fn add(self: &Arc<Self>, deliveries: usize, bytes: usize) -> Share {
        self.deliveries.fetch_add(deliveries, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
        Share(self.clone(), deliveries, bytes)
    }

    pub fn note_filtering(&self, took: Duration) {
        let faded = self.filter_micros.load(Relaxed) * 15 / 16;
        self.filter_micros
            .store(faded.max(took.as_micros() as usize), Relaxed);
    }

    fn events_to_filter(&self) -> usize {
        BATCH_FILTER_MICROS.div_ceil(self.filter_micros.load(Relaxed).max(1))
    }

    pub fn is_half_full(&self) -> bool {
        self.deliveries.load(Relaxed) >= MAX_DELIVERIES / 2
    }

    pub fn is_memory_tight(&self) -> bool {
        self.bytes.load(Relaxed) >= MAX_BYTES
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.deliveries.fetch_sub(self.1, Relaxed);
        self.0.bytes.fetch_sub(self.2, Relaxed);
    }
}

impl Deliver {
    /// Must be called inside a tokio runtime, and before this process accepts a request.
    pub fn new(settings: Settings, cluster: &Arc<Cluster>) -> Result<Self, Error> {
        crate::metrics::describe();
        let (settings, now) = (Arc::new(settings), now());
        let sight = |name: &str| {
            let file = cluster.names().prefixed(name);
            let path = settings.data_dir.join("first-seen").join(file);
            match note_once(&path, now) {
                Ok(time) => Ok((name.to_owned(), time, path)),
                Err(error) => Err(Error::File(path, error)),
            }
        };
        let sightings = settings
            .endpoints
            .iter()
            .map(|endpoint| sight(endpoint.name()));
        Ok(Self(Arc::new(Shared {
            sightings: sightings.collect::<Result<_, _>>()?,
            topics: Topics::new(&settings, cluster.settings()),
            router: Mutex::new(Router::new(&settings)),
            load: Arc::default(),
            catalog: Mutex::default(),
            cluster: cluster.clone(),
            settings,
        })))
    }

    /// Stores in Kafka when each endpoint was first seen. The stage does so too, if this fails.
    pub fn register(&self) -> Result<(), Error> {
        self.with_catalog(|_| Ok(()))
    }

    /// After an error the catalog is opened anew, since its reader may have passed a record.
    fn with_catalog(
        &self,
        call: impl FnOnce(&mut Catalog) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let shared = &self.0;
        let mut slot = shared.catalog.lock();
        let mut catalog = match slot.take() {
            Some(catalog) => catalog,
            None => {
                let mut catalog = Catalog::open(&shared.cluster, shared.settings.clone())?;
                let times = shared.sightings.iter();
                catalog.note_first_seen(times.map(|(name, time, _)| (name.as_str(), *time)))?;
                // The embedded broker forgets in a crash, and the spool brings old events back.
                if shared.cluster.embedded_broker().is_none() {
                    (shared.sightings.iter()).for_each(|(_, _, path)| drop(fs::remove_file(path)));
                }
                catalog
            }
        };
        call(&mut catalog)?;
        shared.router.lock().follow(&catalog);
        *slot = Some(catalog);
        Ok(())
    }
}

/// While Kafka is away, requests are spooled. This file gives them to the endpoint even if the
/// process dies before Kafka has the time.
fn note_once(path: &Path, now: Timestamp) -> io::Result<Timestamp> {
    if let Some(time) = fs::read_to_string(path)
        .ok()
        .and_then(|text| text.parse().ok())
    {
        return Ok(time);
    }
    let directory = path.parent().expect("the file is in a directory");
    fs::create_dir_all(directory)?;
    let mut file = fs::File::create(path)?;
    file.write_all(now.to_string().as_bytes())?;
    file.sync_all()?;
    fs::File::open(directory)?.sync_all().map(|()| now)
}

impl Stage for Deliver {
    type Task = DeliverTask;

    fn group(&self) -> String {
        self.0.cluster.names().prefixed("deliver")
    }

    fn state_topic(&self) -> TopicSpec {
        self.0.topics.state.clone()
    }

    fn output_topics(&self) -> Vec<TopicSpec> {
        let Topics {
            dlq,
            attempts,
            alerts,
            health,
            endpoints,
            ..
        } = self.0.topics.clone();
        vec![dlq, attempts, alerts, health, endpoints]
    }

    fn input_topics(&self) -> Vec<TopicSpec> {
        vec![
            self.0.topics.events.clone(),
            self.0.topics.replay_queue.clone(),
        ]
    }

    /// They were just made, and a listing from before that must not cause a rebalance.
    fn inputs(&self, _: &Listing) -> Vec<String> {
        let topics = &self.0.topics;
        [&topics.events, &topics.replay_queue, &topics.alerts]
            .map(|topic| topic.name.clone())
            .into()
    }

    fn task(&self, partition: &Partition, state: &Partition) -> DeliverTask {
        DeliverTask::new(self.0.clone(), partition, state)
    }

    /// Until there has been an endpoint, there is nothing to deliver and nothing pending.
    fn is_needed(&self) -> Result<bool, hook_kafka::Error> {
        self.with_catalog(Catalog::refresh)?;
        Ok(self.0.router.lock().revision > 0)
    }

    fn reads_from(&self, partition: &Partition) -> Option<Timestamp> {
        let router = self.0.router.lock();
        let lanes = router.lanes.values();
        let first = lanes.filter_map(|lane| lane.with_entry(|entry| entry.first_seen));
        let time = first.min()?.checked_sub(CLOCK_SKEW).ok();
        time.filter(|_| partition.topic == self.0.topics.events.name)
    }

    fn room(&self) -> Option<Room> {
        let (load, router) = (&self.0.load, self.0.router.lock());
        let fan_out = match router.fan_out {
            0 => router.lanes.len().max(1),
            known => known,
        };
        Some(Room {
            records: (MAX_DELIVERIES.saturating_sub(load.deliveries.load(Relaxed)))
                .div_ceil(fan_out)
                .min(load.events_to_filter()),
            bytes: MAX_BYTES.saturating_sub(load.bytes.load(Relaxed)),
        })
    }

    fn prepare(&self, has_input: bool) -> Result<(), hook_kafka::Error> {
        Ok(self.with_catalog(|catalog| {
            let gone = self.0.router.lock().gone();
            for name in gone {
                match catalog.pause(&name, "410 Gone") {
                    Err(Error::NoSuchEndpoint(_)) => {}
                    paused => paused?,
                }
            }
            // An event must not be routed before an endpoint that was created ahead of it is known.
            if has_input && self.0.settings.secret_key.is_some() {
                catalog.catch_up()
            } else {
                catalog.refresh()
            }
        })?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_are_short_while_filters_are_slow() {
        let load = Load::default();
        load.note_filtering(Duration::from_millis(50));
        assert_eq!(load.events_to_filter(), 4);
        load.note_filtering(Duration::from_secs(1));
        assert_eq!(load.events_to_filter(), 1);
        (0..200).for_each(|_| load.note_filtering(Duration::ZERO));
        assert!(load.events_to_filter() > MAX_DELIVERIES);
    }
}
