use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use relay_core::keys::EventId;

use crate::{
    common::{Kafka, PATIENCE, Webhook, kafka::ids, wait_until},
    envelope,
};

const DAY: i64 = 24 * 3600;

#[test]
fn copies_through_different_replicas_reach_core_once_across_a_wiped_disk() {
    let kafka = Kafka::real();
    let sites = [kafka.site(), kafka.site(), kafka.site()];
    let [first, second] = [&sites[0], &sites[1]].map(|site| site.start(&["serve"]));
    let webhooks: Vec<_> = (0..30)
        .map(|issue| Webhook::about(issue, "opened"))
        .collect();
    webhooks
        .iter()
        .for_each(|webhook| drop(webhook.accepted_by(first.ingress())));
    assert_eq!(
        webhooks[0].post(first.ingress()).json()["status"],
        "duplicate"
    );
    let relay = sites[0].start(&["relay"]);
    kafka.expect("core", 30);
    drop(relay);

    let _relays = [&sites[1], &sites[2]].map(|site| site.start(&["relay"]));
    webhooks
        .iter()
        .for_each(|webhook| drop(webhook.accepted_by(second.ingress())));
    wait_until("an outcome for every copy", || {
        let outcomes = kafka.read("sys.outcomes");
        assert!(
            outcomes
                .iter()
                .all(|outcome| outcome.json()["outcome"] == "duplicate")
        );
        outcomes.len() + 30 == kafka.read("github").len() && outcomes.len() >= 30
    });
    kafka.expect("core", 30);
}

#[test]
fn the_window_is_measured_on_the_envelopes_and_set_per_source() {
    for (setting, window) in [
        ("HOOK_RELAY__DEDUP_WINDOW", 31),
        ("HOOK_SOURCES__GITHUB__DEDUP_WINDOW", 2),
    ] {
        let kafka = Kafka::real();
        kafka.create("github", 1, &[]);
        let times = [-100 * DAY, (window - 100) * DAY - 1, (window - 100) * DAY];
        kafka.produce("github", &times.map(|time| envelope("a", None, time)));
        let site = kafka.site().with(setting, &format!("{window}d"));
        let _relay = site.start(&["relay"]);
        assert_eq!(
            kafka.expect("core", 2)[1].value(),
            envelope("a", None, times[2]).as_bytes()
        );
    }
}

#[test]
fn a_restore_waits_for_a_transaction_that_is_open_in_the_state_topic() {
    let kafka = Kafka::real();
    let site = kafka.site().with("HOOK_KAFKA__PARTITIONS", "1");
    site.output(&["topics"]);
    let state = kafka.topic(&format!("sys.relay.{}", kafka.topic("core")));
    let other: BaseProducer = kafka
        .config()
        .set("transactional.id", &kafka.prefix)
        .create()
        .unwrap();
    other.init_transactions(PATIENCE).unwrap();
    other.begin_transaction().unwrap();
    let key = format!("{}/0/t\0\0", kafka.topic("github"));
    let value = [
        &[1][..],
        &EventId::of("github:a").0,
        &i64::MAX.to_be_bytes(),
    ]
    .concat();
    other
        .send(BaseRecord::to(&state).key(&key).payload(&value))
        .unwrap();
    other.flush(PATIENCE).unwrap();
    kafka.produce("github", &[envelope("a", None, 0), envelope("b", None, 0)]);

    let relay = site.start(&["relay"]);
    let group = kafka.topic(&format!("relay.{}", kafka.topic("core")));
    wait_until("the relay to be given the partition", || {
        let groups = other
            .client()
            .fetch_group_list(Some(&group), PATIENCE)
            .unwrap();
        groups
            .groups()
            .iter()
            .any(|group| group.state() == "Stable")
    });
    assert!(kafka.read("core").is_empty() && !relay.is_ready());
    other.commit_transaction(PATIENCE).unwrap();
    assert_eq!(ids(&kafka.expect("core", 1)), ["b"]);
}

#[test]
fn a_backlog_coalesces_as_it_would_have_live() {
    let kafka = Kafka::real();
    kafka.create("github", 1, &[]);
    let burst = [
        ("a", 0),
        ("b", 1),
        ("c", 2),
        ("b", 3),
        ("d", 29),
        ("e", 30),
        ("f", 31),
    ];
    kafka.produce(
        "github",
        &burst.map(|(name, seconds)| envelope(name, Some("entity"), seconds - DAY)),
    );
    let site = kafka.site().with("HOOK_SOURCES__GITHUB__COOLDOWN", "30s");
    let _relay = site.start(&["relay"]);
    let core = kafka.expect("core", 4);
    assert_eq!(ids(&core), ["a", "d", "e", "f"]);
    assert_eq!(
        Vec::from_iter(core.iter().map(|record| record.header("hook_coalesced"))),
        [None, Some("2"), None, Some("0")]
    );
    let outcomes = kafka
        .expect("sys.outcomes", 3)
        .into_iter()
        .map(|outcome| outcome.json());
    let mut outcomes: Vec<_> = outcomes
        .map(|outcome| {
            format!(
                "{} {} {}",
                outcome["id"], outcome["outcome"], outcome["replaced_by"]
            )
        })
        .collect();
    outcomes.sort();
    assert_eq!(
        outcomes,
        [
            r#""b" "coalesced" "c""#,
            r#""b" "duplicate" null"#,
            r#""c" "coalesced" "d""#
        ]
    );
}

#[test]
fn a_held_event_survives_a_crash_and_its_source_record() {
    let kafka = Kafka::real();
    let site = kafka.site().with("HOOK_SOURCES__GITHUB__COOLDOWN", "1h");
    let serve = site.start(&["serve"]);
    let posted = [0; 3].map(|_| Webhook::about(1, "edited").accepted_by(serve.ingress()));
    let relay = site.start(&["relay"]);
    relay.wait_for_metric("hook_relay_records_total{outcome=\"coalesced\"}", 1.0);
    assert_eq!(ids(&kafka.read("core")), posted[..1]);
    drop(relay);

    let mut all = rdkafka::TopicPartitionList::new();
    all.add_partition_range(&kafka.topic("github"), 0, 2);
    all.set_all_offsets(rdkafka::Offset::End).unwrap();
    futures_executor::block_on(kafka.admin().delete_records(&all, &Default::default())).unwrap();
    let replica = site.replica();
    let _relay = replica.start(&["relay"]);
    let closed = Webhook::about(1, "closed").accepted_by(serve.ingress());
    assert_eq!(
        ids(&kafka.expect("core", 3)),
        [&*posted[0], &*posted[2], &*closed]
    );
}
