//! Dead letters, and what has become of them.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use hook_deliver::{Catalog, Topics, records::Status, replay, scan};
use hook_kafka::{Cluster, Message};
use relay_core::{
    dead_letter::{self, Kind},
    envelope::StoredEnvelope,
    record::Record,
};

use super::{fetch, ingest::Receipt};
use crate::{
    Error,
    model::{DeadLetter, DeadLetterQuery, LetterState},
};

/// The names of the endpoints, if they could be read.
#[derive(Clone, Default)]
pub(crate) struct Existing(Option<BTreeSet<String>>);

impl Existing {
    pub fn of(catalog: &Catalog) -> Self {
        let entries = catalog.entries();
        Self(Some(
            entries
                .iter()
                .map(|entry| entry.endpoint.name().to_owned())
                .collect(),
        ))
    }

    pub fn lacks(&self, endpoint: &str) -> bool {
        self.0
            .as_ref()
            .is_some_and(|names| !names.contains(endpoint))
    }
}

/// What the topics say of a letter after it was written.
#[derive(Default)]
pub(crate) struct Sequel {
    pub status: Option<Status>,
    pub has_later_letter: bool,
    pub was_ingested: bool,
}

impl Sequel {
    pub fn state(&self, kind: &Kind, endpoints: &Existing) -> LetterState {
        match (self.status, delivery_of(kind)) {
            _ if self.was_ingested => LetterState::Ingested,
            (Some(Status::Completed), _) => LetterState::Delivered,
            (Some(Status::Pending | Status::Processing), _) => LetterState::Replaying,
            (Some(Status::Filtered), _) => LetterState::Filtered,
            _ if self.has_later_letter => LetterState::FailedAgain,
            (_, Some((_, endpoint))) if endpoints.lacks(endpoint) => LetterState::NoEndpoint,
            _ => LetterState::Open,
        }
    }
}

/// The event and the endpoint.
fn delivery_of(kind: &Kind) -> Option<(&str, &str)> {
    match kind {
        Kind::FailedDelivery {
            event_id, endpoint, ..
        } => Some((event_id, endpoint)),
        Kind::UnusableRequest { .. } | Kind::NotAnEnvelope { .. } => None,
    }
}

pub(super) fn id_of(message: &Message<'_>) -> String {
    format!("{}:{}", message.partition(), message.offset())
}

pub(super) fn header_of(message: &Message<'_>) -> Option<dead_letter::DeadLetter> {
    serde_json::from_slice(message.header(dead_letter::HEADER)?).ok()
}

/// `None` if the topic does not hold it.
pub(super) fn record(cluster: &Cluster, id: &str) -> Result<Option<Record>, Error> {
    let partitions = cluster.partitions_of(&cluster.names().dlq())?;
    let place = id.split_once(':').and_then(|(number, offset)| {
        Some((
            partitions.get(number.parse::<usize>().ok()?)?,
            offset.parse().ok()?,
        ))
    });
    place.map_or(Ok(None), |(partition, offset)| {
        fetch(cluster, partition, offset)
    })
}

/// The thing that failed.
pub fn body(cluster: &Cluster, id: &str) -> Result<Vec<u8>, Error> {
    let missing = || Error::NotFound(format!("there is no dead letter {id:?}"));
    Ok(record(cluster, id)?
        .ok_or_else(missing)?
        .value
        .unwrap_or_default()
        .into())
}

