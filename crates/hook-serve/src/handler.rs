//! What hook needs to know about one provider.

use std::{borrow::Cow, time::Duration};

use http::HeaderMap;
use jiff::Timestamp;
use relay_core::{payload::Payload, signatures::Key};

use crate::{Draft, Request, Secrets};

/// Handlers do no I/O. Only [`SourceHandler::validate_request`] sees unverified requests.
pub trait SourceHandler: Send + Sync {
    /// The provider's name, which is also the name of its default source.
    fn source_name(&self) -> &str;

    /// Passes only if the request is the provider's own.
    fn validate_request(
        &self,
        secrets: &Secrets,
        request: &Request<'_>,
    ) -> Result<(), ValidationError>;

    fn event_type(&self, headers: &HeaderMap, payload: &Payload)
    -> Result<String, ValidationError>;

    /// The same for every retry of an event, and different for every other event. hook puts
    /// `<source>:` before it.
    fn dedup_key(&self, headers: &HeaderMap, payload: &Payload) -> Result<String, ValidationError>;

    /// The entity that the event is about; its events stay in order. hook puts
    /// `cooldown-<source>-` before it.
    fn cooldown_key(&self, payload: &Payload) -> Option<String>;

    /// Headers to keep in the envelope, in lower case, besides the content type and user agent.
    /// Never name one that holds a signature or a token.
    fn descriptive_headers(&self) -> Vec<&str> {
        Vec::new()
    }

    /// The greatest age of a signed timestamp, unless the source's settings give another.
    fn tolerance(&self) -> Option<Duration> {
        None
    }

    /// The keys that a secret stands for. The error must not repeat the secret.
    fn keys(&self, secret: &str) -> Result<Vec<Key>, String> {
        Ok(vec![Key::hmac_sha256(secret.as_bytes())])
    }

    /// An unsigned example for `hook send`, which is a new event each time.
    fn sample(&self, _now: Timestamp) -> Draft {
        Draft::json("{}")
    }

    /// Does what the provider does just before it sends, for `hook send`.
    fn sign(&self, _secret: &str, _draft: &mut Draft, _now: Timestamp) -> Result<(), String> {
        Err(format!(
            "the {} handler cannot sign requests",
            self.source_name()
        ))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValidationError {
    /// The cause is for the operator. The sender is told the same whatever it is.
    #[error("{0}")]
    Unauthorized(Cause),
    /// Verified, but unusable. The text reaches the sender and the log, so it quotes no body.
    #[error("{0}")]
    BadRequest(String),
}

impl ValidationError {
    /// A verified request lacks `what`.
    pub fn lacks(what: &str) -> Self {
        Self::BadRequest(format!("{what} is missing or empty"))
    }
}

impl From<Cause> for ValidationError {
    fn from(cause: Cause) -> Self {
        Self::Unauthorized(cause)
    }
}

/// Why a request failed verification.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("no secret is set")]
    NoSecret,
    /// Names a header or field of the scheme.
    #[error("{0} is missing or malformed")]
    Missing(Cow<'static, str>),
    #[error("the signature is right, but its timestamp is {seconds} s too old")]
    Stale { seconds: u64 },
    #[error(
        "the signature is right, but its timestamp is {seconds} s ahead of this machine's clock"
    )]
    Future { seconds: u64 },
    #[error("the signature does not match the secret")]
    Mismatch,
}

impl Cause {
    pub fn missing(what: impl Into<Cow<'static, str>>) -> Self {
        Self::Missing(what.into())
    }

    pub(crate) fn label(&self) -> &'static str {
        match self {
            Self::NoSecret => "no_secret",
            Self::Missing(_) => "missing",
            Self::Stale { .. } => "stale",
            Self::Future { .. } => "future",
            Self::Mismatch => "mismatch",
        }
    }
}

/// A header's text, unless it is absent or blank.
pub fn header_value<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let text = str::from_utf8(headers.get(name)?.as_bytes()).ok()?;
    Some(text.trim()).filter(|text| !text.is_empty())
}

/// The string or number at a dotted path such as `data.object.id`, unless it is absent or blank.
/// A number keeps its digits, however many.
pub fn payload_token<'a>(payload: &'a Payload, path: &str) -> Option<Cow<'a, str>> {
    payload.get(path)?.token()
}
