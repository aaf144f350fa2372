//! Mailgun: the body holds an HMAC-SHA256 of a time and a token. The event is not signed.
//!
//! So the three together would pass with any event. They are never stored, and this process
//! remembers which event each came with.

use std::{borrow::Cow, sync::OnceLock, time::Duration};

use memchr::memmem;
use quick_cache::sync::Cache;
use relay_core::{
    json::Json,
    keys::{self, EventId},
    signatures::{compute_hmac_sha256_hex, decode_hex},
};
use serde_json::json;

use crate::{
    About, Cause, Confirmed, Draft, HeaderMap, Payload, Request, Secrets, SourceHandler, Timestamp,
    ValidationError, payload_token, required_token, unique_id,
};

const EVENT: &str = "event-data";
const REMEMBERED_TOKENS: usize = 200_000;
/// Mailgun's have 50 characters. A short one could not be blanked without harm to the event.
const MIN_TOKEN: usize = 16;

#[derive(Default)]
pub struct Mailgun {
    /// From the hash of a signed text to the hash of its event's key.
    seen: OnceLock<Cache<EventId, EventId>>,
}

struct Credential<'a> {
    timestamp: Cow<'a, str>,
    token: Cow<'a, str>,
    /// A subaccount's events are also signed with its parent's key.
    signatures: Vec<Cow<'a, str>>,
}

impl<'a> Credential<'a> {
    /// An event has it in a block. An inbound message is a form, with it among the fields.
    fn of(payload: &'a Payload) -> Option<Self> {
        let block = Self::block(payload).map(Json::members);
        if block.is_none() && (payload.original().is_none() || payload.get(EVENT).is_some()) {
            return None;
        }
        let field = |name| match &block {
            Some(block) => block.get(name)?.token(),
            None => payload_token(payload, name),
        };
        let signatures = ["signature", "parent-signature"]
            .into_iter()
            .filter_map(field);
        Some(Self {
            timestamp: field("timestamp")?,
            token: field("token").filter(|token| token.len() >= MIN_TOKEN)?,
            signatures: signatures.filter(|hex| hex.len() == 64).collect(),
        })
    }

    fn block(payload: &'a Payload) -> Option<Json<'a>> {
        payload.get("signature").filter(|block| block.is_object())
    }
}

/// Whether every reader finds the same credential and event in it.
fn is_unambiguous(payload: &Payload) -> bool {
    Credential::block(payload).is_none_or(|block| {
        let objects = [payload.json(), block].into_iter();
        (objects.chain(payload.get(EVENT))).all(|object| object.unambiguous_members().is_some())
    })
}

/// `None` if nothing in the event tells it from another.
fn event_key(payload: &Payload) -> Option<String> {
    let field = |path| payload_token(payload, path);
    if payload.get(EVENT).is_some() {
        // An id is only unique within its day.
        return Some(keys::join([
            field("event-data.id")?,
            field("event-data.timestamp")?,
        ]));
    }
    // The message's author chooses its id, and some reuse theirs.
    Some(keys::join(
        [field("Message-Id")?, field("recipient")?]
            .into_iter()
            .chain(field("Date")),
    ))
}

impl SourceHandler for Mailgun {
    fn source_name(&self) -> &str {
        "mailgun"
    }

    fn validate_request(
        &self,
        secrets: &Secrets,
        request: &Request<'_>,
    ) -> Result<(), ValidationError> {
        let malformed = || Cause::missing("the timestamp, token or signature in the body");
        let payload = request.unverified_payload()?;
        if !is_unambiguous(payload) {
            return Err(malformed().into());
        }
        let Credential {
            timestamp,
            token,
            signatures,
        } = Credential::of(payload).ok_or_else(malformed)?;
        let signed = [&*timestamp, &token].concat();
        let signatures: Vec<_> = signatures
            .iter()
            .filter_map(|hex| decode_hex(hex))
            .collect();
        secrets.verify(&[signed.as_bytes()], &signatures)?;
        let signed_at = timestamp
            .parse()
            .ok()
            .and_then(|seconds| Timestamp::from_second(seconds).ok());
        request.check_timestamp(signed_at.ok_or_else(malformed)?)?;

        // Another body with the same key is a duplicate, and goes no further than the relay.
        let event = EventId::of(
            &event_key(payload)
                .unwrap_or_else(|| keys::sha256_hex(payload.json().raw().as_bytes())),
        );
        let seen = self.seen.get_or_init(|| Cache::new(REMEMBERED_TOKENS));
        let first = seen.get_or_insert_with(&EventId::of(&signed), || Ok::<_, Cause>(event))?;
        if first != event {
            return Err(Cause::Replayed.into());
        }
        Ok(())
    }

