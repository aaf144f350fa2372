//! Twilio: an HMAC of the URL and the sorted fields of the form. Any other body is signed
//! through its hash in the URL.

use relay_core::{
    keys,
    payload::form,
    signatures::{Algorithm, Encoding, Key, Verifier},
};

use super::first_token;
use crate::{
    About, Batch, Cause, Confirmed, Draft, HeaderMap, Payload, Reply, Request, Secrets,
    SourceHandler, Timestamp, ValidationError, diagnosis::without_port, header_value,
    payload_token, unique_id,
};

const SIGNATURE: &str = "x-twilio-signature";
const SETTINGS: &str = "x-twilio-webhooks-signature-settings";
/// A retry repeats it.
const IDEMPOTENCY: &str = "i-twilio-idempotency-token";
const BODY_HASH: &str = "bodySHA256";

pub struct Twilio;

/// What is signed after the URL, if the body is a form.
fn signed_fields(headers: &HeaderMap, body: &[u8]) -> Option<String> {
    let fields = form::url_encoded_fields(headers, body)?;
    let mut pairs: Vec<_> = fields
        .iter()
        .filter_map(|(name, value)| Some([&**name, value.text()?]))
        .collect();
    pairs.sort_unstable();
    pairs.dedup();
    Some(pairs.as_flattened().concat())
}

/// Twilio signs the URL with its port or without.
fn with_other_port(url: &str) -> Option<String> {
    let (scheme, rest) = url.split_once("://")?;
    let (authority, target) = rest.split_at(rest.find('/')?);
    let host = without_port(authority);
    let port = match scheme {
        _ if host != authority => "",
        "https" => ":443",
        _ => ":80",
    };
    Some(format!("{scheme}://{host}{port}{target}"))
}

fn algorithm(headers: &HeaderMap) -> Algorithm {
    match header_value(headers, SETTINGS) {
        Some(settings) if settings.contains("algorithm=HMAC_SHA256") => Algorithm::HmacSha256,
        _ => Algorithm::HmacSha1,
    }
}

impl SourceHandler for Twilio {
    fn source_name(&self) -> &str {
        "twilio"
    }

    fn validate_request(
        &self,
        secrets: &Secrets,
        request: &Request<'_>,
    ) -> Result<(), ValidationError> {
        let signature = Encoding::Base64.decode(request.required_header(SIGNATURE)?);
        let fields = match request.query(BODY_HASH) {
            Some(hash) if hash == keys::sha256_hex(request.body) => String::new(),
            Some(_) => return Err(Cause::missing("a body that has the URL's bodySHA256").into()),
            None => signed_fields(request.headers, request.body)
                .ok_or(Cause::missing("a form, or bodySHA256 in the URL,"))?,
        };
        let verify = |url: &str| {
            secrets.verify_as(
                algorithm(request.headers),
                &[url.as_bytes(), fields.as_bytes()],
                signature.as_slice(),
            )
        };
        let url = request.url();
        Ok(verify(&url).or_else(|cause| verify(&with_other_port(&url).ok_or(cause)?))?)
    }

    fn event_type(&self, _: &HeaderMap, payload: &Payload) -> Result<String, ValidationError> {
        let message = first_token(payload, &["MessageStatus", "SmsStatus"])
            .map(|status| format!("message.{status}"));
        let call = || payload_token(payload, "CallStatus").map(|status| format!("call.{status}"));
        let other = || {
            first_token(payload, &["type", "EventType"]).map_or("callback".to_owned(), String::from)
        };
        Ok(message.or_else(call).unwrap_or_else(other))
    }

    fn dedup_key(&self, headers: &HeaderMap, payload: &Payload) -> Result<String, ValidationError> {
        let message = first_token(payload, &["MessageSid", "SmsSid"])
            .zip(first_token(payload, &["MessageStatus", "SmsStatus"]));
        if let Some((sid, status)) = message {
            return Ok(keys::join([sid, status]));
        }
        if payload.get("specversion").is_some() {
            return Ok(keys::join([crate::required_token(payload, "id")?]));
        }
        // A call makes many requests in one status, such as one for each key that is pressed.
        let hash = keys::sha256_hex(payload.json().raw().as_bytes());
        Ok(header_value(headers, IDEMPOTENCY)
            .map_or_else(unique_id, |token| keys::join([token, &hash])))
    }

