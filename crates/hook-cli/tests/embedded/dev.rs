use serde_json::Value;

use crate::common::{Kafka, Running, Site, Webhook, kafka::ids, noise, wait_for};

const RELAYED: &str = "hook_relay_records_total{outcome=\"relayed\"}";

pub fn start(site: &Site, args: &[&str]) -> (Running, Kafka) {
    let hook = site.start(args);
    hook.wait_for_log("In a second terminal");
    let log = hook.log();
    let brokers = log.lines().find_map(|line| {
        line.trim()
            .strip_prefix("Kafka ")?
            .split_whitespace()
            .next()
    });
    (hook, Kafka::at(brokers.unwrap()))
}

#[test]
fn send_and_tail_need_no_set_up_even_in_another_directory() {
    let mut site = Site::new();
    site.variables.remove("HMAC_SECRET_GITHUB");
    let (hook, _) = start(&site, &["dev"]);
    let mut elsewhere = Site::new();
    elsewhere.variables = [(
        "HOME".to_owned(),
        site.directory.path().display().to_string(),
    )]
    .into();

    elsewhere.write(
        "push.json",
        "{\r\n  \"ref\": \"\\u001b[2J\", \"z\": 1.10\r\n}",
    );
    assert!(
        elsewhere
            .run(&["send", "github", "--file", "push.json"])
            .stderr
            .contains("--event")
    );
    elsewhere.output(&["send", "github", "--file", "push.json", "--event", "push"]);
    for source in ["linear", "Stripe"] {
        assert!(elsewhere.output(&["send", source]).contains("accepted"));
    }
    hook.wait_for_metric(RELAYED, 3.0);
    let lines = elsewhere.output(&["tail", "--no-follow"]);
    assert_eq!(
        Vec::from_iter(lines.lines().map(|line| line.rsplit("  ").next().unwrap())),
        ["push", "Issue.create", "payment_intent.succeeded"]
    );
    let json = elsewhere.output(&["tail", "--no-follow", "--json", "--source", "github"]);
    assert!(
        json.contains("\"z\": 1.10")
            && serde_json::from_str::<Value>(&json).is_ok()
            && json.lines().count() == 1,
        "{json}"
    );
    assert!(site.run(&["dev"]).stderr.contains("already running"));

    let mistaken = site.with("HMAC_SECRET_GITHUB", "another secret");
    let refused = mistaken.run(&["send", "github"]).stderr;
    assert!(
        refused.contains("401") && refused.contains("not the secret that the running"),
        "{refused}"
    );
}

#[test]
fn what_it_accepted_survives_restarts_and_crashes_until_a_reset() {
    let site = Site::new();
    let (hook, kafka) = start(&site, &["dev"]);
    let first = Webhook::about(1, "opened");
    let mut accepted = vec![first.accepted_by(hook.ingress())];
    kafka.expect("core", 1);
    hook.stop();

    let (hook, kafka) = start(&site, &["dev"]);
    first.accepted_by(hook.ingress());
    accepted.push(Webhook::about(1, "edited").accepted_by(hook.ingress()));
    assert_eq!(ids(&kafka.expect("core", 2)), accepted);
    hook.wait_for_metric(RELAYED, 1.0);
    accepted.push(Webhook::about(1, "closed").accepted_by(hook.ingress()));
    drop(hook);

    let (hook, kafka) = start(&site, &["dev"]);
    assert_eq!(ids(&kafka.expect("core", 3)), accepted);
    hook.stop();

    let (hook, kafka) = start(&site, &["dev", "--reset"]);
    first.accepted_by(hook.ingress());
    kafka.expect("core", 1);
}

#[test]
fn it_refuses_before_its_broker_would_drop_anything() {
    let site = Site::new().with("HOOK_KAFKA__PARTITIONS", "1");
    let (hook, kafka) = start(&site, &["dev"]);
    let large = || Webhook::new(format!("[\"{}\"]", noise(300_000)));
    let mut accepted = 0;
    let refusal = wait_for("a refusal", || {
        Some(large().post(hook.ingress())).filter(|reply| {
            reply.status != 200 || {
                accepted += 1;
                false
            }
        })
    });
    assert!(
        refusal.status == 503 && refusal.body.contains("use Kafka") && accepted > 10,
        "{refusal:?}"
    );
    kafka.expect("core", accepted);

    // It still knows how full it is after a crash, and after a clean stop.
    drop(hook);
    for _ in 0..2 {
        let (hook, kafka) = start(&site, &["dev"]);
        assert_eq!(large().post(hook.ingress()).status, 503);
        kafka.expect("core", accepted);
        hook.stop();
    }
}
