use std::{fs, time::Duration};

use secrecy::ExposeSecret;

use super::*;

fn load(
    toml: impl AsRef<[u8]>,
    dotenv: &str,
    environment: &[(&str, &str)],
) -> Result<Settings, Mistakes> {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("hook.toml");
    fs::write(&file, toml).unwrap();
    let overrides = vec![(
        "relay.output_topic",
        "--output-topic",
        "from-flag".to_owned(),
    )];
    let loader = Loader {
        registry: Registry::built_in(),
        file: Some(file),
        overrides,
    };
    let report = Report::default();
    let environment = environment
        .iter()
        .map(|(name, value)| (name.to_string(), value.to_string()));
    loader.load_from(&Variables::new(dotenv, environment, &report), &report)
}

#[test]
fn each_layer_overrides_the_one_before() {
    let toml = "[kafka]\npartitions = 5\nretention = \"1d\"\nproperties = { \"linger.ms\" = 1, client.rack = \"a\" }\n\
                [sources.github-acme]\nprovider = \"github\"\nallow_ips = [\"192.0.2.1\"]";
    let dotenv =
        "HOOK_KAFKA__RETENTION=2d\nHOOK_SERVE__SPOOL_MAX=1KiB\nHMAC_SECRET_GITHUB_ACME=a$b#c";
    let environment = [
        ("HOOK_SERVE__SPOOL_MAX", "2KiB"),
        ("HOOK_RELAY__OUTPUT_TOPIC", "from-variable"),
        ("HOOK_SOURCES__GITHUB_ACME__COOLDOWN", "30S"),
        ("HOOK_KAFKA__PROPERTIES__LINGER_MS", "9"),
        ("HOOK_SERVICE_HOST", "192.0.2.1"),
        ("HOOK_PORT_8080_TCP", "tcp://192.0.2.1:8080"),
    ];
    let settings = load(toml, dotenv, &environment).unwrap();
    assert_eq!(settings.kafka.partitions, 5);
    assert_eq!(settings.kafka.retention, Duration::from_hours(48));
    assert_eq!(settings.serve.spool_max, 2048);
    assert_eq!(settings.relay.output_topic, "from-flag");
    assert_eq!(settings.kafka.properties["linger.ms"].expose_secret(), "9");
    assert_eq!(
        settings.kafka.properties["client.rack"].expose_secret(),
        "a"
    );
    let source = settings.source("GitHub-Acme").unwrap();
    assert_eq!(source.policy.cooldown, Some(Duration::from_secs(30)));
    assert_eq!(source.secrets[0].expose_secret(), "a$b#c");
}

#[test]
fn all_mistakes_are_reported_together() {
    let toml = "listen = \"0.0.0.0:1\"\n[serve]\nmax_bdy = \"1MiB\"\n[kafka]\nproperties = { acks = \"1\", \"ssl.key.password\" = \"hunter2\" }\n\
                [relay]\ndedup_window = 31\n[sources.core]\n[sources.github]\nsecret = \"hunter2\"\ncooldown = \"5M\"\n[sources.shop]\nprovider = \"strip\"";
    let environment = [
        ("HOOK_KAFKA__PARTITIONS", "many"),
        ("HOOK_SERVE_LISTEN", "x"),
        ("HMAC_SECRET_GITHBU", "hunter2"),
    ];
    let mistakes = load(toml, "hunter2", &environment).err().unwrap();
    let text = mistakes.to_string();
    let expected = [
        "did you mean serve.listen?",
        "did you mean serve.max_body?",
        "kafka.properties.acks (",
        "set HOOK_KAFKA__PROPERTIES__SSL_KEY_PASSWORD",
        "\"31\" is not a duration with a unit",
        "sources.core: ",
        "secrets are set by variables",
        "minutes or months",
        "did you mean stripe?",
        "kafka.partitions (HOOK_KAFKA__PARTITIONS): ",
        "did you mean HOOK_SERVE__LISTEN?",
        "did you mean HMAC_SECRET_GITHUB?",
        ".env, line 1: ",
    ];
    for part in expected {
        assert!(text.contains(part), "{part} is not in: {text}");
    }
    assert_eq!(mistakes.0.len(), expected.len(), "{text}");
    assert!(!text.contains("hunter2"), "{text}");
}

#[test]
fn a_syntax_error_names_its_line_without_quoting_it() {
    let text = load("\n\nurl = \"https://example.com/hunter2", "", &[])
        .err()
        .unwrap()
        .to_string();
    assert!(
        text.contains("hook.toml") && text.contains("line 3") && !text.contains("hunter2"),
        "{text}"
    );
}

#[test]
fn files_saved_on_windows_read_like_clean_ones() {
    let toml = "\u{feff}[kafka]\r\npartitions = 5\r\n";
    let utf16: Vec<u8> = toml.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [toml.as_bytes(), &utf16] {
        assert_eq!(load(bytes, "", &[]).unwrap().kafka.partitions, 5);
    }
    let secret = tempfile::NamedTempFile::new().unwrap();
    fs::write(&secret, "\u{feff}secret\r\n").unwrap();
    let environment = [
        ("HMAC_SECRET_GITHUB_FILE", secret.path().to_str().unwrap()),
        ("HMAC_SECRET_GITHUB_PREVIOUS", "old\r"),
    ];
    let settings = load("", "", &environment).unwrap();
    let secrets = settings
        .source("github")
        .unwrap()
        .secrets
        .iter()
        .map(ExposeSecret::expose_secret);
    assert_eq!(secrets.collect::<Vec<_>>(), ["secret", "old"]);
}

