//! The spool's SQLite file. Its write-ahead log is what survives a torn write.

use std::{
    fs::{self, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use rusqlite::{Connection, OpenFlags, params};

use super::{Batch, Error};

const FORMAT: u32 = 1;
const FILE: &str = "spool.sqlite";
/// Kept free on the disk, because deleting from the database also takes room.
const DISK_RESERVE: u64 = 16 << 20;
const SHRINK_STEP_PAGES: u64 = 2048;
const SPARE_PAGES: u64 = 16;

/// AUTOINCREMENT, since lanes compare ids and so none may be used twice. `data` comes last, so
/// that summing the other columns does not read it.
const SCHEMA: &str = "
    CREATE TABLE batches (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL,
        refused INTEGER NOT NULL,
        reason TEXT,
        count INTEGER NOT NULL,
        size INTEGER NOT NULL,
        data BLOB NOT NULL
    ) STRICT;
    CREATE INDEX batches_by_name ON batches (name, refused, id);";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shelf {
    Waiting,
    Refused,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub waiting: u64,
    pub refused: u64,
    pub bytes: u64,
}

impl Usage {
    fn count_of(&mut self, shelf: Shelf) -> &mut u64 {
        match shelf {
            Shelf::Waiting => &mut self.waiting,
            Shelf::Refused => &mut self.refused,
        }
    }
}

/// The spooled records of one source, or of `dlq`, that share a fate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    pub name: String,
    /// Why Kafka refuses them; `None` if they are only waiting.
    pub refusal: Option<String>,
    pub records: u64,
    pub bytes: u64,
}

/// What the spool in `directory` holds. A server may be using it.
pub fn inspect(directory: &Path) -> Result<Vec<Holding>, Error> {
    let path = directory.join(FILE);
    if !path.exists() {
        return Ok(Vec::new());
    }
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    if format_of(&connection, directory)? == 0 {
        return Ok(Vec::new());
    }
    holdings(&connection)
}

