//! GitHub: `X-Hub-Signature-256` holds an HMAC-SHA256 of the body. GitHub never retries.

use jiff::Timestamp;
use relay_core::signatures::{compute_hmac_sha256_hex, parse_github_signature};
use serde_json::json;
use uuid::Uuid;

use super::{event_header, first_token};
use crate::{
    About, Confirmed, Draft, HeaderMap, Payload, Request, Secrets, SourceHandler, ValidationError,
    payload_token,
};

pub(super) const SIGNATURE: &str = "x-hub-signature-256";
const EVENT: &str = "x-github-event";
/// A manual redelivery repeats it.
const DELIVERY: &str = "x-github-delivery";

pub struct GitHub;

pub(super) fn verify_body(secrets: &Secrets, request: &Request<'_>) -> Result<(), ValidationError> {
    let signature = parse_github_signature(request.required_header(SIGNATURE)?);
    Ok(secrets.verify(&[request.body], signature.as_slice())?)
}

pub(super) fn sign_body(secret: &str, draft: &mut Draft) -> Result<(), String> {
    let signature = compute_hmac_sha256_hex(secret.as_bytes(), &draft.body);
    draft.default_header(SIGNATURE, &format!("sha256={signature}"))
}

impl SourceHandler for GitHub {
    fn source_name(&self) -> &str {
        "github"
    }

    fn validate_request(
        &self,
        secrets: &Secrets,
        request: &Request<'_>,
    ) -> Result<(), ValidationError> {
        verify_body(secrets, request)
    }

    fn event_type(
        &self,
        headers: &HeaderMap,
        payload: &Payload,
    ) -> Result<String, ValidationError> {
        let event = event_header(headers, EVENT)?;
        Ok(match payload_token(payload, "action") {
            Some(action) => [event, ".", &action].concat(),
            None => event.to_owned(),
        })
    }

    fn dedup_key(&self, headers: &HeaderMap, _: &Payload) -> Result<String, ValidationError> {
        Ok(event_header(headers, DELIVERY)?.into())
    }

    fn cooldown_key(&self, payload: &Payload) -> Option<String> {
        // Issues and pull requests are numbered from one sequence.
        let subject = first_token(payload, &["pull_request.number", "issue.number", "ref"])?;
        Some([&payload_token(payload, "repository.id")?, "-", &subject].concat())
    }

    fn descriptive_headers(&self) -> Vec<&str> {
        vec![
            EVENT,
            DELIVERY,
            "x-github-hook-id",
            "x-github-hook-installation-target-id",
            "x-github-hook-installation-target-type",
            "x-github-enterprise-host",
        ]
    }

    fn about(&self) -> About {
        About {
            title: "GitHub".into(),
            secret: "the webhook's secret, which you choose".into(),
            setup: "JSON and form both work. GitHub never retries by itself.".into(),
            scheme: "hmac-sha256 of `{body}` in `x-hub-signature-256: sha256=<hex>`".into(),
            event_type: "the `x-github-event` header, and `action`".into(),
            event_id: "the `x-github-delivery` header".into(),
            confirmed: Some(Confirmed::Sdk),
        }
    }

    fn sample(&self, _: Timestamp) -> Draft {
        let body = json!({
            "action": "opened",
            "number": 7,
            "pull_request": {"id": 5007, "number": 7, "title": "Add a health check"},
            "repository": {"id": 42, "full_name": "example/project"},
        });
        Draft {
            event: Some("pull_request".to_owned()),
            ..Draft::json(body.to_string())
        }
    }

    fn sign(&self, secret: &str, draft: &mut Draft, _: Timestamp) -> Result<(), String> {
        draft.name_event_in(EVENT)?;
        draft.default_header(DELIVERY, &Uuid::new_v4().to_string())?;
        sign_body(secret, draft)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{check_vectors, entity_of};

    #[tokio::test]
    async fn passes_its_vectors() {
        check_vectors("github").await;
    }

    #[test]
    fn the_entity_is_the_pull_request_issue_or_branch() {
        let entity = |json| entity_of(&GitHub, json);
        assert_eq!(
            entity(r#"{"repository":{"id":1},"pull_request":{"number":7}}"#).unwrap(),
            "1-7"
        );
        assert_eq!(
            entity(r#"{"repository":{"id":1},"issue":{"number":7}}"#).unwrap(),
            "1-7"
        );
        assert_eq!(
            entity(r#"{"repository":{"id":1},"ref":"refs/heads/a"}"#).unwrap(),
            "1-refs/heads/a"
        );
        assert_eq!(entity(r#"{"repository":{"id":1}}"#), None);
        assert_eq!(entity(r#"{"issue":{"number":7}}"#), None);
    }
}