/// The latest `count` letters in any state, oldest first, read from the topics and not the index.
pub fn latest(
    cluster: &Arc<Cluster>,
    deliver: &Arc<hook_deliver::Settings>,
    query: &DeadLetterQuery,
    count: usize,
) -> Result<Vec<DeadLetter>, Error> {
    let topics = Topics::new(deliver, cluster.settings());
    let (mut latest, mut unknown) = (BTreeMap::new(), 0);
    scan(cluster, &topics.dlq, query.since, |message| {
        match listed(message) {
            Some(found) if selects(query, &found) => {
                latest.insert(
                    (
                        found.letter.timestamp,
                        message.partition(),
                        message.offset(),
                    ),
                    found,
                );
            }
            Some(_) => {}
            None => unknown += 1,
        }
        if latest.len() > count {
            latest.pop_first();
        }
        Ok(())
    })?;
    if unknown > 0 {
        tracing::warn!("{unknown} records are in an unknown format; see `hook tail --topic dlq`");
    }
    let mut letters = Vec::from_iter(latest.into_values());
    // A Kafka user may be allowed the dead letters and no other topic.
    if let Err(error) = mark(cluster, deliver, &topics, &mut letters) {
        tracing::warn!("cannot tell what has become of them, so all are shown as open: {error}");
    }
    Ok(letters)
}

fn listed(message: &Message<'_>) -> Option<DeadLetter> {
    let letter = header_of(message)?;
    let event =
        delivery_of(&letter.kind).and_then(|_| StoredEnvelope::parse(message.value()?).ok());
    let source = match &letter.kind {
        Kind::UnusableRequest { source, .. } => Some(source.clone()),
        _ => event.as_ref().map(|event| event.source.to_string()),
    };
    let (event_type, dedup_key) = event
        .map(|event| (event.event_type.into(), event.dedup_key.into()))
        .unzip();
    Some(DeadLetter {
        id: id_of(message),
        status: None,
        state: LetterState::Open,
        letter,
        source,
        event_type,
        dedup_key,
    })
}

fn selects(query: &DeadLetterQuery, found: &DeadLetter) -> bool {
    let (event_id, endpoint) = delivery_of(&found.letter.kind).unzip();
    let source = found.source.as_deref().unwrap_or_default();
    (query.id.as_deref()).is_none_or(|id| id == found.id || Some(id) == event_id)
        && (query.source.as_ref()).is_none_or(|name| name.eq_ignore_ascii_case(source))
        && (query.endpoint.as_deref()).is_none_or(|name| Some(name) == endpoint)
        && query
            .since
            .is_none_or(|since| found.letter.timestamp >= since)
}

fn mark(
    cluster: &Arc<Cluster>,
    deliver: &Arc<hook_deliver::Settings>,
    topics: &Topics,
    letters: &mut [DeadLetter],
) -> Result<(), Error> {
    let Some(oldest) = letters.first().map(|first| first.letter.timestamp) else {
        return Ok(());
    };
    let endpoints = Existing::of(&Catalog::open(cluster, deliver.clone())?);
    let ingested = Receipt::read_all(cluster, topics)?;
    // Only a replay changes a delivery that has failed, so earlier attempts need not be read.
    let mut starts = replay::list(cluster, topics)?
        .into_iter()
        .map(|replay| replay.timestamp);
    let deliveries = letters
        .iter()
        .filter_map(|listed| delivery_of(&listed.letter.kind));
    let event_ids = HashSet::from_iter(deliveries.map(|(event_id, _)| event_id));
    let statuses = match starts.find(|start| *start >= oldest) {
        Some(since) if !event_ids.is_empty() => {
            replay::statuses_since(cluster, topics, since, &event_ids)?
        }
        _ => Default::default(),
    };
    let mut later = HashSet::new();
    for listed in letters.iter_mut().rev() {
        let mut sequel = Sequel {
            was_ingested: ingested.contains(&(listed.id.clone(), listed.letter.timestamp)),
            ..Sequel::default()
        };
        if let Some((event_id, endpoint)) = delivery_of(&listed.letter.kind) {
            let delivery = (event_id.to_owned(), endpoint.to_owned());
            sequel.status = Some(statuses.get(&delivery).copied().unwrap_or(Status::Failed));
            sequel.has_later_letter = !later.insert(delivery);
        }
        (listed.status, listed.state) =
            (sequel.status, sequel.state(&listed.letter.kind, &endpoints));
    }
    Ok(())
}
