//! Exact dedup for one partition, and its form in the state topic.
//!
//! A restore is only fast if ids come in large records, yet a quiet relay commits them one at a
//! time. So each commit writes its ids as a *tail*, and once enough have gathered they are
//! written again as one *chunk*. Tails reuse a few keys, which lets compaction remove the old ones.

use std::{collections::BTreeSet, path::Path, time::Duration};

use hook_kafka::Error;
use relay_core::keys::EventId;

use crate::{
    UnknownState,
    seen::{Entry, Seen, entry, expiry_of},
    task::{StateLog, millis},
};

/// The key goes on with the tail's number.
pub(crate) const TAIL: u8 = b't';
/// The key goes on with the chunk's last expiry and its first entry, so keys sort by expiry.
pub(crate) const CHUNK: u8 = b'c';
const FORMAT: u8 = 1;
const CHUNK_ENTRIES: usize = 1024;
/// Ids outlive their window by as long again, up to this: a copy can come late from a spool,
/// with a time that other events have long passed.
const MAX_GRACE: Duration = Duration::from_hours(7 * 24);

pub(crate) struct Dedup {
    seen: Seen,
    /// The entries that are in no chunk yet, of which `logged` are in tails.
    open: Vec<Entry>,
    logged: usize,
    next_tail: u16,
    chunk_keys: BTreeSet<Vec<u8>>,
    newest: i64,
    grace: Duration,
}

impl Dedup {
    pub fn new(scratch_dir: &Path) -> Self {
        Self {
            seen: Seen::new(scratch_dir),
            open: Vec::new(),
            logged: 0,
            next_tail: 0,
            chunk_keys: BTreeSet::new(),
            newest: i64::MIN,
            grace: Duration::ZERO,
        }
    }

    /// Whether this is the first copy within its window, which it then opens.
    pub fn is_first(&mut self, id: EventId, time: i64, window: Duration) -> Result<bool, Error> {
        self.newest = self.newest.max(time);
        self.grace = self.grace.max(window.min(MAX_GRACE));
        if self.seen.contains(id, time).map_err(scratch_failed)? {
            return Ok(false);
        }
        let entry = entry(id, time.saturating_add(millis(window)));
        self.seen.insert(&entry).map_err(scratch_failed)?;
        self.open.push(entry);
        Ok(true)
    }

    /// `now` keeps one event from the far future from expiring everything.
    pub fn flush(&mut self, now: i64, log: &mut impl StateLog) -> Result<(), Error> {
        let value = |entries: &[Entry]| [&[FORMAT], entries.as_flattened()].concat();
        if self.open.len() > self.logged {
            if self.open.len() >= CHUNK_ENTRIES || usize::from(self.next_tail) >= CHUNK_ENTRIES {
                let expires = self
                    .open
                    .iter()
                    .map(expiry_of)
                    .max()
                    .unwrap_or_default()
                    .max(0);
                let key = [&[CHUNK], &expires.to_be_bytes()[..], &self.open[0]].concat();
                log.write(&key, Some(&value(&self.open)))?;
                self.chunk_keys.insert(key);
                (self.open, self.next_tail) = (Vec::new(), 0);
            } else {
                let key = [&[TAIL], &self.next_tail.to_be_bytes()[..]].concat();
                log.write(&key, Some(&value(&self.open[self.logged..])))?;
                self.next_tail += 1;
            }
            self.logged = self.open.len();
        }

        let horizon = self
            .newest
            .min(now)
            .saturating_sub(millis(self.grace))
            .max(0);
        self.seen.forget_before(horizon);
        while self
            .chunk_keys
            .first()
            .is_some_and(|key| key[1..9] < horizon.to_be_bytes()[..])
        {
            log.write(&self.chunk_keys.pop_first().expect("just seen"), None)?;
        }
        Ok(())
    }

