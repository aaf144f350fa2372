//! Turns the records of each topic into rows. One that cannot be read is passed over: the relay
//! and delivery are what account for bad records.

use std::collections::HashMap;

use hook_deliver::{
    records::{self, Delivery, Health, Status},
    replay::Replay,
};
use jiff::Timestamp;
use relay_core::{
    dead_letter::{DeadLetter, Kind},
    envelope::StoredEnvelope,
    outcome::{Outcome, Verdict},
    report::{Report, Subject},
};
use rusqlite::{Connection, params};
use serde::de::DeserializeOwned;

use super::{
    MINUTE,
    batch::{Batch, Place, Sighting},
    hash,
    page::Key,
    run,
};
use crate::{
    Error,
    model::{Overview, name_of},
    work::ingest::Receipt,
};

/// What a topic holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    Source,
    Core,
    Outcomes,
    DeadLetters,
    Attempts,
    Health,
    Replays,
    Reports,
}

impl Holds {
    /// The record header that matters.
    pub fn header(self) -> Option<&'static str> {
        match self {
            Self::Core => Some(hook_deliver::replay::HEADER),
            Self::DeadLetters => Some(relay_core::dead_letter::HEADER),
            _ => None,
        }
    }
}

/// One open transaction, from the first note until [`Notes::commit`].
pub struct Notes {
    pub connection: Connection,
    core_topic: String,
    events: Batch,
    series: HashMap<(i64, &'static str), i64>,
    /// The record of each endpoint's latest attempt. Nearly every one is soon replaced.
    attempts: HashMap<String, (Timestamp, Vec<u8>)>,
}

fn json<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    serde_json::from_slice(bytes).ok()
}

impl Notes {
    pub fn new(connection: Connection, core_topic: &str) -> Self {
        Self {
            connection,
            core_topic: core_topic.to_owned(),
            events: Batch::default(),
            series: HashMap::new(),
            attempts: HashMap::new(),
        }
    }

    pub fn begin(&self) -> Result<(), Error> {
        if self.connection.is_autocommit() {
            self.connection.execute_batch("BEGIN")?;
        }
        Ok(())
    }

    pub fn take(
        &mut self,
        holds: Holds,
        place: Place,
        value: &[u8],
        header: Option<&[u8]>,
    ) -> Result<(), Error> {
        self.begin()?;
        let noted = match holds {
            Holds::Source | Holds::Core => StoredEnvelope::parse(value)
                .ok()
                .map(|event| self.event(holds, place, &event, header)),
            Holds::Outcomes => json(value).map(|outcome| self.outcome(&outcome)),
            Holds::DeadLetters => header
                .and_then(json)
                .map(|letter| self.dead_letter(&letter, place, value)),
            Holds::Attempts => json(value).map(|delivery| self.delivery(delivery, value)),
            Holds::Health => json(value).map(|health: Health| {
                self.shelve(
                    "health",
                    &health.partition.to_string(),
                    health.timestamp,
                    value,
                )
            }),
            Holds::Replays => json(value)
                .map(|replay: Replay| self.shelve("replay", &replay.id, replay.timestamp, value))
                .or_else(|| {
                    let Receipt {
                        ingested,
                        timestamp,
                        ..
                    } = json(value)?;
                    Some(self.shelve("ingested", &ingested, timestamp, value))
                }),
            Holds::Reports => json(value).map(|report| self.report(&report, value)),
        };
        noted.unwrap_or(Ok(()))
    }

    pub fn count(&mut self, name: &'static str, time: Timestamp, value: i64) {
        let time = time.as_millisecond();
        let total = self.series.entry((time - time % MINUTE, name)).or_default();
        *total = if Overview::PEAKS.contains(&name) {
            value.max(*total)
        } else {
            total.saturating_add(value)
        };
    }

    pub fn commit(&mut self, now: Timestamp) -> Result<(), Error> {
        self.begin()?;
        self.events.write(&self.connection, now.as_millisecond())?;
        for (endpoint, (time, record)) in std::mem::take(&mut self.attempts) {
            self.shelve("attempt", &endpoint, time, &record)?;
        }
        for ((time, name), value) in self.series.drain() {
            let sql = "INSERT INTO series VALUES (?1, ?2, ?3)
                       ON CONFLICT DO UPDATE SET value = iif(?4, max(value, ?3), value + ?3)";
            run(
                &self.connection,
                sql,
                params![time, name, value, Overview::PEAKS.contains(&name)],
            )?;
        }
        Ok(self.connection.execute_batch("COMMIT")?)
    }

    fn event(
        &mut self,
        holds: Holds,
        place: Place,
        event: &StoredEnvelope<'_>,
        replay: Option<&[u8]>,
    ) -> Result<(), Error> {
        if holds == Holds::Source {
            self.count("received", event.timestamp, 1);
            self.events
                .add(&self.connection, event, Sighting::Received(place))?;
        } else {
            let Key(time, id) =
                self.events
                    .add(&self.connection, event, Sighting::InCore(place))?;
            if let Some(replay) = replay.map(String::from_utf8_lossy) {
                let sql = "INSERT OR IGNORE INTO core_replays VALUES (?, ?, ?)";
                run(&self.connection, sql, params![id, replay, time])?;
            }
        }
        Ok(())
    }

