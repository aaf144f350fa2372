//! Finds what a replay would send, by reading the topics.

use std::collections::{HashMap, HashSet};

use hook_kafka::{Message, Partition, Reader};
use jiff::Timestamp;
use relay_core::{
    dead_letter::{DeadLetter, Kind},
    envelope::StoredEnvelope,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wildmatch::WildMatch;

use super::{HEADER, statuses::Statuses};
use crate::{
    Catalog, Error, Invalid,
    records::{Delivery, OWN_SOURCE, Status},
    topics::scan,
};

/// A plan is held in memory.
const MAX_ITEMS: usize = 1_000_000;

/// An event must meet every condition that is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Selection {
    pub ids: Vec<String>,
    pub source: Option<String>,
    /// A glob.
    #[serde(rename = "type")]
    pub event_type: Option<String>,
    /// When the gateway received the event; `until` itself is left out.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// The endpoints to send to. With none, each delivery of that `status` goes to its own.
    pub endpoints: Vec<String>,
    /// The delivery's latest status. With no endpoint either, it is `failed`.
    pub status: Option<Status>,
    /// Write each event to core again, for Kafka consumers, and send it to no endpoint.
    pub into_core: bool,
}

/// One delivery of a replay.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Item {
    pub event_id: String,
    pub source: String,
    #[serde(rename = "type")]
    pub event_type: String,
    pub timestamp: Timestamp,
    /// `None` for core.
    pub endpoint: Option<String>,
    /// Where the envelope is.
    #[schema(value_type = Object)]
    pub partition: Partition,
    pub offset: i64,
}

#[derive(Debug)]
pub struct Plan {
    pub selection: Selection,
    /// Oldest first.
    pub items: Vec<Item>,
    pub(super) sealed_redirect: Option<String>,
}

impl Plan {
    fn of(selection: Selection, mut items: Vec<Item>) -> Self {
        items.sort_by_key(|item| item.timestamp);
        Self {
            selection,
            items,
            sealed_redirect: None,
        }
    }
}

struct Search<'a> {
    selection: &'a Selection,
    ids: HashSet<&'a str>,
    event_type: Option<WildMatch>,
    found: HashMap<(String, Option<String>), Item>,
}

impl Search<'_> {
    fn event<'m>(&self, message: &'m Message<'_>) -> Option<StoredEnvelope<'m>> {
        let event = StoredEnvelope::parse(message.value()?).ok()?;
        let wanted = self.selection;
        let matches = (self.ids.is_empty() || self.ids.contains(&*event.id))
            && (wanted.source.as_ref()).is_none_or(|name| name.eq_ignore_ascii_case(&event.source))
            && (self.event_type.as_ref()).is_none_or(|glob| glob.matches(&event.event_type))
            && wanted.since.is_none_or(|since| event.timestamp >= since)
            && wanted.until.is_none_or(|until| event.timestamp < until);
        matches.then_some(event)
    }

    /// The original in core takes the place of a dead letter, since core keeps an entity's order.
    /// A copy that was replayed into core is out of that order, and is the last resort.
    fn add(
        &mut self,
        message: &Message<'_>,
        event: &StoredEnvelope<'_>,
        endpoint: &str,
    ) -> Result<(), hook_kafka::Error> {
        let item = Item {
            event_id: event.id.to_string(),
            source: event.source.to_string(),
            event_type: event.event_type.to_string(),
            timestamp: event.timestamp,
            endpoint: Some(endpoint.to_owned()).filter(|name| !name.is_empty()),
            partition: Partition::new(message.topic(), message.partition()),
            offset: message.offset(),
        };
        let key = (item.event_id.clone(), item.endpoint.clone());
        if message.header(HEADER).is_none() || !self.found.contains_key(&key) {
            self.found.insert(key, item);
        }
        within_limit(self.found.len())
    }
}

fn within_limit(count: usize) -> Result<(), hook_kafka::Error> {
    if count > MAX_ITEMS {
        return Err(hook_kafka::Error::task(format!(
            "a replay takes at most {MAX_ITEMS} deliveries; narrow the time range"
        )));
    }
    Ok(())
}