    fn event_type(&self, _: &HeaderMap, payload: &Payload) -> Result<String, ValidationError> {
        match payload.get(EVENT) {
            Some(_) => Ok(required_token(payload, "event-data.event")?.into()),
            None => Ok("inbound".to_owned()),
        }
    }

    fn dedup_key(&self, _: &HeaderMap, payload: &Payload) -> Result<String, ValidationError> {
        Ok(event_key(payload).unwrap_or_else(unique_id))
    }

    fn cooldown_key(&self, payload: &Payload) -> Option<String> {
        let message = payload_token(payload, "event-data.message.headers.message-id")?;
        Some(keys::join([
            message,
            payload_token(payload, "event-data.recipient")?,
        ]))
    }

    fn tolerance(&self) -> Option<Duration> {
        // Retries last eight hours, and may keep the first signature.
        Some(Duration::from_hours(9))
    }

    /// The values are plain letters and digits, so they read the same in JSON and in any form.
    fn redact(&self, request: &Request<'_>) -> Option<Vec<u8>> {
        let Credential {
            token, signatures, ..
        } = Credential::of(request.payload().ok()?)?;
        let without = |body: Vec<u8>, value: &Cow<'_, str>| {
            let (mut rest, mut from) = (Vec::with_capacity(body.len()), 0);
            for at in memmem::find_iter(&body, value.as_bytes()) {
                rest.extend_from_slice(&body[from..at]);
                from = at + value.len();
            }
            rest.extend_from_slice(&body[from..]);
            rest
        };
        Some(
            signatures
                .iter()
                .chain([&token])
                .fold(request.body.to_vec(), without),
        )
    }

    fn about(&self) -> About {
        About {
            title: "Mailgun".into(),
            secret: "the HTTP webhook signing key, not the API key".into(),
            setup: "One URL serves events and inbound routes. Mailgun does not sign the event, so hook blanks the token and signature in all that it stores, and refuses a known token that comes with another event. Each process remembers up to 200,000 tokens, until it stops.".into(),
            scheme: "hmac-sha256 of a time and a token, in the body; the event is not signed".into(),
            event_type: "`event-data.event`, or `inbound`".into(),
            event_id: "`event-data.id` and its `timestamp`; or `Message-Id`, `recipient` and `Date`".into(),
            confirmed: Some(Confirmed::Sdk),
        }
    }

    fn sample(&self, now: Timestamp) -> Draft {
        let event = json!({
            "id": format!("example-{}", unique_id()),
            "event": "delivered",
            "timestamp": now.as_second(),
            "recipient": "user@example.com",
            "message": {"headers": {"message-id": "7@mail.example.com"}},
        });
        Draft::json(json!({"signature": {}, EVENT: event}).to_string())
    }

