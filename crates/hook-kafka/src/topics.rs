//! The names and shapes of hook's topics.

use std::time::Duration;

use relay_core::{envelope::HEADROOM, keys::check_source_name};

use crate::Settings;

const DEAD_LETTER_RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);

pub fn check_topic_name(name: &str) -> Result<(), &'static str> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=249).contains(&name.len()) && name.bytes().all(allowed) && name != "." && name != ".." {
        Ok(())
    } else {
        Err("a topic name is 1 to 249 ASCII letters, digits, `.`, `_` and `-`")
    }
}

/// Every name under one topic prefix.
#[derive(Clone, Debug)]
pub struct Names {
    prefix: String,
}

impl Names {
    pub fn new(prefix: &str) -> Self {
        Self {
            prefix: prefix.to_owned(),
        }
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// `<prefix>.<name>`, for a topic or a group.
    pub fn prefixed(&self, name: &str) -> String {
        format!("{}.{name}", self.prefix)
    }

    pub fn core(&self) -> String {
        self.prefixed("core")
    }

    pub fn dlq(&self) -> String {
        self.prefixed("dlq")
    }

    /// Readers join no group, but librdkafka makes them name one.
    pub fn reader_group(&self) -> String {
        self.prefixed("reader")
    }

    /// `<prefix>.sys.<name>`
    pub fn internal(&self, name: &str) -> String {
        format!("{}.sys.{name}", self.prefix)
    }

    /// The source that `topic` would belong to, going by its name.
    pub fn source_of<'a>(&self, topic: &'a str) -> Option<&'a str> {
        let name = topic.strip_prefix(&self.prefix)?.strip_prefix('.')?;
        check_source_name(name).is_ok().then_some(name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    For(Duration),
    /// The last value of each key stays until a tombstone removes it.
    Compacted,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicSpec {
    pub name: String,
    pub partitions: i32,
    pub retention: Retention,
    pub max_record_size: usize,
}

/// Two copies, where that still lets one broker be down.
pub(crate) fn min_in_sync(replicas: i32) -> i32 {
    if replicas >= 3 { 2 } else { 1 }
}

impl TopicSpec {
    pub(crate) fn configs(&self, replicas: i32) -> Vec<(&'static str, String)> {
        let mut configs = vec![
            ("max.message.bytes", self.max_record_size.to_string()),
            ("min.insync.replicas", min_in_sync(replicas).to_string()),
        ];
        match self.retention {
            Retention::For(duration) => configs.extend([
                ("cleanup.policy", "delete".to_owned()),
                ("retention.ms", duration.as_millis().to_string()),
            ]),
            // Kafka never compacts the open segment, and a restore reads all that is left.
            Retention::Compacted => configs.extend([
                ("cleanup.policy", "compact".to_owned()),
                ("segment.ms", "3600000".to_owned()),
                (
                    "segment.bytes",
                    self.max_record_size.max(64 << 20).to_string(),
                ),
                ("min.cleanable.dirty.ratio", "0.1".to_owned()),
            ]),
        }
        // A broker-wide size cap would delete records before their time.
        configs.push(("retention.bytes", "-1".to_owned()));
        configs
    }

    pub(crate) fn create_command(&self, brokers: &str, replicas: i32) -> String {
        let configs = self.configs(replicas).into_iter();
        let configs: Vec<_> = configs
            .map(|(name, value)| format!("--config {name}={value}"))
            .collect();
        format!(
            "kafka-topics.sh --bootstrap-server {brokers} --create --topic {} --partitions {} --replication-factor {replicas} {}",
            self.name,
            self.partitions,
            configs.join(" ")
        )
    }
}

impl Settings {
    pub fn source_topic(&self, source: &str) -> TopicSpec {
        let spec = self.topic(self.names.prefixed(source), Retention::For(self.retention));
        TopicSpec {
            max_record_size: self.max_record_size,
            ..spec
        }
    }

    pub fn dlq_topic(&self) -> TopicSpec {
        self.topic(self.names.dlq(), Retention::For(DEAD_LETTER_RETENTION))
    }

    /// What each `serve` says of its rejections and its spool.
    pub fn reports_topic(&self) -> TopicSpec {
        let retention = Retention::For(self.retention);
        TopicSpec {
            partitions: 1,
            ..self.topic(self.names.internal("reports"), retention)
        }
    }

    /// A topic with room for any record of a source topic and the headers that hook adds.
    pub fn topic(&self, name: String, retention: Retention) -> TopicSpec {
        let max_record_size = self.max_record_size + HEADROOM;
        TopicSpec {
            name,
            partitions: self.partitions,
            retention,
            max_record_size,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_source_topics_have_a_source() {
        let names = Names::new("webhooks");
        assert_eq!(names.source_of("webhooks.github-2"), Some("github-2"));
        for topic in [
            "webhooks.core",
            "webhooks.dlq",
            "webhooks.sys.outcomes",
            "webhooks2.github",
            "webhooks.test.github",
        ] {
            assert_eq!(names.source_of(topic), None, "{topic}");
        }
    }
}
