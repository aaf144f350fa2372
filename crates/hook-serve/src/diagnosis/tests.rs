use super::*;
use crate::{
    Draft,
    testing::{Harness, source},
};

/// What `hook verify` finds, or the gateway if there is a deadline.
fn cause(harness: &Harness, name: &str, draft: &Draft, deadline: Option<Instant>) -> Cause {
    let sources = harness.gateway.sources.load();
    let source = sources.get(name).unwrap();
    let (mut head, ()) = http::Request::post(format!("/webhook/{name}"))
        .body(())
        .unwrap()
        .into_parts();
    head.headers = draft.headers.clone();
    let request = Request::new(&head, &draft.body, harness.now, source, &sources);
    match examine(&sources, source, &request) {
        _ if deadline.is_some() => diagnose(&sources, source, &request, deadline),
        Verdict::Unauthorized(cause) => cause,
        other => panic!("{other:?}"),
    }
}

#[test]
fn each_usual_mistake_is_told_apart() {
    let mut harness = Harness::new([
        source("github", &["\"one\" "]),
        source("paddle", &["two"]),
        source("square", &["three"]),
        source("stripe", &[]),
    ]);
    let found = |harness: &Harness, name, draft: &Draft| cause(harness, name, draft, None);
    let of = |name, secret| found(&harness, name, &harness.sample(name, secret));
    assert_eq!(of("stripe", "a"), Cause::NoSecret);
    assert_eq!(of("github", "one"), Cause::PaddedSecret);
    assert_eq!(
        of("github", "two"),
        Cause::OtherSource {
            other: "paddle".to_owned()
        }
    );
    assert_eq!(of("square", "four"), Cause::Mismatch);
    assert_eq!(
        found(&harness, "paddle", &Draft::json("{}")).to_string(),
        "the paddle-signature header (h1=<hex>) is missing or malformed"
    );

    for (url, shown) in [
        (
            "http://gateway.example/webhook/square",
            "http://gateway.example/webhook/square",
        ),
        (
            "https://gateway.example/webhook/square/",
            "https://gateway.example/webhook/square/",
        ),
        (
            "https://proxy.example/webhook/square",
            "https://proxy.example/webhook/square",
        ),
    ] {
        let mut draft = harness.signed(
            "square",
            "three",
            Draft {
                url: url.to_owned(),
                ..Draft::json("{}")
            },
        );
        draft
            .default_header("x-forwarded-host", "proxy.example:8443")
            .unwrap();
        let assumed = "https://gateway.example/webhook/square".to_owned();
        assert_eq!(
            found(&harness, "square", &draft),
            Cause::OtherUrl {
                signed: shown.to_owned(),
                assumed
            }
        );
    }

    let draft = harness.sample("paddle", "two");
    harness.now += jiff::SignedDuration::from_secs(342);
    let stale = found(&harness, "paddle", &draft);
    assert_eq!(
        serde_json::json!(stale),
        serde_json::json!({"cause": stale.label(), "seconds": 42})
    );
}

#[test]
fn a_search_that_is_cut_short_says_so() {
    let harness = Harness::with_secret("github", "secret");
    let draft = harness.sample("github", "other");
    assert_eq!(
        cause(&harness, "github", &draft, Some(Instant::now())),
        Cause::Undiagnosed
    );
}

#[test]
fn a_query_is_never_shown() {
    assert_eq!(
        without_query("https://a\n/b?token=hunter2"),
        "https://a\\n/b?…"
    );
}
