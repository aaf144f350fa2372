//! Notion posts the future secret once. The request is signed with that very token, so it proves
//! nothing, and the token only goes to the operator.

use super::quirk::Quirk;
use crate::{Reply, Request};

const FIELD: &str = "verification_token";
const MAX_HANDSHAKE: usize = 512;

pub struct Notion;

impl Quirk for Notion {
    const NAME: &str = "notion";
    const DEFINITION: &str = include_str!("../../definitions/notion.toml");

    fn open_handshake(request: &Request<'_>) -> Option<Reply> {
        if request.body.len() > MAX_HANDSHAKE
            || memchr::memmem::find(request.body, FIELD.as_bytes()).is_none()
        {
            return None;
        }
        let members = request.unverified_payload().ok()?.json().members();
        let [(name, token)] = &members[..] else {
            return None;
        };
        let token = token.text().filter(|_| name == FIELD)?;
        // The operator will paste it, perhaps into a shell.
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        (!token.is_empty() && token.bytes().all(is_plain)).then(|| Reply {
            setup_token: Some(token.into()),
            ..Reply::empty()
        })
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use crate::{Draft, setup_tokens, testing::Harness};

    #[tokio::test]
    async fn passes_its_vectors() {
        crate::testing::check_vectors("notion").await;
    }

    #[tokio::test]
    async fn the_latest_tokens_are_kept_for_the_operator_and_never_adopted() {
        let harness = Harness::with_secret("notion", "secret");
        for number in 0..30 {
            let draft = Draft::json(format!(r#"{{"verification_token":"secret_{number}"}}"#));
            let answer = harness.post("/webhook/notion", &draft).await;
            assert_eq!((answer.status, &*answer.text), (200, ""));
        }
        let kept = setup_tokens::read(harness.setup_dir.path(), "notion").unwrap();
        assert_eq!((kept.len(), &*kept[0].token), (10, "secret_29"));
        let file = harness
            .setup_dir
            .path()
            .join("notion.json")
            .metadata()
            .unwrap();
        assert_eq!(file.permissions().mode() & 0o777, 0o600);

        let event = harness.sample("notion", "secret_29");
        assert_eq!(harness.post("/webhook/notion", &event).await.status, 401);
        let odd = Draft::json(r#"{"verification_token":"$(id)"}"#);
        assert_eq!(harness.post("/webhook/notion", &odd).await.status, 401);
        assert!(harness.gateway.sink.records.lock().is_empty());
    }
}
