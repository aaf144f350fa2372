use std::{io::Write, sync::atomic::Ordering::SeqCst};

use jiff::Timestamp;
use relay_core::dead_letter::{DeadLetter, Kind};

use crate::{
    Draft, Registry, SourceHandler,
    sources::github::GitHub,
    testing::{Harness, MAX_BODY, replaced, source, source_of},
};

const PATH: &str = "/webhook/github";

fn signed(secret: &str, body: impl Into<Vec<u8>>) -> Draft {
    let mut draft = Draft {
        event: Some("push".to_owned()),
        ..Draft::json(body)
    };
    GitHub
        .sign(secret, &mut draft, Timestamp::UNIX_EPOCH)
        .unwrap();
    draft
}

fn gzipped(body: &[u8]) -> Draft {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(body).unwrap();
    let mut draft = signed("secret", encoder.finish().unwrap());
    draft.default_header("content-encoding", "gzip").unwrap();
    draft
}

#[tokio::test]
async fn every_source_accepts_its_sample_and_fails_closed() {
    let registry = Registry::built_in();
    for name in registry.names() {
        let (path, handler) = (format!("/webhook/{name}"), registry.get(name).unwrap());
        let with = |secrets: &[&str]| Harness::new([source_of(name, handler.clone(), secrets)]);
        let (own, other) = (handler.generate_secret(), handler.generate_secret());
        let harness = with(&[&own.secret]);
        let draft = harness.sample_of(name, &own);
        for draft in [&draft, &harness.sample_of(name, &own)] {
            let answer = harness.post(&path, draft).await;
            assert!(answer.status < 300, "{name}: {}", answer.text);
        }
        let events = harness.envelopes(name);
        assert_eq!(events.len(), 2, "{name}: each sample is a new event");
        let kept = events[0]["headers"].as_object().unwrap();
        assert!(
            !kept.keys().any(|header| header.contains("signature")),
            "{name}"
        );
        assert!(!events[0].to_string().contains(&own.secret), "{name}");

        let rotating = with(&[&other.secret, &own.secret]);
        assert!(rotating.post(&path, &draft).await.status < 300, "{name}");
        assert_eq!(with(&[]).post(&path, &draft).await.status, 401, "{name}");
        assert_eq!(
            harness
                .post(&path, &harness.sample_of(name, &other))
                .await
                .status,
            401,
            "{name}"
        );
        assert_eq!(
            harness.post(&path, &Draft::json("{")).await.status,
            401,
            "{name}"
        );
        let tampered = match name {
            // A token says nothing of the body, so it is what gets changed.
            "chargebee" | "gitlab" | "okta" | "telegram" => harness.sample_of(name, &other),
            "adyen" | "mailgun" => replaced(&draft, "example-", "other-"),
            _ => Draft {
                body: [&draft.body[..], b" "].concat(),
                ..draft
            },
        };
        assert_eq!(harness.post(&path, &tampered).await.status, 401, "{name}");
        assert_eq!(harness.gateway.sink.records.lock().len(), 2, "{name}");
        for blank in ["", " \t", "\"\""] {
            assert!(
                crate::Secrets::default().add(&**handler, blank).is_err(),
                "{name}"
            );
        }
    }
}

#[tokio::test]
async fn an_open_handshake_echoes_plain_text_and_earns_no_keep_alive() {
    let path = "/webhook/dropbox?challenge=%3Cscript%3E";
    let answer = Harness::with_secret("dropbox", "secret")
        .send("GET", path, &Draft::default())
        .await;
    assert_eq!(answer.text, "<script>");
    for (name, value) in [
        ("content-type", "text/plain"),
        ("x-content-type-options", "nosniff"),
        ("connection", "close"),
    ] {
        assert_eq!(answer.headers[name], value);
    }
    let disabled = Harness::new([source("dropbox", &[])]);
    assert_eq!(
        disabled.send("GET", path, &Draft::default()).await.status,
        401
    );
}

#[tokio::test]
async fn only_a_post_can_be_an_event() {
    let harness = Harness::with_secret("okta", "secret");
    let draft = harness.sample("okta", "secret");
    assert_eq!(
        harness.send("GET", "/webhook/okta", &draft).await.status,
        405
    );
    assert!(harness.gateway.sink.records.lock().is_empty());
}

