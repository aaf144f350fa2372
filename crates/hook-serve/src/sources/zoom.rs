//! Zoom checks a URL by having a token signed. No definition can do that, on purpose: it is safe
//! only after verification, and for a text that could not be a request.

use relay_core::signatures::{Encoding, Verifier};
use serde_json::json;

use super::quirk::Quirk;
use crate::{Reply, Request, Secrets, payload_token};

pub struct Zoom;

impl Quirk for Zoom {
    const NAME: &str = "zoom";
    const DEFINITION: &str = include_str!("../../definitions/zoom.toml");

    fn handshake(secrets: &Secrets, request: &Request<'_>) -> Option<Reply> {
        let payload = request.payload().ok()?;
        payload_token(payload, "event").filter(|event| event == "endpoint.url_validation")?;
        // Zoom's signed texts start with `v0:`, and those of other schemes hold a JSON body.
        let token = payload_token(payload, "payload.plainToken")
            .filter(|token| !token.contains([':', '{']))?;
        // During a rotation, Zoom expects the key that it signed with.
        let timestamp = request.required_header("x-zm-request-timestamp").ok()?;
        let signature = request
            .required_header("x-zm-signature")
            .ok()?
            .get("v0=".len()..)?;
        let signature = Encoding::Hex.decode(signature);
        let signed = [b"v0:", timestamp.as_bytes(), b":", request.body];
        let Verifier::Hmac(key) = secrets
            .keys()
            .iter()
            .find(|key| key.verifies(&signed, signature.as_slice()))?
        else {
            return None;
        };
        let encrypted = Encoding::Hex.encode(&key.sign(&[token.as_bytes()]));
        Some(Reply::json(
            &json!({"plainToken": token, "encryptedToken": encrypted}),
        ))
    }
}

#[cfg(test)]
mod tests {
    use relay_core::signatures::compute_hmac_sha256_hex;

    use crate::{
        Draft,
        testing::{Harness, source},
    };

    #[tokio::test]
    async fn passes_its_vectors() {
        crate::testing::check_vectors("zoom").await;
    }

    #[tokio::test]
    async fn only_a_plain_token_is_signed_and_with_the_senders_own_key() {
        let harness = Harness::new([source("zoom", &["new", "old"])]);
        let ask = async |token: &str| {
            let body = serde_json::json!({"event": "endpoint.url_validation", "payload": {"plainToken": token}});
            let draft = harness.signed("zoom", "old", Draft::json(body.to_string()));
            harness.post("/webhook/zoom", &draft).await.json()["encryptedToken"].clone()
        };
        assert_eq!(ask("abc").await, compute_hmac_sha256_hex(b"old", b"abc"));
        assert!(ask("v0:1800000000:{}").await.is_null());
    }
}
