use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    thread,
};

use relay_core::signatures::{Algorithm, Encoding, PrivateKey};
use serde_json::Value;

use crate::common::{Running, Site, Webhook, get, process::SECRET, wait_until};

const ACME: &str = r#"
[sources.acme]
type = "{header.X-Acme-Event}"
id = "{body.id}"
tolerance = "10m"

[sources.acme.verify]
header = "X-Acme-Signature"
separator = ","
prefix = "v1="
timestamp = "{entry.t}"
signed = "{timestamp}.{url}.{body}"

[sources.a-second]
provider = "acme"
"#;

fn url(hook: &Running) -> String {
    format!("http://{}", hook.ingress())
}

#[test]
fn under_dev_every_source_can_be_sent_to() {
    let site = Site::new();
    site.write("hook.toml", ACME);
    let hook = site.start(&["dev"]);
    hook.wait_for_log("In a second terminal");
    let sources: Vec<Value> = serde_json::from_str(&site.output(&["sources", "--json"])).unwrap();
    assert!(sources.len() >= 56 && sources.iter().all(|source| source["enabled"] == true));
    for source in &sources {
        site.output(&["send", source["name"].as_str().unwrap()]);
    }
    site.write(
        "stream.json",
        r#"[{"specversion":"1.0","id":"1","type":"a"}]"#,
    );
    site.output(&["send", "twilio", "--file", "stream.json"]);
    hook.wait_for_metric(
        "hook_relay_records_total{outcome=\"relayed\"}",
        sources.len() as f64 + 1.0,
    );

    let overridden = site.run(&["send", "acme", "-H", "X-Acme-Signature: t=1,v1=00"]);
    assert!(overridden.stderr.contains("401"), "{}", overridden.stderr);
}

#[test]
fn a_wrong_definition_is_refused_with_its_key() {
    let site = Site::new();
    for (old, new, expected) in [
        (
            "{timestamp}.{url}",
            "{url}",
            "sources.acme.verify.timestamp (hook.toml): is not signed",
        ),
        (
            "type =",
            "tpye =",
            "sources.acme.tpye (hook.toml): no such key; did you mean type?",
        ),
        (
            "tolerance =",
            "tolerence =",
            "did you mean sources.acme.tolerance?",
        ),
    ] {
        site.write("hook.toml", ACME.replace(old, new));
        let refused = site.run(&["sources"]);
        assert!(
            refused.code == Some(2)
                && refused.stderr.lines().count() == 1
                && refused.stderr.contains(expected),
            "{}",
            refused.stderr
        );
    }
}

#[test]
fn a_reload_drops_no_request_and_bad_settings_change_nothing() {
    let site = Site::new();
    site.write("hook.toml", "[sources.second]\nprovider = \"github\"");
    site.write(".env", "HMAC_SECRET_SECOND=old");
    let hook = site.start(&["serve"]);
    let address = hook.ingress();
    let second = |secret: &str| Webhook {
        source: "second".to_owned(),
        secret: secret.to_owned(),
        ..Webhook::about(1, "opened")
    };
    let (stop, sent) = (AtomicBool::new(false), AtomicUsize::new(0));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while !stop.load(SeqCst) && sent.fetch_add(1, SeqCst) < 20_000 {
                    second("old").accepted_by(address);
                }
            });
        }
        for round in 1..=10 {
            let before = sent.load(SeqCst);
            site.write(
                ".env",
                format!("HMAC_SECRET_SECOND=new{round}\nHMAC_SECRET_SECOND_PREVIOUS=old"),
            );
            hook.signal("HUP");
            wait_until("the reload", || {
                hook.log().matches("reloaded the sources").count() == round
            });
            second(&format!("new{round}")).accepted_by(address);
            wait_until("more load", || sent.load(SeqCst) > before + 8);
        }
        stop.store(true, SeqCst);
    });
    assert_eq!(second("new9").post(address).status, 401);

    site.write(".env", "HMAC_SECRET_SECOND=newest");
    site.write("hook.toml", "[sources.second]\nprovider = \"githbu\"");
    hook.signal("HUP");
    hook.wait_for_log("the old settings stay in effect");
    second("new10").accepted_by(address);
    assert_eq!(second("newest").post(address).status, 401);

    site.write(".env", "HMAC_SECRET_SECOND=not-hex");
    site.write("hook.toml", "[sources.second]\nprovider = \"adyen\"");
    hook.signal("HUP");
    hook.wait_for_log("second would be left with no usable secret");
    second("new10").accepted_by(address);
}

