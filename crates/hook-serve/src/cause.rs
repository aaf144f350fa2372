//! Why a request failed verification. For the operator, never for the sender.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// It holds no secret and no signature. Handlers give the causes up to `Mismatch`, and
/// diagnosis refines that one into the rest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "cause", rename_all = "snake_case")]
pub enum Cause {
    #[error("no secret is set")]
    NoSecret,
    /// Names a header or field of the scheme.
    #[error("{what} is missing or malformed")]
    Missing { what: Cow<'static, str> },
    #[error("the signature is right, but its timestamp is {seconds} s too old")]
    Stale { seconds: u64 },
    #[error(
        "the signature is right, but its timestamp is {seconds} s ahead of this machine's clock"
    )]
    Future { seconds: u64 },
    #[error("the signature is right, but it has already come with another event")]
    Replayed,
    #[error("the signature does not match the secret")]
    Mismatch,
    #[error("the signature matches if the secret loses its quotes or outer whitespace")]
    PaddedSecret,
    #[error("the signature matches the secret of the source {other}")]
    OtherSource { other: String },
    /// The URLs have their queries left out.
    #[error(
        "the signature is for {signed}, but hook took the URL to be {assumed}; public_url and the URL at the provider must agree"
    )]
    OtherUrl { signed: String, assumed: String },
    #[error(
        "the signature does not match the secret, and there was no time to look for the reason; `hook verify` can"
    )]
    Undiagnosed,
}

impl Cause {
    pub fn missing(what: impl Into<Cow<'static, str>>) -> Self {
        Self::Missing { what: what.into() }
    }

    /// The metric's label, which is also `cause` in the serialized form.
    pub fn label(&self) -> &'static str {
        match self {
            Self::NoSecret => "no_secret",
            Self::Missing { .. } => "missing",
            Self::Stale { .. } => "stale",
            Self::Future { .. } => "future",
            Self::Replayed => "replayed",
            Self::Mismatch => "mismatch",
            Self::PaddedSecret => "padded_secret",
            Self::OtherSource { .. } => "other_source",
            Self::OtherUrl { .. } => "other_url",
            Self::Undiagnosed => "undiagnosed",
        }
    }
}