#[tokio::test]
async fn the_envelope_holds_the_bytes_and_no_credentials() {
    let harness = Harness::with_secret("github", "secret");
    let body = r#"{"z":1.10, "a":123456789012345678901234567890,"ref":"main","repository":{"id":7},"s":"\ud83d"}"#;
    let mut draft = signed("secret", body);
    draft
        .default_header("authorization", "Bearer hunter2")
        .unwrap();
    let answer = harness.post(PATH, &draft).await.json();

    let record = harness.stored("github").remove(0);
    let value = str::from_utf8(record.value.as_ref().unwrap()).unwrap();
    assert!(value.ends_with(&format!(r#","data":{body}}}"#)), "{value}");
    assert!(
        value.contains(r#""x-github-event":"push""#)
            && !value.contains("hunter2")
            && !value.contains("sha256")
    );
    assert_eq!(record.key.as_deref(), Some(&b"cooldown-github-7-main"[..]));
    assert_eq!(
        record.header("ce_id"),
        answer["ids"][0].as_str().map(str::as_bytes)
    );
    assert_eq!(answer["status"], "accepted");
}

#[tokio::test]
async fn every_401_reads_the_same() {
    let harness = Harness::new([source("github", &["secret"]), source("stripe", &[])]);
    let wrong = harness.post(PATH, &signed("other", "{}")).await.text;
    assert_eq!(harness.post(PATH, &Draft::json("{}")).await.text, wrong);
    assert_eq!(
        harness
            .post("/webhook/stripe", &Draft::json("{}"))
            .await
            .text,
        wrong
    );
    assert!(harness.gateway.sink.records.lock().is_empty());
}

#[tokio::test]
async fn other_spellings_of_the_url_are_served_directly() {
    let harness = Harness::with_secret("github", "secret");
    for path in [
        "/webhook/github/",
        "/webhook/github?a=b",
        "/Webhook/GitHub",
        "//webhook/github",
    ] {
        assert_eq!(
            harness.post(path, &signed("secret", "{}")).await.status,
            200,
            "{path}"
        );
    }
    for path in ["/", "/webhook/", "/webhook/nope", "/webhook/github/x"] {
        assert_eq!(
            harness.post(path, &signed("secret", "{}")).await.json()["error"],
            "not_found",
            "{path}"
        );
    }
    assert_eq!(
        harness
            .send("PUT", PATH, &signed("secret", "{}"))
            .await
            .status,
        405
    );
}

#[tokio::test]
async fn an_unusable_request_becomes_a_dead_letter_first() {
    let harness = Harness::with_secret("github", "secret");
    let draft = signed("secret", "{\n\"a\": ");
    let answer = harness.post(PATH, &draft).await;
    assert_eq!(answer.status, 400);
    assert!(answer.text.contains("line 2, column"), "{}", answer.text);
    let record = harness.stored("dlq").remove(0);
    assert_eq!(record.value.as_deref(), Some(&draft.body[..]));
    let Kind::UnusableRequest { source, headers } = DeadLetter::of(&record).unwrap().kind else {
        panic!()
    };
    assert_eq!(source, "github");
    assert_eq!(
        Vec::from_iter(headers.keys()),
        ["content-type", "x-github-delivery", "x-github-event"]
    );

    harness.gateway.sink.failing.store(true, SeqCst);
    let answer = harness.post(PATH, &draft).await;
    assert_eq!(
        (answer.status, answer.headers.contains_key("retry-after")),
        (503, true)
    );

    let mut no_id = signed("secret", "{}");
    no_id
        .headers
        .insert("x-github-delivery", " ".parse().unwrap());
    assert_eq!(harness.post(PATH, &no_id).await.status, 400);
}

#[tokio::test]
async fn a_copy_is_a_duplicate_only_once_one_is_stored() {
    let harness = Harness::with_secret("github", "secret");
    let draft = signed("secret", "{}");
    harness.gateway.sink.failing.store(true, SeqCst);
    let (first, twin) = tokio::join!(harness.post(PATH, &draft), harness.post(PATH, &draft));
    assert_eq!(
        (first.status, &twin.json()["status"]),
        (503, &"accepted".into())
    );
    let again = harness.post(PATH, &draft).await.json();
    assert_eq!(
        (&again["status"], &again["ids"]),
        (&"duplicate".into(), &twin.json()["ids"])
    );
    assert_eq!(harness.stored("github").len(), 1);
}

#[tokio::test]
async fn gzip_is_verified_as_received_and_capped_when_inflated() {
    let harness = Harness::with_secret("github", "secret");
    let json = |size: usize| format!("[\"{}\"]", "x".repeat(size - 4));
    assert_eq!(
        harness
            .post(PATH, &gzipped(json(MAX_BODY).as_bytes()))
            .await
            .status,
        200
    );
    assert_eq!(
        harness.envelopes("github")[0]["data"].to_string(),
        json(MAX_BODY)
    );
    assert_eq!(
        harness
            .post(PATH, &gzipped(json(MAX_BODY + 1).as_bytes()))
            .await
            .status,
        413
    );

    let mut brotli = signed("secret", "{}");
    brotli.default_header("content-encoding", "br").unwrap();
    assert_eq!(harness.post(PATH, &brotli).await.status, 415);
}

#[tokio::test]
async fn only_listed_addresses_may_post() {
    for (network, status) in [("192.0.2.0/24", 200), ("203.0.113.0/24", 403)] {
        let mut source = source("github", &["secret"]);
        source.allow_ips = vec![network.parse().unwrap()];
        let mut draft = signed("secret", "{}");
        draft
            .default_header("x-forwarded-for", "203.0.113.7")
            .unwrap();
        assert_eq!(
            Harness::new([source]).post(PATH, &draft).await.status,
            status
        );
    }
}
