use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::{
    Draft,
    batch::{MAX_CONTEXT, MAX_MEMBERS},
    definition::Definition,
    testing::{Harness, MAX_BODY, source_of},
};

const PATH: &str = "/webhook/acme";

fn acme(id: &str, secrets: &[&str]) -> Source {
    let toml = format!(
        "batch = 'events'\ncontext = 'account'\ntype = '{{header.x-kind}}'\nid = '{id}'\nverify.header = 'x-sig'"
    );
    source_of(
        "acme",
        Arc::new(Definition::parse("acme", &toml).unwrap()),
        secrets,
    )
}

async fn post(body: impl ToString) -> (Harness, u16) {
    let harness = Harness::new([acme("{body.id}", &["secret"])]);
    let draft = harness.signed("acme", "secret", Draft::json(body.to_string()));
    let status = harness.post(PATH, &draft).await.status;
    (harness, status)
}

fn envelope(intake: &Intake) -> Value {
    assert_eq!(intake.events.len(), 1);
    serde_json::from_slice(intake.events[0].1.value.as_ref().unwrap()).unwrap()
}

#[tokio::test]
async fn only_bad_members_become_dead_letters_and_they_can_be_ingested_again() {
    let (harness, status) =
        post(r#"{"account":{"n":1.10},"events":[ {"id":1, "z":1.10} , {"uuid":"u"} ]}"#).await;
    assert_eq!(status, 200);
    let [event] = &harness.stored("acme")[..] else {
        panic!()
    };
    assert!(
        event
            .value
            .as_ref()
            .unwrap()
            .ends_with(br#""context":{"account":{"n":1.10}},"data":{"id":1, "z":1.10}}"#)
    );
    let [letter] = &harness.stored("dlq")[..] else {
        panic!()
    };
    assert_eq!(letter.value.as_deref(), Some(&br#"{"uuid":"u"}"#[..]));

    let unmended = harness.gateway.sources.load();
    assert!(matches!(
        reingest(&unmended, letter),
        Err(ReingestError::StillUnusable(_))
    ));
    assert_eq!(
        reingest(&unmended, event).unwrap_err(),
        ReingestError::OtherKind
    );
    let mended = Sources::new([acme("{body.uuid}", &[])], MAX_BODY);
    let (name, intake) = reingest(&mended, letter).unwrap();
    let again = envelope(&intake);
    assert_eq!(
        json!([
            name,
            again["dedup_key"],
            again["type"],
            again["context"],
            again["timestamp"]
        ]),
        json!(["acme", "acme:u", "example", {"account": {"n": 1.1}}, "2027-01-15T08:00:00.000Z"])
    );
}

#[tokio::test]
async fn a_whole_request_can_be_ingested_again() {
    let (harness, status) = post(r#"{"uuid":"u"}"#).await;
    assert_eq!(status, 400);
    let mended = Sources::new([acme("{body.uuid}", &[])], MAX_BODY);
    let (_, intake) = reingest(&mended, &harness.stored("dlq")[0]).unwrap();
    assert_eq!(envelope(&intake)["dedup_key"], "acme:u");
}

#[tokio::test]
async fn batches_that_share_a_member_lose_none() {
    let (harness, _) = post(json!({"events": [{"id": 1}, {"id": 2}]})).await;
    let second = harness.signed(
        "acme",
        "secret",
        Draft::json(r#"{"events":[{"id":1},{"id":3}]}"#),
    );
    assert_eq!(
        harness.post(PATH, &second).await.json()["ids"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    let events = harness.envelopes("acme");
    assert_eq!(
        Vec::from_iter(events.iter().map(|event| &event["dedup_key"])),
        ["acme:1", "acme:2", "acme:3"]
    );
}

#[tokio::test]
async fn a_batch_past_a_limit_is_one_dead_letter() {
    let batch = |members, context| json!({"account": "x".repeat(context), "events": Vec::from_iter((0..members).map(|id| json!({"id": id})))});
    let (harness, status) = post(batch(MAX_MEMBERS, 1)).await;
    assert_eq!((status, harness.stored("acme").len()), (200, MAX_MEMBERS));
    for body in [
        batch(MAX_MEMBERS + 1, 1),
        batch(1, MAX_CONTEXT),
        batch(MAX_MEMBERS, MAX_CONTEXT / 2),
    ] {
        let (harness, status) = post(body).await;
        assert_eq!(
            (
                status,
                harness.stored("acme").len(),
                harness.stored("dlq").len()
            ),
            (400, 0, 1)
        );
    }
}

#[tokio::test]
async fn ids_that_differ_only_in_invalid_bytes_are_not_merged() {
    let harness = Harness::with_secret("stripe", "secret");
    for byte in [0xe8, 0xe9, 0xe9] {
        let draft = Draft::json([br#"{"type":"a","id":"caf"#, &[byte][..], b"\"}"].concat());
        harness
            .post(
                "/webhook/stripe",
                &harness.signed("stripe", "secret", draft),
            )
            .await;
    }
    assert_eq!(harness.stored("stripe").len(), 2);
}
