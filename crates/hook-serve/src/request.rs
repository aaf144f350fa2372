//! A request as a handler sees it, and as `hook send` makes it.

use std::{cell::OnceCell, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, header};
use jiff::{SignedDuration, Timestamp};
use relay_core::payload::{Payload, PayloadError};

use crate::{Cause, Source, Sources, ValidationError, header_value};

/// How far ahead of ours a provider's clock may be.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

pub struct Request<'a> {
    pub method: &'a Method,
    pub headers: &'a HeaderMap,
    /// The bytes as they were received, before any inflating.
    pub body: &'a [u8],
    pub now: Timestamp,
    uri: &'a Uri,
    public_url: Option<&'a str>,
    tolerance: Option<Duration>,
    max_body: usize,
    payload: OnceCell<Result<Payload<'a>, PayloadError>>,
}

impl<'a> Request<'a> {
    pub fn new(
        head: &'a http::request::Parts,
        body: &'a [u8],
        now: Timestamp,
        source: &Source,
        sources: &'a Sources,
    ) -> Self {
        Self {
            method: &head.method,
            headers: &head.headers,
            body,
            now,
            uri: &head.uri,
            public_url: sources.public_url.as_deref(),
            tolerance: source.tolerance,
            max_body: sources.max_body,
            payload: OnceCell::new(),
        }
    }

    /// The URL that the provider called: `public_url`, or else the `Host` header, with the
    /// request's path and query.
    pub fn url(&self) -> String {
        let path = self.uri.path_and_query().map_or("", |path| path.as_str());
        match self.public_url {
            Some(base) => format!("{}{path}", base.trim_end_matches('/')),
            None => format!(
                "http://{}{path}",
                header_value(self.headers, "host").unwrap_or_default()
            ),
        }
    }

    /// A header that the scheme cannot do without.
    pub fn required_header(&self, name: &'static str) -> Result<&'a str, Cause> {
        header_value(self.headers, name).ok_or_else(|| Cause::missing(format!("the {name} header")))
    }

    /// The decoded body. It is parsed once, on the first call, so verify before you ask.
    pub fn payload(&self) -> Result<&Payload<'a>, ValidationError> {
        let payload = self
            .payload
            .get_or_init(|| Payload::decode(self.headers, self.body, self.max_body));
        payload
            .as_ref()
            .map_err(|error| ValidationError::BadRequest(error.to_string()))
    }

    pub(crate) fn inflated_too_far(&self) -> bool {
        matches!(self.payload.get(), Some(Err(PayloadError::TooLarge)))
    }

    /// Holds a signed time to the source's tolerance, if it has one.
    pub fn check_timestamp(&self, signed_at: Timestamp) -> Result<(), Cause> {
        let Some(tolerance) = self.tolerance else {
            return Ok(());
        };
        let age = self.now.duration_since(signed_at);
        let whole_seconds = Duration::from_secs(age.as_secs().unsigned_abs());
        if age < -CLOCK_SKEW {
            Err(Cause::Future {
                seconds: whole_seconds.as_secs(),
            })
        } else if age.is_positive() && whole_seconds > tolerance {
            Err(Cause::Stale {
                seconds: (whole_seconds - tolerance).as_secs(),
            })
        } else {
            Ok(())
        }
    }
}

/// A request on its way out of `hook send`.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    /// Where it will be posted, for schemes that sign that.
    pub url: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// The event's name, for providers that send it in a header.
    pub event: Option<String>,
}

impl Draft {
    pub fn json(body: impl Into<Vec<u8>>) -> Self {
        let headers = HeaderMap::from_iter([(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        )]);
        Self {
            headers,
            body: body.into(),
            ..Self::default()
        }
    }

    /// Sets a header, unless the user has.
    pub fn default_header(&mut self, name: &str, value: &str) -> Result<(), String> {
        let invalid = || format!("{value:?} cannot stand in the {name} header");
        let name: HeaderName = name.parse().map_err(|_| invalid())?;
        self.headers
            .entry(name)
            .or_insert(value.parse().map_err(|_| invalid())?);
        Ok(())
    }

    /// Replaces the JSON value at a dotted path, if there is one, and no other byte.
    pub fn replace_field(&mut self, path: &str, json: &str) {
        let Ok(payload) = Payload::from_json(&self.body[..]) else {
            return;
        };
        let Some(old) = payload.get(path).filter(|_| payload.original().is_none()) else {
            return;
        };
        let span = old.span_in(&self.body);
        self.body.splice(span, json.bytes());
    }
}
