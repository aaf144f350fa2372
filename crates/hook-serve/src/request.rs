//! A request as a handler sees it, and as `hook send` makes it.

use std::{
    borrow::Cow,
    cell::{Cell, OnceCell},
    time::Duration,
};

use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, header};
use jiff::Timestamp;
use relay_core::payload::{Encoding, Payload, PayloadError};

use crate::{Cause, Source, Sources, ValidationError, header_value};

/// How far ahead of ours a provider's clock may be, unless the tolerance is less.
const CLOCK_SKEW: Duration = Duration::from_mins(5);

pub struct Request<'a> {
    pub method: &'a Method,
    pub headers: &'a HeaderMap,
    /// The bytes as they were received, before any inflating.
    pub body: &'a [u8],
    pub now: Timestamp,
    uri: &'a Uri,
    public_url: Option<&'a str>,
    /// In place of the one that `public_url` and `uri` give.
    url: Option<&'a str>,
    url_was_read: Cell<bool>,
    tolerance: Option<Duration>,
    pub(crate) max_body: usize,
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
            url: None,
            url_was_read: Cell::new(false),
            tolerance: source.tolerance,
            max_body: sources.max_body,
            payload: OnceCell::new(),
        }
    }

    /// The same request with another body, for a scheme that signs only a part of it.
    pub fn with_body<'b>(&'b self, body: &'b [u8]) -> Request<'b> {
        Request {
            method: self.method,
            headers: self.headers,
            body,
            now: self.now,
            uri: self.uri,
            public_url: self.public_url,
            url: self.url,
            url_was_read: Cell::new(false),
            tolerance: self.tolerance,
            max_body: self.max_body,
            payload: OnceCell::new(),
        }
    }

    /// The same request as if the provider had called `url`.
    pub fn with_url<'b>(&'b self, url: &'b str) -> Request<'b> {
        Request {
            url: Some(url),
            ..self.with_body(self.body)
        }
    }

    /// The path and query, as they were received.
    pub(crate) fn target(&self) -> &str {
        self.uri.path_and_query().map_or("", |path| path.as_str())
    }

    /// Whether the scheme has any use for the URL.
    pub(crate) fn url_was_read(&self) -> bool {
        self.url_was_read.get()
    }

    /// The first parameter of that name in the query, unless it is empty.
    pub fn query(&self, name: &str) -> Option<Cow<'a, str>> {
        let mut parameters = form_urlencoded::parse(self.uri.query()?.as_bytes());
        let (_, value) = parameters.find(|(key, _)| key == name)?;
        Some(value).filter(|value| !value.is_empty())
    }

    /// The URL that the provider called: `public_url`, or else the `Host` header, with the
    /// request's path and query.
    pub fn url(&self) -> String {
        self.url_was_read.set(true);
        if let Some(url) = self.url {
            return url.to_owned();
        }
        let path = self.target();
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
        payload.as_ref().map_err(|error| error.clone().into())
    }

    /// The decoded body, for a scheme whose signature is inside it. Nothing is inflated for a
    /// stranger.
    pub fn unverified_payload(&self) -> Result<&Payload<'a>, Cause> {
        let is_plain = Encoding::of(self.headers) == Some(Encoding::Identity);
        let payload = is_plain.then(|| self.payload().ok()).flatten();
        payload.ok_or(Cause::missing(
            "an uncompressed body that holds a signature",
        ))
    }

    pub(crate) fn inflated_too_far(&self) -> bool {
        matches!(self.payload.get(), Some(Err(PayloadError::TooLarge)))
    }

    /// Holds a signed time to the source's tolerance, if it has one.
    pub fn check_timestamp(&self, signed_at: Timestamp) -> Result<(), Cause> {
        let Some(tolerance) = self
            .tolerance
            .filter(|tolerance| *tolerance != Duration::MAX)
        else {
            return Ok(());
        };
        let age = self.now.duration_since(signed_at);
        let whole_seconds = Duration::from_secs(age.as_secs().unsigned_abs());
        if age.is_negative() && whole_seconds > tolerance.min(CLOCK_SKEW) {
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
#[derive(Clone, Default)]
pub struct Draft {
    /// Where it will be posted, for schemes that sign that.
    pub url: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// The event's name, for providers that send it in a header.
    pub event: Option<String>,
    /// What signs, if the source's secret is a public key.
    pub private_key: Option<String>,
}

impl Draft {
    pub fn json(body: impl Into<Vec<u8>>) -> Self {
        Self::of_type("application/json", body)
    }

    pub fn of_type(content_type: &'static str, body: impl Into<Vec<u8>>) -> Self {
        let headers =
            HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static(content_type))]);
        Self {
            headers,
            body: body.into(),
            ..Self::default()
        }
    }

    /// Puts the event's name in a header, unless the user has.
    pub fn name_event_in(&mut self, header: &str) -> Result<(), String> {
        if self.headers.contains_key(header) {
            return Ok(());
        }
        let event = self.event.clone().ok_or_else(|| {
            format!("this provider names the event in the {header} header: add --event NAME")
        })?;
        self.default_header(header, &event)
    }

    /// Sets a header, unless the user has.
    pub fn default_header(&mut self, name: &str, value: &str) -> Result<(), String> {
        let invalid = || format!("the {name} header cannot hold that value");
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
