//! Every endpoint, with its pause and first-seen time: the settings file's and a compacted
//! topic's. Each process follows the topic, and a write is read back before it returns.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use hook_kafka::{Cluster, Message, Partition, Reader, Start, Writer};
use jiff::Timestamp;
use relay_core::record::Record;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Endpoint, Error, Options, Settings, Topics, new_id, now,
    records::{VERSION, to_json},
    topics,
};

mod edit;

pub use edit::Change;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    SettingsFile,
    Stored,
}

/// The last pause or resume of an endpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Pause {
    pub paused: bool,
    pub since: Timestamp,
    /// Who asked for it.
    pub by: String,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub endpoint: Arc<Endpoint>,
    pub origin: Origin,
    /// It gets the events that were received from then on. `None` until a `deliver` has seen it.
    pub first_seen: Option<Timestamp>,
    pub pause: Option<Pause>,
}

impl Entry {
    pub fn is_paused(&self) -> bool {
        self.pause.as_ref().is_some_and(|pause| pause.paused)
    }
}

impl Pause {
    /// What to tell an operator of the endpoint, unless this is a resume.
    pub fn notice(&self, name: &str) -> Option<String> {
        let (since, by, hint) = (self.since, &self.by, resume_hint(name));
        (self.paused).then(|| format!("{name} was paused at {since:.0} by {by:?}; {hint}"))
    }
}

pub(crate) fn resume_hint(name: &str) -> String {
    format!("its deliveries wait for `hook endpoints resume {name}`")
}

#[derive(Serialize, Deserialize)]
struct Versioned {
    version: u32,
    /// Of an endpoint, or the id of a replay.
    name: String,
    #[serde(flatten)]
    fact: Fact,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Fact {
    Endpoint(Box<Stored>),
    Deleted,
    Pause(Pause),
    FirstSeen { timestamp: Timestamp },
    ReplayCancelled,
}

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    created: Timestamp,
    options: Options,
    /// The URL, secrets and headers.
    sealed: String,
}

#[derive(Default)]
struct Facts {
    /// `None` once deleted.
    stored: BTreeMap<String, Option<(Stored, Arc<Endpoint>)>>,
    pauses: BTreeMap<String, Pause>,
    first_seen: BTreeMap<String, Timestamp>,
    cancelled: BTreeSet<String>,
    next_offset: i64,
}

pub struct Catalog {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) topics: Topics,
    partition: Partition,
    reader: Reader,
    writer: Option<Writer>,
    facts: Facts,
}

impl Catalog {
    /// Creates the topic if it is missing, and reads it to its end.
    pub fn open(cluster: &Arc<Cluster>, settings: Arc<Settings>) -> Result<Self, Error> {
        let topics = Topics::new(&settings, cluster.settings());
        cluster.ensure_topic(&topics.endpoints)?;
        let partition = Partition::new(&topics.endpoints.name, 0);
        let mut catalog = Self {
            reader: Reader::open(cluster, [(&partition, Start::Beginning)])?,
            cluster: cluster.clone(),
            writer: None,
            facts: Facts::default(),
            settings,
            topics,
            partition,
        };
        catalog.catch_up()?;
        Ok(catalog)
    }

    /// Takes in the changes that have arrived, without waiting.
    pub fn refresh(&mut self) -> Result<(), Error> {
        while let Some(message) = self.reader.poll(Duration::ZERO)? {
            self.facts.read(&message, &self.settings)?;
        }
        Ok(())
    }

    /// Takes in every change that was made before this call.
    pub fn catch_up(&mut self) -> Result<(), Error> {
        let partitions = std::slice::from_ref(&self.partition);
        let end = self.cluster.end_offsets(partitions)?[0];
        if self.facts.next_offset < end {
            let read = |message: &Message<'_>| self.facts.read(message, &self.settings);
            (self.reader).read_until(vec![(&self.partition, end)], || false, read)?;
        }
        Ok(())
    }

    /// Grows with every change.
    pub fn revision(&self) -> i64 {
        self.facts.next_offset
    }

    pub fn topics(&self) -> &Topics {
        &self.topics
    }

    /// Sorted by name.
    pub fn entries(&self) -> Vec<Entry> {
        let in_file = self.settings.endpoints.iter().map(|e| e.name());
        let names: BTreeSet<_> = in_file
            .chain(self.facts.stored.keys().map(String::as_str))
            .collect();
        names
            .iter()
            .filter_map(|name| self.get(name).ok())
            .collect()
    }

    /// An endpoint of the settings file hides a stored one of the same name.
    pub fn get(&self, name: &str) -> Result<Entry, Error> {
        let in_file = self.settings.endpoints.iter().find(|e| e.name() == name);
        let (endpoint, origin, first_seen) = match (in_file, self.facts.stored.get(name)) {
            (Some(endpoint), _) => (
                endpoint,
                Origin::SettingsFile,
                self.facts.first_seen.get(name).copied(),
            ),
            (None, Some(Some((stored, endpoint)))) => {
                (endpoint, Origin::Stored, Some(stored.created))
            }
            (None, _) => return Err(Error::NoSuchEndpoint(name.to_owned())),
        };
        Ok(Entry {
            endpoint: endpoint.clone(),
            origin,
            first_seen,
            pause: self.facts.pauses.get(name).cloned(),
        })
    }

