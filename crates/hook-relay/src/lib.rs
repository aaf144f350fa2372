//! Relays each event once from the source topics into core, with dedup and cooldown.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use hook_kafka::{Listing, Partition, Retention, TopicSpec, stage::Stage};

mod cooldown;
mod dedup;
mod metrics;
mod seen;
mod task;

/// How the relay treats one source's events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    pub dedup_window: Duration,
    pub cooldown: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// Every source topic, if this is empty.
    pub topics: Vec<String>,
    pub output_topic: String,
    pub default_policy: Policy,
    pub policies: BTreeMap<String, Policy>,
    /// For files that are unlinked as soon as they are made.
    pub scratch_dir: PathBuf,
}

/// A state record that a later hook wrote, or something else.
#[derive(Debug, thiserror::Error)]
#[error(
    "the relay's state topic holds a record in an unknown format; a later hook may have written it"
)]
struct UnknownState;

pub struct Relay(Arc<Shared>);

struct Shared {
    settings: Settings,
    kafka: hook_kafka::Settings,
    dlq_topic: String,
    outcomes_topic: String,
    metrics: metrics::Records,
}

impl Relay {
    pub fn new(settings: Settings, kafka: &hook_kafka::Settings) -> Self {
        Self(Arc::new(Shared {
            settings,
            kafka: kafka.clone(),
            dlq_topic: kafka.names.dlq(),
            outcomes_topic: kafka.names.internal("outcomes"),
            metrics: metrics::Records::new(),
        }))
    }

    fn state_topic_of(&self, output: &str) -> String {
        self.0.kafka.names.internal(&format!("relay.{output}"))
    }
}

/// The consumer group of the relays that write to `output_topic`.
pub fn group_of(names: &hook_kafka::Names, output_topic: &str) -> String {
    names.prefixed(&format!("relay.{output_topic}"))
}

impl Stage for Relay {
    type Task = task::RelayTask;

    fn group(&self) -> String {
        group_of(&self.0.kafka.names, &self.0.settings.output_topic)
    }

    fn state_topic(&self) -> TopicSpec {
        self.0.kafka.topic(
            self.state_topic_of(&self.0.settings.output_topic),
            Retention::Compacted,
        )
    }

    fn output_topics(&self) -> Vec<TopicSpec> {
        let Shared {
            settings,
            kafka,
            outcomes_topic,
            ..
        } = &*self.0;
        let topic = |name: &String| kafka.topic(name.clone(), Retention::For(kafka.retention));
        vec![
            topic(&settings.output_topic),
            topic(outcomes_topic),
            kafka.dlq_topic(),
        ]
    }

    fn inputs(&self, topics: &Listing) -> Vec<String> {
        let Shared {
            settings, kafka, ..
        } = &*self.0;
        if settings.topics.is_empty() {
            // An output can be named like a source. Its state topic, which is made first, tells.
            let is_source = |topic: &&String| {
                kafka.names.source_of(topic).is_some_and(|source| {
                    let follow = settings.policies.contains_key(source) || !topics.contains_key(&self.state_topic_of(topic));
                    if !follow && **topic != settings.output_topic {
                        tracing::info!("not reading {topic}: it is another relay's output, and no source in the settings");
                    }
                    follow
                })
            };
            return topics.keys().filter(is_source).cloned().collect();
        }
        let (present, missing): (Vec<_>, Vec<_>) = settings
            .topics
            .iter()
            .cloned()
            .partition(|topic| topics.contains_key(topic));
        if !missing.is_empty() {
            tracing::warn!(
                "waiting for input topics that do not exist: {}",
                missing.join(", ")
            );
        }
        present
    }

    fn task(&self, _: &Partition, _: &Partition) -> Self::Task {
        task::RelayTask::new(self.0.clone())
    }
}
