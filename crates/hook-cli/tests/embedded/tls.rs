use std::{
    io::Read,
    time::{Duration, Instant},
};

use crate::common::{Site, Webhook, http::open, tls::Identity};

fn site() -> Site {
    Site::new()
        .with("HOOK_SERVE__TLS_CERT", "tls.pem")
        .with("HOOK_SERVE__TLS_KEY", "tls.key")
}

/// Writes a certificate behind an intermediate, and returns its new root.
pub fn install(site: &Site) -> Identity {
    let root = Identity::new("root", None);
    let intermediate = Identity::new("intermediate", Some(&root));
    let own = Identity::new("hook", Some(&intermediate));
    site.write("tls.pem", [own.pem(), intermediate.pem()].concat());
    site.write("tls.key", own.key_pem());
    root
}

#[test]
fn sighup_replaces_the_certificate_unless_the_new_one_is_bad() {
    let site = site();
    let first = install(&site);
    let hook = site.start(&["serve"]);
    let is_accepted_under = |root: &Identity| {
        let reply = root.call(hook.ingress(), &Webhook::about(1, "opened").bytes());
        reply.is_some_and(|reply| reply.contains("\"accepted\""))
    };
    assert!(is_accepted_under(&first));

    site.write("tls.key", first.key_pem());
    hook.signal("HUP");
    hook.wait_for_log("the old certificate stays in effect: the key in tls.key is not that of");
    assert!(is_accepted_under(&first));

    let second = install(&site);
    hook.signal("HUP");
    hook.wait_for_log("reloaded the certificate");
    assert!(is_accepted_under(&second) && !is_accepted_under(&first));
    hook.stop();
}

#[test]
fn a_silent_or_plain_client_is_dropped_and_holds_up_nobody() {
    let site = site();
    let root = install(&site);
    let hook = site.start(&["serve"]);
    let (started, request) = (Instant::now(), Webhook::about(1, "opened").bytes());
    let clients = [open(hook.ingress(), b""), open(hook.ingress(), &request)];
    assert!(root.call(hook.ingress(), &request).is_some());
    for mut client in clients {
        let mut reply = Vec::new();
        let _ = client.read_to_end(&mut reply);
        assert!(!reply.starts_with(b"HTTP"));
    }
    assert!(started.elapsed() < Duration::from_secs(9));
    assert_eq!(hook.metric("hook_events_stored_total"), 1.0);
}

#[test]
fn send_trusts_the_cas_of_the_system() {
    let site = site();
    site.write("ca.pem", install(&site).pem());
    let hook = site.start(&["serve"]);
    assert!(site.run(&["send", "github"]).stderr.contains("--url"));
    let send = [
        "send",
        "github",
        "--url",
        &format!("https://{}", hook.ingress()),
    ];
    assert!(site.run(&send).stderr.contains("certificate verify failed"));
    let site = site.with("SSL_CERT_FILE", "ca.pem");
    assert!(site.output(&send).contains("accepted"));
}

#[test]
fn files_that_cannot_be_used_are_named() {
    let site = site();
    let refuses = |cause: &str| {
        let finished = site.run(&["serve"]);
        assert!(
            finished.code == Some(1) && finished.stderr.contains(cause),
            "{}",
            finished.stderr
        );
    };
    refuses("cannot read tls.pem");
    let root = install(&site);
    site.write("tls.key", root.pem());
    refuses("tls.key holds no PEM private key");
    site.write("tls.pem", root.key_pem());
    refuses("tls.pem holds no PEM certificate");
    assert!(
        site.run(&["check"])
            .stdout
            .contains("tls.pem holds no PEM certificate")
    );

    let half = site.with("HOOK_SERVE__TLS_KEY", "").run(&["serve"]);
    assert!(half.code == Some(2) && half.stderr.contains("set both"));
}
