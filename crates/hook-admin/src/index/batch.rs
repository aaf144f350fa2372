//! The events of one transaction. They are gathered in memory, where an event's record in its
//! source topic usually meets the one in core, and are written in the order of their keys.

use std::collections::{HashMap, hash_map::Entry};

use relay_core::{
    envelope::StoredEnvelope,
    keys::{EventId, cooldown_key},
};
use rusqlite::{Connection, params};

use super::{HOUR, column, hash, page::Key, run, slices, term_of};
use crate::Error;

/// Where a record is: a row of `streams`, and an offset.
#[derive(Clone, Copy)]
pub struct Place {
    pub stream: i64,
    pub offset: i64,
}

#[derive(Clone, Copy)]
pub enum Sighting {
    Received(Place),
    InCore(Place),
    /// In a dead letter or a replay, which may outlive the other two.
    Elsewhere,
}

struct Row {
    kind: i64,
    dedup_key: Box<str>,
    entity: Option<Box<str>>,
    id: Option<Box<str>>,
    copies: i64,
    place: Option<Place>,
    core: Option<Place>,
}

#[derive(Default)]
pub struct Batch {
    kinds: Kinds,
    rows: HashMap<Key, Row>,
}

/// By source: how its cooldown keys start, and the kind of each type.
#[derive(Default)]
struct Kinds(HashMap<String, (String, HashMap<String, i64>)>);

impl Kinds {
    fn of(
        &mut self,
        connection: &Connection,
        event: &StoredEnvelope<'_>,
        Key(time, hash): Key,
    ) -> Result<(i64, &str), Error> {
        let (source, name) = (&*event.source, &*event.event_type);
        if !self.0.contains_key(source) {
            self.0.insert(
                source.to_owned(),
                (cooldown_key(source, ""), HashMap::new()),
            );
        }
        let (prefix, types) = self.0.get_mut(source).expect("it was just inserted");
        if let Some(id) = types.get(name) {
            return Ok((*id, prefix));
        }
        let sql = "SELECT id FROM kinds WHERE source = ? AND type = ?";
        let id = match column(connection, sql, [source, name])?.pop() {
            Some(id) => id,
            None => {
                let sql = "INSERT INTO kinds (source, type, time, hash) VALUES (?, ?, ?, ?)";
                run(connection, sql, params![source, name, time, hash])?;
                connection.last_insert_rowid()
            }
        };
        types.insert(name.to_owned(), id);
        Ok((id, prefix))
    }
}

impl Batch {
    pub fn add(
        &mut self,
        connection: &Connection,
        event: &StoredEnvelope<'_>,
        sighting: Sighting,
    ) -> Result<Key, Error> {
        let key = Key(event.timestamp.as_millisecond(), hash(&event.id));
        let row = match self.rows.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let (kind, prefix) = self.kinds.of(connection, event, key)?;
                let entity = event.cooldown_key.as_deref();
                let is_derived = event.id.parse() == Ok(EventId::of(&event.dedup_key));
                new.insert(Row {
                    kind,
                    dedup_key: (*event.dedup_key).into(),
                    entity: entity.map(|key| key.strip_prefix(prefix).unwrap_or(key).into()),
                    id: (!is_derived).then(|| (*event.id).into()),
                    copies: 0,
                    place: None,
                    core: None,
                })
            }
        };
        match sighting {
            Sighting::Received(place) => (row.copies, row.place) = (row.copies + 1, Some(place)),
            Sighting::InCore(place) => row.core = Some(place),
            Sighting::Elsewhere => {}
        }
        Ok(key)
    }

    pub fn write(&mut self, connection: &Connection, now: i64) -> Result<(), Error> {
        let mut rows = Vec::from_iter(self.rows.drain());
        rows.sort_unstable_by_key(|(key, _)| *key);
        let mut insert = connection.prepare_cached(
            "INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        )?;
        let mut update = connection.prepare_cached(
            "UPDATE events SET copies = copies + ?3,
                stream = coalesce(?4, stream), offset = coalesce(?5, offset),
                core_stream = coalesce(?6, core_stream), core_offset = coalesce(?7, core_offset)
             WHERE time = ?1 AND hash = ?2",
        )?;
        let split = |place: Option<Place>| place.map(|place| (place.stream, place.offset)).unzip();
        let (mut terms, mut counts) = (Vec::new(), HashMap::<_, (i64, Key)>::new());
        for (key @ Key(time, id), row) in &rows {
            let ((stream, offset), (core_stream, core_offset)) =
                (split(row.place), split(row.core));
            let Row {
                kind,
                dedup_key,
                entity,
                copies,
                ..
            } = row;
            let values = params![
                time,
                id,
                kind,
                dedup_key,
                entity,
                row.id,
                copies,
                stream,
                offset,
                core_stream,
                core_offset
            ];
            if insert.execute(values)? == 1 {
                let texts = entity.as_deref().into_iter().chain(key_parts(dedup_key));
                terms.extend(
                    texts
                        .map(hash)
                        .chain([*id])
                        .map(|hash| (term_of(hash), *key)),
                );
            } else {
                update.execute(params![
                    time,
                    id,
                    copies,
                    stream,
                    offset,
                    core_stream,
                    core_offset
                ])?;
            }
            let (count, latest) = counts
                .entry((*kind, time - time % HOUR))
                .or_insert((0, *key));
            (*count, *latest) = (*count + copies, *key);
        }
        for ((kind, hour), (count, Key(time, id))) in counts {
            let sql = "INSERT INTO kind_counts VALUES (?, ?, ?)
                       ON CONFLICT DO UPDATE SET count = count + excluded.count";
            run(connection, sql, [kind, hour, count])?;
            let sql = "UPDATE kinds SET time = ?2, hash = ?3 WHERE id = ?1 AND time <= ?2";
            run(connection, sql, [kind, time, id])?;
        }
        self.kinds = Kinds::default();
        slices::write(connection, terms, now)
    }
}

/// The parts of a dedup key that joins several of the provider's values. A key of one part needs
/// no term, since the event's id follows from it.
pub fn key_parts(dedup_key: &str) -> impl Iterator<Item = &str> {
    let parts = dedup_key.split_once(':').map(|(_, parts)| parts);
    let several = parts.filter(|parts| parts.contains([':', '/']));
    several
        .into_iter()
        .flat_map(|parts| parts.split([':', '/']).take(4))
}
