//! The secrets of one source.

use std::{fmt, sync::Arc};

use relay_core::signatures::{Algorithm, Encoding, Verifier};

use crate::{Cause, SourceHandler};

/// The active keys of a source: those of its secret, and of the one being rotated out.
#[derive(Clone, Default)]
pub struct Secrets {
    keys: Vec<Verifier>,
    /// As they were set, for diagnosis.
    texts: Vec<Arc<str>>,
    verify_token: Option<Verifier>,
}

impl fmt::Debug for Secrets {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secrets(..)")
    }
}

impl Secrets {
    /// Adds the keys of one secret. The error says why it gives none.
    pub fn add(&mut self, handler: &dyn SourceHandler, secret: &str) -> Result<(), String> {
        let bare = unpadded(secret);
        if bare.is_empty() {
            return Err("is empty".to_owned());
        }
        let keys = handler
            .keys(secret)
            .map_err(|reason| match handler.keys(bare) {
                Ok(_) => "has quotes or whitespace around it".to_owned(),
                Err(_) => reason,
            })?;
        self.keys.extend(keys);
        self.texts.push(secret.into());
        Ok(())
    }

    /// The second secret of a provider that shows one in its handshake. A blank one is none.
    pub fn set_verify_token(&mut self, token: &str) {
        self.verify_token = (!token.trim().is_empty()).then(|| Verifier::token(token.as_bytes()));
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// The current secret's first.
    pub fn keys(&self) -> &[Verifier] {
        &self.keys
    }

    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> {
        self.texts.iter().map(|text| &**text)
    }

    /// Passes if any of `signatures` is any key's over the concatenation of `parts`.
    pub fn verify(&self, parts: &[&[u8]], signatures: &[Vec<u8>]) -> Result<(), Cause> {
        check(&self.keys, parts, signatures)
    }

    /// The same, for a handler whose keys are of several algorithms.
    pub fn verify_as(
        &self,
        algorithm: Algorithm,
        parts: &[&[u8]],
        signatures: &[Vec<u8>],
    ) -> Result<(), Cause> {
        let keys = self.keys.iter().filter(|key| key.algorithm() == algorithm);
        check(keys, parts, signatures)
    }

    pub fn check_verify_token(&self, token: &str) -> Result<(), Cause> {
        if self.verify_token.is_none() {
            return Err(Cause::missing("the source's VERIFY_TOKEN_ variable"));
        }
        check(&self.verify_token, &[], &[token.into()])
            .map_err(|_| Cause::missing("a verify token equal to the source's"))
    }
}

fn check<'a>(
    keys: impl IntoIterator<Item = &'a Verifier>,
    parts: &[&[u8]],
    signatures: &[Vec<u8>],
) -> Result<(), Cause> {
    let mut cause = Cause::NoSecret;
    for key in keys {
        if key.verifies(parts, signatures) {
            return Ok(());
        }
        cause = Cause::Mismatch;
    }
    Err(cause)
}

/// Without what a careless paste leaves around a secret.
pub(crate) fn unpadded(secret: &str) -> &str {
    secret.trim_matches(|c: char| c.is_whitespace() || "\"'`“”‘’\u{feff}\u{200b}".contains(c))
}

/// A made-up secret, for `hook dev`.
pub struct Generated {
    pub secret: String,
    /// What signs, if the secret is a public key.
    pub private_key: Option<String>,
}

impl Generated {
    /// 256 random bits in hex, which is also valid base64.
    pub fn random() -> Self {
        Self {
            secret: Encoding::Hex.encode(&rand::random::<[u8; 32]>()),
            private_key: None,
        }
    }
}