#[test]
fn an_empty_secret_enables_nothing_and_is_pointed_out() {
    let environment = [
        ("HMAC_SECRET_GITHUB", ""),
        ("HMAC_SECRET_LINEAR", "  "),
        ("HMAC_SECRET_STRIPE", "whsec_"),
    ];
    let settings = load("", "", &environment).unwrap();
    assert_eq!(settings.sources().enabled().count(), 0);
    assert_eq!(settings.warnings.len(), 3);
}

#[test]
fn a_secret_file_may_have_whitespace_around_its_secret() {
    for text in ["a b  \n", "\u{feff}a b\r\n \r\n", "\n\ta b"] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        let variable = ("HMAC_SECRET_GITHUB_FILE", file.path().to_str().unwrap());
        let settings = load("", "", &[variable]).unwrap();
        assert_eq!(
            settings.source("github").unwrap().secrets[0].expose_secret(),
            "a b"
        );
    }
}

#[test]
fn what_would_be_misread_is_refused_with_its_cause() {
    for (toml, cause) in [
        ("data_dir\u{a0}= \"x\"", "invisible space"),
        ("data_dir = “x”", "curly"),
        ("```toml\n```", "remove the ``` lines"),
        ("data_dir = \"~/hook\"", "write the whole path"),
        ("[serve]\nmax_body = 25", "25 would be bytes"),
        ("[endpoint.a]\nurl = \"x\"", "did you mean endpoints.a.url?"),
        ("[relay]\ntopics = '[\"a\"]'", "no brackets"),
        ("[sources.zzz]", "give the source type, id and verify"),
    ] {
        let mistakes = load(toml, "", &[]).err().expect(toml).to_string();
        assert!(mistakes.contains(cause), "{mistakes}");
    }
}

#[test]
fn variables_that_are_probably_not_meant_raise_warnings() {
    let dotenv = "KAFKA_BROKER=a:1\nHMAC_SECRET_LINEAR=old\nHMAC_SECRET_LINEAR=new\n\
                  HMAC_SECRETS_STRIPE=a\nVERIFY_TOKEN_WHATSAPP=a\nVERIFY_TOKEN_META=a\nDATABASE_URL=${X}";
    let settings = load("", dotenv, &[("HMAC_SECRET_GITHUB", "\"x\"")]).unwrap();
    assert_eq!(
        settings.warnings,
        [
            "HMAC_SECRET_LINEAR stands twice in .env, and the last counts",
            "HMAC_SECRET_GITHUB has quotes around it, which count as part of the secret",
            "HMAC_SECRETS_STRIPE in .env means nothing to hook; did you mean HMAC_SECRET_STRIPE?",
            "KAFKA_BROKER in .env means nothing to hook; did you mean KAFKA_BROKERS?",
            "VERIFY_TOKEN_WHATSAPP in .env means nothing to hook",
        ]
    );
}

#[test]
fn settings_that_are_probably_not_meant_raise_warnings() {
    let toml = "public_url = \"https://a.example/webhook/github\"\n\
                [endpoints.a]\nurl = \"https://b.example\"\nevents = [\"stripe:a, github:*\"]";
    let warnings = load(toml, "", &[]).unwrap().warnings;
    assert!(
        matches!(&warnings[..], [url, events] if url.contains("should end before") && events.contains("is one glob")),
        "{warnings:?}"
    );
}

#[test]
fn a_secret_that_was_meant_to_be_expanded_is_refused() {
    for line in [
        "HOOK_SECRET_KEY=$(openssl rand -hex 32)",
        "HMAC_SECRET_GITHUB=\"${GITHUB_SECRET}\"",
        "HMAC_SECRET_GITHUB=`cat secret`",
        "FORWARD_SECRET=whsec_$(openssl rand -base64 32)",
    ] {
        let mistakes = load("", line, &[]).err().expect(line).to_string();
        assert!(mistakes.contains("which nothing expands"), "{mistakes}");
    }
    for line in ["HMAC_SECRET_GITHUB=$(a)b", "HMAC_SECRET_GITHUB=a${b}"] {
        assert!(load("", line, &[]).is_ok(), "{line}");
    }
}

#[test]
fn brokers_are_hosts_with_commas_between_them() {
    let load = |brokers| load("", "", &[("KAFKA_BROKERS", brokers)]);
    for good in ["a:1, b:2,", "SASL_SSL://a:1", "[::1]:9092", "a"] {
        assert!(load(good).is_ok(), "{good}");
    }
    for bad in [
        "a:1;b:2",
        "a:1 b:2",
        "[\"a:1\"]",
        "kafka://a:1",
        "me:hunter2@a:1",
    ] {
        let mistakes = load(bad).err().expect(bad).to_string();
        assert!(mistakes.contains("must be host:port") && !mistakes.contains(bad));
    }
}

#[test]
fn only_a_similar_name_is_suggested() {
    let settings = load("", "", &[]).unwrap();
    let error = |name| settings.source(name).err().unwrap().to_string();
    assert!(error("githbu").ends_with("did you mean github?"));
    assert!(error("woo").ends_with("did you mean woocommerce?"));
    assert!(error("zzz").ends_with("`hook sources` lists them"));
}
