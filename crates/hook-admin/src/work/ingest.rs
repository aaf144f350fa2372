//! Ingests unusable requests again. A dead letter stays where it is, and ingesting it twice makes
//! copies, which the relay drops.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    mem,
};

use hook_deliver::{Topics, replay::write_counted, scan};
use hook_kafka::{Cluster, TopicSpec, Writer};
use hook_serve::Sources;
use jiff::Timestamp;
use relay_core::{
    dead_letter::{DeadLetter, Kind},
    record::Record,
};
use serde::{Deserialize, Serialize};

use super::letters;
use crate::{
    Error,
    model::{IngestRequest, Ingested},
};

/// Records are written together once they take this much.
const BATCH_BYTES: usize = 1 << 20;

/// Says that a letter was ingested whole. It is kept among the replays, which last as long as
/// dead letters do, and whose readers pass over a record that is no replay.
#[derive(Serialize, Deserialize)]
pub(crate) struct Receipt {
    version: u32,
    /// The letter's id.
    pub ingested: String,
    /// The letter's, since a topic that is made anew uses the same ids again.
    pub timestamp: Timestamp,
}

impl Receipt {
    pub(super) fn read_all(
        cluster: &Cluster,
        topics: &Topics,
    ) -> Result<HashSet<(String, Timestamp)>, Error> {
        let mut all = HashSet::new();
        scan(cluster, &topics.replays, None, |message| {
            let receipt = serde_json::from_slice::<Self>(message.value().unwrap_or_default());
            all.extend(receipt.map(|receipt| (receipt.ingested, receipt.timestamp)));
            Ok(())
        })?;
        Ok(all)
    }
}

struct Ingester<'a> {
    cluster: &'a Cluster,
    topics: &'a Topics,
    sources: &'a Sources,
    request: &'a IngestRequest,
    writer: Writer,
    /// By source.
    unwritten: BTreeMap<String, Vec<Record>>,
    unwritten_bytes: usize,
    receipts: Vec<Record>,
}

pub fn ingest(
    cluster: &Cluster,
    topics: &Topics,
    sources: &Sources,
    request: &IngestRequest,
) -> Result<Vec<Ingested>, Error> {
    let mut ingester = Ingester {
        writer: Writer::new(cluster)?,
        unwritten: BTreeMap::new(),
        unwritten_bytes: 0,
        receipts: Vec::new(),
        cluster,
        topics,
        sources,
        request,
    };
    let done = match request.only_open {
        true => Receipt::read_all(cluster, topics)?,
        false => HashSet::new(),
    };
    let selects = |id: &str, letter: &DeadLetter| {
        matches(request, letter) && !done.contains(&(id.to_owned(), letter.timestamp))
    };
    let mut results = Vec::new();
    if request.ids.is_empty() {
        scan(cluster, &topics.dlq, request.since, |message| {
            let id = letters::id_of(message);
            if let Some(letter) = letters::header_of(message).filter(|letter| selects(&id, letter))
            {
                results.push(ingester.take(id, &letter, &message.to_record())?);
            }
            Ok(())
        })?;
    }
    for id in BTreeSet::from_iter(&request.ids) {
        let found = letters::record(cluster, id)?
            .and_then(|record| Some((DeadLetter::of(&record)?, record)));
        results.push(match found.filter(|(letter, _)| selects(id, letter)) {
            Some((letter, record)) => ingester.take(id.clone(), &letter, &record)?,
            None => refused(
                id.clone(),
                "there is no such unusable request among those selected",
            ),
        });
    }
    ingester.flush()?;
    Ok(results)
}

fn matches(request: &IngestRequest, letter: &DeadLetter) -> bool {
    let Kind::UnusableRequest { source, .. } = &letter.kind else {
        return false;
    };
    (request.source.as_ref()).is_none_or(|name| name.eq_ignore_ascii_case(source))
        && request.since.is_none_or(|since| letter.timestamp >= since)
}

fn refused(id: String, reason: impl ToString) -> Ingested {
    Ingested {
        id,
        events: Vec::new(),
        error: Some(reason.to_string()),
    }
}

impl Ingester<'_> {
    fn take(
        &mut self,
        id: String,
        letter: &DeadLetter,
        record: &Record,
    ) -> Result<Ingested, hook_kafka::Error> {
        let (source, intake) = match hook_serve::reingest(self.sources, record) {
            Ok(taken) => taken,
            Err(error) => return Ok(refused(id, error)),
        };
        let (events, records): (Vec<_>, Vec<_>) = intake.events.into_iter().unzip();
        self.unwritten_bytes += records.iter().map(Record::size).sum::<usize>();
        self.unwritten
            .entry(source.to_string())
            .or_default()
            .extend(records);
        let unusable = intake.dead_letters.len();
        if unusable == 0 {
            let receipt = Receipt {
                version: 1,
                ingested: id.clone(),
                timestamp: letter.timestamp,
            };
            let value = serde_json::to_vec(&receipt).expect("strings serialize");
            self.receipts
                .push(Record::new(format!("ingested/{id}"), value));
        }
        if self.unwritten_bytes >= BATCH_BYTES {
            self.flush()?;
        }
        Ok(Ingested {
            id,
            events: events.iter().map(ToString::to_string).collect(),
            error: (unusable > 0).then(|| format!("{unusable} members are still unusable")),
        })
    }

    fn flush(&mut self) -> Result<(), hook_kafka::Error> {
        self.unwritten_bytes = 0;
        for (source, records) in mem::take(&mut self.unwritten) {
            self.store(&self.cluster.settings().source_topic(&source), &records)?;
        }
        // With each batch, so that a later failure leaves none of its letters open.
        let receipts = mem::take(&mut self.receipts);
        if let Err(error) = self.store(&self.topics.replays, &receipts) {
            tracing::warn!("the events are stored, but their dead letters stay open: {error}");
        }
        Ok(())
    }

    fn store(&self, topic: &TopicSpec, records: &[Record]) -> Result<(), hook_kafka::Error> {
        if self.request.dry_run || records.is_empty() {
            return Ok(());
        }
        self.cluster.ensure_topic(topic)?;
        self.writer.warm_up(&topic.name);
        write_counted(self.cluster, &self.writer, topic, records)
    }
}
