//! `hook replay` and `hook dlq`.

use serde_json::json;

use super::*;
use crate::common::{
    Site,
    receiver::{ENDPOINT_SECRET, Receiver, status},
};

fn json_of(site: &Site, line: &str) -> Value {
    let args: Vec<_> = line.split(' ').chain(["--json"]).collect();
    serde_json::from_str(&site.output(&args)).unwrap()
}

#[test]
fn a_replay_reaches_only_its_endpoint_with_the_same_id_and_a_fresh_budget() {
    let (kafka, broken, healthy) = (Kafka::real(), Receiver::always(500), Receiver::always(200));
    let site = (kafka.site())
        .with_endpoint("broken", &broken.url(), "retry = [\"100ms\"]")
        .with_endpoint("healthy", &healthy.url(), "");
    let hook = site.start(&["run"]);
    let first = post(&hook, 1);
    let second = Webhook::about(2, "closed").accepted_by(hook.ingress());
    with_status(&kafka, "broken", "failed", 2);
    with_status(&kafka, "healthy", "completed", 2);

    assert_eq!(
        json_of(&site, "dlq --endpoint broken")
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(json_of(&site, "dlq list --endpoint healthy"), json!([]));
    let original = broken
        .received()
        .into_iter()
        .find(|r| r.id() == first)
        .unwrap();
    assert_eq!(
        site.output(&["dlq", "show", &first, "--raw"]).as_bytes(),
        original.body
    );
    for (conditions, expected) in [
        ("--status failed", vec![&first, &second]),
        ("--type *.closed", vec![&second]),
        (&format!("--id {first} --endpoint healthy"), vec![&first]),
        (
            "--source github --since 1h --status completed",
            vec![&first, &second],
        ),
        ("--source stripe", vec![]),
        ("--until 1h", vec![]),
        ("--endpoint healthy --status failed", vec![]),
    ] {
        let items = json_of(&site, &format!("replay --dry-run {conditions}"));
        let ids = items
            .as_array()
            .unwrap()
            .iter()
            .map(|item| item["event_id"].as_str().unwrap());
        assert_eq!(Vec::from_iter(ids), expected, "{conditions}");
    }
    kafka.expect("sys.replay-queue", 0);

    broken.answer(|r| status(if r.copy == 3 { 500 } else { 200 }));
    let done = json_of(&site, &format!("replay --id {first} --by operator --wait"));
    assert_eq!(done["progress"]["completed"], 1);
    let record = &with_status(&kafka, "broken", "completed", 1)[0];
    assert_eq!(
        (&record["attempts"], &record["replay"]),
        (&json!(2), &done["replay"]["id"])
    );
    assert_eq!(broken.received().pop().unwrap().body, original.body);
    assert_eq!(
        json_of(&site, "replay --list")[0]["requested_by"],
        "operator"
    );

    // Only the other is still failed.
    let corrected = Receiver::always(200);
    json_of(
        &site,
        &format!(
            "replay --status failed --endpoint broken --wait --to {}",
            corrected.url()
        ),
    );
    assert_eq!(corrected.ids(), [&*second]);
    assert!(corrected.received()[0].is_signed_with(ENDPOINT_SECRET));

    json_of(&site, &format!("replay --into-core --id {first}"));
    let marked = kafka
        .expect("core", 3)
        .into_iter()
        .filter(|r| r.header("hook_replay").is_some());
    assert_eq!(Vec::from_iter(marked.map(|r| r.id())), [&*first]);
    let last = post(&hook, 1);
    with_status(&kafka, "healthy", "completed", 3);
    assert_eq!(healthy.ids()[2..], [last]);
    assert_nowhere(&kafka, &hook.stop(), &["path-credential"]);
}

#[test]
fn a_replay_gives_a_new_endpoint_the_past_and_can_be_cancelled() {
    let (kafka, receiver) = (Kafka::real(), Receiver::always(503));
    let site = kafka.site();
    let hook = site.start(&["run"]);
    (0..3).for_each(|issue| drop(post(&hook, issue)));
    kafka.expect("core", 3);
    hook.stop();

    let site = kafka
        .site()
        .with_endpoint("app", &receiver.url(), "retry = [\"1h\"]");
    let started = json_of(&site, "replay --endpoint app");
    let hook = site.start(&["deliver"]);
    with_status(&kafka, "app", "pending", 3);
    site.output(&[
        "replay",
        "--cancel",
        started["replay"]["id"].as_str().unwrap(),
    ]);
    with_status(&kafka, "app", "cancelled", 3);
    hook.wait_for_metric("hook_deliver_pending", 0.0);
    assert_eq!(receiver.ids().len(), 3);
    assert_eq!(
        json_of(&site, "replay --status failed --dry-run"),
        json!([])
    );
    kafka.expect("dlq", 0);
}

#[test]
fn a_copy_in_core_does_not_change_the_order_of_a_later_replay() {
    let (kafka, receiver) = (Kafka::real(), Receiver::always(200));
    let site = kafka
        .site()
        .with_endpoint("app", &receiver.url(), "ordered = true");
    let hook = site.start(&["run"]);
    let ids = [1, 1, 1].map(|issue| post(&hook, issue));
    with_status(&kafka, "app", "completed", 3);
    let preview = site.run(&["replay", "--id", &ids[0], "--dry-run"]);
    assert!(preview.stderr.contains("only failed deliveries"));

    let copied = site.run(&["replay", "--into-core", "--id", &ids[0]]);
    assert_eq!(
        (copied.code, copied.stderr.contains("cancel")),
        (Some(0), false)
    );
    json_of(&site, "replay --endpoint app --wait");
    assert_eq!(receiver.ids()[3..], ids);
}