    fn sign(&self, secret: &str, draft: &mut Draft, now: Timestamp) -> Result<(), String> {
        let (timestamp, token) = (now.as_second().to_string(), unique_id().replace('-', ""));
        let signature =
            compute_hmac_sha256_hex(secret.as_bytes(), format!("{timestamp}{token}").as_bytes());
        if relay_core::payload::form::url_encoded_fields(&draft.headers, &draft.body).is_some() {
            // A captured form has a credential already, and a repeated field is none.
            let is_kept = |pair: &&[u8]| {
                !form_urlencoded::parse(pair)
                    .any(|(name, _)| ["timestamp", "token", "signature"].contains(&&*name))
            };
            let pairs = draft.body.split(|byte| *byte == b'&');
            draft.body = Vec::from_iter(pairs.filter(is_kept)).join(&b'&');
            draft.body.extend(
                format!("&timestamp={timestamp}&token={token}&signature={signature}").bytes(),
            );
            return Ok(());
        }
        let block = json!({"timestamp": timestamp, "token": token, "signature": signature});
        draft.replace_field("signature", &block.to_string());
        match memmem::find(&draft.body, token.as_bytes()) {
            Some(_) => Ok(()),
            None => Err(
                "the body must be JSON with a `signature` field to replace, or a form sent with -H 'content-type: application/x-www-form-urlencoded'".to_owned(),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use relay_core::signatures::Encoding;

    use super::*;
    use crate::testing::{Harness, check_vectors, form, replaced};

    const PATH: &str = "/webhook/mailgun";

    #[tokio::test]
    async fn passes_its_vectors() {
        check_vectors("mailgun").await;
    }

    #[tokio::test]
    async fn a_captured_form_can_be_signed_again() {
        let harness = Harness::with_secret("mailgun", "secret");
        let captured = harness.signed("mailgun", "old secret", form("recipient=a%40b.example"));
        let draft = harness.signed("mailgun", "secret", captured);
        assert_eq!(harness.post(PATH, &draft).await.status, 200);
        assert_eq!(
            harness.envelopes("mailgun")[0]["data"]["recipient"],
            "a@b.example"
        );
    }

    #[tokio::test]
    async fn a_token_is_good_for_one_event() {
        let harness = Harness::with_secret("mailgun", "secret");
        let draft = harness.sample("mailgun", "secret");
        assert_eq!(
            harness.post(PATH, &draft).await.json()["status"],
            "accepted"
        );
        assert_eq!(
            harness.post(PATH, &draft).await.json()["status"],
            "duplicate"
        );
        let forgeries = [
            replaced(&draft, "example-", "other-"),
            replaced(
                &draft,
                r#""signature":{"#,
                r#""event-data":{"id":"x"},"signature":{"#,
            ),
            replaced(&draft, r#""token":"#, r#""Token":"x","token":"#),
            replaced(&draft, r#""token":"#, r#""token""#),
        ];
        for (number, forged) in forgeries.iter().enumerate() {
            assert_eq!(harness.post(PATH, forged).await.status, 401, "{number}");
        }
        assert_eq!(harness.gateway.sink.records.lock().len(), 1);
    }

    #[tokio::test]
    async fn the_credential_is_stored_nowhere() {
        let token = "0123456789abcdef0123456789abcdef";
        let signature = compute_hmac_sha256_hex(b"secret", format!("1800000000{token}").as_bytes());
        let fields = [
            ("timestamp", "1800000000"),
            ("token", token),
            ("signature", &signature),
            ("subject", "Hello"),
        ];
        let block = json!({"timestamp": 1_800_000_000, "token": token, "signature": signature});
        let parts = fields.map(|(name, value)| {
            format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
        });
        let mut multipart = Draft::json(parts.concat() + "--b--\r\n");
        multipart.headers.insert(
            "content-type",
            "multipart/form-data; boundary=b".parse().unwrap(),
        );
        let event = |event| Draft::json(json!({"signature": block, EVENT: event}).to_string());
        let requests = [
            (
                "mailgun",
                event(json!({"event": "opened", "subject": "Hello"})),
            ),
            ("dlq", event(json!({"subject": "Hello"}))),
            (
                "mailgun",
                form(
                    &fields
                        .map(|(name, value)| format!("{name}={value}"))
                        .join("&"),
                ),
            ),
            ("mailgun", multipart),
        ];
        for (topic, draft) in requests {
            let harness = Harness::with_secret("mailgun", "secret");
            harness.post(PATH, &draft).await;
            let value = harness.stored(topic).remove(0).value.unwrap();
            let stored: serde_json::Value = serde_json::from_slice(&value).unwrap();
            let original = stored["body_base64"]
                .as_str()
                .map(|text| Encoding::Base64.decode(text).unwrap());
            for bytes in original.into_iter().chain([value.to_vec()]) {
                let text = String::from_utf8(bytes).unwrap();
                assert!(
                    text.contains("Hello") && !text.contains(token) && !text.contains(&signature),
                    "{text}"
                );
            }
        }
    }
}
