//! The local store for records that Kafka has not taken yet.
//!
//! Requests that arrive during one sync share the next, and their records are compressed
//! together. A failed write changes nothing: the spool is then not ready until a write, or a
//! probe of the same size, succeeds.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use relay_core::record::Record;
use tokio::sync::{Notify, oneshot};

use crate::metrics;

mod batch;
mod database;

// Public only for the fuzzer.
#[doc(hidden)]
pub use batch::Batch;
use database::Database;
pub(crate) use database::Shelf;
pub use database::{Holding, Usage, inspect};

const TIDY_INTERVAL: Duration = Duration::from_millis(500);
/// Before compression. A batch is the unit of draining, so it should stay small.
const BATCH_BYTES: usize = 2 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another process is using the spool in {}; give each copy its own data_dir (HOOK_DATA_DIR)", .0.display())]
    InUse(PathBuf),
    #[error("cannot use the spool in {} (data_dir): {}", .0.display(), .1)]
    Directory(PathBuf, io::Error),
    #[error("the spool in {} has format {}, which only a later hook can read", .0.display(), .1)]
    NewerFormat(PathBuf, u32),
    #[error("the spool is full (serve.spool_max)")]
    Full,
    #[error("the spool's disk is full")]
    DiskFull,
    #[error("a batch in the spool is damaged")]
    Damaged,
    #[error("the spool's database failed: {0}")]
    Database(#[from] rusqlite::Error),
}

struct Append {
    name: String,
    records: Vec<Record>,
    done: oneshot::Sender<i64>,
}

struct Failure {
    reason: String,
    size: usize,
}

pub(crate) struct Spool {
    database: Mutex<Database>,
    /// Each entry is a waiting request, so the listener's limits bound it.
    queue: Mutex<Vec<Append>>,
    queued: Notify,
    usage: Mutex<Usage>,
    failure: Mutex<Option<Failure>>,
}

impl Spool {
    pub fn open(directory: &Path, max_bytes: u64, keep_drained: bool) -> Result<Arc<Self>, Error> {
        let database = Database::open(directory, max_bytes, keep_drained)?;
        metrics::spool_contents(&database.usage);
        Ok(Arc::new(Self {
            usage: Mutex::new(database.usage),
            database: Mutex::new(database),
            queue: Mutex::default(),
            queued: Notify::new(),
            failure: Mutex::default(),
        }))
    }

    /// Commits what is appended and keeps the file tidy, for ever.
    pub async fn run(self: Arc<Self>) {
        let commit = async {
            loop {
                self.queued.notified().await;
                self.blocking(|spool| spool.commit_queue()).await;
            }
        };
        let tidy = async {
            loop {
                tokio::time::sleep(TIDY_INTERVAL).await;
                self.blocking(|spool| spool.tidy()).await;
            }
        };
        tokio::join!(commit, tidy);
    }

    /// Returns the id of the last batch that holds the records, once they are synced to disk.
    pub async fn append(&self, name: &str, records: Vec<Record>) -> Option<i64> {
        let (done, batch) = oneshot::channel();
        self.queue.lock().push(Append {
            name: name.to_owned(),
            records,
            done,
        });
        self.queued.notify_one();
        batch.await.ok()
    }

    /// The oldest batches past `after`: one at least, and more up to `max_size` of records.
    pub async fn read(
        self: &Arc<Self>,
        shelf: Shelf,
        name: &str,
        after: i64,
        max_size: usize,
    ) -> Result<Vec<Batch>, Error> {
        let name = name.to_owned();
        self.blocking(move |spool| {
            spool.with_database(|database| database.read(shelf, &name, after, max_size))
        })
        .await
    }

    /// Replaces `batches` with the part of them that Kafka refused.
    pub async fn settle(
        self: &Arc<Self>,
        shelf: Shelf,
        name: &str,
        batches: &[Batch],
        refused: &[(Batch, String)],
    ) -> Result<(), Error> {
        let (name, batches, refused) = (name.to_owned(), batches.to_vec(), refused.to_vec());
        self.blocking(move |spool| {
            spool.with_database(|database| database.settle(shelf, &name, &batches, &refused))
        })
        .await
    }

