//! The secrets of `hook dev`, by source. A source's other secrets have a suffix.

use std::collections::BTreeMap;

use hook_serve::{Generated, Secrets};
use secrecy::{ExposeSecret, SecretString};

use crate::settings::SourceSettings;

const PRIVATE_KEY: &str = ".private_key";
const VERIFY_TOKEN: &str = ".verify_token";

/// Gives the source what it lacks from `generated`, and adds to that if need be.
pub fn supply(source: &mut SourceSettings, generated: &mut BTreeMap<String, String>) {
    let name = &source.name;
    if source.handler.uses_verify_token() && source.verify_token.is_none() {
        let token = generated
            .entry(format!("{name}{VERIFY_TOKEN}"))
            .or_insert_with(|| Generated::random().secret);
        source.verify_token = Some(token.as_str().into());
    }
    if source.is_enabled() {
        return;
    }
    let private_name = format!("{name}{PRIVATE_KEY}");
    // The source's definition may have changed since its secret was made.
    let mut known = Secrets::default();
    let fits = generated
        .get(name)
        .is_some_and(|secret| known.add(&*source.handler, secret).is_ok())
        && known.keys()[0].algorithm().has_public_key() == generated.contains_key(&private_name);
    if !fits {
        let Generated {
            secret,
            private_key,
        } = source.handler.generate_secret();
        // A handler of the user's may take only its provider's own keys.
        if Secrets::default().add(&*source.handler, &secret).is_err() {
            tracing::warn!(
                "{name} cannot use a generated secret; set {}",
                source.variable()
            );
            return;
        }
        generated.remove(&private_name);
        generated.extend(private_key.map(|key| (private_name.clone(), key)));
        generated.insert(name.clone(), secret);
    }
    source.secrets.push(generated[name].as_str().into());
    source.private_key = generated.get(&private_name).map(|key| key.as_str().into());
}

/// What other commands need to act for a source of a running `hook dev`.
pub fn export(source: &SourceSettings) -> impl Iterator<Item = (String, String)> {
    let secrets = [
        ("", source.secrets.first()),
        (PRIVATE_KEY, source.private_key.as_ref()),
        (VERIFY_TOKEN, source.verify_token.as_ref()),
    ];
    secrets.into_iter().filter_map(|(suffix, secret)| {
        Some((
            format!("{}{suffix}", source.name),
            secret?.expose_secret().to_owned(),
        ))
    })
}

pub fn import(source: &mut SourceSettings, exported: &BTreeMap<String, String>) {
    let get = |suffix| {
        exported
            .get(&format!("{}{suffix}", source.name))
            .map(|text| SecretString::from(text.as_str()))
    };
    // The definition here may have been edited since `hook dev` read it.
    let fits = |secret: &SecretString| {
        Secrets::default()
            .add(&*source.handler, secret.expose_secret())
            .is_ok()
    };
    source.secrets = get("").filter(fits).into_iter().collect();
    (source.private_key, source.verify_token) = (get(PRIVATE_KEY), get(VERIFY_TOKEN));
}
