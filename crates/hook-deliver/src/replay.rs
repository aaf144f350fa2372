//! Sends stored events again: [`plan`] is the preview, and [`Replay::start`] carries it out.
//!
//! A replay copies envelopes into a queue topic, each with the endpoint that it is for, so it
//! reaches no other. There they are deliveries like any, with the same event id and a new budget.

use std::{collections::BTreeMap, ops::ControlFlow, time::Duration};

use hook_kafka::{Cluster, Partition, Reader, Start, TopicSpec};
use jiff::Timestamp;
use relay_core::{
    dead_letter,
    record::{Header, Record},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Catalog, Error, Invalid, Topics, new_id, now,
    records::{Delivery, Status, VERSION, to_json},
    topics::{scan, write},
};

mod redirect;
mod select;
mod statuses;

pub use redirect::Redirect;
pub use select::{Item, Plan, Selection, plan};

/// On a replayed record. Its value is the replay's id.
pub const HEADER: &str = "hook_replay";
/// On a record of the queue: the endpoint's name and, after `@`, any sealed [`Redirect`].
pub(crate) const LANE_HEADER: &str = "hook_endpoint";
const BATCH_BYTES: usize = 4 << 20;
const BATCH_RECORDS: usize = 2000;

/// The record of one replay.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Replay {
    pub version: u32,
    /// `rpl_…`
    pub id: String,
    pub timestamp: Timestamp,
    pub requested_by: String,
    pub selection: Selection,
    /// The scheme, host and port of a [`Redirect`].
    pub to_host: Option<String>,
    /// How many deliveries, or records for core, were selected.
    pub total: u64,
    /// How many of them are in Kafka. It is stored when queueing ends.
    pub queued: u64,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It stays so if the process that was queueing died.
    Queueing,
    Queued,
    Cancelled,
}

impl Replay {
    /// Records the replay. [`Replay::queue`] follows.
    pub fn start(
        catalog: &mut Catalog,
        plan: &mut Plan,
        redirect: Option<&Redirect>,
        requested_by: &str,
    ) -> Result<Self, Error> {
        if let Some(redirect) = redirect {
            let endpoint = match &plan.selection.endpoints[..] {
                [name] if !plan.selection.into_core => catalog.get(name)?.endpoint,
                _ => {
                    let reason = "needs exactly one endpoint, whose secret signs the requests";
                    return Err(Invalid::new("to", reason).into());
                }
            };
            plan.sealed_redirect = Some(redirect.seal(&endpoint, &catalog.settings)?);
        }
        let topics = &catalog.topics;
        for topic in [&topics.replays, &topics.replay_queue, &topics.attempts] {
            catalog.cluster.ensure_topic(topic)?;
        }
        let replay = Self {
            version: VERSION,
            id: new_id("rpl"),
            timestamp: now(),
            requested_by: requested_by.to_owned(),
            selection: plan.selection.clone(),
            to_host: redirect.map(Redirect::host),
            total: plan.items.len() as u64,
            queued: 0,
            state: State::Queueing,
        };
        replay.store(catalog)?;
        Ok(replay)
    }

    /// Copies the plan's events, and tells `on_progress` how many so far. If that breaks, or
    /// anyone calls [`cancel`], the replay ends as cancelled.
    pub fn queue(
        &mut self,
        catalog: &mut Catalog,
        plan: &Plan,
        mut on_progress: impl FnMut(u64) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let (cluster, id) = (catalog.cluster.clone(), self.id.clone());
        let topic = match plan.selection.into_core {
            true => catalog.topics.events.clone(),
            false => catalog.topics.replay_queue.clone(),
        };
        let mut flush = |batch: &mut Vec<Record>| {
            write_counted(catalog, &topic, batch)?;
            self.queued += batch.drain(..).len() as u64;
            catalog.refresh()?;
            if on_progress(self.queued).is_break() || catalog.cancelled_replays().contains(&id) {
                return Err(hook_kafka::Error::Stopped);
            }
            Ok(())
        };
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let copied = read_items(&cluster, &plan.items, |item, mut record| {
            let own = [dead_letter::HEADER, HEADER, LANE_HEADER];
            record.headers.retain(|old| !own.contains(&&*old.name));
            record.headers.push(Header::new(HEADER, id.clone()));
            if let Some(name) = &item.endpoint {
                let lane = match &plan.sealed_redirect {
                    Some(sealed) => format!("{name}@{sealed}"),
                    None => name.clone(),
                };
                record.headers.push(Header::new(LANE_HEADER, lane));
            }
            bytes += record.size();
            batch.push(record);
            if bytes < BATCH_BYTES && batch.len() < BATCH_RECORDS {
                return Ok(());
            }
            bytes = 0;
            flush(&mut batch)
        });
        self.state = match copied.and_then(|()| flush(&mut batch)) {
            Ok(()) => State::Queued,
            Err(hook_kafka::Error::Stopped) => {
                catalog.note_cancelled(&id)?;
                State::Cancelled
            }
            Err(error) => return Err(error.into()),
        };
        self.store(catalog)
    }

    /// Whether it has run to its end.
    pub fn is_done(&self, progress: Progress) -> bool {
        self.state == State::Queued
            && (self.selection.into_core || progress.settled() >= self.queued)
    }

    /// The delivery that an attempt record holds, if it is this replay's.
    fn delivery_in(&self, record: Option<&[u8]>) -> Option<Delivery> {
        let delivery = serde_json::from_slice::<Delivery>(record?).ok();
        delivery.filter(|delivery| delivery.replay.as_ref() == Some(&self.id))
    }

