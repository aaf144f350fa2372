//! Contentful: an HMAC-SHA256 of the method, the path, the headers that the request lists, and
//! the body.

use std::{collections::BTreeSet, time::Duration};

use relay_core::signatures::{Encoding, Key, decode_hex};
use serde_json::json;

use super::event_header;
use crate::{
    About, Cause, Confirmed, Draft, HeaderMap, Payload, Request, Secrets, SourceHandler, Timestamp,
    ValidationError, header_value, payload_token, unique_id,
};

const SIGNATURE: &str = "x-contentful-signature";
const LIST: &str = "x-contentful-signed-headers";
/// Milliseconds.
const TIMESTAMP: &str = "x-contentful-timestamp";
const TOPIC: &str = "x-contentful-topic";
const ID: &str = "x-contentful-idempotency-key";

pub struct Contentful;

/// What is signed before the body.
fn signed_head(method: &str, url: &str, headers: &HeaderMap) -> Result<String, Cause> {
    let list = header_value(headers, LIST)
        .unwrap_or_default()
        .to_ascii_lowercase();
    let names: BTreeSet<_> = list.split(',').map(str::trim).collect();
    if !names.contains(LIST) || !names.contains(TIMESTAMP) {
        return Err(Cause::missing(format!(
            "the {LIST} header, which lists itself and {TIMESTAMP},"
        )));
    }
    let pairs = names
        .iter()
        .filter_map(|name| Some(format!("{name}:{}", header_value(headers, *name)?)));
    let path = url.splitn(4, '/').nth(3).unwrap_or_default();
    Ok(format!(
        "{method}\n/{path}\n{}\n",
        pairs.collect::<Vec<_>>().join(";")
    ))
}

impl SourceHandler for Contentful {
    fn source_name(&self) -> &str {
        "contentful"
    }

    fn validate_request(
        &self,
        secrets: &Secrets,
        request: &Request<'_>,
    ) -> Result<(), ValidationError> {
        let signature = decode_hex(request.required_header(SIGNATURE)?);
        let head = signed_head(request.method.as_str(), &request.url(), request.headers)?;
        secrets.verify(&[head.as_bytes(), request.body], signature.as_slice())?;
        let millis = request.required_header(TIMESTAMP)?.parse().ok();
        let signed_at = millis.and_then(|millis| Timestamp::from_millisecond(millis).ok());
        Ok(request.check_timestamp(
            signed_at.ok_or(Cause::missing("the x-contentful-timestamp header"))?,
        )?)
    }

    fn event_type(&self, headers: &HeaderMap, _: &Payload) -> Result<String, ValidationError> {
        Ok(event_header(headers, TOPIC)?.into())
    }

    fn dedup_key(&self, headers: &HeaderMap, _: &Payload) -> Result<String, ValidationError> {
        Ok(header_value(headers, ID).map_or_else(unique_id, str::to_owned))
    }

    fn cooldown_key(&self, payload: &Payload) -> Option<String> {
        // An entry keeps its id in every environment.
        let environment = payload_token(payload, "sys.environment.sys.id").unwrap_or_default();
        Some(relay_core::keys::join([
            environment,
            payload_token(payload, "sys.id")?,
        ]))
    }

    fn descriptive_headers(&self) -> Vec<&str> {
        vec![TOPIC, ID, "x-contentful-webhook-name"]
    }

    fn tolerance(&self) -> Option<Duration> {
        Some(Duration::from_secs(30))
    }

    fn about(&self) -> About {
        About {
            title: "Contentful".into(),
            secret: "the space's signing secret, of 64 characters".into(),
            setup: "Enable request verification, choose POST, and give the URL no query. Its path is signed.".into(),
            scheme: format!("hmac-sha256 of the method, path, listed headers and body in `{SIGNATURE}: <hex>`"),
            event_type: format!("the `{TOPIC}` header"),
            event_id: format!("the `{ID}` header"),
            confirmed: Some(Confirmed::Sdk),
        }
    }

    fn sample(&self, _: Timestamp) -> Draft {
        let body = json!({"sys": {"type": "Entry", "id": "example-entry"}, "fields": {"title": {"en-US": "Sample"}}});
        Draft {
            event: Some("ContentManagement.Entry.publish".to_owned()),
            ..Draft::json(body.to_string())
        }
    }

    fn sign(&self, secret: &str, draft: &mut Draft, now: Timestamp) -> Result<(), String> {
        draft.name_event_in(TOPIC)?;
        draft.default_header(ID, &unique_id())?;
        draft.default_header(TIMESTAMP, &now.as_millisecond().to_string())?;
        draft.default_header(LIST, &[ID, LIST, TIMESTAMP, TOPIC].join(","))?;
        let head =
            signed_head("POST", &draft.url, &draft.headers).map_err(|cause| cause.to_string())?;
        let signature = Key::hmac_sha256(secret.as_bytes()).sign(&[head.as_bytes(), &draft.body]);
        draft.default_header(SIGNATURE, &Encoding::Hex.encode(&signature))
    }
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn passes_its_vectors() {
        crate::testing::check_vectors("contentful").await;
    }
}
