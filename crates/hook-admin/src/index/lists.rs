//! Rejections, dead letters and the catalog.

use relay_core::dead_letter;
use rusqlite::{Connection, params, types::FromSqlError};

use super::{
    hash, named,
    page::{Key, Window},
    rows,
    story::load,
    timestamp,
};
use crate::{
    Error,
    model::{DeadLetter, DeadLetterQuery, Kind, LetterState, ListQuery, Page, Rejection},
    work::letters::{Existing, Sequel},
};

const MAX_KINDS: i64 = 5000;

pub fn rejections(connection: &Connection, query: &ListQuery) -> Result<Page<Rejection>, Error> {
    let window = Window::new(query.cursor.as_deref(), query.limit)?;
    let sql = "SELECT time, rowid, replica, source, status, cause, reason, client, similar FROM rejections
               WHERE (time, rowid) < (?1, ?2) AND (?4 IS NULL OR source = lower(?4))
               ORDER BY time DESC, rowid DESC LIMIT ?3";
    let values = params![
        window.before.0,
        window.before.1,
        window.wanted(),
        query.source
    ];
    Ok(window.page(rows(connection, sql, values, |row| {
        let rejection = Rejection {
            timestamp: timestamp(row.get(0)?),
            replica: row.get(2)?,
            source: row.get(3)?,
            status: row.get(4)?,
            cause: row.get(5)?,
            reason: row.get(6)?,
            client: row.get(7)?,
            similar: row.get(8)?,
        };
        Ok((Key(row.get(0)?, row.get(1)?), rejection))
    })?))
}

pub fn dead_letters(
    connection: &Connection,
    query: &DeadLetterQuery,
    endpoints: &Existing,
) -> Result<Page<DeadLetter>, Error> {
    let window = Window::new(query.cursor.as_deref(), query.limit)?;
    // `?4 IS NULL OR …` would keep SQLite from using the index.
    let of_source = query
        .source
        .as_ref()
        .map_or("", |_| "AND source = lower(?4)");
    let of_endpoint = query
        .endpoint
        .as_ref()
        .map_or("", |_| "AND l.endpoint = ?5");
    let sql = format!("SELECT l.time, l.rowid, number || ':' || offset AS name, letter, source, type, status,
                   EXISTS (SELECT 1 FROM dead_letters later
                           WHERE later.hash = l.hash AND later.endpoint = l.endpoint AND later.rowid > l.rowid),
                   EXISTS (SELECT 1 FROM latest
                           WHERE shelf = 'ingested' AND latest.name = number || ':' || l.offset AND latest.time = l.time),
                   (SELECT dedup_key FROM events e WHERE e.time = event_time AND e.hash = l.hash)
               FROM dead_letters l JOIN streams ON streams.id = stream
               LEFT JOIN deliveries d ON d.hash = l.hash AND d.endpoint = l.endpoint
               WHERE (l.time, l.rowid) < (?1, ?2) AND l.time >= ?3 {of_source} {of_endpoint}
                   AND (?6 IS NULL OR name = ?6 OR l.hash = ?7)
               ORDER BY l.time DESC, l.rowid DESC");
    let since = query.since.map_or(i64::MIN, |since| since.as_millisecond());
    let (Key(time, row), event) = (window.before, query.id.as_deref().map(hash));
    let values = params![
        time,
        row,
        since,
        query.source,
        query.endpoint,
        query.id,
        event
    ];
    let mut statement = connection.prepare_cached(&sql)?;
    let found = statement.query_map(values, |row| {
        let letter: dead_letter::DeadLetter = serde_json::from_slice(row.get_ref(3)?.as_bytes()?)
            .map_err(|_| FromSqlError::InvalidType)?;
        let sequel = Sequel {
            status: row.get::<_, Option<_>>(6)?.and_then(named),
            has_later_letter: row.get(7)?,
            was_ingested: row.get(8)?,
        };
        let listed = DeadLetter {
            id: row.get(2)?,
            source: row.get(4)?,
            event_type: row.get(5)?,
            dedup_key: row.get(9)?,
            status: sequel.status,
            state: sequel.state(&letter.kind, endpoints),
            letter,
        };
        Ok((Key(row.get(0)?, row.get(1)?), listed))
    })?;
    let is_shown = |state| query.all == Some(true) || state == LetterState::Open;
    let shown = found.filter(|row| {
        row.as_ref()
            .map_or(true, |(_, listed)| is_shown(listed.state))
    });
    Ok(window.page(
        shown
            .take(window.wanted() as usize)
            .collect::<Result<_, _>>()?,
    ))
}

pub fn catalog(connection: &Connection) -> Result<Vec<Kind>, Error> {
    let sql = "SELECT time, hash, (SELECT coalesce(sum(count), 0) FROM kind_counts WHERE kind = id)
               FROM kinds ORDER BY source, type LIMIT ?";
    let mut kinds = Vec::new();
    for (time, id, count) in rows(connection, sql, [MAX_KINDS], |row| row.try_into())? {
        kinds.extend(load(connection, Key(time, id))?.map(|latest| Kind {
            source: latest.source,
            event_type: latest.event_type,
            last_seen: latest.timestamp,
            example: latest.id,
            count,
        }));
    }
    Ok(kinds)
}
