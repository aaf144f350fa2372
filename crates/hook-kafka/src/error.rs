use rdkafka::error::{KafkaError, RDKafkaErrorCode};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach Kafka at {brokers} (KAFKA_BROKERS): {cause}")]
    Unreachable { brokers: String, cause: String },
    #[error("cannot create the topic {topic}: {cause}. Create it with: {command}")]
    CannotCreate {
        topic: String,
        cause: String,
        command: String,
    },
    #[error("the topic {0} does not exist; `hook topics` creates hook's topics")]
    NoSuchTopic(String),
    #[error("hook's Kafka user has no permission: it lacks {0}")]
    Denied(String),
    #[error("Kafka did not take a record for {topic}: {cause}")]
    NotWritten { topic: String, cause: String },
    #[error(
        "a record from {input} is larger than the max.message.bytes of {topic}, and holds up that partition; `hook check` says how to mend it"
    )]
    TooLarge {
        input: crate::Partition,
        topic: String,
    },
    #[error("timed out {0}")]
    TimedOut(String),
    #[error(
        "Kafka's coordinator does not answer. Either brokers are down, or there are fewer of them than their transaction.state.log.replication.factor or offsets.topic.replication.factor, which are 3 by default"
    )]
    NoCoordinator,
    #[error("stopped")]
    Stopped,
    #[error(
        "the embedded broker has no room left in {0}; use Kafka, or start afresh with `hook dev --reset`"
    )]
    EmbeddedFull(String),
    #[error("Kafka client: {0}")]
    Client(String),
    /// A failure of the code that a stage runs.
    #[error("{0}")]
    Task(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    pub fn task(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Task(error.into())
    }
}

impl From<KafkaError> for Error {
    fn from(error: KafkaError) -> Self {
        use RDKafkaErrorCode as Code;
        let refused = match error.rdkafka_error_code() {
            Some(Code::TopicAuthorizationFailed) => Some("an ACL on a topic"),
            Some(Code::GroupAuthorizationFailed) => Some("Read on a group"),
            Some(Code::TransactionalIdAuthorizationFailed) => Some("Write on a transactional id"),
            _ => None,
        };
        if let Some(refused) = refused {
            return Self::Denied(refused.to_owned());
        }
        match error {
            // The full text repeats the value, which may be a password.
            KafkaError::ClientConfig(_, description, ..) => Self::Client(description),
            KafkaError::Transaction(error) if error.code() == Code::OperationTimedOut => {
                Self::NoCoordinator
            }
            other => Self::Client(other.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rdkafka::{
        ClientConfig,
        mocking::MockCluster,
        producer::{BaseProducer, Producer},
        types::{RDKafkaApiKey, RDKafkaRespErr},
    };

    use super::*;

    /// As one broker answers when it may not create its transaction log with one replica.
    #[test]
    fn a_cluster_without_a_coordinator_is_told_from_a_plain_timeout() {
        let mock = MockCluster::new(1).unwrap();
        let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_COORDINATOR_NOT_AVAILABLE;
        mock.request_errors(RDKafkaApiKey::FindCoordinator, &[refusal; 1000]);
        let producer: BaseProducer = ClientConfig::new()
            .set("bootstrap.servers", mock.bootstrap_servers())
            .set("transactional.id", "test")
            .create()
            .unwrap();
        let failed = producer.init_transactions(Duration::from_millis(300));
        let error = Error::from(failed.unwrap_err());
        assert!(matches!(error, Error::NoCoordinator), "{error}");
    }
}