    pub fn restore(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Error> {
        let entries = match value.map(|value| {
            value
                .split_first()
                .map(|(format, rest)| (*format, rest.as_chunks()))
        }) {
            None => {
                self.chunk_keys.remove(key);
                return Ok(());
            }
            Some(Some((FORMAT, (entries, [])))) => entries,
            Some(_) => return Err(Error::task(UnknownState)),
        };
        match *key {
            [TAIL, high, low] => {
                self.open.extend_from_slice(entries);
                self.next_tail = u16::from_be_bytes([high, low]).saturating_add(1);
            }
            [CHUNK, ..] if key.len() > 9 => {
                // It holds the entries of every tail before it.
                self.open.clear();
                self.next_tail = 0;
                self.chunk_keys.insert(key.to_vec());
                entries
                    .iter()
                    .try_for_each(|entry| self.seen.insert(entry))
                    .map_err(scratch_failed)?;
            }
            _ => return Err(Error::task(UnknownState)),
        }
        Ok(())
    }

    pub fn restored(&mut self) -> Result<(), Error> {
        self.logged = self.open.len();
        self.open
            .iter()
            .try_for_each(|entry| self.seen.insert(entry))
            .map_err(scratch_failed)
    }
}

fn scratch_failed(error: std::io::Error) -> Error {
    Error::task(format!("cannot use a scratch file under data_dir: {error}"))
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::task::tests::Log;

    const WINDOW: Duration = Duration::from_secs(3);

    fn restore(directory: &Path, log: &Log) -> Dedup {
        let mut dedup = Dedup::new(directory);
        log.0
            .iter()
            .for_each(|(key, value)| dedup.restore(key, value.as_deref()).unwrap());
        dedup.restored().unwrap();
        dedup
    }

    #[test]
    fn ids_committed_one_at_a_time_end_in_few_records_and_then_in_none() {
        let directory = tempfile::tempdir().unwrap();
        let (mut dedup, mut log) = (Dedup::new(directory.path()), Log::default());
        for number in 0..10 * CHUNK_ENTRIES {
            dedup
                .is_first(EventId::of(&number.to_string()), 1000, WINDOW)
                .unwrap();
            dedup.flush(i64::MAX, &mut log).unwrap();
        }
        log.compact();
        let chunks = |log: &Log| log.0.iter().filter(|(key, _)| key[0] == CHUNK).count();
        assert_eq!((chunks(&log), log.0.len()), (10, 10 + CHUNK_ENTRIES - 1));

        dedup
            .is_first(EventId::of("from the future"), 1_000_000, WINDOW)
            .unwrap();
        dedup.flush(2000, &mut log).unwrap();
        log.compact();
        assert_eq!(chunks(&log), 10);
        dedup.flush(1_000_000, &mut log).unwrap();
        log.compact();
        assert_eq!(chunks(&log), 0);
    }

    #[test]
    fn format_1_is_readable_and_a_later_one_is_refused() {
        let mut dedup = Dedup::new(Path::new("unused"));
        let value = [&[1][..], &[7; 16], &[0, 0, 0, 0, 0, 0, 0, 9]].concat();
        dedup.restore(b"t\0\0", Some(&value)).unwrap();
        dedup.restored().unwrap();
        assert!(!dedup.is_first(EventId([7; 16]), 8, WINDOW).unwrap());
        assert!(dedup.is_first(EventId([7; 16]), 9, WINDOW).unwrap());
        assert!(dedup.restore(b"t\0\0", Some(&[2])).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn matches_a_map_through_crashes_and_compaction(steps in prop::collection::vec((1..600_i64, any::<bool>(), any::<bool>()), 1..40)) {
            let directory = tempfile::tempdir().unwrap();
            let (mut dedup, mut log) = (Dedup::new(directory.path()), Log::default());
            let (mut first_seen, mut time) = (HashMap::new(), 0);
            for (events, compact, crash) in steps {
                for _ in 0..events {
                    time += 1;
                    let id = EventId::of(&(EventId::of(&time.to_string()).0[..2].iter().fold(0, |n, byte| n * 256 + u32::from(*byte)) % 4000).to_string());
                    let expected = first_seen.get(&id).is_none_or(|first| time - first >= 3000);
                    prop_assert_eq!(dedup.is_first(id, time, WINDOW).unwrap(), expected);
                    if expected {
                        first_seen.insert(id, time);
                    }
                }
                dedup.flush(time, &mut log).unwrap();
                if compact {
                    log.compact();
                }
                if crash {
                    dedup = restore(directory.path(), &log);
                }
            }
        }
    }
}
