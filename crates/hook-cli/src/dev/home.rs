//! The files of `hook dev`, in `<data_dir>/dev`.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use hook_kafka::embedded::Snapshot;
use serde::{Deserialize, Serialize};

use crate::settings::{ADMIN_TOKEN, SECRET_KEY, Settings};

const SNAPSHOT_FORMAT: u8 = 1;
const SNAPSHOT: &str = "snapshot";
const LOCK: &str = "lock";

#[derive(Default, Serialize, Deserialize)]
pub struct Saved {
    /// Names the spool of what came after, so that saving retires the old spool in one step.
    pub generation: u64,
    pub partitions: Option<i32>,
    pub broker: Snapshot,
}

pub struct Home {
    pub path: PathBuf,
    _lock: File,
}

impl Home {
    pub fn path_in(data_dir: &Path) -> PathBuf {
        data_dir.join("dev")
    }

    pub fn claim(data_dir: &Path) -> Result<Self> {
        let path = Self::path_in(data_dir);
        let lock = fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&path)
            .and_then(|()| File::create(path.join(LOCK)));
        let lock = lock.with_context(|| format!("cannot use {} (data_dir)", path.display()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("`hook dev` is already running in {}", path.display())
            }
            locked => locked?,
        }
        Ok(Self { path, _lock: lock })
    }

    pub fn is_claimed(path: &Path) -> bool {
        File::open(path.join(LOCK))
            .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Keeps the secrets, which the user may have given to a provider.
    pub fn reset(&self) -> Result<()> {
        for entry in fs::read_dir(&self.path)? {
            let path = entry?.path();
            if path.is_dir() {
                fs::remove_dir_all(path)?;
            } else if path.ends_with(SNAPSHOT) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    pub fn spool(&self, generation: u64) -> PathBuf {
        self.path.join(format!("spool-{generation}"))
    }

    pub fn load(&self) -> Result<Saved> {
        let path = self.path.join(SNAPSHOT);
        let Some(bytes) = read_if_present(&path)? else {
            return Ok(Saved::default());
        };
        let saved = bytes
            .strip_prefix(&[SNAPSHOT_FORMAT])
            .and_then(|encoded| postcard::from_bytes(encoded).ok());
        saved.with_context(|| {
            format!(
                "{} is damaged or from a later hook; `hook dev --reset` starts afresh",
                path.display()
            )
        })
    }

    pub fn save(&self, saved: &Saved) -> Result<()> {
        replace(
            &self.path.join(SNAPSHOT),
            &postcard::to_extend(saved, vec![SNAPSHOT_FORMAT])?,
        )
    }

    pub fn secrets_file(&self) -> PathBuf {
        self.path.join("secrets.json")
    }

    /// Gives a generated secret to each source that has none, the same on every run.
    pub fn add_secrets(&self, settings: &mut Settings) -> Result<()> {
        let path = self.secrets_file();
        let known = read_if_present(&path)?
            .map(|bytes| serde_json::from_slice(&bytes))
            .transpose();
        let mut generated: BTreeMap<String, String> = known
            .with_context(|| format!("cannot read {}", path.display()))?
            .unwrap_or_default();
        for source in &mut settings.sources {
            super::secrets::supply(source, &mut generated);
        }
        settings.admin.base.token.get_or_insert_with(|| {
            let token = generated.entry(ADMIN_TOKEN.to_owned());
            let token = token.or_insert_with(|| uuid::Uuid::new_v4().simple().to_string());
            token.as_str().into()
        });
        if settings.deliver.key_text.is_none() {
            let key = generated.entry(SECRET_KEY.to_owned());
            let key = key.or_insert_with(|| hook_serve::Generated::random().secret);
            settings.deliver.set_key(key).map_err(anyhow::Error::msg)?;
        }
        replace(&path, &serde_json::to_vec_pretty(&generated)?)
    }
}

fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read
            .map(Some)
            .with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Atomic, durable, and readable by the user alone.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let directory = path.parent().expect("the file is in a directory");
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(directory)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