    fn outcome(&mut self, outcome: &Outcome) -> Result<(), Error> {
        // Every relay writes to the one topic of outcomes.
        if outcome.output != self.core_topic {
            return Ok(());
        }
        let name = match outcome.outcome {
            Verdict::Duplicate => "duplicate",
            Verdict::Coalesced => "coalesced",
        };
        self.count(name, outcome.timestamp, 1);
        let sql = "INSERT INTO outcomes VALUES (?1, ?2, ?3)
                   ON CONFLICT DO UPDATE SET replaced_by = coalesce(replaced_by, ?3)";
        let values = params![
            outcome.timestamp.as_millisecond(),
            hash(&outcome.id),
            outcome.replaced_by
        ];
        run(&self.connection, sql, values).map(drop)
    }

    fn delivery(&mut self, delivery: Delivery, record: &[u8]) -> Result<(), Error> {
        if let Some(attempt) = &delivery.attempt {
            let is_success = attempt.outcome == records::Outcome::Success;
            self.count(
                if is_success {
                    "delivered"
                } else {
                    "attempts_failed"
                },
                delivery.timestamp,
                1,
            );
        }
        let (time, id) = (
            delivery.timestamp.as_millisecond(),
            hash(&delivery.event_id),
        );
        let status = name_of(match delivery.status {
            Status::Processing => Status::Pending,
            other => other,
        });
        let values = params![
            time,
            id,
            delivery.replay,
            status,
            String::from_utf8_lossy(record)
        ];
        run(
            &self.connection,
            "INSERT INTO attempts VALUES (?, ?, ?, ?, ?)",
            values,
        )?;
        let sql = "INSERT INTO deliveries VALUES (?1, ?2, ?3, ?4, iif(?4 IN ('pending', 'cancelled'), NULL, ?4))
                   ON CONFLICT DO UPDATE SET time = ?3, settled = coalesce(excluded.settled, settled),
                       status = iif(?4 = 'cancelled', coalesce(settled, ?4), ?4)";
        run(
            &self.connection,
            sql,
            params![id, delivery.endpoint, time, status],
        )?;
        if delivery.attempt.is_some() {
            let (time, latest) = self.attempts.entry(delivery.endpoint).or_default();
            if delivery.timestamp >= *time {
                *time = delivery.timestamp;
                record.clone_into(latest);
            }
        }
        Ok(())
    }

    fn dead_letter(
        &mut self,
        letter: &DeadLetter,
        place: Place,
        value: &[u8],
    ) -> Result<(), Error> {
        self.count("dead_letters", letter.timestamp, 1);
        let (source, endpoint) = match &letter.kind {
            Kind::UnusableRequest { source, .. } => (Some(&**source), None),
            Kind::NotAnEnvelope { .. } => (None, None),
            Kind::FailedDelivery { endpoint, .. } => (None, Some(endpoint)),
        };
        // What a provider sent may look like an envelope, but is none.
        let event = endpoint.and_then(|_| StoredEnvelope::parse(value).ok());
        let event = event.as_ref();
        let key = event.map(|event| {
            self.events
                .add(&self.connection, event, Sighting::Elsewhere)
        });
        let (event_time, id) = key.transpose()?.map(|Key(time, id)| (time, id)).unzip();
        let values = params![
            letter.timestamp.as_millisecond(),
            place.stream,
            place.offset,
            serde_json::to_string(letter).expect("strings serialize"),
            source.or(event.map(|event| &*event.source)),
            event.map(|event| &*event.event_type),
            endpoint,
            event_time,
            id
        ];
        let sql = "INSERT INTO dead_letters VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";
        run(&self.connection, sql, values).map(drop)
    }

    fn report(&mut self, report: &Report, record: &[u8]) -> Result<(), Error> {
        let Report {
            timestamp, replica, ..
        } = report;
        let bounded = |count: u64| count.min(u32::MAX.into()) as i64;
        match &report.subject {
            Subject::Rejection {
                source,
                status,
                cause,
                reason,
                client,
                similar,
            } => {
                let (similar, client) =
                    (bounded(*similar), client.map(|client| client.to_string()));
                self.count("rejected", *timestamp, 1 + similar);
                let time = timestamp.as_millisecond();
                let values = params![
                    time, replica, source, status, cause, reason, client, similar
                ];
                let sql = "INSERT INTO rejections VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
                run(&self.connection, sql, values).map(drop)
            }
            Subject::Spool { records } => {
                self.count("spool", *timestamp, bounded(*records));
                self.shelve("spool", replica, *timestamp, record)
            }
        }
    }

    fn shelve(&self, shelf: &str, name: &str, time: Timestamp, record: &[u8]) -> Result<(), Error> {
        // An endpoint's attempts come from many partitions. The others come in order.
        let sql = "INSERT INTO latest VALUES (?1, ?2, ?3, ?4)
                   ON CONFLICT DO UPDATE SET time = ?3, record = ?4 WHERE ?3 >= time OR ?1 != 'attempt'";
        let values = params![
            shelf,
            name,
            time.as_millisecond(),
            String::from_utf8_lossy(record)
        ];
        run(&self.connection, sql, values).map(drop)
    }
}