/// Reads core, the dead letters and the attempt records from `since` on, and changes nothing.
/// An endpoint is given only what its globs and filter take now. `in_core` spares reading
/// core: it is where every one of the selection's ids is.
pub fn plan(
    catalog: &Catalog,
    mut selection: Selection,
    in_core: Option<&[(Partition, i64)]>,
) -> Result<Plan, Error> {
    if selection.endpoints.is_empty() && !selection.into_core {
        selection.status.get_or_insert(Status::Failed);
    }
    if selection.into_core
        && selection
            == (Selection {
                into_core: true,
                ..Selection::default()
            })
    {
        let reason = "needs a condition, or it would repeat all of core";
        return Err(Invalid::new("into_core", reason).into());
    }
    let named = selection.endpoints.iter().map(|name| catalog.get(name));
    let mut entries = named.collect::<Result<Vec<_>, _>>()?;
    // Into core with no condition on deliveries, endpoints play no part.
    let is_by_event = entries.is_empty() && selection.status.is_none();
    if entries.is_empty() {
        entries = catalog.entries();
    }
    let (cluster, topics, since) = (&catalog.cluster, &catalog.topics, selection.since);
    let mut search = Search {
        selection: &selection,
        ids: selection.ids.iter().map(String::as_str).collect(),
        event_type: selection.event_type.as_deref().map(WildMatch::new),
        found: HashMap::new(),
    };

    let mut statuses = selection.status.map(Statuses::new);
    if let Some(statuses) = &mut statuses {
        let names: HashSet<_> = entries.iter().map(|entry| entry.endpoint.name()).collect();
        scan(cluster, &topics.attempts, since, |message| {
            let delivery = serde_json::from_slice::<Delivery>(message.value().unwrap_or_default());
            let Some(delivery) = delivery.ok().filter(|delivery| {
                (search.ids.is_empty() || search.ids.contains(&*delivery.event_id))
                    && names.contains(&*delivery.endpoint)
            }) else {
                return Ok(());
            };
            statuses.take_in(delivery);
            within_limit(statuses.count())
        })?;
        if statuses.count() == 0 {
            return Ok(Plan::of(selection, Vec::new()));
        }
    }

    // Most events have no such delivery, and need not be tried at each endpoint.
    let candidates = statuses.as_ref().map(Statuses::events);
    let is_candidate = |event: &StoredEnvelope<'_>| {
        candidates
            .as_ref()
            .is_none_or(|ids| ids.contains(&*event.id))
    };
    for topic in [&topics.dlq, &topics.events] {
        let is_dlq = topic.name == topics.dlq.name;
        let consider = |message: &Message<'_>| {
            let Some(event) = search.event(message).filter(is_candidate) else {
                return Ok(());
            };
            let failed_at = match is_dlq.then(|| DeadLetter::of(&message.to_record())) {
                None => None,
                Some(Some(DeadLetter {
                    kind: Kind::FailedDelivery { endpoint, .. },
                    ..
                })) => Some(endpoint),
                // What a provider sent may look like an envelope, but is none.
                Some(_) => return Ok(()),
            };
            let is_alert = is_dlq && event.source == OWN_SOURCE;
            if selection.into_core && is_alert {
                return Ok(());
            } else if is_by_event {
                return search.add(message, &event, "");
            }
            for entry in &entries {
                let name = entry.endpoint.name();
                let has_status = statuses.as_ref().is_none_or(|all| all.has(&event.id, name));
                let is_wanted = || match is_alert {
                    true => failed_at.as_deref() == Some(name),
                    false => (entry.endpoint).may_want(&event, message.value().unwrap_or_default()),
                };
                if has_status && is_wanted() {
                    search.add(message, &event, if selection.into_core { "" } else { name })?;
                }
            }
            Ok(())
        };
        match in_core.filter(|_| !is_dlq) {
            Some(places) => Reader::read_at(cluster, places, consider),
            None => scan(cluster, topic, since, consider),
        }?;
    }
    let items = search.found.into_values().collect();
    Ok(Plan::of(selection, items))
}
