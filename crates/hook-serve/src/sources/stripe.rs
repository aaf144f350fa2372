//! Stripe: `Stripe-Signature: t=<seconds>,v1=<hex>,…`, an HMAC-SHA256 of `<t>.<body>`.

use std::time::Duration;

use jiff::Timestamp;
use relay_core::signatures::{Verifier, compute_hmac_sha256_hex, decode_hex};
use serde_json::json;
use uuid::Uuid;

use super::first_token;
use crate::{
    About, Cause, Confirmed, Draft, HeaderMap, Payload, Request, Secrets, SourceHandler,
    ValidationError, required_token,
};

const SIGNATURE: &str = "stripe-signature";

pub struct Stripe;

impl SourceHandler for Stripe {
    fn source_name(&self) -> &str {
        "stripe"
    }

    fn validate_request(
        &self,
        secrets: &Secrets,
        request: &Request<'_>,
    ) -> Result<(), ValidationError> {
        let header = request.required_header(SIGNATURE)?;
        let values = |prefix| {
            header
                .split(',')
                .filter_map(move |entry| entry.trim().strip_prefix(prefix))
        };
        let no_time = || Cause::missing("t= in the stripe-signature header");
        let seconds = values("t=").next().ok_or_else(no_time)?;
        let signatures: Vec<_> = values("v1=").filter_map(decode_hex).collect();
        secrets.verify(&[seconds.as_bytes(), b".", request.body], &signatures)?;
        let signed_at = seconds
            .parse()
            .ok()
            .and_then(|seconds| Timestamp::from_second(seconds).ok());
        Ok(request.check_timestamp(signed_at.ok_or_else(no_time)?)?)
    }

    fn event_type(&self, _: &HeaderMap, payload: &Payload) -> Result<String, ValidationError> {
        Ok(required_token(payload, "type")?.into())
    }

    fn dedup_key(&self, _: &HeaderMap, payload: &Payload) -> Result<String, ValidationError> {
        Ok(required_token(payload, "id")?.into())
    }

    fn cooldown_key(&self, payload: &Payload) -> Option<String> {
        // Thin events point at their object instead of holding it.
        first_token(payload, &["data.object.id", "related_object.id"]).map(String::from)
    }

    /// Each retry is signed afresh.
    fn tolerance(&self) -> Option<Duration> {
        Some(Duration::from_mins(5))
    }

    /// The key is the whole text, prefix included.
    fn keys(&self, secret: &str) -> Result<Vec<Verifier>, String> {
        super::prefixed_keys(secret, "whsec_")
    }

    fn about(&self) -> About {
        About {
            title: "Stripe".into(),
            secret: "the endpoint's signing secret, `whsec_…`".into(),
            setup: "Test mode, live mode and the Stripe CLI each have their own secret.".into(),
            scheme: "hmac-sha256 of `{timestamp}.{body}` in `stripe-signature: v1=<hex>`".into(),
            event_type: "`type`".into(),
            event_id: "`id`".into(),
            confirmed: Some(Confirmed::Sdk),
        }
    }

    fn sample(&self, now: Timestamp) -> Draft {
        let body = json!({
            "id": format!("evt_{}", Uuid::new_v4().simple()),
            "object": "event",
            "type": "payment_intent.succeeded",
            "created": now.as_second(),
            "data": {"object": {"id": "pi_example", "object": "payment_intent", "amount": 1250}},
        });
        Draft::json(body.to_string())
    }

    fn sign(&self, secret: &str, draft: &mut Draft, now: Timestamp) -> Result<(), String> {
        let seconds = now.as_second();
        let signed = [format!("{seconds}.").as_bytes(), &draft.body].concat();
        let signature = compute_hmac_sha256_hex(secret.as_bytes(), &signed);
        draft.default_header(SIGNATURE, &format!("t={seconds},v1={signature}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Harness, check_vectors, entity_of};

    #[tokio::test]
    async fn passes_its_vectors() {
        check_vectors("stripe").await;
    }

    #[test]
    fn the_entity_is_the_object_of_full_and_thin_events() {
        assert_eq!(
            entity_of(&Stripe, r#"{"data":{"object":{"id":"pi_1"}}}"#).unwrap(),
            "pi_1"
        );
        assert_eq!(
            entity_of(&Stripe, r#"{"related_object":{"id":"mtr_1"}}"#).unwrap(),
            "mtr_1"
        );
    }

    #[test]
    fn a_bare_prefix_is_no_secret() {
        assert!(Secrets::default().add(&Stripe, "whsec_").is_err());
    }

    #[tokio::test]
    async fn absurd_timestamps_are_refused_though_signed() {
        let harness = Harness::with_secret("stripe", "whsec_a");
        for seconds in [
            "9".repeat(30),
            i64::MAX.to_string(),
            i64::MIN.to_string(),
            "-1".to_owned(),
        ] {
            let mut draft = Stripe.sample(harness.now);
            let signature = compute_hmac_sha256_hex(
                b"whsec_a",
                &[seconds.as_bytes(), b".", &draft.body].concat(),
            );
            draft
                .default_header(SIGNATURE, &format!("t={seconds},v1={signature}"))
                .unwrap();
            assert_eq!(
                harness.post("/webhook/stripe", &draft).await.status,
                401,
                "{seconds}"
            );
        }
    }
}
