//! One test's topics on a cluster, read and changed with plain rdkafka.

use std::time::Duration;

use futures_executor::block_on;
use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    admin::{
        AdminClient, AdminOptions, AlterConfig, NewTopic, ResourceSpecifier, TopicReplication,
    },
    client::DefaultClientContext,
    consumer::{BaseConsumer, Consumer},
    error::KafkaError,
    message::{Headers, OwnedMessage},
    producer::{FutureProducer, FutureRecord},
};
use serde_json::Value;

use super::{PATIENCE, Site, wait_for, wait_until};

pub struct Kafka {
    pub brokers: String,
    pub prefix: String,
    delete_topics: bool,
}

pub struct Stored(pub OwnedMessage);

impl Stored {
    pub fn value(&self) -> &[u8] {
        self.0.payload().unwrap_or_default()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(self.value()).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let header = self.0.headers()?.iter().find(|header| header.key == name)?;
        str::from_utf8(header.value?).ok()
    }

    pub fn id(&self) -> String {
        self.header("ce_id").map_or_else(
            || self.json()["id"].as_str().unwrap().to_owned(),
            str::to_owned,
        )
    }
}

pub fn ids(records: &[Stored]) -> Vec<String> {
    records.iter().map(Stored::id).collect()
}

impl Kafka {
    /// A prefix of its own on the cluster at `KAFKA_BROKERS`. Its topics are deleted afterwards.
    pub fn real() -> Self {
        let brokers = std::env::var("KAFKA_BROKERS").expect(
            "these tests need KAFKA_BROKERS; `scripts/kafka run -- <command>` provides one",
        );
        Self {
            brokers,
            prefix: format!("test-{}", uuid::Uuid::new_v4().simple()),
            delete_topics: true,
        }
    }

    pub fn at(brokers: &str) -> Self {
        Self {
            brokers: brokers.to_owned(),
            prefix: "webhooks".to_owned(),
            delete_topics: false,
        }
    }

    pub fn site(&self) -> Site {
        Site::new()
            .with("KAFKA_BROKERS", &self.brokers)
            .with("HOOK_KAFKA__TOPIC_PREFIX", &self.prefix)
    }

    pub fn topic(&self, name: &str) -> String {
        format!("{}.{name}", self.prefix)
    }

    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.brokers)
            .set("allow.auto.create.topics", "false");
        config
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }

    fn partitions(&self, topic: &str) -> i32 {
        let metadata = self
            .admin()
            .inner()
            .fetch_metadata(Some(topic), PATIENCE)
            .unwrap();
        metadata.topics()[0].partitions().len() as i32
    }

    pub fn create(&self, name: &str, partitions: i32, configs: &[(&str, &str)]) {
        let name = self.topic(name);
        let topic = NewTopic::new(&name, partitions, TopicReplication::Fixed(-1));
        let topic = configs
            .iter()
            .fold(topic, |topic, (key, value)| topic.set(key, value));
        block_on(self.admin().create_topics([&topic], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        wait_until("the new topic", || self.partitions(&name) == partitions);
    }

    /// As retention would, in the first partition.
    pub fn expire_before(&self, name: &str, offset: i64) {
        let mut expired = TopicPartitionList::new();
        expired
            .add_partition_offset(&self.topic(name), 0, Offset::Offset(offset))
            .unwrap();
        block_on(self.admin().delete_records(&expired, &AdminOptions::new())).unwrap();
    }

    pub fn alter(&self, name: &str, key: &str, value: &str) {
        let name = self.topic(name);
        let change = AlterConfig::new(ResourceSpecifier::Topic(&name)).set(key, value);
        block_on(self.admin().alter_configs([&change], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
    }

    /// Writes the values in order, under one key.
    pub fn produce(&self, name: &str, values: &[impl AsRef<[u8]>]) {
        let (producer, topic): (FutureProducer, _) = (
            self.config()
                .set("enable.idempotence", "true")
                .create()
                .unwrap(),
            self.topic(name),
        );
        let send = |value: &[u8]| {
            producer
                .send_result(FutureRecord::to(&topic).key("key").payload(value))
                .map_err(|(error, _)| error)
        };
        for sent in values
            .iter()
            .map(|value| send(value.as_ref()))
            .collect::<Vec<_>>()
        {
            block_on(sent.unwrap()).unwrap().unwrap();
        }
    }

    /// Every committed record, in order within each partition.
    pub fn read(&self, name: &str) -> Vec<Stored> {
        let topic = self.topic(name);
        let mut unread = self.partitions(&topic);
        if unread == 0 {
            return Vec::new();
        }
        let mut config = self.config();
        config
            .set("group.id", "test")
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "10");
        let consumer: BaseConsumer = config.create().unwrap();
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_range(&topic, 0, unread - 1);
        partitions.set_all_offsets(Offset::Beginning).unwrap();
        consumer.assign(&partitions).unwrap();
        let (mut records, mut ended) = (Vec::new(), vec![false; unread as usize]);
        while unread > 0 {
            match wait_for("a record or the partition's end", || {
                consumer.poll(Duration::from_secs(1))
            }) {
                Ok(message) => records.push(Stored(message.detach())),
                Err(KafkaError::PartitionEOF(partition)) => {
                    unread -= i32::from(!std::mem::replace(&mut ended[partition as usize], true))
                }
                Err(error) => panic!("{error}"),
            }
        }
        records
    }

    /// Waits until the topic has that many records, and fails if it has more.
    #[track_caller]
    pub fn expect(&self, name: &str, count: usize) -> Vec<Stored> {
        let records = wait_for(&format!("{count} records in {name}"), || {
            Some(self.read(name)).filter(|records| records.len() >= count)
        });
        assert_eq!(records.len(), count, "records in {name}");
        records
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        let admin = self.admin();
        if self.delete_topics
            && let Ok(metadata) = admin.inner().fetch_metadata(None, PATIENCE)
        {
            let own: Vec<_> = metadata
                .topics()
                .iter()
                .map(|topic| topic.name())
                .filter(|name| name.starts_with(&self.prefix))
                .collect();
            let _ = block_on(admin.delete_topics(&own, &AdminOptions::new()));
        }
    }
}
