//! `[kafka]`, and the `KAFKA_` variables.

use std::collections::BTreeMap;

use hook_kafka::{
    Credentials, Names, Settings, check_property, check_topic_name, is_secret_property,
};
use relay_core::envelope::max_record_size;
use secrecy::{ExposeSecret, SecretString};

use super::{
    Effective, Variables, parse,
    section::{Section, origin_of, text_of},
};

/// Leaves room in a topic's name for a relay's state topic, which holds the prefix twice.
const MAX_PREFIX: usize = 80;

pub(super) fn read(
    mut section: Section<'_>,
    variables: &Variables<'_>,
    max_body: usize,
) -> Settings {
    let prefix = |text: &str| match check_topic_name(text) {
        Ok(()) if text.len() > MAX_PREFIX || text.ends_with('.') => Err(format!(
            "has at most {MAX_PREFIX} characters, and no dot at its end"
        )),
        checked => Ok(checked.map(|()| Names::new(text))?),
    };
    let credentials = match (
        variables.secret("KAFKA_SASL_USERNAME"),
        variables.secret("KAFKA_SASL_PASSWORD"),
    ) {
        (Some(username), Some(password)) => Some(Credentials {
            username: username.expose_secret().to_owned(),
            password,
        }),
        (None, None) => None,
        _ => {
            section.report.mistake(
                "KAFKA_SASL_USERNAME and KAFKA_SASL_PASSWORD: set both or neither".to_owned(),
            );
            None
        }
    };
    let brokers = variables.plain(
        "KAFKA_BROKERS",
        "127.0.0.1:9092",
        "Kafka's bootstrap servers, separated by commas.",
    );
    if !brokers.split(',').all(is_broker) {
        // The value is not repeated, since a provider's URL may hold a password.
        section.report.mistake(
            "KAFKA_BROKERS: must be host:port, or several with commas between them; no quotes, brackets or URL".to_owned(),
        );
    }
    Settings {
        brokers,
        credentials,
        names: section.get(
            "topic_prefix",
            "webhooks",
            prefix,
            "Starts the name of every topic, group and transactional id.",
        ),
        partitions: section.get(
            "partitions",
            "3",
            parse::number(1..=1000),
            "Of the topics that hook creates.",
        ),
        retention: section.get(
            "retention",
            "7d",
            parse::duration,
            "Of the source topics, core and the outcomes, when hook creates them.",
        ),
        properties: properties(section.child("properties")),
        max_record_size: max_record_size(max_body),
    }
}

fn is_broker(text: &str) -> bool {
    let text = text.trim().to_ascii_lowercase();
    let address = match text.split_once("://") {
        Some(("plaintext" | "ssl" | "sasl_plaintext" | "sasl_ssl", address)) => address,
        Some(_) => return false,
        None => &text,
    };
    !address.contains(|c: char| c.is_whitespace() || "\"';@".contains(c))
}

fn properties(mut section: Section<'_>) -> BTreeMap<String, SecretString> {
    let mut properties = BTreeMap::new();
    for (name, value) in section.take_leaves() {
        let (origin, is_secret) = (origin_of(&value), is_secret_property(&name));
        let shown = if is_secret {
            "(hidden)".to_owned()
        } else {
            value.to_string()
        };
        let checked = text_of(&value).and_then(|text| check_property(&name, &text).map(|()| text));
        let in_file = !origin.starts_with("HOOK_");
        section.report.note(Effective {
            key: format!("kafka.properties.{name}"),
            value: shown,
            origin: Some(origin),
            help: "",
        });
        match checked {
            Ok(_) if is_secret && in_file => {
                let variable = format!(
                    "HOOK_KAFKA__PROPERTIES__{}",
                    name.replace('.', "_").to_uppercase()
                );
                section.mistake(
                    &name,
                    format!("secrets do not stand in the settings file; set {variable}"),
                );
            }
            Ok(text) => drop(properties.insert(name, text.into())),
            Err(reason) => section.mistake(&name, reason),
        }
    }
    properties
}
