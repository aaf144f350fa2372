//! Creating topics, and inspecting the ones that exist.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use futures_executor::block_on;
use rdkafka::{
    admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication},
    error::RDKafkaErrorCode,
};

use crate::{
    Cluster, Error, TopicSpec,
    cluster::{Quiet, REQUEST_TIMEOUT, close},
};

mod faults;

use faults::{Found, Replicas};

const REPLICAS: i32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provision {
    Created,
    Existing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicState {
    pub partitions: i32,
    /// What can cost or hold up events, each with its remedy.
    pub faults: Vec<String>,
    pub max_batch_size: Option<usize>,
    /// False without DescribeConfigs, when no fault can be seen.
    pub settings_seen: bool,
}

impl Cluster {
    /// Creates the topic unless it exists, and waits until the brokers know of it.
    pub fn ensure_topic(&self, spec: &TopicSpec) -> Result<Provision, Error> {
        if self.partition_count(&spec.name)?.is_some() {
            return Ok(Provision::Existing);
        }
        if let Some(broker) = &self.embedded {
            broker.create_topic(&spec.name, spec.partitions);
            return Ok(Provision::Created);
        }
        let provision = self.provide(spec, false)?;
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        while self.partition_count(&spec.name)?.is_none() {
            if Instant::now() > deadline {
                return Err(Error::TimedOut(format!(
                    "waiting for the new topic {}",
                    spec.name
                )));
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(provision)
    }

    /// Fails as creating the topic would.
    pub fn check_creatable(&self, spec: &TopicSpec) -> Result<(), Error> {
        self.provide(spec, true).map(drop)
    }

    fn provide(&self, spec: &TopicSpec, dry_run: bool) -> Result<Provision, Error> {
        // Brokers that are down are not listed but can be given a replica, so only asking tells.
        let (mut replicas, mut refusal) = (REPLICAS, self.create_topic(spec, REPLICAS, dry_run)?);
        while refusal == Some(RDKafkaErrorCode::InvalidReplicationFactor) && replicas > 1 {
            replicas -= 1;
            refusal = self.create_topic(spec, replicas, dry_run)?;
        }
        Ok(match refusal {
            Some(RDKafkaErrorCode::TopicAlreadyExists) => Provision::Existing,
            Some(code) => {
                let brokers = self
                    .metadata(Some(&spec.name), REQUEST_TIMEOUT)?
                    .brokers()
                    .len();
                let replicas = replicas.min(brokers as i32);
                return Err(Error::CannotCreate {
                    topic: spec.name.clone(),
                    cause: match code {
                        RDKafkaErrorCode::TopicAuthorizationFailed => {
                            "it does not exist, and hook's Kafka user lacks Create on it".to_owned()
                        }
                        code => code.to_string(),
                    },
                    command: spec.create_command(&self.settings().brokers, replicas),
                });
            }
            None => Provision::Created,
        })
    }

    /// Returns the broker's refusal, if there is one.
    fn create_topic(
        &self,
        spec: &TopicSpec,
        replicas: i32,
        dry_run: bool,
    ) -> Result<Option<RDKafkaErrorCode>, Error> {
        let configs = spec.configs(replicas);
        let topic = NewTopic::new(
            &spec.name,
            spec.partitions,
            TopicReplication::Fixed(replicas),
        );
        let topic = configs
            .iter()
            .fold(topic, |topic, (name, value)| topic.set(name, value));
        let results = self.with_admin(|admin, options| {
            block_on(admin.create_topics([&topic], &options.validate_only(dry_run)))
        })??;
        Ok(results.into_iter().find_map(|result| Some(result.err()?.1)))
    }

    /// [`Cluster::ensure_topic`] for a running role, which logs what it finds.
    /// Returns the largest batch that the topic takes, if that can be seen.
    pub fn prepare_topic(&self, spec: &TopicSpec) -> Result<Option<usize>, Error> {
        if self.ensure_topic(spec)? == Provision::Created {
            if self.embedded.is_some() {
                return Ok(None);
            }
            tracing::info!(topic = spec.name, "created the topic");
            return Ok(Some(spec.max_record_size));
        }
        // A role needs no permission to describe a topic's settings.
        let Ok(Some(state)) = self.inspect_topic(spec) else {
            return Ok(None);
        };
        for fault in state
            .faults
            .into_iter()
            .filter(|fault| self.warned.lock().insert(fault.clone()))
        {
            tracing::warn!("{fault}");
        }
        Ok(state.max_batch_size)
    }

    /// `None` if the topic does not exist.
    pub fn inspect_topic(&self, spec: &TopicSpec) -> Result<Option<TopicState>, Error> {
        let Some(partitions) = self.partition_count(&spec.name)? else {
            return Ok(None);
        };
        let found = match self.embedded {
            Some(_) => Found::default(),
            None => self.describe(&spec.name)?,
        };
        Ok(Some(TopicState {
            partitions,
            faults: found.faults(spec, &self.settings().brokers),
            max_batch_size: found.config("max.message.bytes"),
            settings_seen: self.embedded.is_some() || !found.configs.is_empty(),
        }))
    }

    fn describe(&self, topic: &str) -> Result<Found, Error> {
        let resource = ResourceSpecifier::Topic(topic);
        let described = self.with_admin(|admin, options| {
            block_on(admin.describe_configs([&resource], &options))
        })??;
        let configs = (described.into_iter().flatten())
            .flat_map(|resource| resource.entries)
            .filter_map(|entry| Some((entry.name, entry.value?)));
        let metadata = self.metadata(Some(topic), REQUEST_TIMEOUT)?;
        let partitions = (metadata.topics().iter())
            .flat_map(|topic| topic.partitions())
            .map(|partition| Replicas {
                partition: partition.id(),
                all: partition.replicas().len() as i32,
                in_sync: match partition.leader() {
                    0.. => partition.isr().len() as i32,
                    _ => 0,
                },
            });
        Ok(Found {
            configs: configs.collect(),
            partitions: partitions.collect(),
        })
    }

    /// While the result lives, calls about topics share one client, and so one connection.
    /// Nothing empties that client's queue of log lines, so it must not be kept for long.
    pub fn keep_admin(&self) -> Result<Arc<AdminHandle>, Error> {
        let mut kept = self.kept_admin.lock();
        if let Some(admin) = kept.upgrade() {
            return Ok(admin);
        }
        let client = self
            .settings()
            .admin()
            .create_with_context(Quiet::default())?;
        let admin = Arc::new(AdminHandle(Some(client)));
        *kept = Arc::downgrade(&admin);
        Ok(admin)
    }

    fn with_admin<T>(
        &self,
        call: impl FnOnce(&AdminClient<Quiet>, AdminOptions) -> T,
    ) -> Result<T, Error> {
        let admin = self.keep_admin()?;
        let options = AdminOptions::new()
            .request_timeout(Some(2 * REQUEST_TIMEOUT))
            .operation_timeout(Some(REQUEST_TIMEOUT));
        Ok(call(
            admin.0.as_ref().expect("present until dropped"),
            options,
        ))
    }
}

pub struct AdminHandle(Option<AdminClient<Quiet>>);

impl Drop for AdminHandle {
    fn drop(&mut self) {
        close(self.0.take(), Duration::ZERO);
    }
}
