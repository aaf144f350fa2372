//! What follows from each kind of reply.

use std::{collections::BTreeSet, thread, time::Duration};

use super::*;
use crate::common::{
    receiver::{Receiver, SILENCE, reply, status},
    wait_until,
};

const QUICK: &str = "retry = [\"100ms\", \"100ms\"]\n";

#[test]
fn a_timeout_after_the_work_brings_the_same_event_again_and_a_late_reply_counts_for_nothing() {
    let kafka = Kafka::real();
    let silent = Receiver::new(|r| if r.copy == 1 { SILENCE } else { status(200) });
    let late = Receiver::new(|r| {
        thread::sleep(Duration::from_secs(if r.copy == 1 { 3 } else { 0 }));
        status(200)
    });
    let settings = "timeout = \"2s\"\nretry = [\"2s\"]";
    let site = (kafka.site())
        .with_endpoint("silent", &silent.url(), settings)
        .with_endpoint("late", &late.url(), settings);
    let hook = site.start(&["run"]);
    let id = post(&hook, 1);
    for (name, receiver) in [("silent", silent), ("late", late)] {
        // The late one has by now answered 200 twice.
        with_status(&kafka, name, "completed", 1);
        assert_eq!(attempts(&kafka, name), ["1 timeout", "2 success"]);
        let [first, second] = &receiver.received()[..] else {
            panic!("not two requests")
        };
        assert_eq!(
            (first.id(), second.id(), &first.body),
            (&*id, &*id, &second.body)
        );
        assert_ne!(
            first.headers["webhook-signature"],
            second.headers["webhook-signature"]
        );
    }
    kafka.expect("core", 1);
}

#[test]
fn each_failure_has_its_class_and_ends_as_a_dead_letter_with_one_alert() {
    let kafka = Kafka::real();
    let (elsewhere, pager) = (Receiver::always(200), Receiver::always(400));
    let location = format!("Location: {}\r\n", elsewhere.url());
    let endless = format!(
        "HTTP/1.1 500 X\r\nContent-Length: 99999999\r\n\r\nx{}",
        "é".repeat(900)
    );
    let closing = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let cases = [
        (
            "redirect",
            Receiver::new(move |_| reply(302, &location, "")).url(),
            "client",
            1,
        ),
        ("missing", Receiver::always(404).url(), "client", 1),
        ("busy", Receiver::always(429).url(), "throttled", 3),
        (
            "endless",
            Receiver::new(move |_| endless.clone()).url(),
            "server",
            3,
        ),
        (
            "plain",
            Receiver::always(200).url().replace("http:", "https:"),
            "tls",
            3,
        ),
        (
            "closing",
            format!("http://{}/", closing.local_addr().unwrap()),
            "connection",
            3,
        ),
        // No resolver is asked about a label of over 63 bytes.
        (
            "nameless",
            format!("http://{}.invalid/", "a".repeat(64)),
            "dns",
            3,
        ),
    ];
    thread::spawn(move || closing.incoming().for_each(drop));
    let site =
        kafka
            .site()
            .with_endpoint("pager", &pager.url(), "events = [\"hook:delivery.failed\"]");
    let site = (cases.iter()).fold(site, |site, (name, url, ..)| {
        site.with_endpoint(name, url, QUICK)
    });
    let hook = site.start(&["run"]);
    let id = post(&hook, 1);

    for (name, _, outcome, count) in &cases {
        let failure = &with_status(&kafka, name, "failed", 1)[0]["failure"];
        assert_eq!(
            failure,
            if *count == 1 {
                "permanent"
            } else {
                "exhausted"
            }
        );
        let expected: Vec<_> = (1..=*count).map(|n| format!("{n} {outcome}")).collect();
        assert_eq!(attempts(&kafka, name), expected);
    }
    // The alerts failed too, and raised none.
    with_status(&kafka, "pager", "failed", cases.len());
    kafka.expect("sys.alerts", cases.len());
    assert!(
        pager
            .received()
            .iter()
            .all(|r| r.json()["data"]["event_id"] == id)
    );
    let core = kafka.expect("core", 1).remove(0);
    let letters = kafka.expect("dlq", 2 * cases.len());
    assert_eq!(
        letters.iter().filter(|r| r.value() == core.value()).count(),
        cases.len()
    );
    hook.wait_for_metric("hook_deliver_dead_letters_total", 2.0 * cases.len() as f64);
    assert!(elsewhere.ids().is_empty());
    assert_nowhere(&kafka, &hook.stop(), &["path-credential"]);
}