    /// Each name that has records here, with its newest waiting batch.
    pub async fn backlog(self: &Arc<Self>) -> Result<Vec<(String, i64)>, Error> {
        self.blocking(|spool| spool.with_database(|database| database.backlog()))
            .await
    }

    pub fn usage(&self) -> Usage {
        *self.usage.lock()
    }

    pub fn failure(&self) -> Option<String> {
        self.failure
            .lock()
            .as_ref()
            .map(|failure| failure.reason.clone())
    }

    fn commit_queue(&self) {
        let mut appends = std::mem::take(&mut *self.queue.lock());
        if appends.is_empty() {
            return;
        }
        // Keeps the order within each name.
        appends.sort_by(|a, b| a.name.cmp(&b.name));
        let newest = match self.commit(&appends) {
            Ok(newest) => newest,
            // One that does not fit must not take those with it that do.
            Err(Error::Full | Error::DiskFull) if appends.len() > 1 => {
                for append in appends {
                    if let Ok(newest) = self.commit(std::slice::from_ref(&append)) {
                        _ = append.done.send(newest[&append.name]);
                    }
                }
                return;
            }
            // The waiters are dropped, which is their answer.
            Err(_) => return,
        };
        for append in appends {
            _ = append.done.send(newest[&append.name]);
        }
    }

    /// Returns each name's newest batch.
    fn commit(&self, appends: &[Append]) -> Result<BTreeMap<String, i64>, Error> {
        let mut batches = Vec::new();
        for same_name in appends.chunk_by(|a, b| a.name == b.name) {
            let records: Vec<_> = same_name
                .iter()
                .flat_map(|append| &append.records)
                .collect();
            let packed = Batch::pack_all(&records, BATCH_BYTES);
            batches.extend(packed.map(|batch| (same_name[0].name.as_str(), batch)));
        }
        let appended = self.with_database(|database| database.append(&batches));
        self.note_outcome(
            appended.as_ref().err(),
            batches.iter().map(|(_, batch)| batch.data.len()).sum(),
        );
        let ids = appended?;
        metrics::spooled(batches.iter().map(|(_, batch)| batch.count).sum());
        Ok(batches
            .iter()
            .map(|(name, _)| (*name).to_owned())
            .zip(ids)
            .collect())
    }

    fn tidy(&self) {
        // In steps, so that appends get their turn.
        while self.with_database(Database::shrink).unwrap_or(false) {}
        let failed_size = self.failure.lock().as_ref().map(|failure| failure.size);
        if let Some(size) = failed_size {
            self.note_outcome(
                self.with_database(|database| database.probe(size))
                    .err()
                    .as_ref(),
                size,
            );
        }
    }

    fn note_outcome(&self, error: Option<&Error>, size: usize) {
        let mut failure = self.failure.lock();
        match (&*failure, error) {
            (None, Some(error)) => {
                tracing::error!("{error}; events that Kafka does not take are refused")
            }
            (Some(_), None) => tracing::info!("the spool takes records again"),
            _ => {}
        }
        *failure = error.map(|error| Failure {
            reason: error.to_string(),
            size,
        });
    }

    fn with_database<T>(&self, operation: impl FnOnce(&mut Database) -> T) -> T {
        let mut database = self.database.lock();
        let result = operation(&mut database);
        if std::mem::replace(&mut *self.usage.lock(), database.usage) != database.usage {
            metrics::spool_contents(&database.usage);
        }
        parking_lot::MutexGuard::unlock_fair(database);
        result
    }

    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        operation: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let spool = self.clone();
        match tokio::task::spawn_blocking(move || operation(&spool)).await {
            Ok(value) => value,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down.
            Err(_) => std::future::pending().await,
        }
    }
}
