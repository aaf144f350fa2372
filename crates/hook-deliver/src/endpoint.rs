//! An endpoint: what it wants, where it is, and how it is treated.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::{SignedDuration, Timestamp};
use relay_core::{envelope::StoredEnvelope, keys::check_source_name};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;
use wildmatch::WildMatch;

use crate::{
    Invalid, Scheme,
    filter::{self, Filter, Verdict},
    records::OWN_SOURCE,
    signing::Signer,
};

const MAX_DURATION: SignedDuration = SignedDuration::from_hours(365 * 24);
const RESERVED_HEADERS: [&str; 9] = [
    "connection",
    "content-length",
    "content-type",
    "host",
    "transfer-encoding",
    "webhook-id",
    "webhook-signature",
    "webhook-timestamp",
    "x-webhook-signature",
];

/// All of an endpoint that is no secret. Durations are read as `"5m"`, `"2d"` or `"PT5M"`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Options {
    /// `source:type` globs. With none, every event but alerts.
    pub events: Vec<String>,
    pub filter: Option<String>,
    pub signature: Scheme,
    #[schema(value_type = String)]
    #[serde(deserialize_with = "crate::duration::one")]
    pub timeout: SignedDuration,
    /// The waits between attempts. The last one repeats if `max_attempts` allows more.
    #[schema(value_type = Vec<String>)]
    #[serde(deserialize_with = "crate::duration::many")]
    pub retry: Vec<SignedDuration>,
    /// By default one more than there are waits.
    pub max_attempts: Option<u32>,
    #[schema(value_type = String)]
    #[serde(deserialize_with = "crate::duration::one")]
    pub max_age: SignedDuration,
    /// Requests at a time, from each replica.
    pub concurrency: u32,
    /// Requests a second, from each replica.
    pub rate_limit: Option<f64>,
    pub ordered: bool,
    pub max_payload: Option<u64>,
    /// How many first attempts must fail in a row to open the breaker; 0 for never.
    pub breaker_threshold: u32,
    /// The wait before the first probe.
    #[schema(value_type = String)]
    #[serde(deserialize_with = "crate::duration::one")]
    pub breaker_cooldown: SignedDuration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            events: Vec::new(),
            filter: None,
            signature: Scheme::Standard,
            timeout: SignedDuration::from_secs(30),
            retry: [1, 5, 30, 120, 720].map(SignedDuration::from_mins).into(),
            max_attempts: None,
            max_age: SignedDuration::from_hours(72),
            concurrency: 16,
            rate_limit: None,
            ordered: false,
            max_payload: None,
            breaker_threshold: 20,
            breaker_cooldown: SignedDuration::from_secs(5),
        }
    }
}

impl Options {
    fn check(&self) -> Result<(), Invalid> {
        let require = |field, holds: bool, reason: &str| {
            holds.then_some(()).ok_or(Invalid::new(field, reason))
        };
        let waits = self.retry.iter().map(|wait| ("retry", *wait));
        for (field, duration) in waits.chain([
            ("timeout", self.timeout),
            ("max_age", self.max_age),
            ("breaker_cooldown", self.breaker_cooldown),
        ]) {
            let fits = duration.as_millis() > 0 && duration <= MAX_DURATION;
            require(field, fits, "must be from 1ms to 365d")?;
        }
        let is_glob = |glob: &String| glob.contains(':') || glob == "*";
        require(
            "events",
            self.events.iter().all(is_glob),
            "each is source:type, such as \"github:*\" or \"stripe:invoice.*\"",
        )?;
        require(
            "max_attempts",
            self.max_attempts != Some(0),
            "must be at least 1",
        )?;
        require(
            "max_attempts",
            !self.retry.is_empty() || self.max_attempts <= Some(1),
            "needs at least one wait in retry",
        )?;
        require(
            "concurrency",
            (1..=1024).contains(&self.concurrency),
            "must be from 1 to 1024",
        )?;
        require(
            "rate_limit",
            (self.rate_limit).is_none_or(|rate| (1e-5..=1e6).contains(&rate)),
            "must be from one a day to a million a second",
        )?;
        require(
            "breaker_threshold",
            self.breaker_threshold <= 10_000,
            "must be at most 10000",
        )
    }
}

/// All of an endpoint that must not be shown. A URL can be a credential.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub url: SecretString,
    pub secret: SecretString,
    /// The secret that is being rotated out, and when it stops signing.
    pub previous: Option<(SecretString, Timestamp)>,
    pub headers: Vec<(String, SecretString)>,
}

/// The error does not repeat the text.
pub fn parse_url(text: &str) -> Result<Url, Invalid> {
    let is_usable = |url: &Url| {
        matches!(url.scheme(), "http" | "https") && url.as_str().parse::<http::Uri>().is_ok()
    };
    let url = text.parse().ok().filter(is_usable);
    url.ok_or_else(|| Invalid::new("url", "must be an http:// or https:// URL"))
}

/// Credentials that are ready for use.
#[derive(Clone)]
pub(crate) struct Target {
    pub url: Url,
    pub headers: HeaderMap,
    pub signer: Signer,
    /// The private-address guard applies.
    pub guarded: bool,
}

