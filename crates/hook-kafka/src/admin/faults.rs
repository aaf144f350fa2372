//! Judges a topic that someone else may have made.

use std::{collections::HashMap, str::FromStr};

use crate::{Retention, TopicSpec, topics::min_in_sync};

/// A topic as the brokers describe it.
#[derive(Default)]
pub(super) struct Found {
    /// Empty without DescribeConfigs.
    pub configs: HashMap<String, String>,
    pub partitions: Vec<Replicas>,
}

pub(super) struct Replicas {
    pub partition: i32,
    pub all: i32,
    /// None are while the partition has no leader.
    pub in_sync: i32,
}

impl Found {
    pub fn config<T: FromStr>(&self, name: &str) -> Option<T> {
        self.configs.get(name)?.parse().ok()
    }

    /// What can cost or hold up events, each with its remedy.
    pub fn faults(&self, spec: &TopicSpec, brokers: &str) -> Vec<String> {
        let topic = &spec.name;
        let mut faults = Vec::new();
        let mut fault = |name: &str, harm: &str, wanted: &dyn ToString| {
            faults.push(format!(
                "{topic} has {name}={}, so {harm}. Mend it with: kafka-configs.sh --bootstrap-server {brokers} --alter --topic {topic} --add-config {name}={}",
                self.configs[name],
                wanted.to_string(),
            ));
        };

        let name = "max.message.bytes";
        if (self.config(name)).is_some_and(|limit: usize| limit < spec.max_record_size) {
            let harm = "the largest events would be held up";
            fault(name, harm, &spec.max_record_size);
        }
        let (name, policy) = match spec.retention {
            Retention::Compacted => ("cleanup.policy", "compact"),
            Retention::For(_) => ("cleanup.policy", "delete"),
        };
        if self.configs.get(name).is_some_and(|found| found != policy) {
            fault(name, "Kafka would remove records that hook needs", &policy);
        }
        let replicas = self.partitions.iter().map(|replicas| replicas.all).min();
        let (name, wanted) = ("min.insync.replicas", min_in_sync(replicas.unwrap_or(1)));
        let needed = self.config::<i32>(name);
        if needed.is_some_and(|needed| needed < wanted) {
            let harm = "an acknowledged event may be on one broker only";
            fault(name, harm, &wanted);
        }
        let name = "unclean.leader.election.enable";
        if replicas > Some(1) && self.config(name) == Some(true) {
            let harm = "a change of leader may drop acknowledged events";
            fault(name, harm, &false);
        }

        // The producer retries these for ever, and says nothing.
        let stuck: Vec<_> = (self.partitions.iter())
            .filter(|replicas| replicas.in_sync < needed.unwrap_or(1).min(replicas.all))
            .map(|replicas| replicas.partition.to_string())
            .collect();
        if !stuck.is_empty() {
            faults.push(format!(
                "{topic} takes no writes on partition {}: there is no leader, or fewer replicas in sync than min.insync.replicas. Bring back the brokers that are down",
                stuck.join(", ")
            ));
        }
        faults
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec() -> TopicSpec {
        TopicSpec {
            name: "t".to_owned(),
            partitions: 1,
            retention: Retention::Compacted,
            max_record_size: 1000,
        }
    }

    /// Of a topic that hook made, after `changes`.
    fn faults(all: i32, in_sync: i32, changes: &[(&'static str, &str)]) -> String {
        let changes = changes.iter().map(|(name, to)| (*name, (*to).to_owned()));
        let configs = spec().configs(all).into_iter().chain(changes);
        let found = Found {
            configs: configs.map(|(name, to)| (name.to_owned(), to)).collect(),
            partitions: vec![Replicas {
                partition: 7,
                all,
                in_sync,
            }],
        };
        found.faults(&spec(), "broker").join("\n")
    }

    #[test]
    fn hooks_own_topics_have_no_fault_even_with_a_broker_down() {
        for (all, in_sync) in [(1, 1), (2, 1), (3, 2), (3, 3)] {
            assert_eq!(faults(all, in_sync, &[]), "", "{in_sync} of {all}");
        }
    }

    #[test]
    fn each_harmful_setting_comes_with_its_remedy() {
        for (name, found, wanted) in [
            ("max.message.bytes", "999", "1000"),
            ("cleanup.policy", "compact,delete", "compact"),
            ("min.insync.replicas", "1", "2"),
            ("unclean.leader.election.enable", "true", "false"),
        ] {
            let fault = faults(3, 3, &[(name, found)]);
            assert!(
                fault.starts_with(&format!("t has {name}={found},"))
                    && fault.ends_with(&format!("--add-config {name}={wanted}")),
                "{fault}"
            );
        }
    }

    #[test]
    fn a_partition_that_takes_no_writes_is_named() {
        for (all, in_sync) in [(3, 1), (1, 0)] {
            assert!(faults(all, in_sync, &[]).contains("no writes on partition 7"));
        }
    }
}
