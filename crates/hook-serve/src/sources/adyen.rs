//! Adyen: each item of a standard webhook signs eight of its own fields. Platform and
//! management webhooks sign the body instead.

use std::borrow::Cow;

use relay_core::{
    json::{Json, Members},
    keys,
    signatures::{Encoding, Key, Verifier},
};
use serde_json::json;

use super::first_token;
use crate::{
    About, Batch, Cause, Confirmed, Draft, HeaderMap, Payload, Reply, Request, Secrets,
    SourceHandler, Timestamp, ValidationError, header_value, required_token, unique_id,
};

const ITEMS: &str = "notificationItems";
const ITEM: &str = "NotificationRequestItem";
const ITEM_SIGNATURE: &str = "additionalData.hmacSignature";
const BODY_SIGNATURE: &str = "hmacsignature";

pub struct Adyen;

/// A field as it is signed. `None` if it has no such form.
fn field(value: Option<Json<'_>>) -> Option<Cow<'_, str>> {
    match value.filter(|value| value.raw() != "null") {
        None => Some("".into()),
        Some(value) if value.is_object() || value.is_array() => None,
        Some(value) => Some(value.text().unwrap_or(value.raw().into())),
    }
}

/// An item's signature and the text that it signs. `None` if a reader could find other values in
/// the item than those that are signed.
fn signed_item(wrapper: Json<'_>) -> Option<(Json<'_>, String)> {
    let item = wrapper.unambiguous_members()?.get(ITEM)?;
    let item = item.unambiguous_members()?;
    let amount = match item.get("amount") {
        Some(amount) => amount.unambiguous_members()?,
        None => Members::default(),
    };
    // Nothing is escaped, so with colons in two fields, text could move between them.
    let plain = |value| field(value).filter(|text| !text.contains(':'));
    let values = [
        plain(item.get("pspReference"))?,
        plain(item.get("originalReference"))?,
        plain(item.get("merchantAccountCode"))?,
        field(item.get("merchantReference"))?,
        plain(amount.get("value"))?,
        plain(amount.get("currency"))?,
        plain(item.get("eventCode"))?,
        plain(item.get("success"))?,
    ];
    Some((item.get(ITEM_SIGNATURE)?, values.join(":")))
}

fn key(secret: &str) -> Result<Key, String> {
    let bytes = Encoding::Hex
        .decode(secret)
        .filter(|bytes| !bytes.is_empty());
    Ok(Key::hmac_sha256(&bytes.ok_or("is not hex")?))
}

impl SourceHandler for Adyen {
    fn source_name(&self) -> &str {
        "adyen"
    }

    fn validate_request(
        &self,
        secrets: &Secrets,
        request: &Request<'_>,
    ) -> Result<(), ValidationError> {
        // An item's signature would also pass for a body that is the item's signed text.
        if let Some(signature) = header_value(request.headers, BODY_SIGNATURE)
            && request.body.trim_ascii_start().starts_with(b"{")
        {
            return Ok(secrets.verify(
                &[request.body],
                Encoding::Base64.decode(signature).as_slice(),
            )?);
        }
        let malformed = || {
            Cause::missing(
                "a signed item in notificationItems, with no field twice in any letter case,",
            )
        };
        let body = request.unverified_payload()?.json();
        let items = body.unambiguous_members().and_then(|body| body.get(ITEMS));
        let mut wrappers = items.ok_or_else(malformed)?.elements().peekable();
        wrappers.peek().ok_or_else(malformed)?;
        for wrapper in wrappers {
            let (signature, text) = signed_item(wrapper).ok_or_else(malformed)?;
            let signature = signature.token().ok_or_else(malformed)?;
            secrets.verify(
                &[text.as_bytes()],
                Encoding::Base64.decode(&signature).as_slice(),
            )?;
        }
        Ok(())
    }

    fn event_type(&self, _: &HeaderMap, payload: &Payload) -> Result<String, ValidationError> {
        let path = if payload.get("pspReference").is_some() {
            "eventCode"
        } else {
            "type"
        };
        Ok(required_token(payload, path)?.into())
    }

    fn dedup_key(&self, _: &HeaderMap, payload: &Payload) -> Result<String, ValidationError> {
        if payload.get("pspReference").is_none() {
            // Platform webhooks have no id, and only some hold a time.
            let hash = || keys::sha256_hex(payload.json().raw().as_bytes());
            return Ok(payload.get("timestamp").map_or_else(unique_id, |_| hash()));
        }
        // With `success`, so that a changed outcome is not lost.
        let success = field(payload.get("success")).unwrap_or_default();
        Ok(keys::join([
            required_token(payload, "pspReference")?,
            required_token(payload, "eventCode")?,
            success,
        ]))
    }

    fn cooldown_key(&self, payload: &Payload) -> Option<String> {
        first_token(payload, &["originalReference", "pspReference", "data.id"]).map(String::from)
    }

    fn keys(&self, secret: &str) -> Result<Vec<Verifier>, String> {
        Ok(vec![key(secret)?.into()])
    }

    fn split<'a>(&self, payload: &'a Payload) -> Result<Option<Batch<'a>>, ValidationError> {
        let Some(wrappers) = payload.get(ITEMS).filter(|items| items.is_array()) else {
            return Ok(None);
        };
        let mut batch = Batch::default();
        batch.set_context([("live", payload.get("live"))])?;
        batch.add(
            wrappers
                .elements()
                .map(|wrapper| wrapper.child(ITEM).unwrap_or(wrapper)),
        )?;
        Ok(Some(batch))
    }

    /// Older setups require it.
    fn success_reply(&self, _: &HeaderMap, _: &Payload) -> Option<Reply> {
        Some(Reply::text("[accepted]"))
    }

    fn about(&self) -> About {
        About {
            title: "Adyen".into(),
            secret: "the webhook's HMAC key, in hex".into(),
            setup: "Choose JSON. Of a standard webhook only the references, account, amount, event code and success are signed, so trust no other field.".into(),
            scheme: "hmac-sha256 of eight fields, in each item; or of the body, in `hmacsignature: <base64>`".into(),
            event_type: "`eventCode`, or a platform webhook's `type`".into(),
            event_id: "`pspReference`, `eventCode` and `success`; a platform webhook's hash, if it holds a time".into(),
            confirmed: Some(Confirmed::Sdk),
        }
    }

    fn sample(&self, now: Timestamp) -> Draft {
        let item = json!({
            "eventCode": "AUTHORISATION",
            "success": "true",
            "eventDate": now.to_string(),
            "pspReference": unique_id(),
            "merchantAccountCode": "ExampleShop",
            "merchantReference": "example-order",
            "amount": {"currency": "EUR", "value": 1250},
            "additionalData": {"hmacSignature": ""},
        });
        Draft::json(json!({"live": "false", ITEMS: [{ITEM: item}]}).to_string())
    }

    fn sign(&self, secret: &str, draft: &mut Draft, _: Timestamp) -> Result<(), String> {
        let key = key(secret)?;
        let sign = |text: &[u8]| Encoding::Base64.encode(&key.sign(&[text]));
        let body = draft.body.clone();
        let payload = Payload::from_json(&body[..])
            .ok()
            .filter(|payload| payload.original().is_none());
        let Some(wrappers) = payload.as_ref().and_then(|payload| payload.get(ITEMS)) else {
            return draft.default_header(BODY_SIGNATURE, &sign(&body));
        };
        // From the end, so that the earlier spans stay where they are.
        for wrapper in wrappers.elements().collect::<Vec<_>>().into_iter().rev() {
            let (old, text) = signed_item(wrapper).ok_or(
                "each item needs an additionalData.hmacSignature to replace, and no field twice in any letter case",
            )?;
            draft.body.splice(
                old.span_in(&body),
                json!(sign(text.as_bytes())).to_string().into_bytes(),
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Harness, check_vectors, replaced};

    #[tokio::test]
    async fn passes_its_vectors() {
        check_vectors("adyen").await;
    }

    #[tokio::test]
    async fn nothing_unsigned_can_pass_for_a_signed_field() {
        let harness = Harness::with_secret("adyen", "0a0b");
        let draft = replaced(&Adyen.sample(harness.now), "example-order", "a:b");
        let draft = harness.signed("adyen", "0a0b", draft);
        let moved = replaced(
            &replaced(&draft, "a:b", "b"),
            "ExampleShop",
            "ExampleShop:a",
        );
        let forgeries = [
            replaced(&draft, r#""value":1250"#, r#""value":1250,"value":1"#),
            replaced(
                &draft,
                r#""success":"true""#,
                r#""success":"true","\u0053uccess":"false""#,
            ),
            replaced(
                &draft,
                r#""success":"true""#,
                r#""success":"true","originalReference":["x"]"#,
            ),
            replaced(&draft, "}}]", r#"},"NotificationRequestItem":{}}]"#),
            replaced(&draft, "}}]", r#"}}],"notificationItems":[]"#),
            replaced(&draft, "}}]", "}},7]"),
            replaced(&draft, "}}]", "}}"),
            moved,
            Draft::json(r#"{"notificationItems":[]}"#),
        ];
        for (number, forged) in forgeries.iter().enumerate() {
            assert_eq!(
                harness.post("/webhook/adyen", forged).await.status,
                401,
                "{number}"
            );
        }
        assert!(harness.gateway.sink.records.lock().is_empty());
        assert_eq!(
            harness.post("/webhook/adyen", &draft).await.text,
            "[accepted]"
        );
    }
}