    pub(crate) fn deleted(&self) -> impl Iterator<Item = &str> {
        let names = self.facts.stored.keys().map(String::as_str);
        names.filter(|name| self.get(name).is_err())
    }

    /// Its deliveries wait, and spend neither attempts nor age.
    pub fn pause(&mut self, name: &str, by: &str) -> Result<(), Error> {
        self.catch_up()?;
        self.get(name)?;
        self.set_paused(name, true, by)
    }

    /// Also closes its breaker.
    pub fn resume(&mut self, name: &str, by: &str) -> Result<(), Error> {
        self.catch_up()?;
        self.get(name)?;
        self.set_paused(name, false, by)
    }

    fn set_paused(&mut self, name: &str, paused: bool, by: &str) -> Result<(), Error> {
        let (since, by) = (now(), by.to_owned());
        self.write(name, Fact::Pause(Pause { paused, since, by }))
    }

    /// Stores when an endpoint of the settings file was first seen. The earliest time counts.
    pub(crate) fn note_first_seen<'a>(
        &mut self,
        times: impl Iterator<Item = (&'a str, Timestamp)>,
    ) -> Result<(), Error> {
        let known = &self.facts.first_seen;
        let news = times.filter(|(name, time)| known.get(*name).is_none_or(|known| time < known));
        let records: Vec<_> = news
            .map(|(name, timestamp)| Fact::FirstSeen { timestamp }.into_record(name))
            .collect();
        if records.is_empty() {
            return Ok(());
        }
        self.write_records(&records)
    }

    pub fn cancelled_replays(&self) -> &BTreeSet<String> {
        &self.facts.cancelled
    }

    pub(crate) fn note_cancelled(&mut self, replay: &str) -> Result<(), Error> {
        self.write(replay, Fact::ReplayCancelled)
    }

    pub(crate) fn writer(&mut self) -> Result<&Writer, Error> {
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None => {
                let writer = Writer::new(&self.cluster)?;
                writer.warm_up(&self.topics.endpoints.name);
                writer
            }
        };
        Ok(self.writer.insert(writer))
    }

    fn write(&mut self, name: &str, fact: Fact) -> Result<(), Error> {
        self.write_records(&[fact.into_record(name)])
    }

    fn write_records(&mut self, records: &[Record]) -> Result<(), Error> {
        let topic = self.topics.endpoints.clone();
        if self.cluster.partitions_of(&topic.name)?.len() > 1 {
            let reason = format!("{} must have exactly one partition", topic.name);
            return Err(hook_kafka::Error::task(reason).into());
        }
        topics::write(self.writer()?, &topic, records)?;
        self.catch_up()
    }
}

impl Fact {
    fn into_record(self, name: &str) -> Record {
        let key = match self {
            Fact::Endpoint(_) | Fact::Deleted => format!("endpoint/{name}"),
            Fact::Pause(_) => format!("pause/{name}"),
            // Replicas may race, and compaction must keep the earliest.
            Fact::FirstSeen { .. } => format!("seen/{name}/{}", new_id("by")),
            Fact::ReplayCancelled => format!("cancel/{name}"),
        };
        let value = to_json(&Versioned {
            version: VERSION,
            name: name.to_owned(),
            fact: self,
        });
        Record::new(key, value)
    }
}

impl Facts {
    /// A record that cannot be understood is an error: to skip it would lose an endpoint's events.
    fn read(
        &mut self,
        message: &Message<'_>,
        settings: &Settings,
    ) -> Result<(), hook_kafka::Error> {
        let unknown = || {
            hook_kafka::Error::task(format!(
                "offset {} of {} is in an unknown format; a later hook may have written it",
                message.offset(),
                message.topic()
            ))
        };
        if let Some(value) = message.value() {
            let known = serde_json::from_slice::<Versioned>(value).ok();
            let known = known.filter(|known| known.version == VERSION);
            let Versioned { name, fact, .. } = known.ok_or_else(unknown)?;
            match fact {
                Fact::Endpoint(stored) => {
                    let credentials = stored.credentials(&name, settings).ok();
                    let options = stored.options.clone();
                    let endpoint = Endpoint::new(&name, options, credentials.as_ref(), true);
                    let endpoint = Arc::new(endpoint.map_err(|_| unknown())?);
                    self.stored.insert(name, Some((*stored, endpoint)));
                }
                Fact::Deleted => drop(self.stored.insert(name, None)),
                Fact::Pause(pause) => drop(self.pauses.insert(name, pause)),
                Fact::FirstSeen { timestamp } => {
                    let known = self.first_seen.entry(name).or_insert(timestamp);
                    *known = timestamp.min(*known);
                }
                Fact::ReplayCancelled => drop(self.cancelled.insert(name)),
            }
        }
        self.next_offset = message.offset() + 1;
        Ok(())
    }
}
