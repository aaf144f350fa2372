//! Sends stored events again: [`plan`] is the preview, and [`Replay::start`] carries it out.
//!
//! A replay copies envelopes into a queue topic, each with the endpoint that it is for, so it
//! reaches no other. There they are deliveries like any, with the same event id and a new budget.

use std::{
    collections::{BTreeMap, HashMap},
    ops::ControlFlow,
    slice,
    time::Duration,
};

use hook_kafka::{Cluster, Partition, Reader, Start, TopicSpec, Writer};
use jiff::Timestamp;
use relay_core::{
    dead_letter,
    record::{Header, Record},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Catalog, Error, Invalid, Topics, new_id, now,
    records::{Status, VERSION, to_json},
    topics::{scan, write},
};

mod redirect;
mod select;
mod statuses;

pub use redirect::Redirect;
pub use select::{Item, Plan, Selection, plan};
pub use statuses::statuses_since;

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
            write_counted(&cluster, catalog.writer()?, &topic, batch)?;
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

    fn store(&self, catalog: &mut Catalog) -> Result<(), Error> {
        let (cluster, topic) = (catalog.cluster.clone(), catalog.topics.replays.clone());
        let record = Record::new(self.id.clone(), to_json(self));
        Ok(write_counted(
            &cluster,
            catalog.writer()?,
            &topic,
            &[record],
        )?)
    }
}

/// [`write`], unless the embedded broker would drop old records in silence to make room.
pub fn write_counted(
    cluster: &Cluster,
    writer: &Writer,
    topic: &TopicSpec,
    batch: &[Record],
) -> Result<(), hook_kafka::Error> {
    let embedded = cluster.embedded_broker();
    if embedded.is_some_and(|broker| !broker.capacity().reserve(batch)) {
        return Err(hook_kafka::Error::EmbeddedFull(topic.name.clone()));
    }
    write(writer, topic, batch)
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

/// The progress of each, from the attempt records since the oldest began.
pub fn read_progress(catalog: &Catalog, replays: &[Replay]) -> Result<Vec<Progress>, Error> {
    let mut all = vec![Progress::default(); replays.len()];
    let delivering = replays
        .iter()
        .zip(&mut all)
        .filter(|(replay, _)| !replay.selection.into_core);
    let mut open: HashMap<_, _> = delivering.map(|entry| (&*entry.0.id, entry)).collect();
    let Some(since) = open.values().map(|(replay, _)| replay.timestamp).min() else {
        return Ok(all);
    };
    let read = scan(
        &catalog.cluster,
        &catalog.topics.attempts,
        Some(since),
        |message| {
            if let Some((id, status)) = step_of(message.value())
                && let Some((replay, progress)) = open.get_mut(id)
            {
                progress.count(status);
                if replay.is_done(**progress) {
                    open.remove(id);
                }
            }
            if open.is_empty() {
                Err(hook_kafka::Error::Stopped)
            } else {
                Ok(())
            }
        },
    );
    match read {
        Ok(()) | Err(hook_kafka::Error::Stopped) => Ok(all),
        Err(error) => Err(error.into()),
    }
}

/// The replay and the status of an attempt record, if a replay made it.
fn step_of(record: Option<&[u8]>) -> Option<(&str, Status)> {
    #[derive(Deserialize)]
    struct Step<'a> {
        #[serde(borrow)]
        replay: Option<&'a str>,
        status: Status,
    }
    let Step { replay, status } = serde_json::from_slice(record?).ok()?;
    Some((replay?, status))
}

/// Ends the replay's deliveries that have not been made. What went into core stays there.
/// A caller that knows its `progress` saves reading the attempt records.
pub fn cancel(
    catalog: &mut Catalog,
    id: &str,
    progress: Option<Progress>,
) -> Result<(Replay, Progress), Error> {
    let mut replays = list(&catalog.cluster, &catalog.topics)?.into_iter();
    let found = replays.find(|replay| replay.id == id);
    let mut replay = found.ok_or_else(|| Error::NoSuchReplay(id.to_owned()))?;
    let progress = match progress {
        Some(known) => known,
        None => read_progress(catalog, slice::from_ref(&replay))?[0],
    };
    if replay.is_done(progress) {
        return Err(Error::ReplayFinished(replay.id));
    }
    catalog.note_cancelled(id)?;
    replay.state = State::Cancelled;
    replay.store(catalog)?;
    Ok((replay, progress))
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
    fn count(&mut self, status: Status) {
        match status {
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
pub struct Watch(Reader);

impl Watch {
    /// Comes between [`Replay::start`] and [`Replay::queue`].
    pub fn open(catalog: &Catalog) -> Result<Self, Error> {
        let cluster = &catalog.cluster;
        let partitions = cluster.partitions_of(&catalog.topics.attempts.name)?;
        let ends = cluster.end_offsets(&partitions)?.into_iter().map(Start::At);
        Ok(Self(Reader::open(cluster, partitions.iter().zip(ends))?))
    }

    /// Counts the next record, if one comes within `timeout` and is the replay's.
    pub fn poll(
        &self,
        replay: &Replay,
        progress: &mut Progress,
        timeout: Duration,
    ) -> Result<(), Error> {
        if let Some(message) = self.0.poll(timeout)?
            && let Some((id, status)) = step_of(message.value())
            && id == replay.id
        {
            progress.count(status);
        }
        Ok(())
    }
}
