//! A cache of the topics in SQLite, without the bodies.
//!
//! One thread writes, and stores its read positions in the transaction that stores the rows. So
//! nothing is synced: a file that is missing, damaged or another cluster's is simply made again.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed},
};

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use relay_core::keys::EventId;
use rusqlite::{Connection, OpenFlags, config::DbConfig};
use serde::de::DeserializeOwned;

use crate::{Error, model::IndexState};

mod batch;
mod expiry;
pub mod follow;
pub mod lists;
mod notes;
pub mod page;
pub mod search;
mod slices;
pub mod story;
pub mod summaries;
#[cfg(test)]
mod tests;

const SCHEMA: &str = include_str!("index/schema.sql");
const FILE: &str = "index.sqlite";
const IDLE_READERS: usize = 4;
const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;

pub struct Index {
    directory: PathBuf,
    lock: Mutex<File>,
    /// `None` while there is no file to read. Readers hold it, so the file is never replaced
    /// under them.
    readers: RwLock<Option<Mutex<Vec<Connection>>>>,
    damaged: AtomicBool,
    pub state: Mutex<IndexState>,
    pub relay_lag: AtomicI64,
    /// The sum of its positions in the dead letter topic.
    pub letters_read: AtomicI64,
}

impl Index {
    pub fn claim(directory: &Path) -> Result<Self, Error> {
        Ok(Self {
            lock: Mutex::new(lock(directory)?),
            directory: directory.to_owned(),
            readers: RwLock::default(),
            damaged: AtomicBool::new(false),
            state: Mutex::new(IndexState {
                catching_up: true,
                ..IndexState::default()
            }),
            relay_lag: AtomicI64::new(0),
            letters_read: AtomicI64::new(0),
        })
    }

    /// Runs `read` on one snapshot.
    pub fn read<T>(&self, read: impl FnOnce(&Connection) -> Result<T, Error>) -> Result<T, Error> {
        let readers = self.readers.read();
        let idle = readers.as_ref().ok_or(Error::NoIndex)?;
        let spare = idle.lock().pop();
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut connection = match spare {
            Some(connection) => connection,
            None => keep_statements(Connection::open_with_flags(self.path(), flags)?)?,
        };
        let result = read(&*connection.transaction()?);
        if result.as_ref().is_err_and(Error::is_damage) {
            self.damaged.store(true, Relaxed);
        }
        let mut idle = idle.lock();
        if idle.len() < IDLE_READERS {
            idle.push(connection);
        }
        result
    }

    fn path(&self) -> PathBuf {
        self.directory.join(FILE)
    }

    fn is_lost(&self) -> bool {
        self.damaged.load(Relaxed) || !self.path().exists()
    }

    /// The writer's connection, to a new file unless the old one is sound and has this identity.
    fn open(&self, identity: &str) -> Result<Connection, Error> {
        let identity = format!("{} {identity}", EventId::of(SCHEMA));
        let mut readers = self.readers.write();
        *readers = None;
        if !self.directory.join("lock").exists() {
            *self.lock.lock() = lock(&self.directory)?;
        }
        let is_ours = |connection: &Connection| {
            let owner = connection.query_row("SELECT identity FROM owner", [], |row| row.get(0));
            owner.is_ok_and(|owner: String| owner == identity)
        };
        let old = (!self.is_lost()).then(|| self.connect().ok()).flatten();
        let connection = match old.filter(is_ours) {
            Some(connection) => connection,
            None => self.create(&identity)?,
        };
        *readers = Some(Mutex::default());
        Ok(connection)
    }

    fn create(&self, identity: &str) -> Result<Connection, Error> {
        tracing::info!("building the index from the topics");
        for suffix in ["", "-wal", "-shm"] {
            let path = self.directory.join(format!("{FILE}{suffix}"));
            match fs::remove_file(&path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(Error::File(path, error));
                }
                _ => {}
            }
        }
        let connection = self.connect()?;
        connection.execute_batch(SCHEMA)?;
        connection.execute("INSERT INTO owner VALUES (?)", [identity])?;
        self.damaged.store(false, Relaxed);
        Ok(connection)
    }

    fn connect(&self) -> Result<Connection, Error> {
        let connection = Connection::open(self.path())?;
        // Rare checkpoints, since each transaction rewrites much of the newest slice.
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; PRAGMA cache_size = -49152;
             PRAGMA wal_autocheckpoint = 16384; PRAGMA journal_size_limit = 134217728;
             PRAGMA temp_store = MEMORY;",
        )?;
        keep_statements(connection)
    }
}

fn keep_statements(connection: Connection) -> Result<Connection, Error> {
    connection.set_prepared_statement_cache_capacity(64);
    // Otherwise SQLite plans a statement anew for each value of its limit or range.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(connection)
}

fn lock(directory: &Path) -> Result<File, Error> {
    let unusable = |error| Error::File(directory.to_owned(), error);
    let created = fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory);
    let file = created.and_then(|()| File::create(directory.join("lock")));
    let file = file.map_err(unusable)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::InUse(directory.to_owned())),
        Err(TryLockError::Error(error)) => Err(unusable(error)),
    }
}

/// Cryptographic, since senders choose what is hashed.
fn hash(text: &str) -> i64 {
    i64::from_be_bytes(
        *EventId::of(text)
            .0
            .first_chunk()
            .expect("an id has 16 bytes"),
    )
}

fn term_of(hash: i64) -> i32 {
    hash as i32
}

fn timestamp(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or_default()
}

fn named<T: DeserializeOwned>(name: String) -> Option<T> {
    serde_json::from_value(name.into()).ok()
}

fn rows<T>(
    connection: &Connection,
    sql: &str,
    parameters: impl rusqlite::Params,
    read: impl FnMut(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
) -> Result<Vec<T>, Error> {
    let mut statement = connection.prepare_cached(sql)?;
    let rows = statement.query_map(parameters, read)?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// The first column of each row.
fn column<T: rusqlite::types::FromSql>(
    connection: &Connection,
    sql: &str,
    parameters: impl rusqlite::Params,
) -> Result<Vec<T>, Error> {
    rows(connection, sql, parameters, |row| row.get(0))
}

/// The first column of each row, which is JSON.
fn records<T: DeserializeOwned>(
    connection: &Connection,
    sql: &str,
    parameters: impl rusqlite::Params,
) -> Result<Vec<T>, Error> {
    let texts = column::<String>(connection, sql, parameters)?;
    Ok(texts
        .iter()
        .filter_map(|text| serde_json::from_str(text).ok())
        .collect())
}

fn run(
    connection: &Connection,
    sql: &str,
    parameters: impl rusqlite::Params,
) -> Result<usize, Error> {
    Ok(connection.prepare_cached(sql)?.execute(parameters)?)
}
