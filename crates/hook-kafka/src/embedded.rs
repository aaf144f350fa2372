//! The broker inside `hook dev`: librdkafka's mock cluster, on a loopback port.
//!
//! It keeps records in memory and drops the oldest in silence. [`Capacity`] keeps it from
//! filling, and a [`Snapshot`] carries its contents over a restart.

use std::{
    collections::BTreeSet,
    sync::{Arc, mpsc},
    thread,
};

use parking_lot::Mutex;
use rdkafka::mocking::MockCluster;

use crate::{Cluster, Error, Settings};

mod capacity;
mod snapshot;

pub use capacity::Capacity;
pub use snapshot::Snapshot;

type Call =
    Box<dyn FnOnce(&MockCluster<'static, rdkafka::producer::DefaultProducerContext>) + Send>;

pub struct Broker {
    /// The mock cluster cannot leave the thread that made it.
    calls: mpsc::Sender<Call>,
    capacity: Capacity,
    groups: Mutex<BTreeSet<String>>,
}

impl Cluster {
    /// Starts an empty broker, in place of the one that `settings` names.
    pub fn embedded(settings: Settings) -> Result<Arc<Self>, Error> {
        let (calls, received) = mpsc::channel::<Call>();
        let (started, address) = mpsc::channel();
        thread::spawn(move || match MockCluster::new(1) {
            Ok(mock) => {
                let _ = started.send(Ok(mock.bootstrap_servers()));
                received.into_iter().for_each(|call| call(&mock));
            }
            Err(error) => drop(started.send(Err(error))),
        });
        let brokers = address.recv().expect("the thread answers")?;
        let broker = Broker {
            calls,
            capacity: Capacity::new(settings.partitions),
            groups: Mutex::default(),
        };
        let settings = Settings {
            brokers,
            credentials: None,
            properties: Default::default(),
            ..settings
        };
        Self::with_broker(settings, Some(broker))
    }

    pub fn embedded_broker(&self) -> Option<&Broker> {
        self.embedded.as_ref()
    }
}

impl Broker {
    pub fn capacity(&self) -> &Capacity {
        &self.capacity
    }

    pub(crate) fn create_topic(&self, name: &str, partitions: i32) {
        let name = name.to_owned();
        let (done, is_done) = mpsc::channel::<()>();
        // It only fails if the topic exists.
        let _ = self.calls.send(Box::new(move |mock| {
            drop((mock.create_topic(&name, partitions, 1), done))
        }));
        let _ = is_done.recv();
    }

    /// Remembers a group, whose offsets a snapshot must hold.
    pub(crate) fn note_group(&self, group: String) {
        self.groups.lock().insert(group);
    }
}