#[test]
fn the_cause_of_a_401_is_in_the_log_the_metrics_and_verify() {
    let site = Site::new().with("HMAC_SECRET_LINEAR", "linear's own");
    let hook = site.start(&["serve"]);
    let crossed = Webhook {
        secret: "linear's own".to_owned(),
        ..Webhook::about(1, "opened")
    };
    // A busy machine may cut one diagnosis short.
    wait_until("a diagnosis", || {
        assert!(!crossed.post(hook.ingress()).body.contains("linear"));
        hook.metric(r#"hook_verification_failures_total{source="github",cause="other_source"}"#)
            > 0.0
    });
    hook.wait_for_log("matches the secret of the source linear");
    assert!(!hook.log().contains("linear's own") && !hook.log().contains(SECRET));

    site.write("crossed.http", crossed.bytes());
    let verified = site.run(&["verify", "github", "crossed.http", "--json"]);
    let report: Value = serde_json::from_str(&verified.stdout).unwrap();
    assert_eq!(
        (verified.code, &report["cause"], &report["other"]),
        (Some(1), &"other_source".into(), &"linear".into())
    );

    let good = Webhook::new(r#"{"action":"a \" b","n":1.10}"#);
    let request = String::from_utf8(good.bytes()).unwrap();
    site.write("saved.http", format!("{}\n", request.replace("\r\n", "\n")));
    assert!(
        site.output(&["verify", "github", "saved.http"])
            .contains(&good.id())
    );
    site.write("headers.txt", request.split_once("\r\n\r\n").unwrap().0);
    site.write(
        "body.json",
        "{\n  \"action\": \"a \\\" b\",\n  \"n\": 1.10\n}\n",
    );
    assert!(
        site.output(&["verify", "github", "headers.txt", "--body", "body.json"])
            .contains("without its indentation")
    );
}

#[test]
fn set_up_secrets_reach_only_the_operator() {
    let site = Site::new()
        .with("HMAC_SECRET_NOTION", "for now")
        .with("HMAC_SECRET_META", "app")
        .with("VERIFY_TOKEN_META", "chosen");
    let hook = site.start(&["serve"]);
    let handshake = Webhook {
        source: "notion".to_owned(),
        ..Webhook::new(r#"{"verification_token":"secret_abc"}"#)
    };
    assert_eq!(handshake.post(hook.ingress()).status, 200);
    assert!(site.output(&["sources", "notion"]).contains("secret_abc"));
    let challenge = |token| {
        get(
            hook.ingress(),
            &format!("/webhook/meta?hub.mode=subscribe&hub.challenge=7&hub.verify_token={token}"),
        )
    };
    assert_eq!(
        (&*challenge("chosen").body, challenge("app").status),
        ("7", 401)
    );
    let log = hook.stop();
    assert!(
        log.contains("a set-up token arrived")
            && !log.contains("secret_abc")
            && !log.contains("chosen")
    );
}

#[test]
fn a_public_key_source_is_sent_to_with_its_private_key() {
    let private = "07".repeat(32);
    let public = PrivateKey::parse(Algorithm::Ed25519, &private)
        .unwrap()
        .public_key();
    let site = Site::new().with(
        "HMAC_SECRET_DISCORD",
        &Encoding::Hex.encode(&public.to_bytes()),
    );
    let hook = site.start(&["serve"]);
    let args = [
        "send",
        "discord",
        "--url",
        &url(&hook),
        "--private-key",
        "key",
    ];
    assert!(site.run(&args[..4]).stderr.contains("--private-key"));
    site.write("key", "08".repeat(32));
    assert!(site.run(&args).stderr.contains("does not belong"));
    site.write("key", format!("{private}\n"));
    assert!(site.output(&args).contains("204"));
}