impl Target {
    fn new(credentials: &Credentials, scheme: Scheme, guarded: bool) -> Result<Self, Invalid> {
        let key = |field, secret: &SecretString| {
            let key = scheme.key(secret.expose_secret());
            key.map_err(|reason| Invalid::new(field, reason))
        };
        let previous = match &credentials.previous {
            Some((secret, until)) => Some((key("previous_secret", secret)?, *until)),
            None => None,
        };
        let mut headers = HeaderMap::new();
        for (name, value) in &credentials.headers {
            let invalid = |reason| Invalid::new("headers", format!("{name:?} {reason}"));
            let name = HeaderName::try_from(name).map_err(|_| invalid("is no header name"))?;
            if RESERVED_HEADERS.contains(&name.as_str()) {
                return Err(invalid("is set by hook"));
            }
            let mut value = HeaderValue::try_from(value.expose_secret())
                .map_err(|_| invalid("has a value with control characters"))?;
            value.set_sensitive(true);
            (headers.try_insert(name, value)).map_err(|_| invalid("is one header too many"))?;
        }
        Ok(Self {
            url: parse_url(credentials.url.expose_secret())?,
            signer: Signer::new(scheme, key("secret", &credentials.secret)?, previous),
            headers,
            guarded,
        })
    }
}

#[derive(Clone)]
pub struct Endpoint {
    name: String,
    options: Options,
    globs: Vec<WildMatch>,
    pub(crate) filter: Option<Arc<Filter>>,
    /// `None` if it cannot be decrypted. Its deliveries then wait.
    pub(crate) target: Option<Target>,
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Endpoint({})", self.name)
    }
}

impl Endpoint {
    /// An endpoint of the operator's own settings, which may name any address.
    pub fn trusted(
        name: &str,
        options: Options,
        credentials: &Credentials,
    ) -> Result<Self, Invalid> {
        Self::new(name, options, Some(credentials), false)
    }

    pub(crate) fn new(
        name: &str,
        options: Options,
        credentials: Option<&Credentials>,
        guarded: bool,
    ) -> Result<Self, Invalid> {
        if check_source_name(name) == Err(relay_core::keys::SourceNameError::Spelling) {
            return Err(Invalid::new(
                "name",
                "must be 1 to 64 lower-case ASCII letters, digits and `-`",
            ));
        }
        options.check()?;
        let filter = options.filter.as_deref().map(Filter::compile).transpose();
        let filter = filter.map_err(|reason| Invalid::new("filter", reason))?;
        let target = credentials.map(|given| Target::new(given, options.signature, guarded));
        Ok(Self {
            name: name.to_owned(),
            globs: options.events.iter().map(|g| WildMatch::new(g)).collect(),
            filter: filter.map(Arc::new),
            target: target.transpose()?,
            options,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Scheme, host and port: all of the URL that may be shown. `None` if it cannot be decrypted.
    pub fn host(&self) -> Option<String> {
        Some(self.target.as_ref()?.url.origin().ascii_serialization())
    }

    /// As in attempt records.
    pub fn key_version(&self) -> Option<&str> {
        Some(&self.target.as_ref()?.signer.version)
    }

    /// Whether a glob matches `source:type`. Only a glob that spells out hook's own source
    /// matches an alert.
    pub fn subscribes_to(&self, source_and_type: &str, is_alert: bool) -> bool {
        let mut globs = self.options.events.iter().zip(&self.globs);
        (self.globs.is_empty() && !is_alert)
            || globs.any(|(text, glob)| {
                glob.matches(source_and_type)
                    && (!is_alert || text.split(':').next() == Some(OWN_SOURCE))
            })
    }

    /// The globs that can match no event of these sources, and no alert.
    pub fn globs_beyond(&self, sources: &[&str]) -> Vec<&str> {
        let is_beyond = |glob: &&str| {
            let source = glob.split(':').next().unwrap_or_default();
            let pattern = WildMatch::new(source);
            source != OWN_SOURCE && !sources.iter().any(|name| pattern.matches(name))
        };
        let globs = self.options.events.iter().map(String::as_str);
        globs.filter(is_beyond).collect()
    }

    /// Whether neither the globs nor the filter leave the event out.
    pub(crate) fn may_want(&self, event: &StoredEnvelope<'_>, envelope: &[u8]) -> bool {
        let passes = |filter: &Arc<Filter>| {
            let verdicts = filter::evaluate(&[filter], &String::from_utf8_lossy(envelope));
            matches!(verdicts[0], Verdict::Match | Verdict::Error(_))
        };
        self.subscribes_to(&format!("{}:{}", event.source, event.event_type), false)
            && self.filter.as_ref().is_none_or(passes)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn credentials(url: &str) -> Credentials {
        Credentials {
            url: url.into(),
            secret: crate::generate_secret(),
            previous: None,
            headers: Vec::new(),
        }
    }

    fn with_events(events: &[&str]) -> Result<Endpoint, Invalid> {
        let options = Options {
            events: events.iter().map(|glob| glob.to_string()).collect(),
            ..Options::default()
        };
        Endpoint::trusted("a", options, &credentials("https://u:p@a.example/key?k=1"))
    }

    #[test]
    fn alerts_reach_only_those_that_name_them() {
        for (events, invoice, alert) in [
            (&[][..], true, false),
            (&["*"], true, false),
            (&["*:*"], true, false),
            (&["stripe:invoice.*"], true, false),
            (&["stripe:invoice"], false, false),
            (&["hook:*"], false, true),
            (&["github:*", "hook:delivery.failed"], false, true),
        ] {
            let endpoint = with_events(events).unwrap();
            let found = (
                endpoint.subscribes_to("stripe:invoice.paid", false),
                endpoint.subscribes_to("hook:delivery.failed", true),
            );
            assert_eq!(found, (invoice, alert), "{events:?}");
        }
        assert_eq!(with_events(&["invoice.*"]).unwrap_err().field, "events");
    }

    #[test]
    fn only_the_host_is_shown() {
        let endpoint = with_events(&[]).unwrap();
        assert_eq!(endpoint.host().unwrap(), "https://a.example");
        assert_eq!(format!("{endpoint:?}"), "Endpoint(a)");
    }
}