fn holdings(connection: &Connection) -> Result<Vec<Holding>, Error> {
    let mut query = connection
        .prepare("SELECT name, reason, sum(count), sum(length(data)) FROM batches GROUP BY 1, 2")?;
    let rows = query.query_map([], |row| {
        Ok(Holding {
            name: row.get(0)?,
            refusal: row.get(1)?,
            records: row.get::<_, i64>(2)? as u64,
            bytes: row.get::<_, i64>(3)? as u64,
        })
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

fn format_of(connection: &Connection, directory: &Path) -> Result<u32, Error> {
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        format @ 0..=FORMAT => Ok(format),
        format => Err(Error::NewerFormat(directory.to_owned(), format)),
    }
}

pub(super) struct Database {
    pub usage: Usage,
    connection: Connection,
    directory: PathBuf,
    max_bytes: u64,
    keep_drained: bool,
    may_shrink: bool,
    _lock: File,
}

impl Database {
    pub fn open(directory: &Path, max_bytes: u64, keep_drained: bool) -> Result<Self, Error> {
        let unusable = |error| Error::Directory(directory.to_owned(), error);
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(directory)
            .map_err(unusable)?;
        let lock = File::create(directory.join("lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse(directory.to_owned()),
            TryLockError::Error(error) => unusable(error),
        })?;

        let connection = Connection::open(directory.join(FILE))?;
        let format = format_of(&connection, directory)?;
        connection.execute_batch(
            "PRAGMA page_size = 16384;
             PRAGMA auto_vacuum = INCREMENTAL;
             PRAGMA journal_mode = WAL;
             PRAGMA synchronous = FULL;
             PRAGMA fullfsync = ON;
             PRAGMA wal_autocheckpoint = 512;",
        )?;
        if format == 0 {
            connection.execute_batch(&format!(
                "BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"
            ))?;
            // SQLite syncs its own directory, but that directory may be new too.
            let path = directory.canonicalize().map_err(unusable)?;
            for parent in path
                .ancestors()
                .skip(1)
                .filter_map(|parent| File::open(parent).ok())
            {
                let _ = parent.sync_all();
            }
        }
        let mut usage = Usage::default();
        for holding in holdings(&connection)? {
            *usage.count_of(if holding.refusal.is_some() {
                Shelf::Refused
            } else {
                Shelf::Waiting
            }) += holding.records;
            usage.bytes += holding.bytes;
        }
        Ok(Self {
            usage,
            connection,
            directory: directory.to_owned(),
            max_bytes,
            keep_drained,
            may_shrink: true,
            _lock: lock,
        })
    }

    pub fn backlog(&self) -> Result<Vec<(String, i64)>, Error> {
        let mut query = self
            .connection
            .prepare("SELECT name, max(iif(refused, 0, id)) FROM batches GROUP BY name")?;
        Ok(query
            .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
            .collect::<Result<_, _>>()?)
    }

    /// Stores all of the batches or none, and returns their ids.
    pub fn append(&mut self, batches: &[(&str, Batch)]) -> Result<Vec<i64>, Error> {
        self.check_room(
            batches
                .iter()
                .map(|(_, batch)| batch.data.len() as u64)
                .sum(),
        )?;
        let mut usage = self.usage;
        let transaction = self.connection.transaction()?;
        let ids = batches
            .iter()
            .map(|(name, batch)| insert(&transaction, &mut usage, name, batch, None));
        let ids = ids.collect::<Result<_, _>>()?;
        transaction.commit()?;
        self.usage = usage;
        Ok(ids)
    }

    fn check_room(&self, bytes: u64) -> Result<(), Error> {
        if self.usage.bytes + bytes > self.max_bytes {
            return Err(Error::Full);
        }
        let free = fs4::available_space(&self.directory)
            .map_err(|error| Error::Directory(self.directory.clone(), error))?;
        // Once in the log, and once in the file.
        if free < 2 * bytes + DISK_RESERVE {
            return Err(Error::DiskFull);
        }
        Ok(())
    }

    /// Whether an append of `size` would work now.
    pub fn probe(&mut self, size: usize) -> Result<(), Error> {
        // What would not fit even an empty spool says nothing about this one.
        self.check_room(if size as u64 > self.max_bytes {
            1
        } else {
            size as u64
        })?;
        let transaction = self.connection.transaction()?;
        transaction.execute(
            "INSERT INTO batches VALUES (0, '', 0, NULL, 0, 0, zeroblob(?))",
            [size.min(1 << 20) as i64],
        )?;
        transaction.execute("DELETE FROM batches WHERE id = 0", [])?;
        Ok(transaction.commit()?)
    }

    pub fn read(
        &self,
        shelf: Shelf,
        name: &str,
        after: i64,
        max_size: usize,
    ) -> Result<Vec<Batch>, Error> {
        let mut query = self.connection.prepare_cached(
            "SELECT id, count, size, data FROM batches WHERE name = ? AND refused = ? AND id > ? ORDER BY id",
        )?;
        let mut rows = query.query(params![name, shelf == Shelf::Refused, after])?;
        let (mut batches, mut total) = (Vec::new(), 0_usize);
        while total < max_size
            && let Some(row) = rows.next()?
        {
            let (count, size) = (row.get::<_, i64>(1)? as u64, row.get::<_, i64>(2)? as usize);
            batches.push(Batch {
                id: row.get(0)?,
                count,
                size,
                data: row.get::<_, Vec<u8>>(3)?.into(),
            });
            total = total.saturating_add(size);
        }
        Ok(batches)
    }

    pub fn settle(
        &mut self,
        shelf: Shelf,
        name: &str,
        batches: &[Batch],
        refused: &[(Batch, String)],
    ) -> Result<(), Error> {
        let mut usage = self.usage;
        let transaction = self.connection.transaction()?;
        for batch in batches {
            *usage.count_of(shelf) -= batch.count;
            if !(self.keep_drained && shelf == Shelf::Waiting) {
                transaction
                    .prepare_cached("DELETE FROM batches WHERE id = ?")?
                    .execute([batch.id])?;
                usage.bytes -= batch.data.len() as u64;
            }
        }
        for (batch, reason) in refused {
            insert(&transaction, &mut usage, name, batch, Some(reason))?;
        }
        transaction.commit()?;
        (self.usage, self.may_shrink) = (usage, true);
        Ok(())
    }

    /// Gives some free pages back to the disk, and returns whether there are more.
    pub fn shrink(&mut self) -> Result<bool, Error> {
        if !self.may_shrink {
            return Ok(false);
        }
        let pages = |pragma| {
            self.connection
                .pragma_query_value(None, pragma, |row| row.get::<_, u32>(0))
                .map(u64::from)
        };
        let (free, all) = (pages("freelist_count")?, pages("page_count")?);
        // Shrinking moves the pages in use, so it waits until they are few.
        if free > SPARE_PAGES && free > all / 4 * 3 {
            // The pragma frees one page for each row that is fetched.
            self.connection
                .pragma(None, "incremental_vacuum", SHRINK_STEP_PAGES as i64, |_| {
                    Ok(())
                })?;
            return Ok(true);
        }
        self.connection
            .execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
        self.may_shrink = false;
        Ok(false)
    }
}

fn insert(
    connection: &Connection,
    usage: &mut Usage,
    name: &str,
    batch: &Batch,
    refusal: Option<&str>,
) -> Result<i64, Error> {
    let mut statement =
        connection.prepare_cached("INSERT INTO batches VALUES (NULL, ?, ?, ?, ?, ?, ?)")?;
    let id = statement.insert(params![
        name,
        refusal.is_some(),
        refusal,
        batch.count as i64,
        batch.size as i64,
        &batch.data[..]
    ])?;
    *usage.count_of(if refusal.is_some() {
        Shelf::Refused
    } else {
        Shelf::Waiting
    }) += batch.count;
    usage.bytes += batch.data.len() as u64;
    Ok(id)
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};
    use relay_core::record::Record;

    use super::*;

    fn noise(size: usize) -> Batch {
        let mut value = vec![0; size];
        SmallRng::seed_from_u64(1).fill_bytes(&mut value);
        Batch::pack(&[Record::new("key", value)])
    }

    fn waiting(database: &Database) -> Vec<Batch> {
        database.read(Shelf::Waiting, "a", 0, usize::MAX).unwrap()
    }

    #[test]
    fn a_second_user_and_a_later_format_get_clear_errors() {
        let directory = tempfile::tempdir().unwrap();
        let open = || Database::open(directory.path(), 1000, false);
        let first = open().unwrap();
        assert!(matches!(open(), Err(Error::InUse(_))));
        first
            .connection
            .execute_batch("PRAGMA user_version = 2")
            .unwrap();
        drop(first);
        assert!(matches!(open(), Err(Error::NewerFormat(_, 2))));
    }

    #[test]
    fn a_torn_last_write_costs_only_that_write() {
        let directory = tempfile::tempdir().unwrap();
        let mut database = Database::open(directory.path(), u64::MAX, false).unwrap();
        let log = directory.path().join("spool.sqlite-wal");
        database.append(&[("a", noise(100))]).unwrap();
        let synced = fs::read(&log).unwrap().len();
        database.append(&[("a", noise(50_000))]).unwrap();
        let whole = fs::read(&log).unwrap();

        for cut in (synced..whole.len()).step_by(9973) {
            for filler in [&[][..], &vec![0xff; whole.len() - cut]] {
                let crashed = tempfile::tempdir().unwrap();
                fs::copy(directory.path().join(FILE), crashed.path().join(FILE)).unwrap();
                fs::write(
                    crashed.path().join("spool.sqlite-wal"),
                    [&whole[..cut], filler].concat(),
                )
                .unwrap();
                let mut reopened = Database::open(crashed.path(), u64::MAX, false).unwrap();
                reopened.append(&[("a", noise(7))]).unwrap();
                let records = waiting(&reopened)
                    .into_iter()
                    .flat_map(|batch| batch.records().unwrap());
                assert_eq!(
                    records
                        .map(|record| record.value.unwrap().len())
                        .collect::<Vec<_>>(),
                    [100, 7]
                );
            }
        }
    }

    #[test]
    fn a_full_spool_recovers_and_gives_its_disk_space_back() {
        let directory = tempfile::tempdir().unwrap();
        let on_disk = || {
            fs::read_dir(directory.path())
                .unwrap()
                .map(|file| file.unwrap().metadata().unwrap().len())
                .sum::<u64>()
        };
        let mut database = Database::open(directory.path(), 20_500_000, false).unwrap();
        let batch = noise(1_000_000);
        let appended = (0..30)
            .take_while(|_| database.append(&[("a", batch.clone())]).is_ok())
            .count();
        assert_eq!(appended, 20);
        assert!(matches!(database.probe(batch.data.len()), Err(Error::Full)));
        assert!(on_disk() > 20_000_000);

        let batches = waiting(&database);
        database
            .settle(
                Shelf::Waiting,
                "a",
                &batches,
                &[(noise(10), "why".to_owned())],
            )
            .unwrap();
        database.probe(batch.data.len()).unwrap();
        while database.shrink().unwrap() {}
        assert!(on_disk() < 500_000, "{}", on_disk());
        assert_eq!((database.usage.waiting, database.usage.refused), (0, 1));
        assert_eq!(
            inspect(directory.path()).unwrap()[0].refusal.as_deref(),
            Some("why")
        );
        assert!(database.append(&[("a", batch)]).unwrap()[0] > batches[19].id);
    }
}
