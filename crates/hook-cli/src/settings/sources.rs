//! `[sources.<name>]`, and the `HMAC_SECRET_` variables.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use hook_relay::Policy;
use hook_serve::{
    Registry, Secrets, Source, SourceHandler,
    definition::{self, Definition},
};
use ipnet::IpNet;
use relay_core::keys::check_source_name;
use secrecy::{ExposeSecret, SecretString};

use super::{
    Effective, Settings, Variables, parse,
    report::in_variable,
    section::Section,
    suggest::{did_you_mean, similar, suggestion},
};

const SECRET_PREFIX: &str = "HMAC_SECRET_";
const SECRET_SUFFIXES: [&str; 4] = ["", "_FILE", "_PREVIOUS", "_PREVIOUS_FILE"];

pub struct SourceSettings {
    pub name: String,
    pub handler: Arc<dyn SourceHandler>,
    /// The usable ones, the current first.
    pub secrets: Vec<SecretString>,
    pub verify_token: Option<SecretString>,
    /// The one that `hook dev` generated, if the secret is a public key.
    pub private_key: Option<SecretString>,
    /// A secret that is not blank was set, and is no key.
    pub has_malformed_secret: bool,
    pub policy: Policy,
    tolerance: Option<Duration>,
    allow_ips: Vec<IpNet>,
}

impl SourceSettings {
    pub fn variable(&self) -> String {
        secret_variable(&self.name)
    }

    pub fn verify_token_variable(&self) -> Option<String> {
        let name = self.variable().replacen(SECRET_PREFIX, "VERIFY_TOKEN_", 1);
        self.handler.uses_verify_token().then_some(name)
    }

    /// Those about its secrets.
    pub fn warnings<'a>(
        &self,
        settings: &'a Settings,
    ) -> impl Iterator<Item = &'a String> + use<'a> {
        let starts = ["", "_PREVIOUS"].map(|suffix| format!("{}{suffix} ", self.variable()));
        settings
            .warnings
            .iter()
            .filter(move |warning| starts.iter().any(|start| warning.starts_with(start)))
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
        if let Some(token) = &settings.verify_token {
            source.secrets.set_verify_token(token.expose_secret());
        }
        source.tolerance = settings.tolerance.or(source.tolerance);
        source.allow_ips.clone_from(&settings.allow_ips);
        source.dedup_window = settings.policy.dedup_window;
        source
    }
}

pub fn secret_variable(source: &str) -> String {
    format!("{SECRET_PREFIX}{}", in_variable(source))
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

    // Definitions come first, since any source may name one as its provider.
    let (mut registry, mut sections, mut wrong) = (registry.clone(), Vec::new(), Vec::new());
    for name in &names {
        let mut own = section.child(name);
        match check_source_name(name) {
            Err(error) => section.mistake(name, error),
            Ok(()) if !section.check_own_variable(name) => {}
            Ok(()) => {
                if define(name, &mut own, &mut registry) {
                    sections.push((name, own));
                    continue;
                }
            }
        }
        own.take_leaves();
        wrong.push(name);
    }
    let sources = sections.into_iter().filter_map(|(name, mut own)| {
        read_one(name, &mut own, variables, &registry, &wrong, dedup_window)
    });
    sources.collect()
}

/// Registers the definition that the section holds, if it holds one. False if that is wrong.
fn define(name: &str, section: &mut Section<'_>, registry: &mut Registry) -> bool {
    // Every source has a tolerance, so it is read with the other settings.
    let keys: Vec<_> = definition::KEYS
        .iter()
        .copied()
        .filter(|key| *key != "tolerance")
        .collect();
    let Some((mut table, origin)) = section.take_whole(&keys) else {
        return true;
    };
    if section.names().iter().any(|key| key == "provider") {
        let own: Vec<_> = table.keys().map(String::as_str).collect();
        section.mistake(
            "provider",
            format!(
                "a source has a provider or a definition ({}), not both",
                own.join(", ")
            ),
        );
        return false;
    }
    for key in &keys {
        section.report.note(Effective {
            key: format!("sources.{name}.{key}"),
            value: table.get(*key).map(ToString::to_string).unwrap_or_default(),
            origin: table.contains_key(*key).then(|| origin.clone()),
            help: "A part of the source's definition.",
        });
    }
    // A misspelt key would otherwise be reported only as a missing one.
    let is_misspelt = |given: &String| {
        keys.iter()
            .any(|key| strsim::damerau_levenshtein(given, key) <= 2)
    };
    table.extend(
        section
            .names()
            .into_iter()
            .filter(is_misspelt)
            .map(|key| (key, true.into())),
    );
    match Definition::new(name, table) {
        Ok(definition) => {
            registry.register(definition);
            true
        }
        Err(error) => {
            section.report.mistake(format!(
                "sources.{name}.{} ({origin}): {}",
                error.key, error.reason
            ));
            false
        }
    }
}

fn read_one(
    name: &str,
    section: &mut Section<'_>,
    variables: &Variables<'_>,
    registry: &Registry,
    wrong: &[&String],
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
        |text| {
            Ok(if text.eq_ignore_ascii_case("off") {
                Duration::MAX
            } else {
                parse::duration(text)?
            })
        },
        "The greatest age of a signed timestamp, or `off`. By default the provider's.",
    );
    let allow_ips = section.list(
        "allow_ips",
        "",
        parse::network,
        "Only these addresses and ranges may post.",
    );

    let provider = provider.map_or(name.to_owned(), |provider| provider.to_lowercase());
    // Its definition's mistake has been reported.
    if wrong.contains(&&provider) {
        return None;
    }
    let Some(handler) = registry.get(&provider).cloned() else {
        let hint = similar(&provider, registry.names()).map_or(
            "; name one that `hook sources` lists, or give the source type, id and verify"
                .to_owned(),
            did_you_mean,
        );
        section.mistake(
            "provider",
            format!("there is no provider {provider:?}{hint}"),
        );
        return None;
    };
    if tolerance.is_some() && handler.tolerance().is_none() {
        section.mistake("tolerance", format!("{provider} signs no timestamp"));
    }

    let (mut secrets, mut has_malformed_secret) = (Vec::new(), false);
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
            Err(reason) => {
                has_malformed_secret |= !secret.expose_secret().trim().is_empty();
                section
                    .report
                    .warn(format!("{variable} {reason}, so it verifies nothing"))
            }
        }
    }
    let mut source = SourceSettings {
        name: name.to_owned(),
        handler,
        secrets,
        verify_token: None,
        private_key: None,
        has_malformed_secret,
        policy,
        tolerance,
        allow_ips,
    };
    source.verify_token = source
        .verify_token_variable()
        .and_then(|name| variables.secret(&name));
    Some(source)
}
