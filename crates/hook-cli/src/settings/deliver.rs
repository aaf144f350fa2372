//! `[deliver]`, `[endpoints.<name>]`, `HOOK_SECRET_KEY` and the `ENDPOINT_SECRET_` variables.

use std::{path::Path, sync::Arc};

use hook_deliver::{Credentials, Endpoint, Invalid, Options, Scheme, SecretKey};
use jiff::{SignedDuration, Timestamp};
use secrecy::{ExposeSecret, SecretString};

use super::{
    Mistakes, Variables, parse,
    report::in_variable,
    section::{Section, text_of},
};

pub const SECRET_KEY: &str = "HOOK_SECRET_KEY";

pub struct Delivery {
    /// Without the endpoints whose secrets are missing.
    pub base: hook_deliver::Settings,
    pub key_text: Option<SecretString>,
    /// Only what delivers needs the endpoints' secrets, so only that is refused for them.
    missing: Vec<String>,
}

impl Delivery {
    pub fn checked(&self) -> Result<hook_deliver::Settings, Mistakes> {
        let unmet = self.base.endpoints.iter().filter_map(|endpoint| {
            let invalid = self.base.check(endpoint.options()).err()?;
            Some(format!("endpoints.{}.{invalid}", endpoint.name()))
        });
        let mistakes: Vec<_> = self.missing.iter().cloned().chain(unmet).collect();
        if mistakes.is_empty() {
            Ok(self.base.clone())
        } else {
            Err(Mistakes(mistakes))
        }
    }

    pub fn set_key(&mut self, text: &str) -> Result<(), String> {
        let key = SecretKey::new(text).map_err(|reason| format!("{SECRET_KEY} {reason}"))?;
        (self.base.secret_key, self.key_text) = (Some(key), Some(text.into()));
        Ok(())
    }
}

pub(super) fn read(
    root: &mut Section<'_>,
    variables: &Variables<'_>,
    input_topic: &str,
    public_url: &Option<String>,
    data_dir: &Path,
    sources: &[&str],
) -> Delivery {
    let mut section = root.child("deliver");
    let base = hook_deliver::Settings {
        input_topic: input_topic.to_owned(),
        endpoints: Vec::new(),
        allow_networks: section.list(
            "allow_networks",
            "",
            parse::network,
            "Private addresses and ranges that endpoints made through the API may reach.",
        ),
        link_lifetime: section.get(
            "link_lifetime",
            "1h",
            parse::duration,
            "How long a `data_url` works.",
        ),
        secret_key: None,
        public_url: public_url.clone(),
        data_dir: data_dir.to_owned(),
    };
    let mut delivery = Delivery {
        base,
        key_text: None,
        missing: Vec::new(),
    };
    if let Some(key) = variables.secret(SECRET_KEY)
        && let Err(mistake) = delivery.set_key(key.expose_secret())
    {
        root.report.mistake(mistake);
    }
    let mut section = root.child("endpoints");
    for name in section.names() {
        section.check_own_variable(&name);
        let mut section = section.child(&name);
        let endpoint = read_one(&name, &mut section, variables, &mut delivery.missing);
        for glob in endpoint.iter().flat_map(|it| it.globs_beyond(sources)) {
            section.warn("events", &format!("{glob:?} names no source"));
        }
        delivery.base.endpoints.extend(endpoint.map(Arc::new));
    }
    delivery
}

