use std::{thread, time::Duration};

use serde_json::Value;

use crate::{
    common::{
        Site, Webhook,
        receiver::{ENDPOINT_SECRET, PATH, Receiver, status},
        wait_until,
    },
    dev::start,
};

#[test]
fn a_clean_restart_of_dev_repeats_nothing_and_keeps_what_is_pending() {
    let slow = Receiver::new(|_| {
        thread::sleep(Duration::from_millis(300));
        status(200)
    });
    let down = Receiver::always(503);
    let site = Site::new()
        .with_endpoint("slow", &slow.url(), "concurrency = 2")
        .with_endpoint("down", &down.url(), "retry = [\"1s\"]\nmax_attempts = 500");
    let (hook, _) = start(&site, &["dev"]);
    let post = |issue| Webhook::about(issue, "opened").accepted_by(hook.ingress());
    let mut sent: Vec<_> = (0..10).map(post).collect();
    slow.wait_for(3);
    hook.stop();

    down.answer(|_| status(200));
    let (hook, kafka) = start(&site, &["dev"]);
    wait_until("20 completed deliveries", || {
        let records = kafka.read("sys.attempts");
        records
            .iter()
            .filter(|r| r.json()["status"] == "completed")
            .count()
            == 20
    });
    hook.stop();
    let mut received = slow.ids();
    received.sort();
    sent.sort();
    assert_eq!(received, sent);
}

#[test]
fn dlq_and_replay_work_beside_dev() {
    let receiver = Receiver::always(404);
    let site = Site::new().with_endpoint("app", &receiver.url(), "");
    let (hook, kafka) = start(&site, &["dev"]);
    let id = Webhook::about(1, "opened").accepted_by(hook.ingress());
    kafka.expect("dlq", 1);
    assert!(site.output(&["dlq"]).contains(&format!("{id} to app")));
    receiver.answer(|_| status(200));
    let replayed = site.output(&["replay", "--since", "1h", "--wait", "--json"]);
    let replayed: Value = serde_json::from_str(&replayed).unwrap();
    assert_eq!(replayed["progress"]["completed"], 1);
    assert_eq!(receiver.ids(), [id.clone(), id]);
}

#[test]
fn bad_endpoints_are_refused_at_start_and_urls_are_not_shown() {
    let url = format!("http://127.0.0.1:1{PATH}");
    for (settings, cause) in [
        ("filter = \"dta.a > 1\"", "dta is no field"),
        ("events = [\"push\"]", "source:type"),
        ("rate_limit = \"fast\"", "not a rate"),
        ("retries = 3", "did you mean endpoints.app.retry"),
        (
            "max_payload = \"256KiB\"",
            "needs public_url and HOOK_SECRET_KEY",
        ),
        (
            "headers = { authorization = \"Bearer path-credential\" }",
            "name of a variable",
        ),
        ("headers = { webhook-id = \"HOME\" }", "is set by hook"),
    ] {
        let refused = Site::new()
            .with_endpoint("app", &url, settings)
            .run(&["deliver"]);
        assert_eq!(refused.code, Some(2), "{settings}");
        assert!(refused.stderr.contains(cause), "{}", refused.stderr);
        assert!(!refused.stderr.contains("path-credential"));
    }

    let mut site = Site::new().with_endpoint("app", &url, "");
    let shown = site.run(&["check", "--json"]).stdout;
    assert!(shown.contains("http://127.0.0.1:1/(hidden)"), "{shown}");
    assert!(!shown.contains(PATH) && !shown.contains(ENDPOINT_SECRET));
    for secret in ["", "whsec_", "not base64!"] {
        site = site.with("ENDPOINT_SECRET_APP", secret);
        let refused = site.run(&["run"]);
        assert_eq!(refused.code, Some(2));
        assert!(refused.stderr.contains("ENDPOINT_SECRET_APP"));
    }
    // Ingress has no use for the secret.
    site.start(&["serve"]).stop();
}

#[test]
fn a_glob_that_names_no_source_is_warned_of() {
    let events = r#"events = ["githbu:*", "git*:push", "hook:*", "*"]"#;
    let site = Site::new().with_endpoint("app", &Receiver::always(200).url(), events);
    let log = start(&site, &["dev"]).0.stop();
    assert_eq!(log.matches("names no source").count(), 1, "{log}");
    assert!(log.contains("githbu:*"), "{log}");
}
