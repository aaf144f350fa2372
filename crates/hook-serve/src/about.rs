//! What a provider's handler tells the operator, in `hook sources` and `docs/providers.md`.

use serde::Serialize;

/// The texts are Markdown. Any may be empty.
#[derive(Clone, Debug, Default, Serialize)]
pub struct About {
    pub title: String,
    /// Which of the provider's values the secret variable holds.
    pub secret: String,
    /// What else to enter at the provider, and what to beware of.
    pub setup: String,
    /// How a request is verified.
    pub scheme: String,
    pub event_type: String,
    pub event_id: String,
    pub confirmed: Option<Confirmed>,
}

/// The best evidence that a scheme is as its handler has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Confirmed {
    Live,
    Sdk,
    Source,
    Docs,
    SecondHand,
}

impl Confirmed {
    pub const ALL: [Self; 5] = [
        Self::Live,
        Self::Sdk,
        Self::Source,
        Self::Docs,
        Self::SecondHand,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Sdk => "sdk",
            Self::Source => "source",
            Self::Docs => "docs",
            Self::SecondHand => "second-hand",
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Live => "requests from a running server were verified",
            Self::Sdk => "the provider's SDK was run on the test vectors",
            Self::Source => "the provider's own sending or example code was read",
            Self::Docs => "the provider's documentation was read",
            Self::SecondHand => "only others' quotations or reports were available",
        }
    }
}
