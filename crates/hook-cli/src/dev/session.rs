//! How other commands find a running `hook dev`.

use std::{
    collections::BTreeMap,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::Result;
use hook_kafka::Names;
use serde::{Deserialize, Serialize};

use super::home::{Home, replace};
use crate::settings::{SECRET_KEY, Settings};

const SESSION: &str = "session.json";

#[derive(Serialize, Deserialize)]
pub struct Session {
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    pub admin_token: String,
    pub brokers: String,
    pub topic_prefix: String,
    pub secrets: BTreeMap<String, String>,
}

/// Names the home of the user's latest `hook dev`, for terminals in other directories.
fn signpost() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("hook").join("dev-home"))
}

impl Session {
    pub fn announce(&self, home: &Home) -> Result<()> {
        if let Some(signpost) = signpost() {
            // Only a convenience, and a container's user may have no home to write to.
            let _ = fs::create_dir_all(signpost.with_file_name(""));
            let _ = fs::write(
                signpost,
                home.path.canonicalize()?.to_string_lossy().as_bytes(),
            );
        }
        replace(&home.path.join(SESSION), &serde_json::to_vec_pretty(self)?)
    }

    fn running_in(home: &Path) -> Option<Self> {
        serde_json::from_slice(
            &fs::read(home.join(SESSION))
                .ok()
                .filter(|_| Home::is_claimed(home))?,
        )
        .ok()
    }
}

/// Points the settings at the `hook dev` that runs on their `data_dir` or, if nothing at all is
/// set here, at the user's latest.
pub fn join_running(settings: &mut Settings) {
    let is_unconfigured = settings
        .effective
        .iter()
        .all(|setting| setting.origin.is_none());
    let elsewhere = || {
        Session::running_in(Path::new(
            &fs::read_to_string(signpost().filter(|_| is_unconfigured)?).ok()?,
        ))
    };
    let Some(session) = Session::running_in(&Home::path_in(&settings.data_dir)).or_else(elsewhere)
    else {
        return;
    };
    settings.serve.listen = session.listen;
    settings.serve.tls = None;
    settings.admin.url = None;
    settings.admin.listen = session.admin;
    settings.admin.tls = None;
    let admin = &mut settings.admin.base;
    // Whoever gives the token that only looks must not act with dev's.
    if admin.token.is_none() && admin.read_token.is_none() {
        admin.token = Some(session.admin_token.into());
    }
    settings.kafka.brokers = session.brokers;
    settings.kafka.names = Names::new(&session.topic_prefix);
    settings.kafka.credentials = None;
    settings.kafka.properties.clear();
    if let Some(key) = session.secrets.get(SECRET_KEY) {
        let _ = settings.deliver.set_key(key);
    }
    for source in &mut settings.sources {
        super::secrets::import(source, &session.secrets);
    }
}
