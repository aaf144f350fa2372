//! What hook needs to know about one provider.

use std::{borrow::Cow, time::Duration};

use http::{HeaderMap, Method, header::AsHeaderName};
use jiff::Timestamp;
use relay_core::{
    payload::{Payload, PayloadError},
    signatures::{Key, Verifier},
};

use crate::{About, Batch, Cause, Draft, Generated, Reply, Request, Secrets};

/// Handlers do no I/O. Only [`SourceHandler::validate_request`] and
/// [`SourceHandler::open_handshake`] see unverified requests.
pub trait SourceHandler: Send + Sync {
    /// The provider's name, which is also the name of its default source.
    fn source_name(&self) -> &str;

    /// Passes only if the request is the provider's own. Any error is answered 401.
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
    fn keys(&self, secret: &str) -> Result<Vec<Verifier>, String> {
        Ok(vec![Key::hmac_sha256(secret.as_bytes()).into()])
    }

    /// The methods that its handshakes use, besides POST.
    fn handshake_methods(&self) -> Vec<Method> {
        Vec::new()
    }

    /// Answers a handshake that is not signed. Anyone may have sent it, so the reply must owe
    /// nothing to a secret.
    fn open_handshake(
        &self,
        _secrets: &Secrets,
        _request: &Request<'_>,
    ) -> Result<Option<Reply>, Cause> {
        Ok(None)
    }

    /// Answers a verified request that is no event.
    fn handshake(&self, _secrets: &Secrets, _request: &Request<'_>) -> Option<Reply> {
        None
    }

    /// Whether its handshake shows a second secret, which has a variable of its own.
    fn uses_verify_token(&self) -> bool {
        false
    }

    /// The body without a reusable credential that it holds. Only this is stored.
    fn redact(&self, _request: &Request<'_>) -> Option<Vec<u8>> {
        None
    }

    /// The members of a batch. Each is then a payload of its own.
    fn split<'a>(&self, _payload: &'a Payload) -> Result<Option<Batch<'a>>, ValidationError> {
        Ok(None)
    }

    /// What the provider requires in place of hook's own reply, once the events are stored.
    fn success_reply(&self, _headers: &HeaderMap, _payload: &Payload) -> Option<Reply> {
        None
    }

    /// Whether the provider requires a 401 to have no body.
    fn empty_refusal(&self) -> bool {
        false
    }

    fn about(&self) -> About {
        About::default()
    }

    /// A secret that [`SourceHandler::keys`] takes, for `hook dev`.
    fn generate_secret(&self) -> Generated {
        Generated::random()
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

impl From<PayloadError> for ValidationError {
    fn from(error: PayloadError) -> Self {
        Self::BadRequest(error.to_string())
    }
}

/// A header's text, unless it is absent or blank.
pub fn header_value(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    let text = str::from_utf8(headers.get(name)?.as_bytes()).ok()?;
    Some(text.trim()).filter(|text| !text.is_empty())
}

/// The string or number at a dotted path such as `data.object.id`, unless it is absent or blank.
/// A number keeps its digits, however many.
pub fn payload_token<'a>(payload: &'a Payload, path: &str) -> Option<Cow<'a, str>> {
    payload.get(path)?.token()
}

/// [`payload_token`], for a field that an event cannot do without.
pub fn required_token<'a>(
    payload: &'a Payload,
    path: &str,
) -> Result<Cow<'a, str>, ValidationError> {
    payload_token(payload, path).ok_or_else(|| ValidationError::lacks(&format!("the {path} field")))
}

/// The dedup key of an event that nothing tells from its twin: a duplicate is a lesser harm
/// than a merge.
pub fn unique_id() -> String {
    uuid::Uuid::new_v4().to_string()
}
