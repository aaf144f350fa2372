use std::sync::Arc;

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::testing::{Harness, replaced, source_of};

const NAMES: &str = "type = '{body.type}'\nid = '{body.id}'\n";
const PATH: &str = "/webhook/acme";

fn harness(toml: &str) -> (Harness, Generated) {
    let definition = Definition::parse("acme", toml).unwrap();
    let generated = definition.generate_secret();
    (
        Harness::new([source_of(
            "acme",
            Arc::new(definition),
            &[&generated.secret],
        )]),
        generated,
    )
}

#[test]
fn a_wrong_definition_is_refused_with_its_key_and_the_reason() {
    let verify = |rest: &str| format!("{NAMES}[verify]\nheader = 'x-sig'\n{rest}");
    let top = |top: &str| format!("{top}\nverify.header = 'x-sig'");
    let named = |rest: &str| top(&format!("{NAMES}{rest}"));
    let cases = [
        (NAMES.to_owned(), "verify: is required"),
        (
            verify("signed = '{header.x-id}'"),
            "verify.signed: must hold {body}",
        ),
        (
            verify("signed = '{header.x-id|body}'"),
            "verify.signed: must hold {body}",
        ),
        (
            verify("signed = '{body.id}{body}'"),
            "verify.signed: {body.id} cannot stand here",
        ),
        (verify("signed = '{body'"), "verify.signed: has a brace"),
        (
            verify("timestamp = '{header.x-time}'"),
            "verify.timestamp: is not signed",
        ),
        (
            verify("timestamp = '{header.x-time}'\nsigned = '{header.x-id|timestamp}{body}'"),
            "verify.timestamp: is not signed",
        ),
        (
            verify("signed = '{timestamp}{body}'"),
            "verify.timestamp: is required",
        ),
        (
            verify("signed = '{timestamp}{body}'\ntimestamp = '{entry.t}'"),
            "verify.separator: is required",
        ),
        (
            verify("algorithm = 'token'\ntimestamp = '{header.x-time}'"),
            "verify.timestamp: means nothing to token",
        ),
        (
            verify("algorithm = 'md5'"),
            "verify.algorithm: \"md5\" is none of hmac-sha256",
        ),
        (
            verify("prefx = 'a'"),
            "verify.prefx: no such key; did you mean prefix?",
        ),
        (
            verify("entity = '{body.a}'"),
            "verify.entity: no such key; it belongs to the source",
        ),
        (verify("prefix = 1"), "verify.prefix: must be a string"),
        (
            top("type = 'a'\nid = 'body.id'"),
            "id: \"body.id\" could be the same for all events",
        ),
        (
            top("type = 'body.type'\nid = '{body.id}'"),
            "type: would be that very text",
        ),
        (
            top("type = 'a'\nid = '{body.a}{body.b}'"),
            "needs a mark such as :",
        ),
        (
            top("type = 'a'\nid = '{header.x-id}'\nbatch = 'events'"),
            "id: would be the same for every member",
        ),
        (
            top("type = 'a'\nid = '{header.X-Sig}'"),
            "id: x-sig holds a credential",
        ),
        (
            named("headers = ['Authorization']"),
            "headers: authorization holds a credential",
        ),
        (
            named("entity = '{context.a}'"),
            "entity: `context` does not list a",
        ),
        (
            named("tolerance = '5m'"),
            "tolerance: there is no verify.timestamp",
        ),
        (
            named("handshake.text = 'ok'"),
            "handshake.when: needs a placeholder",
        ),
        (
            named("handshake = { verified = false, when = '{body.a}' }"),
            "handshake.when: {body.a} cannot stand here",
        ),
        (
            named("handshake = { method = 'GET', text = '{query.a}', content_type = 'text/html' }"),
            "handshake.content_type: is only for a fixed text",
        ),
        (
            named("reply.status = 500"),
            "reply.status: must be a number from 200",
        ),
    ];
    for (toml, expected) in cases {
        let error = Definition::parse("acme", &toml)
            .err()
            .expect(&toml)
            .to_string();
        assert!(error.contains(expected), "{error}, not {expected}");
    }
}

