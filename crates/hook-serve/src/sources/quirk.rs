//! For a provider that a definition describes but for one habit.

use std::{borrow::Cow, time::Duration};

use relay_core::signatures::Verifier;

use crate::{
    About, Batch, Cause, Draft, HeaderMap, Payload, Reply, Request, Secrets, SourceHandler,
    Timestamp, ValidationError, definition::Definition,
};

/// Wherever a method gives `None`, the definition holds.
pub(super) trait Quirk: Send + Sync {
    const NAME: &str;
    const DEFINITION: &str;

    fn secret(secret: &str) -> Cow<'_, str> {
        secret.into()
    }

    /// What stands for `{body}`.
    fn signed_body(_headers: &HeaderMap, _body: &[u8]) -> Option<Vec<u8>> {
        None
    }

    /// What stands for `{url}`.
    fn signed_url(_url: &dyn Fn() -> String) -> Option<String> {
        None
    }

    fn open_handshake(_request: &Request<'_>) -> Option<Reply> {
        None
    }

    fn handshake(_secrets: &Secrets, _request: &Request<'_>) -> Option<Reply> {
        None
    }

    fn event_type(_payload: &Payload) -> Option<String> {
        None
    }
}

/// Its definition has no handshake or reply of its own.
pub(super) struct WithQuirk<Q>(Definition, std::marker::PhantomData<Q>);

impl<Q: Quirk> WithQuirk<Q> {
    pub fn new(_: Q) -> Self {
        Self(
            super::compile(Q::NAME, Q::DEFINITION),
            std::marker::PhantomData,
        )
    }
}

impl<Q: Quirk> SourceHandler for WithQuirk<Q> {
    fn source_name(&self) -> &str {
        Q::NAME
    }

    fn validate_request(
        &self,
        secrets: &Secrets,
        request: &Request<'_>,
    ) -> Result<(), ValidationError> {
        if let Some(body) = Q::signed_body(request.headers, request.body) {
            self.0.validate_request(secrets, &request.with_body(&body))
        } else if let Some(url) = Q::signed_url(&|| request.url()) {
            self.0.validate_request(secrets, &request.with_url(&url))
        } else {
            self.0.validate_request(secrets, request)
        }
    }

    fn event_type(
        &self,
        headers: &HeaderMap,
        payload: &Payload,
    ) -> Result<String, ValidationError> {
        Q::event_type(payload).map_or_else(|| self.0.event_type(headers, payload), Ok)
    }

    fn dedup_key(&self, headers: &HeaderMap, payload: &Payload) -> Result<String, ValidationError> {
        self.0.dedup_key(headers, payload)
    }

    fn cooldown_key(&self, payload: &Payload) -> Option<String> {
        self.0.cooldown_key(payload)
    }

    fn descriptive_headers(&self) -> Vec<&str> {
        self.0.descriptive_headers()
    }

    fn tolerance(&self) -> Option<Duration> {
        self.0.tolerance()
    }

    fn keys(&self, secret: &str) -> Result<Vec<Verifier>, String> {
        self.0.keys(&Q::secret(secret))
    }

    fn open_handshake(&self, _: &Secrets, request: &Request<'_>) -> Result<Option<Reply>, Cause> {
        Ok(Q::open_handshake(request))
    }

    fn handshake(&self, secrets: &Secrets, request: &Request<'_>) -> Option<Reply> {
        Q::handshake(secrets, request)
    }

    fn split<'a>(&self, payload: &'a Payload) -> Result<Option<Batch<'a>>, ValidationError> {
        self.0.split(payload)
    }

    fn about(&self) -> About {
        self.0.about()
    }

    fn sample(&self, now: Timestamp) -> Draft {
        self.0.sample(now)
    }

    fn sign(&self, secret: &str, draft: &mut Draft, now: Timestamp) -> Result<(), String> {
        let mut signed = draft.clone();
        signed.body = Q::signed_body(&draft.headers, &draft.body).unwrap_or(signed.body);
        signed.url = Q::signed_url(&|| draft.url.clone()).unwrap_or(signed.url);
        self.0.sign(&Q::secret(secret), &mut signed, now)?;
        draft.headers = signed.headers;
        Ok(())
    }
}