fn read_one(
    name: &str,
    section: &mut Section<'_>,
    variables: &Variables<'_>,
    missing: &mut Vec<String>,
) -> Option<Endpoint> {
    if !section.names().iter().any(|key| key == "url") {
        section.mistake("url", "is missing");
    }
    let url = section.url("url", "Where events are posted.");
    let options = read_options(section);
    if options.retry.iter().sum::<SignedDuration>() > options.max_age {
        section.warn(
            "max_age",
            "is shorter than the waits in retry, so the last attempts are never made",
        );
    }
    let is_several = |glob: &&String| glob.contains(',') && glob.matches(':').count() > 1;
    if let Some(glob) = options.events.iter().find(is_several) {
        section.warn(
            "events",
            &format!("{glob:?} is one glob; put each in quotes of its own"),
        );
    }

    let was_missing = missing.len();
    let mut headers = Vec::new();
    let named = section.child("headers").take_leaves();
    let help = "Extra headers, each with the name of the variable that holds its value.";
    section.optional("headers", parse::text, help);
    for (header, variable) in named {
        // The value is not repeated, in case it is the secret itself.
        match text_of(&variable).ok().and_then(|variable| variables.secret(&variable)) {
            Some(value) => headers.push((header, value)),
            None => missing.push(format!(
                "endpoints.{name}.headers.{}: must be the name of a variable that is set, which holds the header's value",
                header.escape_debug()
            )),
        }
    }
    let variable = format!("ENDPOINT_SECRET_{}", in_variable(name));
    let secret = variables.secret(&variable);
    if secret.is_none() {
        missing.push(format!(
            "endpoints.{name} has no secret; set {variable}, for example to the output of: echo whsec_$(openssl rand -base64 32)"
        ));
    }
    let previous = variables.secret(&format!("{variable}_PREVIOUS"));
    let credentials = Credentials {
        url: url?.as_str().into(),
        // A stand-in, so that the rest is checked. The endpoint is then left out.
        secret: secret.unwrap_or_else(hook_deliver::generate_secret),
        previous: previous.map(|secret| (secret, Timestamp::MAX)),
        headers,
    };
    let report = |Invalid { field, reason }| match field {
        "secret" => missing.push(format!("{variable} {reason}")),
        "previous_secret" => missing.push(format!("{variable}_PREVIOUS {reason}")),
        _ => section.mistake(field, reason),
    };
    let endpoint = Endpoint::trusted(name, options, &credentials).map_err(report);
    endpoint.ok().filter(|_| missing.len() == was_missing)
}

fn read_options(section: &mut Section<'_>) -> Options {
    let usual = Options::default();
    let shown = |duration: &SignedDuration| format!("{duration:#}");
    let waits: Vec<_> = usual.retry.iter().map(shown).collect();
    Options {
        events: section.list(
            "events",
            "",
            parse::text,
            "`source:type` globs. By default every event but alerts.",
        ),
        filter: section.optional("filter", parse::text, "A CEL expression over the envelope."),
        signature: section.get(
            "signature",
            "standard",
            scheme,
            "`standard` or `x-webhook`.",
        ),
        timeout: section.get(
            "timeout",
            &shown(&usual.timeout),
            duration,
            "For one attempt.",
        ),
        retry: section.list(
            "retry",
            &waits.join(", "),
            duration,
            "The waits between attempts.",
        ),
        max_attempts: section.optional(
            "max_attempts",
            parse::number(1..=1_000_000),
            "By default one more than there are waits. The last wait repeats.",
        ),
        max_age: section.get(
            "max_age",
            &shown(&usual.max_age),
            duration,
            "A delivery that is older becomes a dead letter.",
        ),
        concurrency: section.get(
            "concurrency",
            &usual.concurrency.to_string(),
            parse::number(1..=1024),
            "Requests at a time, from each replica.",
        ),
        rate_limit: section.optional(
            "rate_limit",
            rate,
            "Such as `10/s` or `600/m`, from each replica.",
        ),
        ordered: section.get(
            "ordered",
            "false",
            boolean,
            "Delivers each entity's events one at a time, in order.",
        ),
        max_payload: section.optional(
            "max_payload",
            parse::size(1..=u64::MAX),
            "A larger envelope gets a `data_url` in place of its data.",
        ),
        breaker_threshold: section.get(
            "breaker_threshold",
            &usual.breaker_threshold.to_string(),
            parse::number(0..=10_000),
            "How many first attempts must fail in a row to open the breaker; 0 for never.",
        ),
        breaker_cooldown: section.get(
            "breaker_cooldown",
            &shown(&usual.breaker_cooldown),
            duration,
            "The wait before the first probe.",
        ),
    }
}

fn duration(text: &str) -> Result<SignedDuration, String> {
    parse::duration(text).map(|duration| SignedDuration::from_millis(duration.as_millis() as i64))
}

fn boolean(text: &str) -> Result<bool, String> {
    (text.to_lowercase().parse()).map_err(|_| format!("{text:?} is neither true nor false"))
}

fn scheme(text: &str) -> Result<Scheme, String> {
    serde_json::from_value(text.to_lowercase().into())
        .map_err(|_| format!("{text:?} is neither \"standard\" nor \"x-webhook\""))
}

/// A bare number is for each second.
fn rate(text: &str) -> Result<f64, String> {
    let (count, unit) = text.split_once('/').unwrap_or((text, "s"));
    let period = parse::duration(&format!("1{}", unit.trim())).ok();
    let period = period.filter(|_| unit.trim().starts_with(char::is_alphabetic));
    let rate = count.trim().parse::<f64>().ok().zip(period);
    rate.map(|(count, period)| count / period.as_secs_f64())
        .ok_or_else(|| format!("{text:?} is not a rate such as \"10/s\" or \"600/m\""))
}
