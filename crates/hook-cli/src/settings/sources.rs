//! `[sources.<name>]`, and the `HMAC_SECRET_` variables.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use hook_relay::Policy;
use hook_serve::{Registry, Secrets, Source, SourceHandler};
use ipnet::IpNet;
use relay_core::keys::check_source_name;
use secrecy::{ExposeSecret, SecretString};

use super::{
    Variables, parse,
    section::{Section, suggestion},
};

const SECRET_PREFIX: &str = "HMAC_SECRET_";
const SECRET_SUFFIXES: [&str; 4] = ["", "_FILE", "_PREVIOUS", "_PREVIOUS_FILE"];

pub struct SourceSettings {
    pub name: String,
    pub handler: Arc<dyn SourceHandler>,
    /// The usable ones, the current first.
    pub secrets: Vec<SecretString>,
    pub policy: Policy,
    tolerance: Option<Duration>,
    allow_ips: Vec<IpNet>,
}

impl SourceSettings {
    pub fn variable(&self) -> String {
        secret_variable(&self.name)
    }

    pub fn is_enabled(&self) -> bool {
        !self.secrets.is_empty()
    }
}

impl From<&SourceSettings> for Source {
    fn from(settings: &SourceSettings) -> Self {
        let mut source = Self::new(&settings.name, settings.handler.clone());
        for secret in &settings.secrets {
            source
                .secrets
                .add(&*settings.handler, secret.expose_secret())
                .expect("checked on loading");
        }
        source.tolerance = settings.tolerance.or(source.tolerance);
        source.allow_ips.clone_from(&settings.allow_ips);
        source.dedup_window = settings.policy.dedup_window;
        source
    }
}

fn secret_variable(source: &str) -> String {
    format!("{SECRET_PREFIX}{}", source.to_uppercase().replace('-', "_"))
}

/// Every provider is a source of its own name, and the settings may add more.
pub(super) fn read(
    mut section: Section<'_>,
    variables: &Variables<'_>,
    registry: &Registry,
    dedup_window: Duration,
) -> Vec<SourceSettings> {
    let names: BTreeSet<_> = registry
        .names()
        .map(str::to_owned)
        .chain(section.names())
        .collect();
    let known: Vec<_> = names
        .iter()
        .flat_map(|name| SECRET_SUFFIXES.map(|suffix| secret_variable(name) + suffix))
        .collect();
    for variable in variables
        .names_starting(SECRET_PREFIX)
        .filter(|variable| !known.iter().any(|known| known == variable))
    {
        let hint = suggestion(variable, known.iter().map(String::as_str));
        section.report.mistake(format!(
            "{variable}: no such source is built in or stands in the settings file{hint}"
        ));
    }

    let mut sources = Vec::new();
    for name in &names {
        let mut own = section.child(name);
        match check_source_name(name) {
            Err(error) => section.mistake(name, error),
            Ok(()) if name.ends_with("-previous") || name.ends_with("-file") => {
                section.mistake(
                    name,
                    "a name that ends in -previous or -file would share another source's variable",
                );
            }
            Ok(()) => {
                sources.extend(read_one(name, &mut own, variables, registry, dedup_window));
                continue;
            }
        }
        own.take_leaves();
    }
    sources
}

fn read_one(
    name: &str,
    section: &mut Section<'_>,
    variables: &Variables<'_>,
    registry: &Registry,
    dedup_window: Duration,
) -> Option<SourceSettings> {
    let provider = section.optional(
        "provider",
        parse::text,
        "The provider whose scheme it uses. By default the source's own name.",
    );
    let policy = Policy {
        dedup_window: section
            .optional(
                "dedup_window",
                parse::duration,
                "In place of `relay.dedup_window`.",
            )
            .unwrap_or(dedup_window),
        cooldown: section.get(
            "cooldown",
            "off",
            parse::duration_or_off,
            "Collapses an entity's events of one type within this time.",
        ),
    };
    let tolerance = section.optional(
        "tolerance",
        parse::duration,
        "The greatest age of a signed timestamp. By default the provider's.",
    );
    let allow_ips = section.list(
        "allow_ips",
        "",
        parse::network,
        "Only these addresses and ranges may post.",
    );

    let provider = provider.map_or(name.to_owned(), |provider| provider.to_lowercase());
    let Some(handler) = registry.get(&provider).cloned() else {
        section.mistake(
            "provider",
            format!(
                "there is no provider {provider:?}{}",
                suggestion(&provider, registry.names())
            ),
        );
        return None;
    };
    if tolerance.is_some() && handler.tolerance().is_none() {
        section.mistake("tolerance", format!("{provider} signs no timestamp"));
    }

    let mut secrets = Vec::new();
    let current = secret_variable(name);
    if variables.is_empty_but_set(&current) && variables.get(&format!("{current}_FILE")).is_none() {
        section
            .report
            .warn(format!("{current} is empty, so it verifies nothing"));
    }
    for variable in [format!("{current}_PREVIOUS"), current].iter().rev() {
        let Some(secret) = variables.secret(variable) else {
            continue;
        };
        match Secrets::default().add(&*handler, secret.expose_secret()) {
            Ok(()) => secrets.push(secret),
            // One source's secret must not keep the others from starting.
            Err(reason) => section
                .report
                .warn(format!("{variable} {reason}, so it verifies nothing")),
        }
    }
    Some(SourceSettings {
        name: name.to_owned(),
        handler,
        secrets,
        policy,
        tolerance,
        allow_ips,
    })
}
