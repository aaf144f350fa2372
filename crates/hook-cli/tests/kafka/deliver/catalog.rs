//! Endpoints that are stored in Kafka, and pauses, steered through the library as the admin does.

use std::{sync::Arc, time::Duration};

use hook_deliver::{
    Catalog, Change, Credentials, Error, Options, SecretKey, Sender, generate_secret,
    records::{Health, Outcome},
};
use hook_kafka::{Cluster, Names};
use secrecy::ExposeSecret;

use super::*;
use crate::common::{
    receiver::{ENDPOINT_SECRET, Receiver, status},
    wait_until,
};

fn settings(kafka: &Kafka, allow: &[&str]) -> hook_deliver::Settings {
    hook_deliver::Settings {
        input_topic: kafka.topic("core"),
        endpoints: Vec::new(),
        allow_networks: allow.iter().map(|range| range.parse().unwrap()).collect(),
        secret_key: Some(SecretKey::new(SECRET_KEY).unwrap()),
        public_url: None,
        link_lifetime: Duration::from_secs(1),
        data_dir: Default::default(),
    }
}

fn connect(kafka: &Kafka) -> Arc<Cluster> {
    let settings = hook_kafka::Settings {
        brokers: kafka.brokers.clone(),
        credentials: None,
        properties: Default::default(),
        names: Names::new(&kafka.prefix),
        partitions: 3,
        retention: Duration::from_hours(1),
        max_record_size: 76 << 20,
    };
    Cluster::connect(settings).unwrap()
}

fn credentials(url: &str) -> Credentials {
    Credentials {
        url: url.into(),
        secret: ENDPOINT_SECRET.into(),
        previous: None,
        headers: vec![("x-token".to_owned(), "header-credential".into())],
    }
}

#[test]
fn a_stored_endpoint_is_created_rotated_changed_and_deleted_while_deliver_runs() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (_inside, kafka) = (runtime.enter(), Kafka::real());
    let site = kafka.site().with("HOOK_SECRET_KEY", SECRET_KEY);
    let site = site.with("HOOK_DELIVER__ALLOW_NETWORKS", "127.0.0.1");
    let hook = site.start(&["run"]);
    let settings = Arc::new(settings(&kafka, &["127.0.0.1/32"]));
    let mut catalog = Catalog::open(&connect(&kafka), settings.clone()).unwrap();
    let (first, second) = (Receiver::always(200), Receiver::always(503));
    post(&hook, 0);
    catalog
        .create("app", Options::default(), &credentials(&first.url()))
        .unwrap();
    let id = post(&hook, 1);
    with_status(&kafka, "app", "completed", 1);
    assert_eq!(first.ids(), [id]);
    let again = catalog.create("app", Options::default(), &credentials(&first.url()));
    assert!(matches!(again, Err(Error::Exists(_))));

    let secret = generate_secret();
    let rotated = catalog
        .rotate("app", secret.clone(), Duration::from_hours(1))
        .unwrap();
    post(&hook, 2);
    let request = first.wait_for(2).remove(1);
    assert!(
        request.is_signed_with(ENDPOINT_SECRET) && request.is_signed_with(secret.expose_secret())
    );
    let tested = runtime
        .block_on(Sender::new(settings).test(&rotated.endpoint))
        .unwrap();
    assert_eq!(
        (tested.outcome, &first.wait_for(3)[2].json()["type"]),
        (Outcome::Success, &"test".into())
    );

    let url = Some(second.url().into());
    catalog
        .change(
            "app",
            Change {
                url,
                headers: Some(credentials("").headers),
                ..Change::default()
            },
        )
        .unwrap();
    post(&hook, 3);
    assert_eq!(
        second.wait_for(1)[0].headers["x-token"],
        "header-credential"
    );
    catalog.delete("app").unwrap();
    assert_eq!(
        with_status(&kafka, "app", "failed", 1)[0]["failure"],
        "endpoint_deleted"
    );
    assert_nowhere(
        &kafka,
        &hook.stop(),
        &[
            "-credential",
            &ENDPOINT_SECRET[6..],
            &secret.expose_secret()[6..],
        ],
    );
}

#[test]
fn the_guard_keeps_stored_endpoints_from_loopback_by_address_and_by_name() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (_inside, kafka, receiver) = (runtime.enter(), Kafka::real(), Receiver::always(200));
    let open = |allow| Catalog::open(&connect(&kafka), Arc::new(settings(&kafka, allow))).unwrap();
    let (literal, named) = (
        receiver.url(),
        receiver.url().replace("127.0.0.1", "localhost"),
    );
    let refused = open(&[]).create("literal", Options::default(), &credentials(&literal));
    assert!(
        refused
            .unwrap_err()
            .to_string()
            .contains("deliver.allow_networks")
    );

    // As if the setting had been narrowed since.
    let mut lenient = open(&["127.0.0.1/32"]);
    for (name, url) in [("literal", &literal), ("named", &named)] {
        lenient
            .create(name, Options::default(), &credentials(url))
            .unwrap();
    }
    let site = kafka.site().with("HOOK_SECRET_KEY", SECRET_KEY);
    let hook = site.start(&["run"]);
    post(&hook, 1);
    for name in ["literal", "named"] {
        let reason = with_status(&kafka, name, "failed", 1)[0]["reason"].to_string();
        assert!(
            reason.contains("blocked") && reason.contains("deliver.allow_networks"),
            "{reason}"
        );
    }
    assert!(receiver.ids().is_empty());
}

#[test]
fn gone_pauses_the_endpoint_and_its_backlog_waits_for_the_resume() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (_inside, kafka, receiver) = (runtime.enter(), Kafka::real(), Receiver::always(410));
    let site = kafka.site().with_endpoint("app", &receiver.url(), "");
    let hook = site.start(&["run"]);
    post(&hook, 0);
    hook.wait_for_metric("hook_deliver_paused", 1.0);
    receiver.answer(|_| status(200));
    (1..=5).for_each(|issue| drop(post(&hook, issue)));
    hook.wait_for_metric("hook_deliver_pending", 5.0);
    let hint = "hook endpoints resume app";
    assert!(hook.stop().contains(hint));

    let hook = site.start(&["deliver"]);
    hook.wait_for_log(hint);
    let preview = site.run(&["replay", "--status", "failed", "--dry-run"]);
    assert!(preview.stderr.contains(hint), "{}", preview.stderr);
    let endpoint =
        hook_deliver::Endpoint::trusted("app", Options::default(), &credentials(&receiver.url()));
    let endpoints = vec![Arc::new(endpoint.unwrap())];
    let (cluster, settings) = (
        connect(&kafka),
        hook_deliver::Settings {
            endpoints,
            ..settings(&kafka, &[])
        },
    );
    let mut catalog = Catalog::open(&cluster, Arc::new(settings)).unwrap();
    let topics = catalog.topics().clone();
    let pending = || {
        Health::read(&cluster, &topics)
            .unwrap()
            .get("app")
            .map_or(0, |health| health.pending)
    };
    assert_eq!((pending(), receiver.ids().len()), (5, 1));
    assert!(matches!(
        catalog.delete("app"),
        Err(Error::InSettingsFile(_))
    ));

    catalog.resume("app", "a test").unwrap();
    assert!(
        with_status(&kafka, "app", "completed", 5)
            .iter()
            .all(|r| r["attempts"] == 1)
    );
    wait_until("the health to follow", || pending() == 0);
}
