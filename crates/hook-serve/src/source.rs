//! Sources: a provider's handler with one account's secrets and settings.

use std::{collections::BTreeMap, net::IpAddr, path::PathBuf, sync::Arc, time::Duration};

use http::{HeaderName, Method};
use ipnet::IpNet;

use crate::{Secrets, SourceHandler, metrics::SourceMetrics};

pub struct Source {
    pub name: String,
    pub handler: Arc<dyn SourceHandler>,
    pub secrets: Secrets,
    pub tolerance: Option<Duration>,
    /// Anyone may post if this is empty.
    pub allow_ips: Vec<IpNet>,
    /// The relay's; the gateway must not remember an id for longer.
    pub dedup_window: Duration,
    pub(crate) kept_headers: Vec<HeaderName>,
    pub(crate) handshake_methods: Vec<Method>,
    pub(crate) metrics: SourceMetrics,
}

impl Source {
    /// A source with no secret yet, which therefore refuses everything.
    pub fn new(name: &str, handler: Arc<dyn SourceHandler>) -> Self {
        let kept_headers = ["content-type", "user-agent"]
            .into_iter()
            .chain(handler.descriptive_headers());
        Self {
            name: name.to_owned(),
            secrets: Secrets::default(),
            tolerance: handler.tolerance(),
            allow_ips: Vec::new(),
            dedup_window: Duration::MAX,
            kept_headers: kept_headers.filter_map(|name| name.parse().ok()).collect(),
            handshake_methods: handler.handshake_methods(),
            metrics: SourceMetrics::default(),
            handler,
        }
    }

    pub fn is_enabled(&self) -> bool {
        !self.secrets.is_empty()
    }

    pub(crate) fn allows(&self, client: Option<IpAddr>) -> bool {
        let mut networks = self.allow_ips.iter();
        self.allow_ips.is_empty()
            || client.is_some_and(|client| networks.any(|network| network.contains(&client)))
    }
}

/// Every source, with the settings that a reload can change.
pub struct Sources {
    by_name: BTreeMap<String, Source>,
    pub public_url: Option<String>,
    /// Only these are believed when they say whom they forward for.
    pub trusted_proxies: Vec<IpNet>,
    pub max_body: usize,
    /// Where set-up tokens are kept for the operator.
    pub setup_dir: Option<PathBuf>,
}

impl Sources {
    pub fn new(sources: impl IntoIterator<Item = Source>, max_body: usize) -> Self {
        let by_name = sources
            .into_iter()
            .map(|source| (source.name.clone(), source))
            .collect();
        Self {
            by_name,
            public_url: None,
            trusted_proxies: Vec::new(),
            max_body,
            setup_dir: None,
        }
    }

    /// Ignores letter case, since providers count a redirect as a failure.
    pub fn get(&self, name: &str) -> Option<&Source> {
        self.by_name
            .get(name)
            .or_else(|| self.by_name.get(&name.to_ascii_lowercase()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Source> {
        self.by_name.values()
    }

    pub fn enabled(&self) -> impl Iterator<Item = &Source> {
        self.iter().filter(|source| source.is_enabled())
    }
}
