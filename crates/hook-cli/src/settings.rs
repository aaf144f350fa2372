//! Reads and checks every setting, and gives each component its own.
//!
//! Each setting is declared once, where it is read, with its default and its description.

use std::{net::SocketAddr, path::PathBuf};

use hook_serve::{Registry, Source, Sources};
use ipnet::IpNet;

mod admin;
pub mod catalog;
mod deliver;
mod dotenv;
mod kafka;
mod layers;
mod parse;
mod relay;
mod report;
mod section;
mod sources;
mod suggest;
mod telemetry;
mod tls;
mod variables;

pub use admin::ADMIN_TOKEN;
pub use deliver::SECRET_KEY;
pub use layers::DEFAULT_FILE;
pub use parse::duration as parse_duration;
pub use report::{Effective, Mistakes};
pub use sources::SourceSettings;
#[cfg(test)]
pub use sources::secret_variable;
pub use telemetry::Tracing;
pub use variables::{DOTENV, read_text};

use report::Report;
use section::Section;
use variables::Variables;

/// Kafka's default `socket.request.max.bytes` takes the records of bodies up to this.
const BODY_FOR_DEFAULT_BROKERS: u64 = 32 << 20;

pub struct Settings {
    pub data_dir: PathBuf,
    pub public_url: Option<String>,
    pub ops_listen: Option<SocketAddr>,
    pub log: Log,
    pub tracing: Option<Tracing>,
    pub kafka: hook_kafka::Settings,
    pub serve: hook_serve::Settings,
    pub relay: hook_relay::Settings,
    pub deliver: deliver::Delivery,
    pub admin: admin::Admin,
    pub sources: Vec<SourceSettings>,
    trusted_proxies: Vec<IpNet>,
    max_body: usize,
    /// Every setting that was read, with secrets hidden.
    pub effective: Vec<Effective>,
    pub warnings: Vec<String>,
}

pub struct Log {
    pub format: LogFormat,
    pub filter: String,
}

#[derive(Clone, Copy)]
pub enum LogFormat {
    Text,
    Json,
}

pub struct Loader {
    pub registry: Registry,
    pub file: Option<PathBuf>,
    /// From flags, as (key, flag, value).
    pub overrides: Vec<(&'static str, &'static str, String)>,
}

impl Loader {
    pub fn load(&self) -> Result<Settings, Mistakes> {
        let report = Report::default();
        self.load_from(&Variables::of_process(&report), &report)
    }

    fn load_from(&self, variables: &Variables<'_>, report: &Report) -> Result<Settings, Mistakes> {
        let table =
            layers::merge(self, variables, report).map_err(|mistake| report.abandon(mistake))?;
        let mut settings = Settings::read(Section::root(table, report), variables, &self.registry);
        variables.warn_of_unread();
        (settings.effective, settings.warnings) = report.finish()?;
        Ok(settings)
    }
}

impl Settings {
    fn read(mut root: Section<'_>, variables: &Variables<'_>, registry: &Registry) -> Self {
        let data_dir = root.get(
            "data_dir",
            ".hook",
            parse::path,
            "Holds the spool, which must last, and scratch files.",
        );
        let public_url = root.optional(
            "public_url",
            parse::base_url,
            "Where providers reach hook, for schemes that sign the URL and for `data_url` links.",
        );
        if public_url
            .as_ref()
            .is_some_and(|url| format!("{url}/").contains("/webhook/"))
        {
            root.warn(
                "public_url",
                "hook adds /webhook/<source> to it, so it should end before that",
            );
        }
        let ops_listen = root.optional("ops_listen", parse::address, "Serves /healthz, /readyz and /metrics. By default 127.0.0.1, on port 9464 for `serve`, `run` and `dev`, 9465 for `relay`, 9466 for `deliver` and 9467 for `admin`.");
        let log = Log {
            format: root.get("log_format", "text", parse::log_format, "`text` or `json`."),
            filter: root.get(
                "log_level",
                "info",
                parse::log_filter,
                "A level, or a list such as `info,librdkafka=debug`.",
            ),
        };

        let mut section = root.child("serve");
        let serve = hook_serve::Settings {
            listen: section.get("listen", "0.0.0.0:8080", parse::address, "Receives webhooks."),
            tls: tls::read(&mut section),
            max_connections: section.get("max_connections", "16384", parse::number(1..=1_000_000), "Further connections wait, and idle ones that have brought no verified request are closed."),
            spool_dir: data_dir.join("spool"),
            spool_max: section.get("spool_max", "1GiB", parse::size(1..=u64::MAX), "The most that the spool holds, after compression."),
        };
        let max_body = section.get("max_body", "25MiB", parse::size(1..=256 << 20), "The largest body, before or after inflating. It also sizes the Kafka clients and new topics, so give every role the same.");
        if max_body > BODY_FOR_DEFAULT_BROKERS {
            section.warn(
                "max_body",
                "the brokers' socket.request.max.bytes must be more than three times this",
            );
        }
        let trusted_proxies = section.list(
            "trusted_proxies",
            "",
            parse::network,
            "Proxies whose `X-Forwarded-For` is believed.",
        );
        drop(section);

        let kafka = kafka::read(root.child("kafka"), variables, max_body as usize);

        let mut section = root.child("relay");
        let mut relay = relay::read(&mut section, &kafka.names, &data_dir);
        let dedup_window = relay.default_policy.dedup_window;
        let sources = sources::read(root.child("sources"), variables, registry, dedup_window);
        relay::add_sources(&mut relay, &section, &kafka.names, &sources);

        let deliver = deliver::read(
            &mut root,
            variables,
            &relay.output_topic,
            &public_url,
            &data_dir,
            &Vec::from_iter(sources.iter().map(|source| source.name.as_str())),
        );

        let relay_group = hook_relay::group_of(&kafka.names, &relay.output_topic);
        let admin = admin::read(root.child("admin"), variables, &data_dir, relay_group);

        let (effective, warnings, max_body) = (Vec::new(), Vec::new(), max_body as usize);
        Self {
            data_dir,
            public_url,
            ops_listen,
            log,
            tracing: telemetry::read(root.child("tracing")),
            kafka,
            serve,
            relay,
            deliver,
            admin,
            sources,
            trusted_proxies,
            max_body,
            effective,
            warnings,
        }
    }

    pub fn sources(&self) -> Sources {
        let mut sources = Sources::new(self.sources.iter().map(Source::from), self.max_body);
        sources.public_url.clone_from(&self.public_url);
        sources.trusted_proxies.clone_from(&self.trusted_proxies);
        sources.setup_dir = Some(self.setup_dir());
        sources
    }

    /// Holds the tokens that providers post for the operator to copy.
    pub fn setup_dir(&self) -> PathBuf {
        self.data_dir.join("setup-tokens")
    }

    /// Finds a source by a name as it was typed.
    pub fn source(&self, name: &str) -> anyhow::Result<&SourceSettings> {
        let names = self.sources.iter().map(|source| source.name.as_str());
        let found = self
            .sources
            .iter()
            .find(|source| source.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            let hint = suggest::similar(name, names).map_or(
                "; `hook sources` lists them".to_owned(),
                suggest::did_you_mean,
            );
            anyhow::anyhow!("there is no source {name:?}{hint}")
        })
    }
}

#[cfg(test)]
mod tests;
