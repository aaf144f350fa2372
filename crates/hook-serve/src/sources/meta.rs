//! Meta (WhatsApp, Messenger, Facebook): signed as GitHub's are, in batches three levels deep.

use std::collections::HashMap;

use relay_core::{
    json::{Json, Members},
    keys,
};
use serde_json::json;

use super::{
    first_token,
    github::{SIGNATURE, sign_body, verify_body},
};
use crate::{
    About, Batch, Cause, Confirmed, Draft, HeaderMap, Method, Payload, Reply, Request, Secrets,
    SourceHandler, Timestamp, ValidationError, payload_token, required_token, unique_id,
};

/// WhatsApp's lists inside a change, and each name as JSON.
const LISTS: [(&str, &str); 3] = [
    ("messages", r#""messages""#),
    ("statuses", r#""statuses""#),
    ("errors", r#""errors""#),
];

pub struct Meta;

type Context<'a> = Vec<(&'static str, Option<Json<'a>>)>;

fn elements<'a>(parent: &Members<'a>, name: &str) -> impl Iterator<Item = Json<'a>> + use<'a> {
    parent.get(name).into_iter().flat_map(Json::elements)
}

/// Whether `parent` has a list with something in it, other than the `known` ones.
fn has_other_list(parent: &Members<'_>, known: &[&str]) -> bool {
    let mut members = parent.iter();
    members.any(|(name, value)| !known.contains(&&**name) && value.elements().next().is_some())
}

fn context<'a>(payload: &'a Payload, path: &str) -> Option<std::borrow::Cow<'a, str>> {
    payload.context()?.get(path)?.token()
}

fn add_change<'a>(
    batch: &mut Batch<'a>,
    of_entry: &Context<'a>,
    change: Json<'a>,
) -> Result<(), ValidationError> {
    let (before, fields) = (batch.members.len(), change.members());
    let value = &fields.get("value").unwrap_or(change).members();
    // A person with a username may come with no phone number, and only a user id.
    let contacts: HashMap<_, _> = elements(value, "contacts")
        .flat_map(|contact| {
            ["wa_id", "user_id"].map(|id| Some((contact.child(id)?.token()?, contact)))
        })
        .flatten()
        .collect();
    let of_change = [
        ("field", fields.get("field")),
        ("metadata", value.get("metadata")),
    ];
    for (list, quoted) in LISTS {
        for member in elements(value, list) {
            let contact = ["from", "from_user_id"]
                .into_iter()
                .find_map(|id| contacts.get(&member.child(id)?.token()?).copied());
            let own = [("list", Json::parse(quoted).ok()), ("contact", contact)];
            batch.set_context(of_entry.iter().copied().chain(of_change).chain(own))?;
            batch.add([member])?;
        }
    }
    if batch.members.len() == before
        || has_other_list(value, &["contacts", "messages", "statuses", "errors"])
    {
        batch.set_context(of_entry.iter().copied())?;
        batch.add([change])?;
    }
    Ok(())
}

impl SourceHandler for Meta {
    fn source_name(&self) -> &str {
        "meta"
    }

    fn validate_request(
        &self,
        secrets: &Secrets,
        request: &Request<'_>,
    ) -> Result<(), ValidationError> {
        verify_body(secrets, request)
    }

    fn event_type(&self, _: &HeaderMap, payload: &Payload) -> Result<String, ValidationError> {
        // Messenger names an event by the field that holds it.
        let held = || {
            payload.get("recipient")?;
            let mut names = payload.json().members().into_iter().map(|(name, _)| name);
            names.find(|name| !["sender", "recipient", "timestamp"].contains(&&**name))
        };
        let named = context(payload, "list")
            .or_else(held)
            .or_else(|| payload_token(payload, "field"));
        let name = named.or_else(|| context(payload, "object"));
        name.map(String::from)
            .ok_or_else(|| ValidationError::lacks("the entry field"))
    }

