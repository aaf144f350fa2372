use std::collections::BTreeSet;

use crate::{
    common::{Site, Webhook, get, receiver::Receiver, wait_until},
    dev::start,
};

const ALERTS: &str = include_str!("../../../../deploy/monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../../../deploy/monitoring/dashboard.json");

fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("hook_")).collect()
}

#[test]
fn every_metric_of_the_alerts_and_the_dashboard_exists() {
    serde_json::from_str::<serde_json::Value>(DASHBOARD).unwrap();
    let receiver = Receiver::always(404);
    let site = Site::new().with_endpoint("app", &receiver.url(), "");
    let (hook, kafka) = start(&site, &["dev"]);
    let mut webhook = Webhook::about(1, "opened");
    webhook.accepted_by(hook.ingress());
    webhook.secret = "another".to_owned();
    assert_eq!(webhook.post(hook.ingress()).status, 401);
    kafka.expect("dlq", 1);
    wait_until("the dead letter to be counted", || {
        hook.metric("hook_deliver_dead_letters_total") == 1.0
    });

    let scraped = get(hook.ops(), "/metrics").body;
    let samples = scraped.lines().filter(|line| !line.starts_with('#'));
    let exposed: BTreeSet<_> = samples.flat_map(metrics_in).collect();
    for named in [ALERTS, DASHBOARD].map(metrics_in) {
        assert!(named.len() > 5);
        assert_eq!(Vec::from_iter(named.difference(&exposed)), [&""; 0]);
    }
}
