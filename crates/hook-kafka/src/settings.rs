//! The settings of every Kafka client that hook makes.

use std::{collections::BTreeMap, sync::LazyLock, time::Duration};

use rdkafka::{ClientConfig, config::RDKafkaLogLevel};
use secrecy::{ExposeSecret, SecretString};

use crate::{Error, topics::Names};

/// How long a crashed copy can hold up the others.
pub(crate) const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(10);

/// Holds all that a usual transaction writes to one partition.
const LARGE_BATCH: usize = 8 << 20;
/// Kafka's default, for a topic whose own cannot be seen.
pub(crate) const USUAL_BATCH_LIMIT: usize = 1 << 20;

/// Found as the HTTP client finds them, so `SSL_CERT_FILE` counts for both.
static SYSTEM_CAS: LazyLock<Option<String>> = LazyLock::new(|| {
    let found = openssl_probe::probe();
    let location = found.cert_file.or(found.cert_dir.into_iter().next())?;
    location.to_str().map(str::to_owned)
});

/// Properties that the promises rest on, with the reason given to whoever sets one.
const FIXED_PROPERTIES: &[(&[&str], &str)] = &[
    (
        &[
            "acks",
            "request.required.acks",
            "delivery.report.only.error",
        ],
        "a 2xx reply must mean that every in-sync replica has the event",
    ),
    (
        &[
            "enable.idempotence",
            "partitioner",
            "message.timeout.ms",
            "delivery.timeout.ms",
            "retries",
            "message.send.max.retries",
        ],
        "events must keep their order and their partition",
    ),
    (
        &[
            "transactional.id",
            "isolation.level",
            "enable.auto.commit",
            "auto.commit.enable",
            "enable.auto.offset.store",
            "auto.offset.reset",
            "enable.partition.eof",
            "group.id",
            "group.instance.id",
            "group.protocol",
            "partition.assignment.strategy",
        ],
        "each event must be relayed exactly once",
    ),
    (
        &["message.max.bytes", "receive.message.max.bytes"],
        "it follows from serve.max_body",
    ),
    (
        &["allow.auto.create.topics"],
        "the broker would create topics that are too small",
    ),
    (
        &[
            "bootstrap.servers",
            "metadata.broker.list",
            "test.mock.num.brokers",
        ],
        "set KAFKA_BROKERS instead",
    ),
    (
        &["sasl.username", "sasl.password"],
        "set KAFKA_SASL_USERNAME and KAFKA_SASL_PASSWORD instead",
    ),
];