    fn dedup_key(&self, _: &HeaderMap, payload: &Payload) -> Result<String, ValidationError> {
        Ok(match context(payload, "list").as_deref() {
            Some("messages") => keys::join([required_token(payload, "id")?]),
            // Sent, delivered and read share the message's id, as do the members of a group.
            Some("statuses") => {
                let parts = [
                    required_token(payload, "id")?,
                    required_token(payload, "status")?,
                ];
                let member = ["recipient_participant_id", "recipient_participant_user_id"];
                keys::join(parts.into_iter().chain(first_token(payload, &member)))
            }
            // An unsent message comes again under its id.
            _ if payload.get("message.is_deleted").is_some() => unique_id(),
            _ => {
                payload_token(payload, "message.mid").map_or_else(unique_id, |id| keys::join([id]))
            }
        })
    }

    fn cooldown_key(&self, payload: &Payload) -> Option<String> {
        let account = context(payload, "metadata.phone_number_id")
            .or_else(|| context(payload, "entry_id"))?;
        // The sender of an echo is the page itself.
        let is_echo = payload
            .get("message.is_echo")
            .is_some_and(|flag| flag.raw() == "true");
        let in_messenger = if is_echo { "recipient.id" } else { "sender.id" };
        let paths = [
            "from",
            "recipient_id",
            "from_user_id",
            "recipient_user_id",
            in_messenger,
        ];
        let person = first_token(payload, &paths)?;
        Some(keys::join([account, person]))
    }

    fn handshake_methods(&self) -> Vec<Method> {
        vec![Method::GET]
    }

    fn uses_verify_token(&self) -> bool {
        true
    }

    fn open_handshake(
        &self,
        secrets: &Secrets,
        request: &Request<'_>,
    ) -> Result<Option<Reply>, Cause> {
        if request.method != Method::GET {
            return Ok(None);
        }
        let challenge = request
            .query("hub.challenge")
            .filter(|_| request.query("hub.mode").as_deref() == Some("subscribe"));
        let challenge =
            challenge.ok_or(Cause::missing("hub.mode or hub.challenge in the query"))?;
        secrets.check_verify_token(&request.query("hub.verify_token").unwrap_or_default())?;
        Ok(Some(Reply::text(challenge)))
    }