#[test]
fn retry_after_is_honoured_in_both_forms_up_to_max_age() {
    let kafka = Kafka::real();
    let asking = |value: fn() -> String| {
        Receiver::new(move |r| {
            reply(
                if r.copy == 1 { 503 } else { 200 },
                &format!("Retry-After: {}\r\n", value()),
                "",
            )
        })
    };
    let seconds = asking(|| "2".to_owned());
    let date = asking(|| {
        let time = jiff::Timestamp::now() + Duration::from_secs(4);
        time.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string()
    });
    let site = (kafka.site())
        .with_endpoint("seconds", &seconds.url(), QUICK)
        .with_endpoint("date", &date.url(), QUICK)
        .with_endpoint(
            "old",
            &asking(|| "9".repeat(30)).url(),
            "max_age = \"1h\"\nretry = [\"1s\"]",
        );
    let hook = site.start(&["run"]);
    post(&hook, 1);
    for receiver in [seconds, date] {
        let requests = receiver.wait_for(2);
        assert!(requests[1].time - requests[0].time >= Duration::from_secs(2));
    }
    assert_eq!(
        with_status(&kafka, "old", "failed", 1)[0]["failure"],
        "expired"
    );
}

#[test]
fn an_outage_opens_the_breaker_which_spends_no_attempts_and_recovers() {
    let (kafka, down, healthy) = (Kafka::real(), Receiver::always(503), Receiver::always(200));
    let settings = "retry = [\"100ms\"]\nmax_attempts = 20\nconcurrency = 4\nbreaker_threshold = 3\nbreaker_cooldown = \"300ms\"";
    let site = (kafka.site())
        .with_endpoint("down", &down.url(), settings)
        .with_endpoint("healthy", &healthy.url(), "");
    let hook = site.start(&["run"]);
    (0..3).for_each(|issue| drop(post(&hook, issue)));
    hook.wait_for_metric("hook_deliver_breaker_open{endpoint=\"down\"}", 1.0);
    let before = down.ids().len();
    (3..60).for_each(|issue| drop(post(&hook, issue)));
    with_status(&kafka, "healthy", "completed", 60);
    hook.wait_for_metric("hook_deliver_pending{endpoint=\"down\"}", 60.0);
    let probes = down.wait_for(before + 2).len() - before;
    assert!(probes < 12, "{probes} requests while the breaker was open");
    assert_eq!(
        kafka.expect("sys.alerts", 1)[0].json()["type"],
        "breaker.opened"
    );

    down.answer(|_| status(200));
    with_status(&kafka, "down", "completed", 60);
    assert_eq!(attempts(&kafka, "down").len(), down.ids().len());
    hook.wait_for_metric("hook_deliver_breaker_open", 0.0);
    hook.wait_for_metric("hook_deliver_pending", 0.0);
    kafka.expect("dlq", 0);
}

#[test]
fn what_waits_behind_a_breaker_expires_at_max_age() {
    let (kafka, down) = (Kafka::real(), Receiver::always(503));
    let settings = "retry = [\"100ms\"]\nmax_age = \"2s\"\nconcurrency = 1\nbreaker_threshold = 1\nbreaker_cooldown = \"1h\"";
    let site = kafka.site().with_endpoint("down", &down.url(), settings);
    let hook = site.start(&["run"]);
    (0..5).for_each(|issue| drop(post(&hook, issue)));
    assert!(
        with_status(&kafka, "down", "failed", 5)
            .iter()
            .all(|r| r["failure"] == "expired")
    );
    assert_eq!(down.ids().len(), 1);
}

#[test]
fn a_failing_entity_blocks_only_itself_where_order_is_asked_for() {
    let kafka = Kafka::real();
    let is_stuck = |r: &crate::common::receiver::Received| r.json()["data"]["action"] == "stuck";
    let answer = move |r: &_| status(if is_stuck(r) { 500 } else { 200 });
    let (ordered, unordered) = (Receiver::new(answer), Receiver::new(answer));
    let settings = "retry = [\"100ms\"]\nmax_attempts = 1000\nbreaker_threshold = 2\n";
    let site = (kafka.site())
        .with_endpoint(
            "ordered",
            &ordered.url(),
            &format!("{settings}ordered = true"),
        )
        .with_endpoint("unordered", &unordered.url(), settings);
    let hook = site.start(&["run"]);
    let stuck = Webhook::about(1, "stuck").accepted_by(hook.ingress());
    let (behind, others): (Vec<_>, Vec<_>) =
        (0..20).map(|_| (post(&hook, 1), post(&hook, 2))).unzip();

    // Without order, later events overtake it.
    with_status(&kafka, "unordered", "completed", 40);
    with_status(&kafka, "ordered", "completed", 20);
    let rest = || Vec::from_iter(ordered.ids().into_iter().filter(|id| *id != stuck));
    assert_eq!(rest(), others);
    hook.stop();

    let _hook = site.start(&["deliver"]);
    let tried = ordered.ids().len();
    ordered.wait_for(tried + 2);
    assert_eq!(rest(), others);
    ordered.answer(|_| status(200));
    wait_until("the entity's other events", || rest().len() == 40);
    assert_eq!(rest()[20..], behind);
    assert_eq!(BTreeSet::from_iter(unordered.ids()).len(), 41);
}
