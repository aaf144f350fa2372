//! `[admin]` and the admin's tokens.

use std::{net::SocketAddr, path::Path};

use hook_serve::tls::Files;
use secrecy::{ExposeSecret, SecretString};

use super::{Variables, parse, section::Section, tls};

pub const ADMIN_TOKEN: &str = "HOOK_ADMIN__TOKEN";
pub const READ_TOKEN: &str = "HOOK_ADMIN__READ_TOKEN";
const MIN_TOKEN: usize = 16;

pub struct Admin {
    pub listen: SocketAddr,
    pub tls: Option<Files>,
    /// Where commands find it, if not at `listen`.
    pub url: Option<String>,
    /// Signs for `hook tail --forward`.
    pub forward_secret: Option<SecretString>,
    pub base: hook_admin::Settings,
}

pub(super) fn read(
    mut section: Section<'_>,
    variables: &Variables<'_>,
    data_dir: &Path,
    relay_group: String,
) -> Admin {
    let [token, read_token] = [ADMIN_TOKEN, READ_TOKEN].map(|name| {
        let token = variables.secret(name)?;
        let text = token.expose_secret().trim();
        if text.len() < MIN_TOKEN || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            section.report.mistake(format!(
                "{name} must be at least {MIN_TOKEN} printable ASCII characters, such as from `openssl rand -hex 32`"
            ));
        }
        Some(SecretString::from(text))
    });
    if let (Some(full), Some(read)) = (&token, &read_token)
        && full.expose_secret() == read.expose_secret()
    {
        section
            .report
            .mistake(format!("{READ_TOKEN} must differ from {ADMIN_TOKEN}"));
    }
    Admin {
        listen: section.get(
            "listen",
            "127.0.0.1:8081",
            parse::address,
            "Serves the console and the API.",
        ),
        tls: tls::read(&mut section),
        url: section.optional(
            "url",
            parse::base_url,
            "Where commands such as `hook events` find the admin. By default at `admin.listen`.",
        ),
        forward_secret: variables.secret("FORWARD_SECRET"),
        base: hook_admin::Settings {
            token,
            read_token,
            index_dir: data_dir.join("index"),
            relay_group,
        },
    }
}
