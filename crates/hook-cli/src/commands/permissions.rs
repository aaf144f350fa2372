//! The Kafka ACLs that each role needs under the settings in effect.

use std::sync::Arc;

use hook_deliver::{Deliver, Topics};
use hook_kafka::{Cluster, Listing, Permission};
use hook_relay::Relay;

use crate::{roles::Role, settings::Settings};

/// `topics` are those that this user can see.
pub fn needed(
    role: Role,
    settings: &Settings,
    cluster: &Arc<Cluster>,
    topics: &Listing,
) -> Vec<Permission> {
    let names = &settings.kafka.names;
    let enabled = settings.sources.iter().filter(|source| source.is_enabled());
    let sources = enabled.map(|source| names.prefixed(&source.name));
    let delivery = Topics::new(&settings.deliver.base, &settings.kafka);
    let reports = settings.kafka.reports_topic().name;
    match role {
        Role::Admin if settings.admin.base.token.is_none() => Vec::new(),
        Role::Admin => {
            let Topics {
                events,
                dlq,
                attempts,
                health,
                endpoints,
                replays,
                replay_queue,
                ..
            } = delivery;
            let written = [&events, &endpoints, &replays, &replay_queue];
            let written = written.map(|topic| Permission::WriteTopic(topic.name.clone()));
            let read = [events, dlq, attempts, health, endpoints, replays].map(|topic| topic.name);
            let read = sources
                .chain(read)
                .chain([reports, names.internal("outcomes")]);
            let group = Permission::ReadGroup(names.reader_group());
            read.map(Permission::ReadTopic)
                .chain(written)
                .chain([group])
                .collect()
        }
        Role::Serve => {
            let mut needed = Vec::from_iter(
                sources
                    .chain([names.dlq(), reports])
                    .map(Permission::WriteTopic),
            );
            let mut endpoints = settings.deliver.base.endpoints.iter();
            if endpoints.any(|endpoint| endpoint.options().max_payload.is_some()) {
                let linked = [delivery.events, delivery.state, delivery.replay_queue];
                needed.extend(linked.map(|topic| Permission::ReadTopic(topic.name)));
                needed.push(Permission::ReadGroup(names.reader_group()));
            }
            needed
        }
        Role::Deliver => {
            // With no endpoints, it notes none as seen.
            let blank = hook_deliver::Settings {
                endpoints: Vec::new(),
                ..settings.deliver.base.clone()
            };
            let deliver = Deliver::new(blank, cluster).expect("it touches no file");
            let mut needed = cluster.permissions_of(&deliver, topics);
            needed.push(Permission::ReadTopic(delivery.endpoints.name));
            needed
        }
        Role::Relay => {
            // Kafka hides a topic from whoever has no permission on it.
            let mut topics = topics.clone();
            let expected = sources.chain(settings.relay.topics.clone());
            topics.extend(expected.map(|topic| (topic, 0)));
            let relay = Relay::new(settings.relay.clone(), &settings.kafka);
            cluster.permissions_of(&relay, &topics)
        }
    }
}
