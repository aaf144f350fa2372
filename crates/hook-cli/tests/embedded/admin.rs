use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    common::{
        Site, Webhook,
        admin::{READ_TOKEN, TOKEN},
        get,
        http::open,
        receiver::{ENDPOINT_SECRET, PATH, Receiver, reply, status},
        wait_until,
    },
    dev::start,
    tls::install,
};

#[test]
fn without_a_sound_token_there_is_no_admin() {
    let refusal = |site: Site| {
        let finished = site.run(&["admin"]);
        assert_eq!(finished.code, Some(2));
        assert!(!finished.stderr.contains("hunter2"));
        finished.stderr
    };
    assert!(refusal(Site::new()).contains("set HOOK_ADMIN__TOKEN"));
    assert!(refusal(Site::new().with("HOOK_ADMIN__TOKEN", "hunter2")).contains("at least 16"));
    assert!(
        refusal(
            Site::new()
                .with_tokens()
                .with("HOOK_ADMIN__READ_TOKEN", TOKEN)
        )
        .contains("must differ")
    );
    let in_file = Site::new();
    in_file.write("hook.toml", "[admin]\ntoken = \"hunter2-hunter2-hunter2\"");
    assert!(refusal(in_file).contains("tokens are set by"));

    let site = Site::new();
    let hook = site.start(&["run"]);
    Webhook::about(1, "opened").accepted_by(hook.ingress());
    assert!(hook.log().contains("the console and the API are off"));
    assert!(!hook.log().contains("serving the console"));
}

#[test]
fn every_call_needs_the_token_and_the_second_one_only_looks() {
    let site = Site::new()
        .with("HOOK_ADMIN__TOKEN_FILE", "token")
        .with("HOOK_ADMIN__READ_TOKEN", READ_TOKEN);
    site.write("token", format!("{TOKEN}\n"));
    let (hook, _) = start(&site, &["dev"]);
    hook.await_answer("status", "/index/catching_up", false);
    let document = hook.call(READ_TOKEN, "GET /api/v1/openapi.json", "").json();
    let mut calls = vec!["GET /api/v1/openapi.json".to_owned()];
    for (path, operations) in document["paths"].as_object().unwrap() {
        let path = path.replace(['{', '}'], "");
        calls.extend(
            operations
                .as_object()
                .unwrap()
                .keys()
                .map(|method| format!("{} {path}", method.to_uppercase())),
        );
    }
    assert!(calls.len() > 20, "{calls:?}");
    for call in calls {
        for token in ["", &TOKEN[1..], &format!("{TOKEN}x")] {
            assert_eq!(hook.call(token, &call, "").status, 401, "{call}");
        }
        if !call.ends_with("/stream") {
            let looks = call.starts_with("GET") || call.ends_with("/preview");
            let reply = hook.call(READ_TOKEN, &call, "");
            assert!(
                (reply.status == 403) != looks && reply.status < 500,
                "{call}: {reply:?}"
            );
        }
    }
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer}");
    }
    assert_eq!(
        get(hook.admin(), &format!("/api/v1/status?token={TOKEN}")).status,
        401
    );
    assert!(
        get(hook.admin(), "/")
            .head
            .contains("content-security-policy: default-src 'none'")
    );
    assert!(!hook.stop().contains("a-token-that"));
}

#[test]
fn bad_input_is_named() {
    let site = Site::new().with_tokens();
    let (hook, _) = start(&site, &["dev"]);
    hook.await_answer("status", "/index/catching_up", false);
    for (call, body, named) in [
        ("GET /api/v1/events?limit=0", "", "limit"),
        ("GET /api/v1/events?cursor=x", "", "cursor"),
        ("GET /api/v1/events?since=yesterday", "", "since"),
        ("GET /api/v1/events?sauce=github", "", "sauce"),
        ("GET /api/v1/overview?hours=0", "", "hours"),
        ("GET /api/v1/stream?topic=sys.endpoints", "", "topic"),
        ("GET /api/v1/stream?last=101", "", "last"),
        (
            "POST /api/v1/dead-letters/ingest",
            r#"{"id":"0:0"}"#,
            "`id`",
        ),
        (
            "POST /api/v1/replays",
            r#"{"selection":{"id":["evt_1"]}}"#,
            r#"no field \"id\""#,
        ),
        (
            "POST /api/v1/replays",
            r#"{"selection":{"into_core":true}}"#,
            "all of core",
        ),
        ("POST /api/v1/endpoints/a", "{", "line 1"),
        ("POST /api/v1/endpoints/a", "{}", "url"),
        (
            "POST /api/v1/endpoints/a",
            r#"{"options":{"timeout":5}}"#,
            "timeout",
        ),
    ] {
        let reply = hook.call(TOKEN, call, body);
        assert!(
            reply.status == 400 && reply.body.contains(named),
            "{call}: {reply:?}"
        );
    }
    let url = format!("http://{}", hook.admin());
    assert_eq!(site.run(&["events", "nothing"]).code, Some(3));
    assert_eq!(site.run(&["endpoints", "pause", "nothing"]).code, Some(3));
    for (command, code) in [
        ("replay --cancel rpl_x", 3),
        ("replay --id evt_x", 3),
        ("replay --endpoint nope", 3),
        ("replay --source github", 3),
        ("dlq show 9:9", 3),
        ("events show nothing", 3),
        ("tail --forward localhost:1", 2),
    ] {
        let mut args = Vec::from_iter(command.split(' '));
        let finished = site.run(&args);
        assert_eq!(finished.code, Some(code), "{command}: {}", finished.stderr);
        if args[0] != "events" {
            args.push("--direct");
            assert_eq!(site.run(&args).code, Some(code), "{args:?}");
        }
    }
    let stranger = Site::new().with("HOOK_ADMIN__TOKEN", "not-the-right-token");
    assert_eq!(stranger.run(&["status", "--admin-url", &url]).code, Some(4));
    assert!(
        site.output(&["completions", "bash"])
            .contains("--admin-url")
    );
}

