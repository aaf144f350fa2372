//! `hook topics`

use anyhow::{Result, ensure};
use hook_kafka::{Cluster, Error, Provision, Retention, TopicSpec, stage::Stage};
use hook_relay::Relay;
use serde_json::json;

use crate::{settings::Settings, terminal};

/// Every topic that the roles would create.
pub fn wanted(settings: &Settings) -> Vec<TopicSpec> {
    let sources = settings.sources.iter().filter(|source| source.is_enabled());
    let relay = Relay::new(settings.relay.clone(), &settings.kafka);
    let source_topics = sources.map(|source| settings.kafka.source_topic(&source.name));
    let mut topics: Vec<_> = source_topics
        .chain([relay.state_topic(), settings.kafka.reports_topic()])
        .chain(relay.output_topics())
        .collect();
    for topic in hook_deliver::Topics::new(&settings.deliver.base, &settings.kafka).all() {
        if !topics.contains(topic) {
            topics.push(topic.clone());
        }
    }
    topics
}

pub fn run(settings: &Settings, as_json: bool) -> Result<()> {
    let cluster = Cluster::connect(settings.kafka.clone())?;
    let _one_connection = cluster.keep_admin()?;
    let (mut rows, mut refusals) = (Vec::new(), Vec::new());
    for spec in wanted(settings) {
        let status = match cluster.ensure_topic(&spec) {
            Ok(Provision::Created) => "created",
            Ok(Provision::Existing) => "exists",
            Err(error @ Error::CannotCreate { .. }) => {
                refusals.push(error.to_string());
                "missing"
            }
            Err(error) => return Err(error.into()),
        };
        let faults = cluster.inspect_topic(&spec)?.map(|state| state.faults);
        faults
            .iter()
            .flatten()
            .for_each(|fault| eprintln!("warning: {fault}"));
        let kind = if spec.retention == Retention::Compacted {
            "state"
        } else {
            "records"
        };
        rows.push([spec.name, kind.to_owned(), status.to_owned()]);
    }
    if as_json {
        terminal::print_json(&Vec::from_iter(rows.iter().map(
            |[topic, holds, status]| json!({"topic": topic, "holds": holds, "status": status}),
        )))?;
    } else {
        terminal::print_table(["topic", "holds", "status"], rows)?;
    }
    ensure!(refusals.is_empty(), "{}", refusals.join("\n"));
    Ok(())
}
