//! Linear: `Linear-Signature` holds an HMAC-SHA256 of the body, and the body holds the time.

use std::time::Duration;

use jiff::Timestamp;
use relay_core::signatures::{Verifier, compute_hmac_sha256_hex, decode_hex};
use serde_json::json;
use uuid::Uuid;

use super::event_header;
use crate::{
    About, Cause, Confirmed, Draft, HeaderMap, Payload, Request, Secrets, SourceHandler,
    ValidationError, payload_token, required_token,
};

const SIGNATURE: &str = "linear-signature";
const DELIVERY: &str = "linear-delivery";
/// Milliseconds. The `Linear-Timestamp` header is not signed.
const TIMESTAMP: &str = "webhookTimestamp";

pub struct Linear;

impl SourceHandler for Linear {
    fn source_name(&self) -> &str {
        "linear"
    }

    fn validate_request(
        &self,
        secrets: &Secrets,
        request: &Request<'_>,
    ) -> Result<(), ValidationError> {
        let signature = decode_hex(request.required_header(SIGNATURE)?);
        secrets.verify(&[request.body], signature.as_slice())?;
        // A signed body that cannot be read goes on to become a dead letter.
        let Ok(payload) = request.payload() else {
            return Ok(());
        };
        let signed_at = payload_token(payload, TIMESTAMP)
            .and_then(|millis| Timestamp::from_millisecond(millis.parse().ok()?).ok())
            .ok_or(Cause::missing("the webhookTimestamp field"))?;
        Ok(request.check_timestamp(signed_at)?)
    }

    fn event_type(&self, _: &HeaderMap, payload: &Payload) -> Result<String, ValidationError> {
        let kind = required_token(payload, "type")?;
        Ok(match payload_token(payload, "action") {
            Some(action) => format!("{kind}.{action}"),
            None => kind.into_owned(),
        })
    }

    fn dedup_key(&self, headers: &HeaderMap, _: &Payload) -> Result<String, ValidationError> {
        Ok(event_header(headers, DELIVERY)?.into())
    }

    fn cooldown_key(&self, payload: &Payload) -> Option<String> {
        payload_token(payload, "data.id").map(String::from)
    }

    fn descriptive_headers(&self) -> Vec<&str> {
        vec!["linear-event", DELIVERY]
    }

    /// Retries are reported to keep the first timestamp, and the last comes after seven hours.
    fn tolerance(&self) -> Option<Duration> {
        Some(Duration::from_hours(8))
    }

    fn keys(&self, secret: &str) -> Result<Vec<Verifier>, String> {
        super::prefixed_keys(secret, "lin_wh_")
    }

    fn about(&self) -> About {
        About {
            title: "Linear".into(),
            secret: "the webhook's signing secret".into(),
            setup: String::new(),
            scheme: "hmac-sha256 of `{body}` in `linear-signature: <hex>`".into(),
            event_type: "`type` and `action`".into(),
            event_id: "the `linear-delivery` header".into(),
            confirmed: Some(Confirmed::Sdk),
        }
    }

    fn sample(&self, now: Timestamp) -> Draft {
        let body = json!({
            "action": "create",
            "type": "Issue",
            "data": {"id": Uuid::new_v4().to_string(), "identifier": "EX-7", "title": "Add a health check"},
            TIMESTAMP: now.as_millisecond(),
        });
        Draft::json(body.to_string())
    }

    fn sign(&self, secret: &str, draft: &mut Draft, now: Timestamp) -> Result<(), String> {
        draft.replace_field(TIMESTAMP, &now.as_millisecond().to_string());
        draft.default_header(DELIVERY, &Uuid::new_v4().to_string())?;
        draft.default_header(
            SIGNATURE,
            &compute_hmac_sha256_hex(secret.as_bytes(), &draft.body),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{check_vectors, entity_of};

    #[tokio::test]
    async fn passes_its_vectors() {
        check_vectors("linear").await;
    }

    #[test]
    fn the_entity_is_the_data_if_there_is_any() {
        assert_eq!(entity_of(&Linear, r#"{"data":{"id":"a"}}"#).unwrap(), "a");
        assert_eq!(entity_of(&Linear, r#"{"type":"OAuthApp"}"#), None);
    }

    #[tokio::test]
    async fn no_label_gets_a_stale_request_past_the_window() {
        let harness = crate::testing::Harness::with_secret("linear", "secret");
        for (name, value) in [
            ("content-encoding", "gzip"),
            ("content-type", "multipart/form-data"),
        ] {
            let mut draft = Linear.sample(Timestamp::UNIX_EPOCH);
            Linear
                .sign("secret", &mut draft, Timestamp::UNIX_EPOCH)
                .unwrap();
            draft.headers.insert(name, value.parse().unwrap());
            assert_eq!(harness.post("/webhook/linear", &draft).await.status, 401);
        }
    }
}
