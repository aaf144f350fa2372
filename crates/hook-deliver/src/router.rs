//! The lanes of this process, kept in step with the catalog, and which of them an event goes to.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
};

use jiff::Timestamp;
use tokio::runtime::Handle;

use crate::{
    Catalog, Endpoint, Entry, Sender, Settings,
    lane::{Context, Lane, LaneName, endpoint_of},
};

/// Providers choose the event types, so there is no telling how many there are.
const MAX_CACHED_TYPES: usize = 4096;

pub(crate) struct Route {
    pub lane: Arc<Lane>,
    pub endpoint: Arc<Endpoint>,
    pub first_seen: Timestamp,
}

pub(crate) struct Router {
    /// The catalog's, when it was last followed.
    pub revision: i64,
    pub lanes: HashMap<LaneName, Arc<Lane>>,
    pub cancelled: BTreeSet<String>,
    /// The most endpoints that one event has matched.
    pub fan_out: usize,
    /// No smaller envelope gets a `data_url`.
    pub least_max_payload: u64,
    deleted: BTreeSet<String>,
    redirected: HashMap<LaneName, Weak<Lane>>,
    /// By `source:type`, so that an endpoint that does not match costs an event nothing.
    routes: [HashMap<String, Arc<[Route]>>; 2],
    settings: Arc<Settings>,
    context: Arc<Context>,
}

impl Router {
    pub fn new(settings: &Arc<Settings>) -> Self {
        Self {
            revision: -1,
            lanes: HashMap::new(),
            cancelled: BTreeSet::new(),
            fan_out: 0,
            least_max_payload: u64::MAX,
            deleted: BTreeSet::new(),
            redirected: HashMap::new(),
            routes: Default::default(),
            context: Arc::new(Context {
                sender: Sender::new(settings.clone()),
                runtime: Handle::current(),
                any_gone: Default::default(),
                budget: Default::default(),
            }),
            settings: settings.clone(),
        }
    }

    pub fn follow(&mut self, catalog: &Catalog) {
        if self.revision == catalog.revision() {
            return;
        }
        self.revision = catalog.revision();
        self.cancelled.clone_from(catalog.cancelled_replays());
        self.deleted = catalog.deleted().map(str::to_owned).collect();
        self.routes = Default::default();
        let mut old = std::mem::take(&mut self.lanes);
        for entry in catalog.entries() {
            let name = LaneName::from(entry.endpoint.name());
            let max_payload = entry.endpoint.options().max_payload.unwrap_or(u64::MAX);
            self.least_max_payload = self.least_max_payload.min(max_payload);
            if entry.endpoint.target.is_none() {
                let error = crate::Error::Undecryptable(name.to_string());
                tracing::error!("{error}. Its deliveries wait");
            }
            let lane = match old.remove(&name) {
                Some(lane) => {
                    lane.update(entry);
                    lane
                }
                None => {
                    if let Some(notice) = entry.pause.as_ref().and_then(|pause| pause.notice(&name))
                    {
                        tracing::warn!("{notice}");
                    }
                    Lane::new(name.clone(), entry, &self.context)
                }
            };
            self.lanes.insert(name, lane);
        }
        old.values().for_each(Lane::close);
        for (name, lane) in &self.redirected {
            if let (Some(lane), Some(entry)) = (lane.upgrade(), self.redirected_entry(name)) {
                lane.update(entry);
            }
        }
    }

    pub fn routes(&mut self, source: &str, event_type: &str, is_alert: bool) -> Arc<[Route]> {
        let (key, cache) = (
            [source, ":", event_type].concat(),
            &mut self.routes[usize::from(is_alert)],
        );
        if let Some(routes) = cache.get(&key) {
            return routes.clone();
        }
        let route = |lane: &Arc<Lane>| {
            let entry = lane.with_entry(Entry::clone);
            (entry.endpoint.subscribes_to(&key, is_alert)).then(|| Route {
                lane: lane.clone(),
                first_seen: entry.first_seen.expect("stored before delivery starts"),
                endpoint: entry.endpoint,
            })
        };
        let routes: Arc<[_]> = self.lanes.values().filter_map(route).collect();
        self.fan_out = self.fan_out.max(routes.len());
        if cache.len() >= MAX_CACHED_TYPES {
            cache.clear();
        }
        cache.insert(key, routes.clone());
        routes
    }

    /// `None` if this process knows no such endpoint. A redirected lane lasts while it is held.
    pub fn lane(&mut self, name: &str) -> Option<Arc<Lane>> {
        let known = self.lanes.get(name).cloned();
        if let Some(lane) = known.or_else(|| self.redirected.get(name)?.upgrade()) {
            return Some(lane).filter(|_| !self.is_deleted(name));
        }
        let entry = self.redirected_entry(name)?;
        let lane = Lane::new(name.into(), entry, &self.context);
        self.redirected.retain(|_, lane| lane.strong_count() > 0);
        (self.redirected).insert(lane.name.clone(), Arc::downgrade(&lane));
        Some(lane)
    }

    /// The pause and the breaker belong to the address that is being corrected.
    fn redirected_entry(&self, name: &str) -> Option<Entry> {
        let (endpoint, sealed) = name.split_once('@')?;
        Some(self.lanes.get(endpoint)?.with_entry(|entry| Entry {
            endpoint: Arc::new(entry.endpoint.redirected(sealed, &self.settings)),
            pause: None,
            ..entry.clone()
        }))
    }

    /// The endpoints that answered 410 and are not yet stored as paused.
    pub fn gone(&self) -> Vec<LaneName> {
        if !self.context.any_gone.swap(false, Relaxed) {
            return Vec::new();
        }
        let gone = self.lanes.values().filter(|lane| lane.is_gone());
        let gone: Vec<_> = gone.map(|lane| lane.name.clone()).collect();
        // Asked again, until the pause has come back through the catalog.
        self.context.any_gone.fetch_or(!gone.is_empty(), Relaxed);
        gone
    }

    /// An endpoint that this process does not know may be.
    pub fn may_be_ordered(&self, lane: &str) -> bool {
        let lane = self.lanes.get(endpoint_of(lane));
        lane.is_none_or(|lane| lane.with_entry(|entry| entry.endpoint.options().ordered))
    }

    pub fn is_deleted(&self, lane: &str) -> bool {
        self.deleted.contains(endpoint_of(lane))
    }
}
