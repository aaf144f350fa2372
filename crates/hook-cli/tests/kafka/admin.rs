use std::{collections::BTreeSet, fs};

use serde_json::json;

use crate::{
    common::{Kafka, Webhook, admin::TOKEN, noise, receiver::Receiver},
    envelope,
};

#[test]
fn the_story_tells_of_each_copy_and_of_the_next_attempt() {
    let (kafka, receiver) = (Kafka::real(), Receiver::always(503));
    let site = kafka
        .site()
        .with_tokens()
        .with("HOOK_SOURCES__GITHUB__COOLDOWN", "5s");
    let site = site.with_endpoint("app", &receiver.url(), "retry = [\"1h\"]");
    let hook = site.start(&["run"]);
    let replica = kafka.site();
    let other = replica.start(&["serve"]);

    let webhooks = [(); 3].map(|()| Webhook::about(1, "edited"));
    let [first, replaced, last] = webhooks
        .each_ref()
        .map(|webhook| webhook.accepted_by(hook.ingress()));
    hook.await_answer(&format!("events/{first}"), "/event/status", "pending");
    webhooks[0].accepted_by(other.ingress());
    hook.await_answer(&format!("events/{first}"), "/copies/1/status", "duplicate");
    hook.await_answer(&format!("events/{replaced}"), "/event/replaced_by", last);
    let health = hook.await_answer("endpoints/app", "/latest/attempt/http_status", 503);
    assert!(health["latest"]["next_due"].is_string());
    hook.await_answer("endpoints/app", "/health/pending", 2);

    let mut forged = Webhook::about(2, "opened");
    forged.secret = "another".to_owned();
    assert_eq!(forged.post(other.ingress()).status, 401);
    hook.await_answer("rejections", "/items/0/status", 401);
}

#[test]
fn the_index_resumes_rebuilds_and_finds_new_topics() {
    let kafka = Kafka::real();
    // The envelopes are dated, so they must not expire.
    let site = kafka
        .site()
        .with_tokens()
        .with("HOOK_KAFKA__RETENTION", "36000d");
    let hook = site.start(&["admin"]);
    hook.await_answer("status", "/index/catching_up", false);
    site.output(&["topics"]);
    kafka.produce(
        "github",
        &[
            "no envelope".to_owned(),
            envelope("one", None, 0),
            envelope("two", None, 1),
        ],
    );
    hook.await_answer("catalog", "/0/count", 2);
    hook.await_answer("overview", "/relay_lag", 3);
    assert_eq!(
        hook.call(TOKEN, "GET /api/v1/events/one/envelope", "").body,
        envelope("one", None, 0)
    );
    hook.stop();

    kafka.produce("github", &[envelope("three", None, 2)]);
    let hook = site.start(&["admin"]);
    hook.await_answer("catalog", "/0/count", 3);
    hook.wait_for_metric("hook_index_records_total", 1.0);

    fs::remove_dir_all(site.path(".hook/index")).unwrap();
    hook.wait_for_metric("hook_index_records_total", 5.0);
    hook.await_answer("catalog", "/0/count", 3);
    hook.stop();

    let elsewhere = site.with("HOOK_KAFKA__TOPIC_PREFIX", &kafka.topic("other"));
    let hook = elsewhere.start(&["admin"]);
    hook.await_answer("events", "/items", json!([]));
}

#[test]
fn the_overview_shows_what_a_spool_holds() {
    let kafka = Kafka::real();
    kafka.create("github", 1, &[("max.message.bytes", "2000")]);
    let site = kafka.site().with_tokens();
    let (hook, admin) = (site.start(&["serve"]), site.start(&["admin"]));
    Webhook::new(json!({"text": noise(10_000)}).to_string()).accepted_by(hook.ingress());
    admin.await_answer("overview", "/spool", 1);
}

#[test]
fn a_replay_by_id_finds_its_record_among_many_unless_it_has_expired() {
    let kafka = Kafka::real();
    kafka.create("core", 1, &[]);
    let names = (0..1000).map(|number| format!("e{number}"));
    kafka.produce(
        "core",
        &Vec::from_iter(names.map(|name| envelope(&name, None, 0))),
    );
    let site = kafka
        .site()
        .with_tokens()
        .with("HOOK_KAFKA__RETENTION", "36000d");
    let hook = site.start(&["admin"]);
    hook.wait_for_metric("hook_index_records_total", 1000.0);
    hook.await_answer("events/e999", "/event/in_core", true);
    let offsets = || {
        let asked = r#"{"selection":{"ids":["e10","e700"],"into_core":true}}"#;
        let preview = hook
            .call(TOKEN, "POST /api/v1/replays/preview", asked)
            .json();
        let items = preview["sample"].as_array().unwrap().iter();
        BTreeSet::from_iter(items.map(|item| item["offset"].as_i64().unwrap()))
    };
    assert_eq!(offsets(), [10, 700].into());
    kafka.expire_before("core", 500);
    assert_eq!(offsets(), [700].into());
}
