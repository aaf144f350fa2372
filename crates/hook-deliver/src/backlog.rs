//! One task's stored deliveries, in a scratch SQLite file that is rebuilt from the state topic.
//!
//! The file is unlinked at once, has no journal and is never committed: it only takes the pages
//! that do not fit the cache. A row is `ready` unless it is being sent or an earlier event of its
//! entity is still here.

use std::{
    cell::OnceCell,
    collections::BTreeSet,
    fs,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use hook_kafka::Error;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};

use crate::pending::Pending;

const SCHEMA: &str = "
    PRAGMA page_size = 8192;
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA cache_size = -2048;
    CREATE TABLE bodies (sequence INTEGER PRIMARY KEY, bytes BLOB NOT NULL);
    CREATE TABLE deliveries (
        sequence INTEGER NOT NULL,
        lane TEXT NOT NULL,
        ready INTEGER NOT NULL,
        due INTEGER NOT NULL,
        entity INTEGER,
        replay TEXT,
        untried INTEGER NOT NULL,
        state BLOB NOT NULL,
        PRIMARY KEY (sequence, lane)
    ) WITHOUT ROWID;
    CREATE INDEX by_due ON deliveries (lane, due, sequence) WHERE ready;
    CREATE INDEX by_untried ON deliveries (lane, sequence) WHERE ready AND untried;
    CREATE INDEX by_retry ON deliveries (lane, due, sequence) WHERE ready AND NOT untried;
    CREATE INDEX by_entity ON deliveries (lane, entity, sequence) WHERE entity IS NOT NULL;
    BEGIN;";

pub(crate) struct Backlog {
    directory: PathBuf,
    /// Opened by the first write. Most tasks never need it.
    connection: OnceCell<Connection>,
}

pub(crate) struct Front {
    pub sequence: i64,
    pub due: i64,
    pub pending: Pending,
}

impl Backlog {
    pub fn new(directory: &Path) -> Self {
        Self {
            directory: directory.to_owned(),
            connection: OnceCell::new(),
        }
    }

    fn failed(&self, error: impl std::fmt::Display) -> Error {
        let directory = self.directory.display();
        Error::task(format!(
            "cannot use a scratch file in {directory} (data_dir): {error}"
        ))
    }

    fn open(&self) -> Result<Connection, Box<dyn std::error::Error>> {
        let mut directories = fs::DirBuilder::new();
        directories
            .recursive(true)
            .mode(0o700)
            .create(&self.directory)?;
        let path = tempfile::NamedTempFile::new_in(&self.directory)?.into_temp_path();
        let connection = Connection::open(&path)?;
        connection.execute_batch(SCHEMA)?;
        connection.set_prepared_statement_cache_capacity(32);
        Ok(connection)
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<(), Error> {
        if self.connection.get().is_none() {
            let _ = (self.connection).set(self.open().map_err(|error| self.failed(error))?);
        }
        let statement = self.connection.get().expect("just set").prepare_cached(sql);
        let executed = statement.and_then(|mut statement| statement.execute(params));
        executed.map(drop).map_err(|error| self.failed(error))
    }

    fn query<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>, Error> {
        let Some(connection) = self.connection.get() else {
            return Ok(None);
        };
        let statement = connection.prepare_cached(sql);
        let row = statement.and_then(|mut statement| statement.query_row(params, read).optional());
        row.map_err(|error| self.failed(error))
    }

    pub fn put_body(&self, sequence: i64, bytes: Option<&[u8]>) -> Result<(), Error> {
        match bytes {
            Some(bytes) => self.execute(
                "REPLACE INTO bodies VALUES (?, ?)",
                params![sequence, bytes],
            ),
            None => self.execute("DELETE FROM bodies WHERE sequence = ?", [sequence]),
        }
    }

    pub fn body(&self, sequence: i64) -> Result<Bytes, Error> {
        let sql = "SELECT bytes FROM bodies WHERE sequence = ?";
        let bytes = self.query(sql, [sequence], |row| row.get::<_, Vec<u8>>(0))?;
        bytes.map(Bytes::from).ok_or_else(|| {
            Error::task(
                "a pending delivery has no body; the state topic must have cleanup.policy=compact",
            )
        })
    }

    pub fn is_body_needed(&self, sequence: i64) -> Result<bool, Error> {
        let sql = "SELECT 1 FROM deliveries WHERE sequence = ? LIMIT 1";
        Ok(self.query(sql, [sequence], |_| Ok(()))?.is_some())
    }

    /// `state` is `pending`, encoded. An attempt that was interrupted is dealt with first.
    pub fn put(
        &self,
        sequence: i64,
        lane: &str,
        pending: &Pending,
        state: &[u8],
        ready: bool,
    ) -> Result<(), Error> {
        let due = pending.started.map_or(pending.due, |_| 0);
        self.execute(
            "REPLACE INTO deliveries VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                sequence,
                lane,
                ready,
                due,
                pending.ordered_entity(),
                pending.replay,
                pending.attempts == 0,
                state
            ],
        )
    }

    pub fn remove(&self, sequence: i64, lane: &str) -> Result<(), Error> {
        let sql = "DELETE FROM deliveries WHERE sequence = ? AND lane = ?";
        self.execute(sql, params![sequence, lane])
    }

