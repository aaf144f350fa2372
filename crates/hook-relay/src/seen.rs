//! An exact set of event ids that takes six to twelve bytes of memory for each.
//!
//! Ids are appended to scratch files, one per generation. Memory holds only each id's place in
//! its file and a few bits of it; a match on those is confirmed against the file. Generations
//! never rehash, and expire whole. A general storage engine would do the same job, but takes ids
//! far too slowly for a restore.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use hashbrown::HashTable;
use relay_core::keys::EventId;

const PLACE_BITS: u32 = 20;
const MIN_SLOTS: usize = 1 << 13;
const MAX_SLOTS: usize = 1 << PLACE_BITS;
const WRITE_SIZE: usize = 48 << 10;

/// An id, and the time in milliseconds at which its window ends, big-endian.
pub(crate) type Entry = [u8; 24];

pub(crate) fn entry(id: EventId, expires: i64) -> Entry {
    let mut entry = [0; 24];
    entry[..16].copy_from_slice(&id.0);
    entry[16..].copy_from_slice(&expires.to_be_bytes());
    entry
}

pub(crate) fn expiry_of(entry: &Entry) -> i64 {
    i64::from_be_bytes(*entry.last_chunk().expect("an entry ends in a time"))
}

/// The table's hash, and further bits to stand above the place. Ids are already uniform.
fn hash_and_mark(id: &[u8]) -> (u64, u32) {
    let bits = u128::from_le_bytes(*id.first_chunk().expect("an id has 16 bytes"));
    (bits as u64, (bits >> 64) as u32 >> PLACE_BITS)
}

pub(crate) struct Seen {
    generations: VecDeque<Generation>,
    directory: PathBuf,
}

impl Seen {
    pub fn new(directory: &Path) -> Self {
        Self {
            generations: VecDeque::new(),
            directory: directory.to_owned(),
        }
    }

    /// Whether the id has a window that is still open at `time`.
    pub fn contains(&self, id: EventId, time: i64) -> io::Result<bool> {
        let (hash, mark) = hash_and_mark(&id.0);
        for generation in self
            .generations
            .iter()
            .rev()
            .filter(|generation| generation.expires > time)
        {
            for slot in generation
                .table
                .iter_hash(hash)
                .filter(|slot| **slot >> PLACE_BITS == mark)
            {
                let entry = generation.read(*slot as usize % MAX_SLOTS)?;
                if entry.starts_with(&id.0) && expiry_of(&entry) > time {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    pub fn insert(&mut self, entry: &Entry) -> io::Result<()> {
        if self
            .generations
            .back()
            .is_none_or(|last| last.table.len() == last.table.capacity())
        {
            if let Some(full) = self.generations.back_mut() {
                full.write_out(&self.directory)?;
                full.unwritten = Vec::new();
            }
            let held: usize = self
                .generations
                .iter()
                .map(|generation| generation.table.len())
                .sum();
            self.generations.push_back(Generation::new(
                held.next_power_of_two().clamp(MIN_SLOTS, MAX_SLOTS),
            ));
        }
        self.generations
            .back_mut()
            .expect("just made sure")
            .push(entry, &self.directory)
    }

    /// Frees the generations whose windows all ended before `time`.
    pub fn forget_before(&mut self, time: i64) {
        self.generations
            .retain(|generation| generation.expires >= time);
    }
}

struct Generation {
    table: HashTable<u32>,
    file: Option<File>,
    written: usize,
    unwritten: Vec<Entry>,
    expires: i64,
}

impl Generation {
    fn new(slots: usize) -> Self {
        // hashbrown fills seven slots in eight.
        Self {
            table: HashTable::with_capacity(slots / 8 * 7),
            file: None,
            written: 0,
            unwritten: Vec::new(),
            expires: i64::MIN,
        }
    }

    fn push(&mut self, entry: &Entry, directory: &Path) -> io::Result<()> {
        let (hash, mark) = hash_and_mark(entry);
        let place = self.table.len() as u32;
        self.table
            .insert_unique(hash, mark << PLACE_BITS | place, |_| {
                unreachable!("a generation never grows")
            });
        self.expires = self.expires.max(expiry_of(entry));
        self.unwritten.push(*entry);
        if size_of_val(&self.unwritten[..]) >= WRITE_SIZE {
            self.write_out(directory)?;
        }
        Ok(())
    }

    fn write_out(&mut self, directory: &Path) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => {
                fs::create_dir_all(directory)?;
                self.file.insert(tempfile::tempfile_in(directory)?)
            }
        };
        file.write_all_at(
            self.unwritten.as_flattened(),
            (self.written * size_of::<Entry>()) as u64,
        )?;
        self.written += self.unwritten.len();
        self.unwritten.clear();
        Ok(())
    }

    fn read(&self, place: usize) -> io::Result<Entry> {
        let Some(file) = self.file.as_ref().filter(|_| place < self.written) else {
            return Ok(self.unwritten[place - self.written]);
        };
        let mut entry = [0; 24];
        file.read_exact_at(&mut entry, (place * size_of::<Entry>()) as u64)?;
        Ok(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(number: i64) -> EventId {
        EventId::of(&number.to_string())
    }

    #[test]
    fn is_exact_across_generations_and_frees_expired_ones() {
        let directory = tempfile::tempdir().unwrap();
        let mut seen = Seen::new(directory.path());
        for number in 0..60_000 {
            assert!(!seen.contains(id(number), 0).unwrap());
            seen.insert(&entry(id(number), number + 1)).unwrap();
        }
        for number in 0..60_000 {
            assert!(seen.contains(id(number), number).unwrap());
            assert!(!seen.contains(id(number), number + 1).unwrap());
        }
        let before = seen.generations.len();
        seen.forget_before(30_000);
        assert!(seen.generations.len() < before);
        assert!((30_000..60_000).all(|number| seen.contains(id(number), 0).unwrap()));
    }

    #[test]
    fn ids_that_differ_only_in_bits_kept_on_disk_are_distinct() {
        let directory = tempfile::tempdir().unwrap();
        let mut seen = Seen::new(directory.path());
        let mut twin = id(1);
        twin.0[15] ^= 1;
        seen.insert(&entry(id(1), 10)).unwrap();
        assert!(!seen.contains(twin, 0).unwrap());
    }
}
