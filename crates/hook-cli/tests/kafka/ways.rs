//! `hook tail`, `dlq` and `replay`, through an admin and without one.

use serde_json::{Value, json};

use crate::common::{
    Kafka, Running, Site, Webhook,
    admin::TOKEN,
    process::SECRET,
    receiver::{Receiver, status},
    wait_until,
};

const SHOP: &str = r#"
[sources.shop]
type = "{body.FIELD}"
id = "{header.x-github-delivery}"
verify = { header = "X-Hub-Signature-256", prefix = "sha256=", signed = "{body}" }
"#;
const FALLBACK: &str = "using Kafka directly";

/// It has a token and `admin.url`, and no Kafka.
fn laptop(hook: &Running) -> Site {
    hook.await_answer("status", "/index/catching_up", false);
    Site::new()
        .with_tokens()
        .with("HOOK_ADMIN__URL", &format!("http://{}", hook.admin()))
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// What both ways answer, once the index has come as far as Kafka.
#[track_caller]
fn agreed(laptop: &Site, site: &Site, line: &str, field: &str, wanted: Value) -> Value {
    let mut answer = Value::Null;
    wait_until(&format!("{line} to have {wanted}"), || {
        answer = laptop.json(&words(line));
        let values = answer
            .as_array()
            .unwrap()
            .iter()
            .map(|item| item.pointer(field).cloned());
        json!(Vec::from_iter(values)) == wanted
    });
    assert_eq!(site.json(&words(&format!("{line} --direct"))), answer);
    answer
}

#[test]
fn both_ways_tell_what_became_of_a_dead_letter_and_of_a_replay() {
    let (kafka, receiver) = (Kafka::real(), Receiver::always(404));
    let site = (kafka.site().with_tokens())
        .with("HOOK_SECRET_KEY", &"k".repeat(32))
        .with("HOOK_DELIVER__ALLOW_NETWORKS", "127.0.0.0/8");
    let hook = site.start(&["run"]);
    let laptop = laptop(&hook);
    let run = |line: &str| laptop.run(&words(line));
    let states = |wanted| agreed(&laptop, &site, "dlq", "/state", wanted);
    laptop.output(&["endpoints", "create", "app", "--url", &receiver.url()]);
    let id = Webhook::about(1, "opened").accepted_by(hook.ingress());
    states(json!(["open"]));

    assert_eq!(
        run(&format!("replay --id {id} --wait --by operator")).code,
        Some(1)
    );
    states(json!(["failed_again", "open"]));
    let open = hook.call(TOKEN, "GET /api/v1/dead-letters", "").json();
    assert_eq!(open["items"].as_array().unwrap().len(), 1);
    receiver.answer(|_| status(200));
    run("endpoints pause app");
    let started = run("replay --status failed");
    assert!(
        started.stderr.contains("hook endpoints resume app"),
        "{}",
        started.stderr
    );
    states(json!(["replaying", "replaying"]));
    run("endpoints resume app");
    states(json!(["delivered", "delivered"]));
    let replays = agreed(
        &laptop,
        &site,
        "replay --list",
        "/progress/completed",
        json!([0, 1]),
    );
    assert_eq!(replays[0]["requested_by"], "operator");
    let table = run("replay --list").stdout;
    assert!(
        table.contains("finished  1/1     0 completed, 1 failed"),
        "{table}"
    );

    receiver.answer(|_| status(404));
    Webhook::about(2, "opened").accepted_by(hook.ingress());
    hook.await_answer("overview", "/failed", 1);
    run("endpoints delete app");
    let overview = &laptop.json(&["status"])["overview"];
    assert_eq!(
        (&overview["failed"], &overview["failed_without_endpoint"]),
        (&json!(0), &json!(1))
    );
    states(json!(["delivered", "delivered", "no_endpoint"]));
    hook.await_answer("dead-letters", "/items", json!([]));
    laptop.output(&["endpoints", "create", "app", "--url", &receiver.url()]);
    states(json!(["delivered", "delivered", "open"]));

    for (flags, lines) in [
        ("-n 1", 1),
        ("--from-beginning --topic github", 2),
        ("--topic dlq --json", 3),
        ("--source stripe", 0),
    ] {
        let line = format!("tail --no-follow {flags}");
        let shown = laptop.output(&words(&line));
        assert_eq!(shown.lines().count(), lines, "{line}");
        assert_eq!(
            sorted(&shown),
            sorted(&site.output(&words(&format!("{line} --direct"))))
        );
    }
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(text.lines());
    lines.sort_unstable();
    lines
}

fn define_shop(site: &Site, type_field: &str) {
    site.write("hook.toml", SHOP.replace("FIELD", type_field));
}

/// A gateway whose definition of the shop is wrong, and the request that it has refused.
fn with_unusable_request(kafka: &Kafka) -> (Site, Running, Webhook) {
    let site = kafka.site().with_tokens().with("HMAC_SECRET_SHOP", SECRET);
    define_shop(&site, "wrong");
    let hook = site.start(&["run"]);
    let webhook = Webhook {
        source: "shop".to_owned(),
        ..Webhook::new(r#"{"kind":"order\u001b"}"#)
    };
    assert_eq!(webhook.post(hook.ingress()).status, 400);
    kafka.expect("dlq", 1);
    (site, hook, webhook)
}

#[test]
fn an_unusable_request_is_ingested_once_its_cause_is_mended() {
    let kafka = Kafka::real();
    let (site, hook, webhook) = with_unusable_request(&kafka);
    let site = site.with("HOOK_ADMIN__LISTEN", &hook.admin().to_string());
    assert!(site.output(&["dlq"]).contains("request from shop"));
    assert_eq!(site.run(&["dlq", "ingest"]).code, Some(1));

    // The admin beside it still has the old definition.
    define_shop(&site, "kind");
    site.output(&["dlq", "ingest", "--dry-run"]);
    kafka.expect("shop", 0);
    for _ in 0..2 {
        assert_eq!(
            site.json(&["dlq", "ingest"])[0]["events"],
            json!([webhook.id()])
        );
    }
    kafka.expect("sys.outcomes", 1);
    assert_eq!(
        kafka.expect("core", 1)[0].json()["data"]["kind"],
        "order\u{1b}"
    );
}

#[test]
fn the_admin_ingests_an_unusable_request_by_its_own_definitions() {
    let kafka = Kafka::real();
    let (site, hook, webhook) = with_unusable_request(&kafka);
    let refused = laptop(&hook).run(&["dlq", "ingest"]);
    assert!(refused.code == Some(1) && refused.stdout.contains("still unusable"));
    hook.stop();

    define_shop(&site, "kind");
    let hook = site.start(&["run"]);
    let laptop = laptop(&hook);
    laptop.output(&["dlq", "ingest", "--dry-run"]);
    let letters = agreed(&laptop, &site, "dlq", "/state", json!(["open"]));
    kafka.expect("shop", 0);
    assert_eq!(laptop.run(&["dlq", "ingest", "9:9"]).code, Some(1));
    let done = laptop.json(&["dlq", "ingest", letters[0]["id"].as_str().unwrap()]);
    assert_eq!(done[0]["events"], json!([webhook.id()]));
    assert_eq!(kafka.expect("core", 1)[0].id(), webhook.id());
    agreed(&laptop, &site, "dlq", "/state", json!(["ingested"]));
    agreed(&laptop, &site, "replay --list", "/id", json!([]));
    let again = hook.call(
        TOKEN,
        "POST /api/v1/dead-letters/ingest",
        r#"{"only_open":true}"#,
    );
    assert_eq!(again.json(), json!([]));
}

#[test]
fn a_command_finds_its_own_admin_and_does_without_one_that_is_gone() {
    let (kafka, other) = (Kafka::real(), Kafka::real());
    let site = kafka.site().with_tokens();
    let hook = site.start(&["run"]);
    let webhook = Webhook::about(1, "opened");
    let id = webhook.accepted_by(hook.ingress());
    hook.await_answer(&format!("events/{id}"), "/event/status", "relayed");
    hook.await_answer("status", "/index/catching_up", false);
    let address = hook.admin().to_string();

    // Only an admin knows an event by the provider's id.
    let by_name = [
        "replay",
        "--dry-run",
        "--into-core",
        "--id",
        &webhook.delivery,
    ];
    let beside = site.replica().with("HOOK_ADMIN__LISTEN", &address);
    assert_eq!(beside.json(&by_name)[0]["event_id"], *id);
    let stranger = other
        .site()
        .with_tokens()
        .with("HOOK_ADMIN__LISTEN", &address);
    assert!(stranger.run(&by_name).stderr.contains("is no event id"));

    let url = format!("http://{address}");
    let named = site.replica().with("HOOK_ADMIN__URL", &url);
    let wrong = named
        .replica()
        .with("HOOK_ADMIN__TOKEN", "not-the-right-token");
    assert_eq!(wrong.run(&["dlq"]).code, Some(4));
    let tail = named.spawn(named.command(&["tail"]));
    tail.wait_for_log("Ctrl-C stops");
    assert!(!tail.log().contains(FALLBACK));
    hook.stop();
    tail.wait_for_log(FALLBACK);

    let shown = ["tail", "--no-follow"];
    let (warned, quiet) = (named.run(&shown), beside.run(&shown));
    assert!(warned.stdout.contains(&id) && warned.stderr.contains(FALLBACK));
    assert!(quiet.stdout.contains(&id) && !quiet.stderr.contains(FALLBACK));
    assert_eq!(site.run(&["dlq", "--admin-url", &url]).code, Some(1));
    let hook = site.start(&["run"]);
    tail.wait_for_log(&Webhook::about(2, "opened").accepted_by(hook.ingress()));
    assert_eq!(tail.log().matches(&id).count(), 1);
}