    fn cooldown_key(&self, payload: &Payload) -> Option<String> {
        first_token(payload, &["MessageSid", "CallSid"]).map(String::from)
    }

    fn descriptive_headers(&self) -> Vec<&str> {
        vec![IDEMPOTENCY]
    }

    fn keys(&self, secret: &str) -> Result<Vec<Verifier>, String> {
        Ok([Key::hmac_sha1, Key::hmac_sha256]
            .map(|key| key(secret.as_bytes()).into())
            .into())
    }

    /// Event Streams sends an array of CloudEvents.
    fn split<'a>(&self, payload: &'a Payload) -> Result<Option<Batch<'a>>, ValidationError> {
        let mut batch = Batch::default();
        batch.add(payload.json().elements())?;
        Ok(payload.json().is_array().then_some(batch))
    }

    /// Plain text would be sent to the person who wrote, and JSON logged as an error.
    fn success_reply(&self, _: &HeaderMap, payload: &Payload) -> Option<Reply> {
        payload
            .original()
            .map(|_| Reply::of_type("text/xml", "<Response/>"))
    }

    fn about(&self) -> About {
        About {
            title: "Twilio".into(),
            secret: "the account's auth token, or the secret of a shared key".into(),
            setup: "Choose POST. The URL is signed, so `public_url` must match what you enter. Add `#rc=2&rp=ct,rt,5xx` to it, or Twilio retries only failed connections. Forms are answered with empty TwiML, which ends an inbound call.".into(),
            scheme: format!("hmac-sha1 or hmac-sha256 of the URL and the form's fields in `{SIGNATURE}: <base64>`"),
            event_type: "`message.<status>`, `call.<status>`, or the event's own type".into(),
            event_id: format!("a message's sid and status; a CloudEvent's `id`; else the `{IDEMPOTENCY}` header and a hash"),
            confirmed: Some(Confirmed::Sdk),
        }
    }

    fn sample(&self, _: Timestamp) -> Draft {
        let sid = unique_id().replace('-', "");
        Draft::of_type(
            form::URL_ENCODED,
            format!(
                "MessageSid=SM{sid}&SmsStatus=received&From=%2B12025550101&To=%2B12025550100&Body=Sample+text"
            ),
        )
    }

    fn sign(&self, secret: &str, draft: &mut Draft, _: Timestamp) -> Result<(), String> {
        let fields = signed_fields(&draft.headers, &draft.body);
        if fields.is_none() {
            let mark = if draft.url.contains('?') { '&' } else { '?' };
            draft.url = format!(
                "{}{mark}{BODY_HASH}={}",
                draft.url,
                keys::sha256_hex(&draft.body)
            );
        }
        let key = match algorithm(&draft.headers) {
            Algorithm::HmacSha256 => Key::hmac_sha256(secret.as_bytes()),
            _ => Key::hmac_sha1(secret.as_bytes()),
        };
        let signature = key.sign(&[draft.url.as_bytes(), fields.unwrap_or_default().as_bytes()]);
        draft.default_header(SIGNATURE, &Encoding::Base64.encode(&signature))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Harness, check_vectors, form};

    #[tokio::test]
    async fn passes_its_vectors() {
        check_vectors("twilio").await;
    }

    #[tokio::test]
    async fn the_signature_of_a_bare_url_admits_no_json() {
        let harness = Harness::with_secret("twilio", "secret");
        let mut draft = harness.signed("twilio", "secret", form(""));
        assert_eq!(harness.post("/webhook/twilio", &draft).await.status, 200);
        draft.body = br#"{"type":"forged"}"#.into();
        assert_eq!(harness.post("/webhook/twilio", &draft).await.status, 401);
    }

    #[test]
    fn the_requests_of_one_call_are_distinct() {
        let payload =
            Payload::from_json(&br#"{"CallSid":"CA1","CallStatus":"in-progress"}"#[..]).unwrap();
        let key = || Twilio.dedup_key(&HeaderMap::new(), &payload).unwrap();
        assert_ne!(key(), key());
    }
}
