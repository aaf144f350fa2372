//! Finds events. The narrowest condition gives candidates, newest first, and each is then held
//! against all of the conditions. A request looks at a bounded number, whatever the index holds.

use relay_core::keys::{EventId, cooldown_key, dedup_key};
use rusqlite::Connection;
use wildmatch::WildMatch;

use super::{
    batch::key_parts,
    column, hash,
    page::{Key, Window},
    rows, slices,
    story::load,
    term_of,
};
use crate::{
    Error,
    model::{Event, EventQuery, EventStatus, Page},
};

/// A request that has looked at this many candidates ends with a cursor.
const BUDGET: usize = if cfg!(test) { 100 } else { 5000 };
/// How many pending deliveries are looked up by id. With more, a scan finds them soon enough.
const FEW_PENDING: usize = 1000;

/// The keys from `since` up to `before`; at most the newest `count`.
#[derive(Clone, Copy)]
pub struct Span {
    pub since: i64,
    pub before: Key,
    pub count: usize,
}

impl Span {
    /// `from` names a table with `time` and `hash`, and a condition on `values`, from `?5` on.
    fn keys(self, connection: &Connection, from: &str, values: &[i64]) -> Result<Vec<Key>, Error> {
        let sql = format!(
            "SELECT time, hash FROM {from} AND time >= ?1 AND (time, hash) < (?2, ?3)
             ORDER BY time DESC, hash DESC LIMIT ?4"
        );
        let own = [self.since, self.before.0, self.before.1, self.count as i64];
        let values = rusqlite::params_from_iter(own.iter().chain(values));
        rows(connection, &sql, values, |row| {
            Ok(Key(row.get(0)?, row.get(1)?))
        })
    }

    /// Adds to `found`, and narrows the span to what could still displace one of those.
    fn merge(&mut self, found: &mut Vec<Key>, more: Vec<Key>) {
        if more.is_empty() {
            return;
        }
        found.extend(more);
        found.sort_unstable_by(|a, b| b.cmp(a));
        found.dedup();
        found.truncate(self.count);
        if found.len() == self.count {
            self.since = found[self.count - 1].0;
        }
    }

    /// The events that may have one of these hashes as their id or as a term.
    pub fn look_up(mut self, connection: &Connection, hashes: &[i64]) -> Result<Vec<Key>, Error> {
        let mut found = Vec::new();
        for &hash in hashes {
            for (slice, oldest, newest) in slices::holding(connection, term_of(hash))? {
                if newest < self.since || oldest > self.before.0 {
                    continue;
                }
                let more = self.keys(
                    connection,
                    "terms WHERE slice = ?5 AND term = ?6",
                    &[slice, term_of(hash).into()],
                )?;
                self.merge(&mut found, more);
            }
            // A dead letter outlives its event's slice.
            let from = "(SELECT DISTINCT event_time AS time, hash FROM dead_letters WHERE hash = ?5) WHERE true";
            let more = self.keys(connection, from, &[hash])?;
            self.merge(&mut found, more);
        }
        Ok(found)
    }
}

enum Candidates {
    Terms(Vec<i64>),
    Kinds(Vec<i64>),
    Table(&'static str),
}

impl Candidates {
    fn choose(
        connection: &Connection,
        query: &EventQuery,
        glob: Option<&WildMatch>,
    ) -> Result<Self, Error> {
        if let Some(text) = &query.q {
            return Ok(Self::Terms(terms_of(connection, text)?));
        }
        match query.status {
            Some(EventStatus::Failed) => {
                return Ok(Self::Table(
                    "(SELECT event_time AS time, hash FROM dead_letters) WHERE true",
                ));
            }
            Some(EventStatus::Duplicate) => {
                return Ok(Self::Table("outcomes WHERE replaced_by IS NULL"));
            }
            Some(EventStatus::Coalesced) => {
                return Ok(Self::Table("outcomes WHERE replaced_by IS NOT NULL"));
            }
            Some(EventStatus::Pending) => {
                let sql = "SELECT hash FROM deliveries WHERE status = 'pending' LIMIT ?";
                let pending = column(connection, sql, [FEW_PENDING as i64])?;
                if pending.len() < FEW_PENDING {
                    return Ok(Self::Terms(pending));
                }
            }
            _ => {}
        }
        if query.source.is_none() && glob.is_none() {
            return Ok(Self::Table("events WHERE true"));
        }
        let sql = "SELECT id, type FROM kinds WHERE ?1 IS NULL OR source = ?1 ORDER BY time DESC";
        let mut kinds: Vec<(i64, String)> =
            rows(connection, sql, [&query.source], |row| row.try_into())?;
        kinds.retain(|(_, name)| glob.is_none_or(|glob| glob.matches(name)));
        Ok(Self::Kinds(kinds.into_iter().map(|(id, _)| id).collect()))
    }