/// librdkafka's other names for properties that hook sets. rdkafka applies properties in a random
/// order, so with both names set either would win.
const ALIASES: &[(&str, &str)] = &[
    ("compression.codec", "compression.type"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("sasl.mechanisms", "sasl.mechanism"),
];

#[derive(Clone, Debug)]
pub struct Credentials {
    pub username: String,
    pub password: SecretString,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub brokers: String,
    pub credentials: Option<Credentials>,
    /// For librdkafka; each has passed [`check_property`].
    pub properties: BTreeMap<String, SecretString>,
    pub names: Names,
    pub partitions: i32,
    pub retention: Duration,
    /// The largest record that a source topic must take.
    pub max_record_size: usize,
}

/// Says why a librdkafka property cannot be used.
pub fn check_property(name: &str, value: &str) -> Result<(), String> {
    let plain_name = name.strip_prefix("topic.").unwrap_or(name);
    if let Some((_, reason)) = FIXED_PROPERTIES
        .iter()
        .find(|(names, _)| names.contains(&plain_name))
    {
        return Err(format!("cannot be set: {reason}"));
    }
    let checked = ClientConfig::new().set(name, value).create_native_config();
    checked
        .map(drop)
        .map_err(|error| Error::from(error).to_string())
}

pub fn is_secret_property(name: &str) -> bool {
    [
        "password",
        "secret",
        "passphrase",
        "key.pem",
        "oauthbearer.config",
    ]
    .iter()
    .any(|word| name.contains(word))
}

impl Settings {
    /// The user's properties override `tuning`; they cannot name what a promise rests on.
    fn client(&self, tuning: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set_log_level(RDKafkaLogLevel::Debug)
            .set("bootstrap.servers", &self.brokers)
            .set("client.id", "hook")
            .set("allow.auto.create.topics", "false")
            .set("socket.nagle.disable", "true")
            .set("socket.keepalive.enable", "true")
            .set("reconnect.backoff.max.ms", "1000")
            // A missing topic or permission is remembered until the next refresh.
            .set("topic.metadata.refresh.interval.ms", "10000")
            .set("topic.metadata.propagation.max.ms", "3000")
            .set("enable.metrics.push", "false")
            .set(
                "receive.message.max.bytes",
                // librdkafka wants it above its default fetch size of 50 MiB.
                (self.max_record_size + (64 << 20)).to_string(),
            );
        if let Some(credentials) = &self.credentials {
            config
                .set("security.protocol", "SASL_SSL")
                .set("sasl.username", &credentials.username)
                .set("sasl.password", credentials.password.expose_secret())
                .set("sasl.mechanism", "PLAIN");
        }
        // The vendored OpenSSL does not know where this system keeps its CAs.
        if !self
            .properties
            .keys()
            .any(|name| name.starts_with("ssl.ca"))
            && let Some(location) = &*SYSTEM_CAS
        {
            config.set("ssl.ca.location", location);
        }
        for (name, value) in tuning {
            config.set(*name, *value);
        }
        for (name, value) in &self.properties {
            let alias = ALIASES.iter().find(|(alias, _)| alias == name);
            config.set(alias.map_or(&**name, |(_, own)| own), value.expose_secret());
        }
        config
    }

    pub(crate) fn admin(&self) -> ClientConfig {
        self.client(&[])
    }

    /// Sees the high watermark, where a `read_committed` client sees the last stable offset.
    pub(crate) fn inspector(&self) -> ClientConfig {
        self.client(&[("isolation.level", "read_uncommitted")])
    }

    fn producer(&self, tuning: &[(&str, &str)]) -> ClientConfig {
        let queue_kib = (2 * self.max_record_size / 1024).max(64 << 10).to_string();
        let common = [
            ("enable.idempotence", "true"),
            ("acks", "all"),
            ("partitioner", "murmur2_random"),
            ("compression.type", "lz4"),
            ("queue.buffering.max.kbytes", &queue_kib),
            // Larger values go to the compressor from where they are.
            ("message.copy.max.bytes", "512"),
            // Each topic's own limit decides, after compression.
            ("message.max.bytes", "1000000000"),
        ];
        self.client(&[&common, tuning].concat())
    }

    /// Never gives up on a record, since the next one of its key would then overtake it.
    pub(crate) fn writer(&self, linger: Duration) -> ClientConfig {
        self.producer(&[
            ("message.timeout.ms", "0"),
            ("linger.ms", &linger.as_millis().to_string()),
        ])
    }

    /// Holds its records until it is flushed, so that each partition gets one request. With a
    /// request under way and the next one due, librdkafka would spin until the answer came.
    pub(crate) fn stage_producer(
        &self,
        transactional_id: Option<&str>,
        batch_limit: usize,
    ) -> ClientConfig {
        // What does not compress grows a little.
        let batch_size = (batch_limit - batch_limit / 32).clamp(1, LARGE_BATCH);
        let timeout = TRANSACTION_TIMEOUT.as_millis().to_string();
        let mut config = self.producer(&[
            ("linger.ms", "500"),
            ("batch.size", &batch_size.to_string()),
            // Or a flush would wait for someone to collect the reports.
            ("delivery.report.only.error", "true"),
            // Met whenever one transaction follows another at once; the default is 100 ms.
            ("retry.backoff.ms", "2"),
            ("transaction.timeout.ms", &timeout),
        ]);
        if let Some(id) = transactional_id {
            config.set("transactional.id", id);
        }
        config
    }

    pub(crate) fn consumer(&self, group: &str, embedded: bool) -> ClientConfig {
        self.client(&[
            ("group.id", group),
            ("isolation.level", "read_committed"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            // Records that expired unread must be noticed, not skipped.
            ("auto.offset.reset", "error"),
            // Eager, so that one assignment is one generation, and generations fence.
            ("partition.assignment.strategy", "range"),
            ("session.timeout.ms", "10000"),
            ("heartbeat.interval.ms", "500"),
            ("queued.max.messages.kbytes", "8192"),
            ("queued.min.messages", "10000"),
            ("fetch.max.bytes", "1572864"),
            ("max.partition.fetch.bytes", "524288"),
            // The default of a second starves a consumer that has a backlog.
            ("fetch.queue.backoff.ms", "2"),
            // The embedded broker sits out the whole wait even when a record arrives.
            ("fetch.wait.max.ms", if embedded { "40" } else { "250" }),
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn properties_that_break_a_promise_or_are_unknown_are_refused() {
        assert_eq!(check_property("security.protocol", "SASL_SSL"), Ok(()));
        assert_eq!(
            check_property("topic.metadata.refresh.interval.ms", "1000"),
            Ok(())
        );
        assert!(check_property("acks", "1").unwrap_err().contains("2xx"));
        assert!(
            check_property("topic.acks", "1")
                .unwrap_err()
                .contains("2xx")
        );
        let unknown = check_property("ssl.pasword", "hunter2").unwrap_err();
        assert!(
            unknown.contains("ssl.pasword") && !unknown.contains("hunter2"),
            "{unknown}"
        );
    }

    fn settings_with(name: &str, value: &str) -> Settings {
        Settings {
            brokers: String::new(),
            credentials: Some(Credentials {
                username: "user".to_owned(),
                password: "password".into(),
            }),
            properties: BTreeMap::from([(name.to_owned(), value.into())]),
            names: Names::new("webhooks"),
            partitions: 3,
            retention: Duration::from_secs(1),
            max_record_size: 1 << 20,
        }
    }

    fn effective(config: &ClientConfig, name: &str) -> String {
        let value = config.create_native_config().unwrap().get(name).unwrap();
        value.trim_end_matches('\0').to_owned()
    }

    #[test]
    fn a_property_wins_under_either_of_its_names() {
        for (name, value) in [
            ("compression.codec", "zstd"),
            ("fetch.message.max.bytes", "7777"),
            ("queue.buffering.max.ms", "7"),
            ("sasl.mechanisms", "SCRAM-SHA-512"),
        ] {
            let settings = settings_with(name, value);
            // Each new config has its own order.
            for _ in 0..32 {
                assert_eq!(effective(&settings.writer(Duration::ZERO), name), value);
                assert_eq!(effective(&settings.consumer("group", false), name), value);
            }
        }
    }

    #[test]
    fn librdkafka_takes_the_settings_that_the_promises_need() {
        let settings = settings_with("linger.ms", "7");
        settings
            .inspector()
            .create::<rdkafka::consumer::BaseConsumer>()
            .unwrap();
        let writer = settings.writer(Duration::ZERO);
        let consumer = settings.consumer("group", false);
        for (config, name, value) in [
            (&writer, "acks", "-1"),
            (&writer, "enable.idempotence", "true"),
            (&writer, "partitioner", "murmur2_random"),
            (&writer, "linger.ms", "7"),
            (&consumer, "isolation.level", "read_committed"),
            (&consumer, "enable.auto.commit", "false"),
        ] {
            assert_eq!(effective(config, name), value, "{name}");
        }
    }
}
