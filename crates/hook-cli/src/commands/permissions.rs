//! The Kafka ACLs that each role needs under the settings in effect.

use hook_kafka::{Cluster, Listing, Permission};
use hook_relay::Relay;

use crate::{roles::Role, settings::Settings};

/// `topics` are those that this user can see.
pub fn needed(
    role: Role,
    settings: &Settings,
    cluster: &Cluster,
    topics: &Listing,
) -> Vec<Permission> {
    let names = &settings.kafka.names;
    let enabled = settings.sources.iter().filter(|source| source.is_enabled());
    let sources = enabled.map(|source| names.prefixed(&source.name));
    match role {
        Role::Serve => sources
            .chain([names.dlq()])
            .map(Permission::WriteTopic)
            .collect(),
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
