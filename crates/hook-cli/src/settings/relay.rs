//! `[relay]`

use std::path::Path;

use hook_kafka::{Names, check_topic_name};
use hook_relay::{Policy, Settings};

use super::{SourceSettings, parse, section::Section};

/// It has no source's policy yet, since their default is read here.
pub(super) fn read(section: &mut Section<'_>, names: &Names, data_dir: &Path) -> Settings {
    let topic = |name: &str| Ok(check_topic_name(name).map(|()| name.to_owned())?);
    let dedup_window = section.get(
        "dedup_window",
        "31d",
        parse::duration,
        "How long an event's copies are dropped.",
    );
    let topics = section.list(
        "topics",
        "",
        topic,
        "The topics to read. By default every source topic, new ones too.",
    );
    let output_topic = section.optional(
        "output_topic",
        topic,
        "The topic to write. By default `<prefix>.core`.",
    );
    let output_topic = output_topic.unwrap_or_else(|| names.core());
    if let Some(looped) = topics
        .iter()
        .find(|topic| [&output_topic, &names.dlq()].contains(topic))
    {
        section.mistake(
            "topics",
            format!("the relay writes to {looped}, so it cannot also read it"),
        );
    }
    Settings {
        topics,
        output_topic,
        default_policy: Policy {
            dedup_window,
            cooldown: None,
        },
        policies: Default::default(),
        scratch_dir: data_dir.join("scratch"),
    }
}

pub(super) fn add_sources(
    relay: &mut Settings,
    section: &Section<'_>,
    names: &Names,
    sources: &[SourceSettings],
) {
    let policies = sources
        .iter()
        .map(|source| (source.name.clone(), source.policy));
    relay.policies.extend(policies);
    let output = &relay.output_topic;
    let is_a_sources = names
        .source_of(output)
        .is_some_and(|name| relay.policies.contains_key(name));
    if is_a_sources || *output == names.dlq() || output.starts_with(&names.internal("")) {
        section.mistake(
            "output_topic",
            format!("hook uses {output} for something else"),
        );
    }
}
