use crate::common::{Site, Webhook, get};

#[test]
fn mistakes_in_the_settings_stop_a_role_before_it_starts() {
    let site = Site::new().with("HOOK_KAFKA__PARTITIONS", "0");
    site.write("hook.toml", "[serve]\nlisen = \"127.0.0.1:0\"");
    let finished = site.run(&["serve"]);
    assert_eq!(finished.code, Some(2));
    assert!(
        finished
            .stderr
            .contains("serve.lisen (hook.toml): no such setting; did you mean serve.listen?"),
        "{}",
        finished.stderr
    );
    assert!(
        finished
            .stderr
            .contains("kafka.partitions (HOOK_KAFKA__PARTITIONS)"),
        "{}",
        finished.stderr
    );
}

#[test]
fn an_unreachable_kafka_is_one_line_and_stops_nothing() {
    let site = Site::new();
    let hook = site.start(&["run"]);
    Webhook::about(1, "opened").accepted_by(hook.ingress());
    // Takes long enough for a flood to show.
    let check = site.run(&["check"]);
    assert_eq!(check.code, Some(1));
    assert!(
        check.stdout.contains("cannot reach Kafka at 127.0.0.1:1")
            && check.stdout.contains("waiting for webhooks.github: 1"),
        "{}",
        check.stdout
    );
    assert!(!check.stdout.contains(crate::common::process::SECRET));

    hook.wait_for_log("cannot reach Kafka");
    let readiness = get(hook.ops(), "/readyz");
    assert!(
        readiness.status == 200 && readiness.body.contains("relay: Kafka cannot be reached"),
        "{readiness:?}"
    );
    assert_eq!(get(hook.ops(), "/healthz").status, 200);
    let log = hook.stop();
    let errors: Vec<_> = log
        .lines()
        .filter(|line| line.contains("\"ERROR\""))
        .collect();
    assert!(
        errors.len() == 1 && errors[0].contains("Connection refused"),
        "{log}"
    );
}

#[test]
fn a_flood_of_bad_signatures_fills_no_log_and_costs_no_event() {
    let site = Site::new();
    let hook = site.start(&["serve"]);
    let address = hook.ingress();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            let forged = Webhook {
                secret: "wrong".to_owned(),
                ..Webhook::new("{\"private\":\"words\"}")
            };
            scope
                .spawn(move || (0..250).for_each(|_| assert_eq!(forged.post(address).status, 401)));
        }
        (0..100).for_each(|issue| drop(Webhook::about(issue, "opened").accepted_by(address)));
    });
    assert_eq!(hook.metric("hook_verification_failures_total"), 1000.0);
    assert_eq!(hook.metric("hook_spool_records "), 100.0);
    let log = hook.stop();
    assert!(
        log.lines().count() < 20 && log.contains("refused a request") && !log.contains("words"),
        "{log}"
    );
}

#[test]
fn only_the_roles_that_deliver_are_checked_for_an_endpoints_secret() {
    let site = Site::new().with("HOOK_ENDPOINTS__APP__URL", "http://127.0.0.1:1/");
    for (role, needs_it) in [("serve", false), ("deliver", true)] {
        let report = site.run(&["check", "--role", role]).stdout;
        assert!(report.contains("enabled sources"), "{report}");
        assert_eq!(report.contains("app has no secret"), needs_it, "{report}");
    }
}

#[test]
fn a_source_behind_tls_has_an_https_url() {
    let site = Site::new()
        .with("HOOK_SERVE__TLS_CERT", "cert.pem")
        .with("HOOK_SERVE__TLS_KEY", "key.pem");
    let details = site.output(&["sources", "github"]);
    assert!(details.contains("https://127.0.0.1:"), "{details}");
}