#[test]
fn rejections_are_sampled_and_hold_nothing_of_the_request() {
    let site = Site::new().with_tokens();
    let (hook, kafka) = start(&site, &["dev"]);
    let mut forged = Webhook::new(r#"{"private":"body"}"#);
    forged.secret = "another".to_owned();
    (0..50).for_each(|_| assert_eq!(forged.post(hook.ingress()).status, 401));
    hook.await_answer("rejections", "/items/0/source", "github");
    assert!(
        site.output(&["rejections", "--source", "GitHub"])
            .contains("does not match the secret")
    );
    let reports = kafka.read("sys.reports");
    assert!(reports.len() < 10);
    let report = String::from_utf8_lossy(reports[0].value());
    assert!(
        !report.contains("private") && !report.contains("sha256"),
        "{report}"
    );
    hook.stop();
    let (_hook, kafka) = start(&site, &["dev"]);
    assert!(
        kafka.read("sys.reports").is_empty(),
        "they would count against the capacity"
    );
}

#[test]
fn an_endpoint_is_managed_and_its_failure_replayed_with_only_a_url_and_a_token() {
    let receiver = Receiver::always(404);
    receiver.answer(|_| reply(404, "", "no such\u{1b}customer"));
    let site =
        Site::new()
            .with_tokens()
            .with_endpoint("fixed", &receiver.url(), "events = [\"none:*\"]");
    let (hook, kafka) = start(&site, &["dev"]);
    let (remote, url) = (
        Site::new().with_tokens(),
        format!("http://{}", hook.admin()),
    );
    let ask = |args: &[&str]| remote.json(&[args, &["--admin-url", &url]].concat());
    let created = ask(&[
        "endpoints",
        "create",
        "app",
        "--url",
        &receiver.url(),
        "--set",
        "timeout=7s",
    ]);
    let old = created["secret"].as_str().unwrap();
    let changed = ask(&["endpoints", "change", "app", "--events", "github:*"]);
    assert_eq!(
        (&changed["options"]["timeout"], &changed["secret"]),
        (&json!("PT7S"), &Value::Null)
    );
    assert_eq!(ask(&["endpoints", "pause", "fixed"])["paused"], true);
    assert!(
        site.run(&["endpoints", "delete", "fixed"])
            .stderr
            .contains("only be paused and resumed")
    );

    let webhook = Webhook::about(1, "\\u001b[2J");
    let id = webhook.accepted_by(hook.ingress());
    hook.await_answer("dead-letters", "/items/0/status", "failed");
    assert_eq!(
        ask(&["events", &webhook.delivery, "--status", "failed"])[0]["id"],
        *id
    );
    let told = site.output(&["events", "show", &id]);
    assert!(
        told.contains(r"attempt 1: HTTP 404: no such\u{1b}customer")
            && told.contains("[2J")
            && !told.contains('\u{1b}'),
        "{told}"
    );
    assert_eq!(
        site.output(&["events", "show", &id, "--raw"]).as_bytes(),
        kafka.read("core")[0].value()
    );
    assert_eq!(site.output(&["events", "show", &webhook.delivery]), told);
    let refused = site
        .run(&["replay", "--id", &webhook.delivery, "--direct"])
        .stderr;
    assert!(refused.contains("is no event id"), "{refused}");
    assert_eq!(ask(&["dlq"]), site.json(&["dlq", "--direct"]));
    assert_eq!(
        ask(&["dlq", "show", &webhook.delivery]),
        site.json(&["dlq", "show", &id, "--direct"])
    );
    assert_eq!(
        ask(&["replay", "--id", &webhook.delivery, "--dry-run"])[0]["endpoint"],
        "app"
    );
    let tested = site.run(&["endpoints", "test", "app"]);
    assert!(tested.code == Some(1) && tested.stdout.contains(r"no such\u{1b}customer"));

    // While it is paused, a replay waits and can be cancelled.
    receiver.answer(|_| status(200));
    let rotated = ask(&["endpoints", "rotate", "app"]);
    let new = rotated["secret"].as_str().unwrap();
    ask(&["endpoints", "pause", "app"]);
    let waiting = ask(&["replay", "--id", &id]);
    let waiting = waiting["replay"]["id"].as_str().unwrap();
    hook.await_answer(&format!("events/{id}"), "/event/status", "pending");
    ask(&["replay", "--cancel", waiting]);
    hook.await_answer(&format!("replays/{waiting}"), "/progress/cancelled", 1);
    ask(&["endpoints", "resume", "app"]);

    let done = ask(&["replay", "--id", &id, "--wait"]);
    assert_eq!(done["progress"]["completed"], 1);
    let cancel = ["replay", "--cancel", done["replay"]["id"].as_str().unwrap()];
    for flags in [&["--direct"][..], &["--admin-url", &url]] {
        let refused = site.run(&[&cancel[..], flags].concat()).stderr;
        assert!(refused.contains("has finished"), "{refused}");
    }
    let last = receiver.received().pop().unwrap();
    assert!(last.id() == id && last.is_signed_with(old) && last.is_signed_with(new));
    let into_core = ask(&["replay", "--id", &id, "--into-core"]);
    hook.await_answer(
        &format!("events/{id}"),
        "/core_replays/0",
        into_core["replay"]["id"].clone(),
    );
    assert_eq!(ask(&["events", "catalog"])[0]["count"], 1);

    site.output(&["endpoints", "delete", "app"]);
    assert_eq!(ask(&["endpoints"]).as_array().unwrap().len(), 1);
    let stored = kafka.read("sys.endpoints");
    let mut texts = Vec::from_iter(
        stored
            .iter()
            .map(|record| String::from_utf8_lossy(record.value()).into_owned()),
    );
    texts.extend([changed.to_string(), hook.stop()]);
    assert!(
        !texts
            .iter()
            .any(|text| [PATH, old, new].iter().any(|secret| text.contains(secret)))
    );
}

#[test]
fn a_change_takes_days_and_keeps_headers_from_another_host() {
    let site = Site::new().with_tokens();
    let (_hook, _) = start(&site, &["dev"]);
    let (first, second) = (Receiver::always(200).url(), Receiver::always(200).url());
    for (command, code) in [
        (format!("create app --url {first} -H X-Key:k"), 0),
        (format!("change app --url {first}/other"), 0),
        (format!("change app --url {second}"), 2),
        (format!("change app --url {second} -H X-Key:k"), 0),
        (format!("change app --url {first} --no-headers"), 0),
        (format!("change app --url {second}"), 0),
        ("change app --retry 1d,2d --set max_age=4d".to_owned(), 0),
        ("change app --retry 1M".to_owned(), 2),
        ("rotate app --overlap 7d".to_owned(), 0),
    ] {
        let finished = site.run(&Vec::from_iter(
            ["endpoints"].into_iter().chain(command.split(' ')),
        ));
        assert_eq!(finished.code, Some(code), "{command}: {}", finished.stderr);
    }
    let options = &site.json(&["endpoints", "show", "app"])["options"];
    assert_eq!(options["retry"], json!(["PT24H", "PT48H"]));
    assert_eq!(options["max_age"], "PT96H");
}

#[test]
fn a_given_token_wins_over_that_of_dev() {
    let site = Site::new().with("HOOK_ADMIN__READ_TOKEN", READ_TOKEN);
    let (_hook, _) = start(&site, &["dev"]);
    assert_eq!(site.run(&["endpoints", "pause", "app"]).code, Some(4));
}

#[test]
fn tail_escapes_control_codes_in_json() {
    let site = Site::new();
    let (hook, kafka) = start(&site, &["dev"]);
    Webhook::new("{\"n\":\"\u{9b}\u{202e}\"}").accepted_by(hook.ingress());
    kafka.expect("core", 1);
    let line = site.output(&["tail", "--json", "--no-follow"]);
    assert!(line.contains(r"\u009b\u202e"), "{line}");
}

#[test]
fn a_filtered_stream_beats_while_other_sources_are_busy() {
    let site = Site::new().with_tokens();
    let (hook, _) = start(&site, &["dev"]);
    hook.await_answer("status", "/index/catching_up", false);
    let request = format!(
        "GET /api/v1/stream?source=stripe HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
    );
    let mut stream = open(hook.admin(), request.as_bytes());
    stream.set_nonblocking(true).unwrap();
    let mut received = Vec::new();
    wait_until("a heartbeat", || {
        Webhook::new("{}").accepted_by(hook.ingress());
        // It ends with an error once nothing more has come.
        let _ = stream.read_to_end(&mut received);
        // The first empty line comes at once.
        received.windows(6).any(|part| part == b"\r\n\r\n\n\n")
    });
}

#[test]
fn tail_forwards_new_events_signed_and_unchanged() {
    let site = Site::new()
        .with_tokens()
        .with("FORWARD_SECRET", ENDPOINT_SECRET);
    let (hook, kafka) = start(&site, &["dev"]);
    let admin_url = format!("http://{}", hook.admin());
    for (count, flags) in [(1, &["--direct"][..]), (2, &["--admin-url", &admin_url])] {
        let receiver = Receiver::always(204);
        let url = receiver.url();
        let tail = site.spawn(site.command(&[&["tail", "--forward", &url], flags].concat()));
        tail.wait_for_log("Ctrl-C stops");
        let id = Webhook::new("{\"n\":\r\n1.10}").accepted_by(hook.ingress());
        tail.wait_for_log(&format!("forwarded {id}: HTTP 204"));
        let [received] = &receiver.received()[..] else {
            panic!("not one request")
        };
        let core = kafka.expect("core", count);
        assert!(core.iter().any(|record| record.value() == received.body));
        assert!(received.is_signed_with(ENDPOINT_SECRET));
    }
}

#[test]
fn the_index_follows_dev_through_a_restart() {
    let site = Site::new().with_tokens();
    for count in [1, 2] {
        let (hook, _) = start(&site, &["dev"]);
        let id = Webhook::about(count, "opened").accepted_by(hook.ingress());
        hook.await_answer("catalog", "/0/count", count);
        hook.await_answer(&format!("events/{id}"), "/event/status", "relayed");
        hook.stop();
    }
}

#[test]
fn the_admin_speaks_tls_and_starts_without_kafka() {
    let site = Site::new()
        .with_tokens()
        .with("HOOK_ADMIN__TLS_CERT", "tls.pem")
        .with("HOOK_ADMIN__TLS_KEY", "tls.key");
    let root = install(&site);
    let hook = site.start(&["admin"]);
    let _silent = open(hook.admin(), b"");
    let request = format!("GET /api/v1/status HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\n\r\n");
    wait_until("it to say that Kafka is away", || {
        root.call(hook.admin(), request.as_bytes())
            .unwrap()
            .contains("\"kafka_reachable\":false")
    });
    assert!(!hook.is_ready());
    hook.stop();
}

#[test]
fn connections_are_capped_and_those_with_no_token_give_way() {
    let site = Site::new().with_tokens();
    let hook = site.start(&["admin"]);
    let request = format!(
        "GET /api/v1/status HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
    );
    let (mut known, mut start) = (open(hook.admin(), request.as_bytes()), [0; 12]);
    known.read_exact(&mut start).unwrap();
    let began = Instant::now();
    let silent = Vec::from_iter((1..256).map(|_| open(hook.admin(), b"")));
    assert_eq!(hook.call(TOKEN, "GET /api/v1/status", "").status, 200);
    assert!(
        began.elapsed() >= Duration::from_secs(5),
        "it did not wait for a place"
    );
    for mut stream in silent {
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
    let last = request.replace("Host", "Connection: close\r\nHost");
    known.write_all(last.as_bytes()).unwrap();
    let mut rest = String::new();
    known.read_to_string(&mut rest).unwrap();
    assert!(rest.contains("HTTP/1.1 200"), "{rest}");
}

#[test]
fn every_command_warns_of_an_index_that_is_being_built() {
    // A real index of a test's size is built too soon, so this stands in for the admin.
    let admin = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", admin.local_addr().unwrap());
    let state = json!({
        "version": "0", "read_only": false, "kafka_reachable": true, "brokers": "", "topic_prefix": "",
        "index": {"catching_up": true, "read": 1, "behind": 42},
    });
    thread::spawn(move || {
        for mut stream in admin.incoming().flatten() {
            let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
            lines.find(String::is_empty);
            let _ = write!(stream, "HTTP/1.0 200 OK\r\n\r\n{state}");
        }
    });
    let site = Site::new().with_tokens().with("HOOK_ADMIN__URL", &url);
    for command in [
        "status",
        "events",
        "rejections",
        "endpoints",
        "dlq",
        "replay --list",
    ] {
        let warned = site.run(&Vec::from_iter(command.split(' '))).stderr;
        assert!(warned.contains("42 records to go"), "{command}: {warned}");
    }
}
