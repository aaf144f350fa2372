//! `hook check`

use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use hook_kafka::{Cluster, Permission, TopicSpec};
use hook_serve::{spool, tls};
use serde::Serialize;

use crate::{
    roles::Role,
    settings::{Effective, Settings},
    terminal,
};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Note,
    Problem,
}

#[derive(Serialize)]
struct Finding {
    level: Level,
    text: String,
}

#[derive(Serialize)]
struct Checked<'a> {
    settings: Vec<&'a Effective>,
    findings: Vec<Finding>,
}

pub fn run(settings: &Settings, roles: &[Role], as_json: bool) -> Result<()> {
    let roles = if roles.is_empty() { Role::ALL } else { roles };
    // The defaults of dozens of sources would bury the rest.
    let is_telling = |setting: &&Effective| {
        setting.origin.is_some()
            || !setting.value.is_empty() && !setting.key.starts_with("sources.")
    };
    let mut checked = Checked {
        settings: settings.effective.iter().filter(is_telling).collect(),
        findings: Vec::new(),
    };
    checked.sources(settings);
    let uses_endpoints = roles.contains(&Role::Deliver) || roles.contains(&Role::Admin);
    if uses_endpoints && let Err(mistakes) = settings.deliver.checked() {
        (mistakes.0.iter()).for_each(|mistake| checked.add(Level::Problem, mistake));
    }
    if let Err(error) = checked.kafka(settings, roles) {
        checked.add(Level::Problem, error);
    }
    checked.spool(settings);
    if roles.contains(&Role::Serve) {
        checked.certificate("serve", settings.serve.tls.as_ref());
    }
    if roles.contains(&Role::Admin) {
        checked.certificate("admin", settings.admin.tls.as_ref());
    }

    if as_json {
        terminal::print_json(&checked)?;
    } else {
        checked.print()?;
    }
    let problems = checked
        .findings
        .iter()
        .filter(|finding| finding.level == Level::Problem)
        .count();
    ensure!(problems == 0, "problems found: {problems}");
    Ok(())
}

impl Checked<'_> {
    fn add(&mut self, level: Level, text: impl ToString) {
        self.findings.push(Finding {
            level,
            text: text.to_string(),
        });
    }

    fn sources(&mut self, settings: &Settings) {
        let enabled: Vec<_> = settings
            .sources
            .iter()
            .filter(|source| source.is_enabled())
            .map(|source| &*source.name)
            .collect();
        if enabled.is_empty() {
            self.add(
                Level::Note,
                "no source has a secret; set one, such as HMAC_SECRET_GITHUB",
            );
        } else {
            self.add(
                Level::Ok,
                format!("enabled sources: {}", enabled.join(", ")),
            );
        }
        settings
            .warnings
            .iter()
            .for_each(|warning| self.add(Level::Note, warning));
    }

    fn kafka(&mut self, settings: &Settings, roles: &[Role]) -> Result<(), hook_kafka::Error> {
        let cluster = Cluster::connect(settings.kafka.clone())?;
        let topics = cluster.list_topics()?;
        self.add(
            Level::Ok,
            format!("Kafka answers at {}", settings.kafka.brokers),
        );
        let _one_connection = cluster.keep_admin()?;
        let mut needed_by_any = Vec::new();
        for role in roles {
            let needed = super::permissions::needed(*role, settings, &cluster, &topics);
            let role = role.to_possible_value().expect("no role is hidden");
            match cluster.check_permissions(&needed) {
                Ok(()) => self.add(
                    Level::Ok,
                    format!("{} has its permissions", role.get_name()),
                ),
                Err(error) => self.add(Level::Problem, format!("{}: {error}", role.get_name())),
            }
            needed_by_any.extend(needed);
        }
        for spec in super::topics::wanted(settings) {
            let uses =
                [Permission::ReadTopic, Permission::WriteTopic].map(|used| used(spec.name.clone()));
            if roles == Role::ALL || uses.iter().any(|used| needed_by_any.contains(used)) {
                self.topic(&cluster, &spec)?;
            }
        }
        Ok(())
    }

    fn topic(&mut self, cluster: &Cluster, spec: &TopicSpec) -> Result<(), hook_kafka::Error> {
        let name = &spec.name;
        let state = match cluster.inspect_topic(spec) {
            // The role's permissions have named it.
            Err(hook_kafka::Error::Denied(_)) => return Ok(()),
            state => state?,
        };
        match state {
            None => match cluster.check_creatable(spec) {
                Ok(()) => self.add(Level::Note, format!("{name} does not exist yet; `hook topics`, or the role that needs it, creates it")),
                Err(error) => self.add(Level::Problem, error),
            },
            Some(state) if !state.settings_seen => self.add(Level::Note, format!("{name} exists, but judging its settings takes DescribeConfigs on it")),
            Some(state) if state.faults.is_empty() => self.add(Level::Ok, format!("{name} has {} partitions", state.partitions)),
            Some(state) => state.faults.iter().for_each(|fault| self.add(Level::Problem, fault)),
        }
        Ok(())
    }

    fn certificate(&mut self, role: &str, files: Option<&tls::Files>) {
        match files.map(tls::Acceptor::load) {
            None => {}
            Some(Ok(_)) => self.add(Level::Ok, format!("{role} has a certificate and its key")),
            Some(Err(error)) => self.add(Level::Problem, format!("{role}: {error}")),
        }
    }

    fn spool(&mut self, settings: &Settings) {
        let holdings = match spool::inspect(&settings.serve.spool_dir) {
            Ok(holdings) if holdings.is_empty() => {
                return self.add(Level::Ok, "the spool is empty");
            }
            Ok(holdings) => holdings,
            Err(error) => return self.add(Level::Problem, error),
        };
        for spool::Holding {
            name,
            refusal,
            records,
            ..
        } in holdings
        {
            let topic = settings.kafka.names.prefixed(&name);
            match refusal {
                None => self.add(Level::Note, format!("spooled records waiting for {topic}: {records}")),
                Some(reason) => self.add(Level::Problem, format!("spooled records that Kafka refuses for {topic}: {records}, because {reason}; they drain once that is mended")),
            }
        }
    }

    fn print(&self) -> io::Result<()> {
        let row = |setting: &&Effective| {
            [
                setting.key.clone(),
                setting.value.clone(),
                setting.origin.clone().unwrap_or("default".to_owned()),
            ]
        };
        terminal::print_table(["setting", "value", "from"], self.settings.iter().map(row))?;
        writeln!(io::stdout())?;
        self.findings
            .iter()
            .try_for_each(|Finding { level, text }| {
                let level = match level {
                    Level::Ok => "ok",
                    Level::Note => "note",
                    Level::Problem => "PROBLEM",
                };
                writeln!(io::stdout(), "{level:8} {}", terminal::printable(text))
            })
    }
}
