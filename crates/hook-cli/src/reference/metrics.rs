//! `docs/metrics.md`, from what the roles describe as they start.

use std::{collections::BTreeMap, time::Duration};

use hook_kafka::Cluster;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use parking_lot::Mutex;

use super::{assert_current, heading, row, table_head};
use crate::{
    roles::{Process, Role},
    settings::catalog,
};

/// Each metric's kind, and its help once it is described.
static SEEN: Mutex<BTreeMap<String, (&str, String)>> = Mutex::new(BTreeMap::new());

struct Listener;

fn note(name: &str, kind: &'static str, help: Option<SharedString>) {
    let mut seen = SEEN.lock();
    let (_, known) = seen.entry(name.to_owned()).or_insert((kind, String::new()));
    if let Some(help) = help {
        *known = help.into_owned();
    }
}

macro_rules! listen {
    ($describe:ident, $register:ident, $handle:ident, $kind:literal) => {
        fn $describe(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
            note(name.as_str(), $kind, Some(help));
        }

        fn $register(&self, key: &Key, _: &Metadata<'_>) -> $handle {
            note(key.name(), $kind, None);
            $handle::noop()
        }
    };
}

impl Recorder for Listener {
    listen!(describe_counter, register_counter, Counter, "counter");
    listen!(describe_gauge, register_gauge, Gauge, "gauge");
    listen!(
        describe_histogram,
        register_histogram,
        Histogram,
        "histogram"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_metrics_page_is_current() {
    assert!(metrics::set_global_recorder(Listener).is_ok());
    let directory = tempfile::tempdir().unwrap();
    let settings = catalog::harmless_settings(directory.path());
    let cluster = Cluster::embedded(settings.kafka.clone()).unwrap();
    let started = Process::start(Role::ALL, &settings, &cluster)
        .await
        .unwrap();
    // The cluster's monitor has a thread of its own.
    let monitored = async {
        while !SEEN.lock().contains_key("hook_kafka_reachable") {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), monitored)
        .await
        .unwrap();
    // A role that has ended has described its metrics.
    started.process.stop.cancel();
    let _ = started.run(|| unreachable!("nothing sends SIGHUP")).await;

    let mut page = heading("Metrics")
        + "Each process serves those of its roles at `/metrics` on `ops_listen`, in Prometheus' text format.\n"
        + &table_head(["Name", "Kind", "Meaning"]);
    for (name, (kind, help)) in &*SEEN.lock() {
        assert!(!help.is_empty(), "{name} has no describe_ call");
        page += &row([&format!("`{name}`"), kind, help]);
    }
    assert_current("docs/metrics.md", &page);
}
