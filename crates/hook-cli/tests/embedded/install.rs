use std::{fs, os::unix::fs::PermissionsExt};

use crate::common::{Site, Webhook};

#[test]
fn init_writes_settings_that_work_and_overwrites_nothing() {
    let mut site = Site::new();
    site.variables.remove("HMAC_SECRET_GITHUB");
    site.output(&["init"]);
    let read = |name| fs::read_to_string(site.path(name)).unwrap();
    let mode = fs::metadata(site.path(".env"))
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o077, 0);

    // Every default of the fixed tables is spelled out, and one secret is filled in.
    let (mut edited, mut in_named_table) = (String::new(), false);
    for line in read("hook.toml").lines() {
        in_named_table = line.starts_with("# [") || in_named_table && !line.starts_with('[');
        let has_default = !in_named_table && !line.ends_with("\"\"");
        edited += line
            .strip_prefix("# ")
            .filter(|_| has_default)
            .unwrap_or(line);
        edited += "\n";
    }
    assert!(edited.contains("\nmax_body = \"25MiB\"\n"), "{edited}");
    site.write("hook.toml", &edited);
    let webhook = Webhook::about(1, "opened");
    let secret = format!("HMAC_SECRET_GITHUB={}", webhook.secret);
    site.write(
        ".env",
        read(".env").replace("# HMAC_SECRET_GITHUB=", &secret),
    );

    assert_eq!(site.output(&["init"]).matches("left as it is").count(), 2);
    assert_eq!(read("hook.toml"), edited);
    webhook.accepted_by(site.start(&["serve"]).ingress());
}

#[test]
fn health_succeeds_only_while_the_role_is_ready() {
    let site = Site::new();
    let health = |role: &crate::common::Running| {
        let site = Site::new().with("HOOK_OPS_LISTEN", &role.ops().to_string());
        site.run(&["health"]).code
    };
    assert_eq!(health(&site.start(&["serve"])), Some(0));
    // It cannot reach Kafka.
    assert_eq!(health(&site.start(&["relay"])), Some(1));
}