    fn read_progress(&self, catalog: &Catalog) -> Result<Progress, Error> {
        let mut progress = Progress::default();
        scan(
            &catalog.cluster,
            &catalog.topics.attempts,
            Some(self.timestamp),
            |message| {
                if let Some(delivery) = self.delivery_in(message.value()) {
                    progress.count(&delivery);
                }
                Ok(())
            },
        )?;
        Ok(progress)
    }

    fn store(&self, catalog: &mut Catalog) -> Result<(), Error> {
        let topic = catalog.topics.replays.clone();
        write_counted(
            catalog,
            &topic,
            &[Record::new(self.id.clone(), to_json(self))],
        )
    }
}

/// The embedded broker would drop old records in silence.
fn write_counted(catalog: &mut Catalog, topic: &TopicSpec, batch: &[Record]) -> Result<(), Error> {
    let embedded = catalog.cluster.embedded_broker();
    if embedded.is_some_and(|broker| !broker.capacity().reserve(batch)) {
        return Err(hook_kafka::Error::EmbeddedFull(topic.name.clone()).into());
    }
    Ok(write(catalog.writer()?, topic, batch)?)
}

/// Gives each item its record. Dead letters come before core, whose events are newer.
fn read_items(
    cluster: &Cluster,
    items: &[Item],
    mut on_item: impl FnMut(&Item, Record) -> Result<(), hook_kafka::Error>,
) -> Result<(), hook_kafka::Error> {
    let mut by_partition = BTreeMap::<&Partition, BTreeMap<i64, Vec<&Item>>>::new();
    for item in items {
        let offsets = by_partition.entry(&item.partition).or_default();
        offsets.entry(item.offset).or_default().push(item);
    }
    let dlq = cluster.names().dlq();
    let mut partitions = Vec::from_iter(by_partition);
    partitions.sort_by_key(|(partition, _)| partition.topic != dlq);
    for (partition, mut wanted) in partitions {
        let (first, last) = (wanted.keys().next(), wanted.keys().next_back());
        let (first, last) = (*first.expect("not empty"), *last.expect("not empty"));
        Reader::open(cluster, [(partition, Start::At(first))])?.read_until(
            vec![(partition, last + 1)],
            || false,
            |message| {
                let mut items = wanted.remove(&message.offset()).into_iter().flatten();
                items.try_for_each(|item| on_item(item, message.to_record()))
            },
        )?;
    }
    Ok(())
}

/// The replays of the last 30 days, oldest first.
pub fn list(cluster: &Cluster, topics: &Topics) -> Result<Vec<Replay>, Error> {
    let mut latest = BTreeMap::new();
    scan(cluster, &topics.replays, None, |message| {
        let replay = serde_json::from_slice::<Replay>(message.value().unwrap_or_default());
        latest.extend(replay.map(|replay| ((replay.timestamp, replay.id.clone()), replay)));
        Ok(())
    })?;
    Ok(latest.into_values().collect())
}

/// Ends the replay's deliveries that have not been made. What went into core stays there.
/// A caller that knows its `progress` saves reading the attempt records.
pub fn cancel(
    catalog: &mut Catalog,
    id: &str,
    progress: Option<Progress>,
) -> Result<Replay, Error> {
    let mut replays = list(&catalog.cluster, &catalog.topics)?.into_iter();
    let found = replays.find(|replay| replay.id == id);
    let mut replay = found.ok_or_else(|| Error::NoSuchReplay(id.to_owned()))?;
    if replay.is_done(progress.map_or_else(|| replay.read_progress(catalog), Ok)?) {
        return Err(Error::ReplayFinished(replay.id));
    }
    catalog.note_cancelled(id)?;
    replay.state = State::Cancelled;
    replay.store(catalog)?;
    Ok(replay)
}

/// How a replay's deliveries have ended so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Progress {
    pub completed: u64,
    pub failed: u64,
    pub cancelled: u64,
}

impl Progress {
    /// Counts one record of the replay. Each delivery ends exactly once.
    pub fn count(&mut self, delivery: &Delivery) {
        match delivery.status {
            Status::Completed => self.completed += 1,
            Status::Failed => self.failed += 1,
            Status::Cancelled => self.cancelled += 1,
            Status::Pending | Status::Processing | Status::Filtered => {}
        }
    }

    pub fn settled(&self) -> u64 {
        self.completed + self.failed + self.cancelled
    }
}

/// Follows the attempt records from the moment that it is opened.
pub struct Watch {
    reader: Reader,
    pub progress: Progress,
}

impl Watch {
    /// Comes between [`Replay::start`] and [`Replay::queue`].
    pub fn open(cluster: &Cluster, topics: &Topics) -> Result<Self, Error> {
        let partitions = cluster.partitions_of(&topics.attempts.name)?;
        let ends = cluster.end_offsets(&partitions)?.into_iter().map(Start::At);
        Ok(Self {
            reader: Reader::open(cluster, partitions.iter().zip(ends))?,
            progress: Progress::default(),
        })
    }

    /// Counts the next record, if one comes within `timeout` and is the replay's.
    pub fn poll(&mut self, replay: &Replay, timeout: Duration) -> Result<Option<Delivery>, Error> {
        let message = self.reader.poll(timeout)?;
        let delivery = message.and_then(|message| replay.delivery_in(message.value()));
        delivery.iter().for_each(|found| self.progress.count(found));
        Ok(delivery)
    }
}