#[tokio::test]
async fn every_algorithm_and_encoding_signs_what_it_verifies() {
    let signed = "separator = ';'\nprefix = 's='\nsigned = '{method} {url} {{{timestamp}}} {header.x-nonce} {body}'\ntimestamp = '{entry.t}'";
    let signing = ["hmac-sha1", "hmac-sha256", "hmac-sha512", "ed25519", "ecdsa-p256"].into_iter().flat_map(|algorithm| {
        ["hex", "base64", "base64url"].map(|encoding| format!("algorithm = '{algorithm}'\nencoding = '{encoding}'\nkey_encoding = '{encoding}'\n{signed}"))
    });
    for verify in signing {
        let (harness, generated) = harness(&format!("{NAMES}[verify]\nheader = 'x-sig'\n{verify}"));
        let draft = harness.sample_of("acme", &generated);
        assert_eq!(harness.post(PATH, &draft).await.status, 200, "{verify}");
        assert_eq!(
            harness
                .post(PATH, &replaced(&draft, "example", "other"))
                .await
                .status,
            401,
            "{verify}"
        );
        assert_eq!(
            harness.post("/webhook/acme?a", &draft).await.status,
            401,
            "{verify}"
        );
    }
}

#[tokio::test]
async fn a_sample_is_invented_with_every_field_that_is_read() {
    let toml = "batch = 'data.events'\ncontext = 'meta.account'\ntype = '{header.x-kind}.{body.kind.0}'\nid = '{context.account.id}:{body.id}'\n\
                entity = '{body.user.id}'\n[verify]\nalgorithm = 'token'\nheader = 'authorization'\nprefix = 'Bearer '";
    let (harness, generated) = harness(toml);
    harness
        .post(PATH, &harness.sample_of("acme", &generated))
        .await;
    let event = harness.envelopes("acme").remove(0);
    assert_eq!(
        (&event["type"], &event["cooldown_key"]),
        (&"example.example".into(), &"cooldown-acme-example".into())
    );
    assert!(event["context"]["account"]["id"].is_string());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn different_values_never_join_into_one_id(values in prop::array::uniform4("(:|%|3A|a|/){0,2}")) {
        let toml = "type = 'a'\nid = '{body.0?}:{body.1?}/{body.2}'\nverify.header = 'x-sig'";
        let definition = Definition::parse("acme", toml).unwrap();
        let id = |pair: &[String]| {
            let json = serde_json::json!([pair[0], pair[1], "z"]).to_string();
            definition.dedup_key(&HeaderMap::new(), &Payload::from_json(json.as_bytes()).unwrap()).unwrap()
        };
        prop_assert_eq!(id(&values[..2]) == id(&values[2..]), values[..2] == values[2..]);
    }

    #[test]
    fn any_template_is_refused_or_renders(text in r"(\{|\}|\{body\.a\}|body|\.|é|\||\?|=|:){0,8}") {
        if let Ok(template) = Template::parse(&text, &[Kind::FIELD]) {
            let rendered = template.render("", |_| Some("".into()));
            prop_assert!(rendered.map_or(text.contains('='), |rendered| rendered.len() <= text.len()));
            drop(Choices::distinct(vec![template]));
        }
    }

    #[test]
    fn escaped_braces_are_literal(text in "[{}aé]{0,8}") {
        let template = Template::parse(&text.replace('{', "{{").replace('}', "}}"), &[]).unwrap();
        prop_assert_eq!(template.render("", |_| None).unwrap(), text);
    }
}

#[test]
fn a_public_key_without_its_prefix_is_not_taken_for_a_shared_secret() {
    let registry = crate::Registry::built_in();
    let keys = |secret| registry.get("standard").unwrap().keys(secret);
    let key = "whpk_lsrZiFIppmSIvDkshk7uxfytdC+ADrBewefTr/B1hYQ=";
    assert!(keys(key).is_ok() && keys("FAKE+TEST+KEY+FAKE+TEST+KEY+0001").is_ok());
    assert!(keys(&key[5..]).err().unwrap().contains("whpk_ or whsec_"));
}