    pub fn set_ready(&self, sequence: i64, lane: &str, ready: bool) -> Result<(), Error> {
        let sql = "UPDATE deliveries SET ready = ? WHERE sequence = ? AND lane = ?";
        self.execute(sql, params![ready, sequence, lane])
    }

    /// The sequence of the entity's oldest delivery.
    pub fn first_of(&self, lane: &str, entity: Option<i64>) -> Result<Option<i64>, Error> {
        let sql = "SELECT sequence FROM deliveries INDEXED BY by_entity
                   WHERE lane = ? AND entity = ? ORDER BY sequence LIMIT 1";
        entity.map_or(Ok(None), |entity| {
            self.query(sql, params![lane, entity], |row| row.get(0))
        })
    }

    /// The ready delivery that is due first.
    pub fn front(&self, lane: &str) -> Result<Option<Front>, Error> {
        let sql = "SELECT sequence, due, entity NOT NULL, state FROM deliveries INDEXED BY by_due
                   WHERE ready AND lane = ? ORDER BY due, sequence LIMIT 1";
        self.delivery(sql, lane)
    }

    /// The ready retry that is due first.
    pub fn first_retry(&self, lane: &str) -> Result<Option<Front>, Error> {
        let sql = "SELECT sequence, due, entity NOT NULL, state FROM deliveries INDEXED BY by_retry
                   WHERE ready AND NOT untried AND lane = ? ORDER BY due, sequence LIMIT 1";
        self.delivery(sql, lane)
    }

    /// The ready delivery that is least like those that have failed.
    pub fn newest_untried(&self, lane: &str) -> Result<Option<Front>, Error> {
        let sql =
            "SELECT sequence, due, entity NOT NULL, state FROM deliveries INDEXED BY by_untried
                   WHERE ready AND untried AND lane = ? ORDER BY sequence DESC LIMIT 1";
        self.delivery(sql, lane)
    }

    fn delivery(&self, sql: &str, lane: &str) -> Result<Option<Front>, Error> {
        let read = |row: &Row<'_>| <(i64, i64, bool, Vec<u8>)>::try_from(row);
        let Some((sequence, due, ordered, state)) = self.query(sql, [lane], read)? else {
            return Ok(None);
        };
        let pending = Pending {
            ordered,
            ..Pending::decode(&state)?
        };
        Ok(Some(Front {
            sequence,
            due,
            pending,
        }))
    }

    /// Makes a lane's deliveries due, so that they can be ended.
    pub fn hurry_lane(&self, lane: &str) -> Result<(), Error> {
        self.execute("UPDATE deliveries SET due = 0 WHERE lane = ?", [lane])
    }

    pub fn hurry_replays(&self, ids: &BTreeSet<String>) -> Result<(), Error> {
        let sql = "UPDATE deliveries SET due = 0 WHERE replay IN (SELECT value FROM json_each(?))";
        self.execute(sql, [serde_json::json!(ids).to_string()])
    }

    /// Ends a restore, and counts each lane's deliveries.
    pub fn restored(&self) -> Result<Vec<(String, i64)>, Error> {
        let Some(connection) = self.connection.get() else {
            return Ok(Vec::new());
        };
        let count = || {
            let sql =
                "SELECT lane, count(*) FROM deliveries INDEXED BY by_due WHERE ready GROUP BY lane";
            let mut statement = connection.prepare(sql)?;
            let counts = statement.query_map([], |row| row.try_into())?;
            counts.collect::<rusqlite::Result<_>>()
        };
        let counts = count().map_err(|error| self.failed(error))?;
        self.execute(
            "UPDATE deliveries AS later SET ready = 0 WHERE entity IS NOT NULL AND EXISTS (
                 SELECT 1 FROM deliveries INDEXED BY by_entity
                 WHERE lane = later.lane AND entity = later.entity AND sequence < later.sequence)",
            [],
        )?;
        Ok(counts)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_restored_backlog_gives_the_earliest_that_no_event_of_its_entity_precedes(
            rows in prop::collection::vec((0..5i64, prop::option::of(0..3i64)), 1..30),
        ) {
            let directory = tempfile::tempdir().unwrap();
            let backlog = Backlog::new(directory.path());
            let mut model: Vec<_> = (0..).zip(rows).collect();
            for (sequence, (due, entity)) in model.iter().rev().copied() {
                let pending = Pending { due, entity, ordered: true, ..Pending::default() };
                backlog.put(sequence, "a", &pending, &pending.encode(), true).unwrap();
                backlog.put(sequence, "b", &pending, &pending.encode(), true).unwrap();
            }
            prop_assert_eq!(&backlog.restored().unwrap()[0], &("a".to_owned(), model.len() as i64));
            prop_assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
            while let Some(front) = backlog.front("a").unwrap() {
                let is_free = |(sequence, (_, entity)): &&(i64, (i64, Option<i64>))| {
                    entity.is_none() || !model.iter().any(|(other, (_, its))| its == entity && other < sequence)
                };
                let expected = model.iter().filter(is_free).min_by_key(|(sequence, (due, _))| (*due, *sequence));
                prop_assert_eq!(front.sequence, expected.unwrap().0);
                model.retain(|(sequence, _)| *sequence != front.sequence);
                backlog.remove(front.sequence, "a").unwrap();
                if let Some(next) = backlog.first_of("a", front.pending.ordered_entity()).unwrap() {
                    backlog.set_ready(next, "a", true).unwrap();
                }
            }
            prop_assert_eq!(model, []);
        }
    }
}
