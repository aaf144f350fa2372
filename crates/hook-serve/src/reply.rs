//! What the sender is told.

use std::fmt::{self, Write};

use axum::{body::Body, response::Response};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use relay_core::keys::EventId;

use crate::Cause;

/// An answer that a provider requires, to a handshake or an event.
#[derive(Clone, Default)]
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: String,
    /// Not sent, but kept where only the operator can read it.
    pub setup_token: Option<String>,
}

impl fmt::Debug for Reply {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Reply({})", self.status)
    }
}

impl Reply {
    /// 200, with no body.
    pub fn empty() -> Self {
        Self::default()
    }

    /// 200, as plain text.
    pub fn text(body: impl Into<String>) -> Self {
        Self::of_type("text/plain", body)
    }

    pub fn json(value: &serde_json::Value) -> Self {
        Self::of_type("application/json", value.to_string())
    }

    pub fn of_type(content_type: &'static str, body: impl Into<String>) -> Self {
        let content_type = HeaderValue::from_static(content_type);
        Self {
            headers: HeaderMap::from_iter([(header::CONTENT_TYPE, content_type)]),
            body: body.into(),
            ..Self::default()
        }
    }

    pub(crate) fn response(self) -> Response {
        let mut response = Response::new(Body::from(self.body));
        *response.status_mut() = self.status;
        *response.headers_mut() = self.headers;
        // The body may echo the sender's text, which no browser must take for a page.
        let nosniff = HeaderValue::from_static("nosniff");
        response
            .headers_mut()
            .insert(header::X_CONTENT_TYPE_OPTIONS, nosniff);
        response
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Rejection {
    #[error("{0}")]
    Unusable(String),
    /// The same words for every cause.
    #[error("the request could not be verified")]
    Unauthorized(Cause),
    #[error("this address may not post to this source")]
    Forbidden,
    #[error("no such source; webhooks go to /webhook/<source>")]
    NotFound,
    #[error("webhooks are sent with POST")]
    WrongMethod,
    #[error("the body arrived too slowly, or not in full")]
    TooSlow,
    #[error("the body is larger than this gateway accepts")]
    TooLarge,
    #[error("the content encoding must be gzip or none")]
    UnknownEncoding,
    #[error("too many large requests are under way; send it again later")]
    Overloaded,
    #[error("the event could not be stored; send it again later")]
    NotStored,
    #[error(
        "the embedded broker of `hook dev` holds 4 MiB in each partition, and has no room for this event; use Kafka or, if the event is smaller than that, start afresh with `hook dev --reset`"
    )]
    EmbeddedFull,
}

impl From<Cause> for Rejection {
    fn from(cause: Cause) -> Self {
        Self::Unauthorized(cause)
    }
}

impl Rejection {
    /// The status, and the code that stands in the reply and in the metric's label.
    pub fn classify(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Unusable(_) => (StatusCode::BAD_REQUEST, "bad_request"),
            Self::Unauthorized(_) => (StatusCode::UNAUTHORIZED, "unauthorized"),
            Self::Forbidden => (StatusCode::FORBIDDEN, "forbidden"),
            Self::NotFound => (StatusCode::NOT_FOUND, "not_found"),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed"),
            Self::TooSlow => (StatusCode::REQUEST_TIMEOUT, "too_slow"),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::UnknownEncoding => (StatusCode::UNSUPPORTED_MEDIA_TYPE, "unknown_encoding"),
            Self::Overloaded => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
            Self::NotStored | Self::EmbeddedFull => (StatusCode::SERVICE_UNAVAILABLE, "not_stored"),
        }
    }

    pub fn response(&self) -> Response {
        let (status, code) = self.classify();
        let mut response = json(
            status,
            HeaderMap::new(),
            serde_json::json!({"error": code, "message": self.to_string()}).to_string(),
        );
        let extra = match status {
            StatusCode::SERVICE_UNAVAILABLE => {
                Some((header::RETRY_AFTER, HeaderValue::from_static("30")))
            }
            StatusCode::METHOD_NOT_ALLOWED => {
                Some((header::ALLOW, HeaderValue::from_static("POST")))
            }
            _ => None,
        };
        response.headers_mut().extend(extra);
        response
    }
}

/// `status` is `accepted` or `duplicate`.
pub(crate) fn stored(status: &str, ids: &[EventId], headers: HeaderMap) -> Response {
    // Exact, or the body would need a second allocation.
    let mut body = String::with_capacity(21 + status.len() + 39 * ids.len() - ids.len().min(1));
    body.extend([r#"{"status":""#, status, r#"","ids":["#]);
    for (index, id) in ids.iter().enumerate() {
        let separator = if index == 0 { "" } else { "," };
        write!(body, r#"{separator}"{id}""#).expect("a string takes any text");
    }
    body.push_str("]}");
    json(StatusCode::OK, headers, body)
}

fn json(status: StatusCode, headers: HeaderMap, body: String) -> Response {
    let mut response = Response::new(Body::from(body));
    *response.headers_mut() = headers;
    *response.status_mut() = status;
    response.headers_mut().insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/json"),
    );
    response
}