    fn split<'a>(&self, payload: &'a Payload) -> Result<Option<Batch<'a>>, ValidationError> {
        let Some(entries) = payload.get("entry").filter(|entries| entries.is_array()) else {
            return Ok(None);
        };
        let (mut batch, object) = (Batch::default(), payload.get("object"));
        for entry in entries.elements() {
            let (before, fields) = (batch.members.len(), &entry.members());
            let of_entry = vec![
                ("object", object),
                ("entry_id", fields.get("id")),
                ("time", fields.get("time")),
            ];
            for change in elements(fields, "changes") {
                add_change(&mut batch, &of_entry, change)?;
            }
            batch.set_context(of_entry)?;
            batch.add(elements(fields, "messaging"))?;
            // An entry of a shape that is not known here must not vanish.
            if batch.members.len() == before || has_other_list(fields, &["changes", "messaging"]) {
                batch.add([entry])?;
            }
        }
        Ok(Some(batch))
    }

    fn about(&self) -> About {
        About {
            title: "Meta (WhatsApp, Messenger, Facebook)".into(),
            secret: "the app secret".into(),
            setup: "Choose a verify token, and enter it both at Meta and in the source's `VERIFY_TOKEN_` variable.".into(),
            scheme: format!("hmac-sha256 of `{{body}}` in `{SIGNATURE}: sha256=<hex>`"),
            event_type: "`messages` or `statuses`; Messenger's `message`, `postback` and so on; else the change's `field`".into(),
            event_id: "the message's id, with a status's `status`; other changes are never taken for duplicates".into(),
            confirmed: Some(Confirmed::Sdk),
        }
    }

    fn sample(&self, now: Timestamp) -> Draft {
        let message = json!({
            "id": format!("wamid.{}", unique_id()),
            "from": "12025550101",
            "timestamp": now.as_second().to_string(),
            "type": "text",
            "text": {"body": "Sample text"},
        });
        let value = json!({"messaging_product": "whatsapp", "metadata": {"phone_number_id": "900"}, "messages": [message]});
        let entry = json!({"id": "42", "changes": [{"field": "messages", "value": value}]});
        Draft::json(json!({"object": "whatsapp_business_account", "entry": [entry]}).to_string())
    }

    fn sign(&self, secret: &str, draft: &mut Draft, _: Timestamp) -> Result<(), String> {
        sign_body(secret, draft)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Harness, check_vectors};

    async fn events_of(body: serde_json::Value) -> Vec<serde_json::Value> {
        let harness = Harness::with_secret("meta", "secret");
        let draft = harness.signed("meta", "secret", Draft::json(body.to_string()));
        harness.post("/webhook/meta", &draft).await;
        harness.envelopes("meta")
    }

    #[tokio::test]
    async fn passes_its_vectors() {
        check_vectors("meta").await;
    }

    #[tokio::test]
    async fn each_member_has_its_own_context_and_no_shape_is_lost() {
        let value = json!({
            "metadata": {"phone_number_id": "900"},
            "contacts": [{"wa_id": "1", "name": "A"}, {"wa_id": "2", "name": "B"}],
            "messages": [{"id": "m", "from": "2"}],
        });
        let changes = json!([{"field": "messages", "value": value}, {"field": "feed", "value": {"verb": "add"}}]);
        let body = json!({"object": "page", "entry": [{"id": "42", "changes": changes}, {"id": "43", "standby": []}]});
        let events = events_of(body).await;
        assert_eq!(
            Vec::from_iter(events.iter().map(|event| &event["type"])),
            ["messages", "feed", "page"]
        );
        assert_eq!(events[0]["context"]["contact"]["name"], "B");
        assert_eq!(events[0]["cooldown_key"], "cooldown-meta-900:2");
        assert_eq!(
            events[2]["context"],
            json!({"object": "page", "entry_id": "43"})
        );
    }

    #[tokio::test]
    async fn an_unknown_list_beside_a_known_one_is_not_lost() {
        let entry = json!({"id": "42", "messaging": [{"recipient": {}, "read": {}}], "standby": [{"kept": true}]});
        let events = events_of(json!({"object": "page", "entry": [entry]})).await;
        assert_eq!(events[1]["data"], entry);
    }

    #[tokio::test]
    async fn people_with_no_phone_number_are_told_apart() {
        let read_by = |user| json!({"id": "m", "status": "read", "recipient_id": "group", "recipient_participant_user_id": user});
        let value = json!({
            "contacts": [{"user_id": "US.1", "name": "A"}],
            "messages": [{"id": "n", "from_user_id": "US.1"}],
            "statuses": [read_by("US.1"), read_by("US.2")],
        });
        let entry = json!({"id": "42", "changes": [{"field": "messages", "value": value}]});
        let events = events_of(json!({"entry": [entry]})).await;
        assert_eq!(events[0]["context"]["contact"]["name"], "A");
        assert_eq!(events[0]["cooldown_key"], "cooldown-meta-42:US.1");
        assert_eq!(events[1]["dedup_key"], "meta:m:read:US.1");
        assert_eq!(events[2]["dedup_key"], "meta:m:read:US.2");
    }

    #[tokio::test]
    async fn an_echo_belongs_to_its_conversation() {
        let message = |from, to, is_echo| json!({"sender": {"id": from}, "recipient": {"id": to}, "message": {"is_echo": is_echo}});
        let entry =
            json!({"id": "42", "messaging": [message("7", "42", false), message("42", "7", true)]});
        let events = events_of(json!({"entry": [entry]})).await;
        let entities = Vec::from_iter(events.iter().map(|event| &event["cooldown_key"]));
        assert_eq!(entities, ["cooldown-meta-42:7"; 2]);
    }

    #[tokio::test]
    async fn without_a_verify_token_no_challenge_is_answered() {
        let harness = Harness::with_secret("meta", "secret");
        for token in ["", "secret"] {
            let path = format!(
                "/webhook/meta?hub.mode=subscribe&hub.challenge=1&hub.verify_token={token}"
            );
            assert_eq!(
                harness.send("GET", &path, &Draft::default()).await.status,
                401
            );
        }
    }
}