    fn within(&self, connection: &Connection, mut span: Span) -> Result<Vec<Key>, Error> {
        match self {
            Self::Terms(hashes) => span.look_up(connection, hashes),
            Self::Table(from) => span.keys(connection, from, &[]),
            Self::Kinds(kinds) => kinds.iter().try_fold(Vec::new(), |mut found, kind| {
                let more = span.keys(
                    connection,
                    "events INDEXED BY events_by_kind WHERE kind = ?5",
                    &[*kind],
                )?;
                span.merge(&mut found, more);
                Ok(found)
            }),
        }
    }
}

/// Every way to read `text`. An id follows from a dedup key, so those need no terms of their own.
fn terms_of(connection: &Connection, text: &str) -> Result<Vec<i64>, Error> {
    let id_of = |key: &str| hash(&EventId::of(key).to_string());
    let mut hashes = vec![hash(text)];
    hashes.extend(text.contains(':').then(|| id_of(text)));
    for source in column::<String>(connection, "SELECT DISTINCT source FROM kinds", [])? {
        hashes.push(id_of(&dedup_key(&source, text)));
        hashes.extend(text.strip_prefix(&cooldown_key(&source, "")).map(hash));
    }
    Ok(hashes)
}

fn is_named(event: &Event, text: &str) -> bool {
    let is_entity = |entity: &String| entity == text || cooldown_key(&event.source, entity) == text;
    event.id == text
        || event.dedup_key == text
        || event.dedup_key == dedup_key(&event.source, text)
        || key_parts(&event.dedup_key).any(|part| part == text)
        || event.entity.as_ref().is_some_and(is_entity)
}

pub fn search(connection: &Connection, mut query: EventQuery) -> Result<Page<Event>, Error> {
    let given =
        |text: Option<String>| Some(text?.trim().to_owned()).filter(|text| !text.is_empty());
    query.q = given(query.q);
    query.source = given(query.source).map(|source| source.to_ascii_lowercase());
    let glob = given(query.event_type.take())
        .as_deref()
        .map(WildMatch::new);
    let window = Window::new(query.cursor.as_deref(), query.limit)?;
    let until = query
        .until
        .map_or(Key::END, |until| Key(until.as_millisecond(), i64::MIN));
    let mut span = Span {
        since: query.since.map_or(i64::MIN, |since| since.as_millisecond()),
        before: window.before.min(until),
        count: window.limit + 1,
    };
    let is_wanted = |event: &Event| {
        query.q.as_ref().is_none_or(|text| is_named(event, text))
            && query
                .source
                .as_ref()
                .is_none_or(|source| *source == event.source)
            && glob
                .as_ref()
                .is_none_or(|glob| glob.matches(&event.event_type))
            && query.status.is_none_or(|status| status == event.status)
    };
    let candidates = Candidates::choose(connection, &query, glob.as_ref())?;
    let (mut found, mut examined) = (Vec::new(), 0);
    while examined < BUDGET {
        let mut keys = candidates.within(connection, span)?;
        let is_last = keys.len() < span.count;
        examined += keys.len();
        keys.dedup();
        for key in keys {
            span.before = key;
            found.extend(
                load(connection, key)?
                    .filter(is_wanted)
                    .map(|event| (key, event)),
            );
            if found.len() > window.limit {
                return Ok(window.page(found));
            }
        }
        if is_last {
            return Ok(window.page(found));
        }
        span.count = (span.count * 4).min(BUDGET / 4);
    }
    Ok(Page {
        next: Some(span.before.cursor()),
        ..window.page(found)
    })
}
