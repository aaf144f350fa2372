//! Finds out which ACLs are missing, without writing a record or joining a group.

use std::{
    fmt,
    time::{Duration, Instant},
};

use rdkafka::{
    Offset,
    consumer::{BaseConsumer, Consumer},
    error::RDKafkaErrorCode::{GroupAuthorizationFailed, OperationTimedOut},
    producer::{BaseProducer, Producer},
};

use crate::{
    Cluster, Error, Listing, Partition,
    cluster::{Quiet, REQUEST_TIMEOUT, close},
    message::partition_list,
    settings::TRANSACTION_TIMEOUT,
    stage::Stage,
};

mod operations;

const GROUP_WAIT: Duration = Duration::from_millis(500);

/// One ACL, as `docs/kafka.md` lists them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Permission {
    ReadTopic(String),
    WriteTopic(String),
    ReadGroup(String),
    /// Every transactional id that starts so.
    WriteTransactions(String),
}

impl fmt::Display for Permission {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ReadTopic(topic) => write!(formatter, "Read on the topic {topic}"),
            Self::WriteTopic(topic) => write!(formatter, "Write on the topic {topic}"),
            Self::ReadGroup(group) => write!(formatter, "Read on the group {group}"),
            Self::WriteTransactions(prefix) => {
                write!(formatter, "Write on the transactional ids {prefix}*")
            }
        }
    }
}

impl Cluster {
    /// What `stage` needs on a cluster that has `topics`.
    pub fn permissions_of(&self, stage: &impl Stage, topics: &Listing) -> Vec<Permission> {
        let state = stage.state_topic();
        let read = stage.inputs(topics).into_iter().chain([state.name.clone()]);
        let written = stage.output_topics().into_iter().chain([state]);
        read.map(Permission::ReadTopic)
            .chain(written.map(|topic| Permission::WriteTopic(topic.name)))
            .chain([
                Permission::ReadGroup(stage.group()),
                Permission::ReadGroup(self.names().reader_group()),
                Permission::WriteTransactions(format!("{}.", stage.group())),
            ])
            .collect()
    }

    /// Fails with [`Error::Denied`], which names every one that is missing. A topic that does not
    /// exist yet passes.
    pub fn check_permissions(&self, needed: &[Permission]) -> Result<(), Error> {
        let mut missing = Vec::new();
        for permission in needed {
            match self.is_granted(permission) {
                Ok(true) => {}
                Ok(false) | Err(Error::Denied(_)) => missing.push(permission.to_string()),
                Err(error) => return Err(error),
            }
        }
        if missing.is_empty() {
            Ok(())
        } else {
            Err(Error::Denied(missing.join(", ")))
        }
    }

    pub(crate) fn check_stage(&self, stage: &impl Stage) -> Result<(), Error> {
        self.check_permissions(&self.permissions_of(stage, &self.list_topics()?))
    }

    /// Kafka's refusals say what kind of thing was refused but not which one, and a refused write
    /// may only show as a purged queue.
    pub(crate) fn explain(&self, error: Error, stage: &impl Stage) -> Error {
        let checked = match error {
            Error::Denied(_) => self.check_stage(stage),
            Error::NotWritten { .. } => {
                let mut needed = self.permissions_of(stage, &Listing::new());
                needed.retain(|permission| matches!(permission, Permission::WriteTopic(_)));
                self.check_permissions(&needed)
            }
            _ => return error,
        };
        match checked {
            Err(named @ Error::Denied(_)) => named,
            _ => error,
        }
    }

    fn is_granted(&self, permission: &Permission) -> Result<bool, Error> {
        use rdkafka::bindings::rd_kafka_AclOperation_t::*;
        let (topic, operation) = match permission {
            Permission::ReadTopic(topic) => (topic, RD_KAFKA_ACL_OPERATION_READ),
            Permission::WriteTopic(topic) => (topic, RD_KAFKA_ACL_OPERATION_WRITE),
            Permission::ReadGroup(group) => return self.try_group(group).map(|()| true),
            Permission::WriteTransactions(prefix) => {
                return self.try_transactions(prefix).map(|()| true);
            }
        };
        if self.partition_count(topic)?.is_none() {
            return Ok(true);
        }
        let allowed = operations::allowed_on(self.inspector.client(), topic, REQUEST_TIMEOUT);
        Ok(allowed.is_none_or(|allowed| allowed.contains(&operation)))
    }

    /// Asking for offsets takes Describe, which Read implies. Only joining would prove Read.
    fn try_group(&self, group: &str) -> Result<(), Error> {
        let consumer: BaseConsumer<Quiet> = self
            .settings()
            .consumer(group, false)
            .create_with_context(Quiet::default())?;
        let any = Partition::new(&self.names().core(), 0);
        let deadline = Instant::now() + 2 * REQUEST_TIMEOUT;
        let answer = loop {
            let asked = partition_list([(&any, Offset::Invalid)]);
            let failure = consumer.committed_offsets(asked, GROUP_WAIT).err();
            // A refusal comes through the consumer's queue, while the request goes on waiting.
            let refusal = consumer.poll(GROUP_WAIT / 10).and_then(Result::err);
            match (refusal.or(failure.clone()), failure) {
                (Some(error), _)
                    if error.rdkafka_error_code() == Some(GroupAuthorizationFailed) =>
                {
                    break Err(error.into());
                }
                (_, Some(error)) if error.rdkafka_error_code() == Some(OperationTimedOut) => {}
                // The topic's own permissions are judged elsewhere.
                _ => break Ok(()),
            }
            if Instant::now() > deadline {
                break Err(Error::NoCoordinator);
            }
        };
        close(consumer, Duration::ZERO);
        answer
    }

    fn try_transactions(&self, prefix: &str) -> Result<(), Error> {
        let id = format!("{prefix}check");
        let producer: BaseProducer<Quiet> = self
            .settings()
            .stage_producer(Some(&id), crate::settings::USUAL_BATCH_LIMIT)
            .create_with_context(Quiet::default())?;
        let answer = producer.init_transactions(TRANSACTION_TIMEOUT);
        close(producer, Duration::ZERO);
        Ok(answer?)
    }
}
