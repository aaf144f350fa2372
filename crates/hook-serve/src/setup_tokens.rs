//! Tokens that a provider posts once, for the operator to copy.
//!
//! Anyone can post one, so they are only ever shown, and only the latest few are kept.

use std::{
    fs,
    io::{self, Write},
    net::IpAddr,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const KEPT: usize = 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct SetupToken {
    pub token: String,
    pub received: Timestamp,
    pub client: Option<IpAddr>,
}

fn file(directory: &Path, source: &str) -> PathBuf {
    directory.join(format!("{source}.json"))
}

/// The newest first.
pub fn read(directory: &Path, source: &str) -> io::Result<Vec<SetupToken>> {
    match fs::read(file(directory, source)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        bytes => Ok(serde_json::from_slice(&bytes?)?),
    }
}

/// The file is replaced in one step, and is readable by its owner alone.
pub(crate) fn keep(directory: &Path, source: &str, new: SetupToken) -> io::Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)?;
    // A damaged file must not keep a new token out.
    let mut tokens = read(directory, source).unwrap_or_default();
    tokens.retain(|old| old.token != new.token);
    tokens.insert(0, new);
    tokens.truncate(KEPT);
    let mut next = tempfile::NamedTempFile::new_in(directory)?;
    next.write_all(&serde_json::to_vec_pretty(&tokens)?)?;
    next.persist(file(directory, source))?;
    Ok(())
}
