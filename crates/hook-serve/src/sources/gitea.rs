//! Gitea signs the JSON, so of a form it signs the decoded `payload` field.

use relay_core::payload::form::{self, Value};

use super::quirk::Quirk;
use crate::HeaderMap;

pub struct Gitea;

impl Quirk for Gitea {
    const NAME: &str = "gitea";
    const DEFINITION: &str = include_str!("../../definitions/gitea.toml");

    fn signed_body(headers: &HeaderMap, body: &[u8]) -> Option<Vec<u8>> {
        // With any other field, the whole body has to match, since nothing else would sign that.
        match &form::url_encoded_fields(headers, body)?[..] {
            [(name, Value::Text(json))] if name == "payload" => Some(json.as_bytes().to_vec()),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{Harness, form};

    #[tokio::test]
    async fn passes_its_vectors() {
        crate::testing::check_vectors("gitea").await;
    }

    #[tokio::test]
    async fn a_form_may_hold_nothing_beside_what_is_signed() {
        let harness = Harness::with_secret("gitea", "secret");
        let mut draft = harness.signed("gitea", "secret", form("payload=%7B%7D"));
        assert_eq!(harness.post("/webhook/gitea", &draft).await.status, 200);
        draft.body.extend(b"&payload=%7B%22a%22%3A1%7D");
        assert_eq!(harness.post("/webhook/gitea", &draft).await.status, 401);
    }
}
