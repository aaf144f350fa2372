//! Every setting that there is, learnt by reading settings in which nothing is set.

use config::{Map, Value};
use hook_serve::Registry;

use super::{
    Settings, Variables,
    layers::NAMED_TABLES,
    report::{Report, is_variable},
    section::Section,
};

/// Stands for the name of a source or an endpoint.
pub const NAME: &str = "<name>";

/// The secret variables. `*` is a name in upper case.
const SECRETS: &[(&str, &str)] = &[
    (
        "KAFKA_SASL_USERNAME",
        "The Kafka user. Setting it selects SASL_SSL.",
    ),
    ("KAFKA_SASL_PASSWORD", "That user's password."),
    (
        "HMAC_SECRET_*_PREVIOUS",
        "A source's secret that is being rotated out.",
    ),
    (
        "HMAC_SECRET_*",
        "A source's secret, token or public key. Setting it enables the source.",
    ),
    (
        "ENDPOINT_SECRET_*_PREVIOUS",
        "An endpoint's secret that is being rotated out.",
    ),
    (
        "ENDPOINT_SECRET_*",
        "Signs the requests to an endpoint in `hook.toml`. Take the output of `echo whsec_$(openssl rand -base64 32)`.",
    ),
    (
        super::SECRET_KEY,
        "Shared by all replicas. Encrypts the endpoints that are stored in Kafka, and signs `data_url` links.",
    ),
    ("VERIFY_TOKEN_*", "The token of a provider's handshake."),
    (
        super::ADMIN_TOKEN,
        "Turns on the console and the API. Take the output of `openssl rand -hex 32`.",
    ),
    (
        super::admin::READ_TOKEN,
        "A second token, which can only look.",
    ),
    (
        "FORWARD_SECRET",
        "Signs the requests of `hook tail --forward`.",
    ),
];

pub struct Declared {
    /// `serve.listen`, `sources.<name>.cooldown`, or a variable such as `HMAC_SECRET_<NAME>`.
    pub key: String,
    pub default: String,
    pub help: &'static str,
}

impl Declared {
    /// It has no key in the settings file.
    pub fn is_variable(&self) -> bool {
        is_variable(&self.key)
    }

    /// Its table and its own name.
    pub fn place(&self) -> (&str, &str) {
        self.key.rsplit_once('.').unwrap_or(("", &self.key))
    }
}

/// Those of one table stand together, the top level first.
pub fn all(registry: &Registry) -> Vec<Declared> {
    let table = |name: &str, inner: Map<String, Value>| (name.to_owned(), Value::new(None, inner));
    let examples = NAMED_TABLES
        .iter()
        .map(|name| table(name, Map::from([table("example", Map::new())])));
    let report = Report::default();
    let variables = Variables::new("", [], &report);
    Settings::read(
        Section::root(examples.collect(), &report),
        &variables,
        registry,
    );

    let mut all = Vec::<Declared>::new();
    for read in report.into_effective() {
        let (key, help) = match secret(&read.key) {
            Some((pattern, help)) => (pattern.replace('*', &NAME.to_uppercase()), help),
            None => (without_name(&read.key), read.help),
        };
        if all.iter().all(|known| known.key != key) {
            let new = Declared {
                key,
                default: read.value,
                help,
            };
            let kin = all
                .iter()
                .rposition(|known| known.place().0 == new.place().0);
            all.insert(kin.map_or(all.len(), |last| last + 1), new);
        }
    }
    all
}

fn secret(variable: &str) -> Option<(&'static str, &'static str)> {
    SECRETS
        .iter()
        .copied()
        .find(|(pattern, _)| match pattern.split_once('*') {
            Some((start, end)) => variable.starts_with(start) && variable.ends_with(end),
            None => variable == *pattern,
        })
}

fn without_name(key: &str) -> String {
    match key.splitn(3, '.').collect::<Vec<_>>()[..] {
        [table, _, rest] if NAMED_TABLES.contains(&table) => format!("{table}.{NAME}.{rest}"),
        _ => key.to_owned(),
    }
}

/// The defaults, with every role able to start, and listening on a free loopback port.
#[cfg(test)]
pub fn harmless_settings(data_dir: &std::path::Path) -> Settings {
    let (registry, report) = (Registry::built_in(), Report::default());
    let listeners = all(&registry)
        .into_iter()
        .filter(|setting| setting.key.ends_with("listen"));
    let environment = listeners
        .map(|setting| {
            (
                super::report::variable_of(&setting.key),
                "127.0.0.1:0".to_owned(),
            )
        })
        .chain([
            ("HOOK_DATA_DIR".to_owned(), data_dir.display().to_string()),
            (super::ADMIN_TOKEN.to_owned(), "t".repeat(32)),
        ]);
    let loader = super::Loader {
        registry,
        file: None,
        overrides: Vec::new(),
    };
    loader
        .load_from(&Variables::new("", environment, &report), &report)
        .unwrap()
}
