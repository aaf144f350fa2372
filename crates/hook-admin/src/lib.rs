//! Shows what became of each event, and steers delivery. `docs/admin.md` is the manual.
//!
//! Nothing else depends on it: it reads the topics, and acts only by writing to them.

use std::{collections::HashMap, path::PathBuf, sync::Arc, time::Duration};

use hook_deliver::{Catalog, Sender, Topics, replay::Replay};
use hook_kafka::Cluster;
use hook_serve::{Sources, tls};
use parking_lot::Mutex;
use secrecy::SecretString;
use tokio::{net::TcpListener, sync::Semaphore};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

mod api;
mod console;
mod error;
mod index;
mod listener;
mod metrics;
pub mod model;
pub mod work;

pub use error::Error;
use index::{Index, follow::Follower};
use work::letters::Existing;

/// For requests under way, and for replays to record that they were cut short.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Settings {
    /// Without one, nobody is let in.
    pub token: Option<SecretString>,
    pub read_token: Option<SecretString>,
    pub index_dir: PathBuf,
    /// The consumer group whose lag is the relay's.
    pub relay_group: String,
}

#[derive(Clone)]
pub struct Admin(Arc<Shared>);

struct Shared {
    settings: Settings,
    deliver: Arc<hook_deliver::Settings>,
    cluster: Arc<Cluster>,
    topics: Topics,
    index: Index,
    sources: Mutex<Vec<model::Source>>,
    /// For ingesting again.
    definitions: Mutex<Arc<Sources>>,
    /// As the catalog last had them, so that the index can answer while Kafka is away.
    endpoints: Mutex<Existing>,
    /// Opened when it is first needed, since Kafka need not be up at the start.
    catalog: Mutex<Option<Catalog>>,
    sender: Sender,
    /// The replays that this process has started, until the index knows how queueing ended.
    queueing: Mutex<HashMap<String, Replay>>,
    /// Each of these holds a Kafka client and a thread.
    streams: Arc<Semaphore>,
    plans: Arc<Semaphore>,
    fetches: Semaphore,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Admin {
    /// Kafka need not be up.
    pub fn new(
        settings: Settings,
        deliver: Arc<hook_deliver::Settings>,
        cluster: &Arc<Cluster>,
        stop: CancellationToken,
    ) -> Result<Self, Error> {
        metrics::describe();
        let index = Index::claim(&settings.index_dir)?;
        let shared = Shared {
            topics: Topics::new(&deliver, cluster.settings()),
            sender: Sender::new(deliver.clone()),
            cluster: cluster.clone(),
            sources: Mutex::default(),
            definitions: Mutex::new(Arc::new(Sources::new([], 0))),
            endpoints: Mutex::default(),
            catalog: Mutex::default(),
            queueing: Mutex::default(),
            streams: Arc::new(Semaphore::new(16)),
            plans: Arc::new(Semaphore::new(4)),
            fetches: Semaphore::new(4),
            tasks: TaskTracker::new(),
            settings,
            deliver,
            index,
            stop,
        };
        Ok(Self(Arc::new(shared)))
    }

    /// Returns once it is told to stop, or if the index's thread dies.
    pub async fn run(self, tcp: TcpListener, tls: Option<tls::Acceptor>) {
        let shared = self.0;
        let followed = shared.clone();
        let follower = shared.tasks.spawn_blocking(move || {
            let Shared {
                index,
                cluster,
                settings,
                topics,
                stop,
                ..
            } = &*followed;
            Follower {
                index,
                cluster,
                settings,
                topics,
                stop,
            }
            .run();
        });
        let routes = api::router(&shared).fallback(console::serve);
        let routes = routes.layer(axum::middleware::map_response(console::harden));
        tokio::select! {
            ended = follower => ended.expect("the index's thread has died"),
            () = listener::accept(tcp, tls, routes, &shared) => {}
            () = shared.stop.cancelled() => {}
        }
        shared.tasks.close();
        // The index needs no clean end, and may be waiting for Kafka.
        let _ = tokio::time::timeout(STOP_TIMEOUT, shared.tasks.wait()).await;
    }

    /// Ready means able to answer, if only from part of the index.
    pub fn readiness(&self) -> Result<(), String> {
        self.0
            .index
            .read(|_| Ok(()))
            .map_err(|error| error.to_string())
    }

    pub fn set_sources(&self, sources: Vec<model::Source>) {
        *self.0.sources.lock() = sources;
    }

    pub fn set_definitions(&self, definitions: Sources) {
        *self.0.definitions.lock() = Arc::new(definitions);
    }
}
