//! What became of one event.

use std::collections::BTreeMap;

use hook_deliver::records::Status;
use hook_kafka::Partition;
use relay_core::keys::EventId;
use rusqlite::Connection;

use super::{column, hash, named, page::Key, records, rows, search::Span, timestamp};
use crate::{
    Error,
    model::{Event, EventStatus, Story},
};

const MAX_COPIES: usize = 500;
const MAX_DELIVERIES: i64 = 1000;

pub fn load(connection: &Connection, Key(time, id): Key) -> Result<Option<Event>, Error> {
    let sql = "SELECT e.id, source, type, dedup_key, entity, copies, core_offset IS NOT NULL
                      OR EXISTS (SELECT 1 FROM dead_letters l WHERE event_time = e.time AND l.hash = e.hash),
                      o.time IS NOT NULL, replaced_by
               FROM events e JOIN kinds ON kinds.id = kind
               LEFT JOIN outcomes o ON o.time = e.time AND o.hash = e.hash
               WHERE e.time = ? AND e.hash = ?";
    let found = rows(connection, sql, [time, id], |row| {
        let (dedup_key, replaced_by): (String, Option<String>) = (row.get(3)?, row.get(8)?);
        Ok(Event {
            id: (row.get::<_, Option<_>>(0)?)
                .unwrap_or_else(|| EventId::of(&dedup_key).to_string()),
            source: row.get(1)?,
            event_type: row.get(2)?,
            timestamp: timestamp(time),
            entity: row.get(4)?,
            copies: row.get(5)?,
            in_core: row.get(6)?,
            status: match (row.get(7)?, &replaced_by) {
                (false, _) => EventStatus::Received,
                (true, None) => EventStatus::Duplicate,
                (true, Some(_)) => EventStatus::Coalesced,
            },
            endpoints: BTreeMap::new(),
            dedup_key,
            replaced_by,
        })
    })?;
    let Some(mut event) = found.into_iter().next() else {
        return Ok(None);
    };
    if event.in_core {
        let sql = "SELECT endpoint, status FROM deliveries WHERE hash = ?";
        let statuses = rows(connection, sql, [id], |row| {
            Ok((row.get(0)?, named(row.get(1)?)))
        })?;
        event.endpoints = (statuses.into_iter())
            .filter_map(|(name, status)| Some((name, status?)))
            .collect();
        let worst_first = [
            (Status::Failed, EventStatus::Failed),
            (Status::Pending, EventStatus::Pending),
            (Status::Completed, EventStatus::Delivered),
        ];
        let worst = (worst_first.iter())
            .find(|(status, _)| event.endpoints.values().any(|other| other == status));
        event.status = worst.map_or(EventStatus::Relayed, |(_, status)| *status);
    }
    Ok(Some(event))
}

/// Oldest first: the latest copies and, however many came after it, the one in core.
fn copies(connection: &Connection, id: &str) -> Result<Vec<Event>, Error> {
    let mut span = Span {
        since: i64::MIN,
        before: Key::END,
        count: MAX_COPIES,
    };
    let mut copies = Vec::<Event>::new();
    loop {
        let keys = span.look_up(connection, &[hash(id)])?;
        for key in &keys {
            let is_wanted =
                |copy: &Event| copy.id == id && (copy.in_core || copies.len() < MAX_COPIES);
            let copy = load(connection, *key)?.filter(is_wanted);
            copies.extend(copy);
        }
        match keys.get(MAX_COPIES - 1) {
            Some(oldest) if !copies.iter().any(|copy| copy.in_core) => span.before = *oldest,
            _ => break,
        }
    }
    copies.reverse();
    Ok(copies)
}

/// The copy that counts.
fn chief<'a>(copies: &'a [Event], id: &str) -> Result<&'a Event, Error> {
    let chief = copies.iter().rfind(|copy| copy.in_core).or(copies.first());
    chief.ok_or_else(|| {
        Error::NotFound(format!(
            "the index has no event {id:?}; it may have expired"
        ))
    })
}

pub fn story(connection: &Connection, id: &str) -> Result<Story, Error> {
    let copies = copies(connection, id)?;
    let sql = "SELECT record FROM attempts WHERE hash = ? ORDER BY rowid DESC LIMIT ?";
    let mut deliveries = records(connection, sql, [hash(id), MAX_DELIVERIES])?;
    deliveries.reverse();
    Ok(Story {
        event: chief(&copies, id)?.clone(),
        core_replays: column(
            connection,
            "SELECT replay FROM core_replays WHERE hash = ?",
            [hash(id)],
        )?,
        copies,
        deliveries,
    })
}

/// Where Kafka may still hold the event's envelope.
pub fn places(connection: &Connection, id: &str) -> Result<Vec<(Partition, i64)>, Error> {
    let time = chief(&copies(connection, id)?, id)?
        .timestamp
        .as_millisecond();
    let sql = "SELECT topic, number, offset FROM (
                   SELECT core_stream AS stream, core_offset AS offset FROM events WHERE time = ?1 AND hash = ?2
                   UNION ALL SELECT stream, offset FROM events WHERE time = ?1 AND hash = ?2
                   UNION ALL SELECT stream, offset FROM dead_letters WHERE hash = ?2
               ) JOIN streams ON streams.id = stream";
    rows(connection, sql, [time, hash(id)], |row| {
        Ok((
            Partition {
                topic: row.get(0)?,
                number: row.get(1)?,
            },
            row.get(2)?,
        ))
    })
}
