//! Cursors. A page begins just before a key, so new rows never shift it.

use crate::{Error, model::Page};

const MAX_LIMIT: usize = 500;

/// A time, and what tells the rows of that millisecond apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(pub i64, pub i64);

impl Key {
    pub const END: Self = Self(i64::MAX, i64::MAX);

    pub fn cursor(self) -> String {
        format!("{:x}.{:x}", self.0, self.1)
    }
}

pub struct Window {
    pub before: Key,
    pub limit: usize,
}

impl Window {
    pub fn new(cursor: Option<&str>, limit: Option<usize>) -> Result<Self, Error> {
        let number = |digits| Some(u64::from_str_radix(digits, 16).ok()? as i64);
        let before = cursor.map_or(Some(Key::END), |cursor| {
            let (time, rest) = cursor.split_once('.')?;
            Some(Key(number(time)?, number(rest)?))
        });
        let invalid = |reason: &str| Error::Invalid(reason.to_owned());
        let limit = Some(limit.unwrap_or(50)).filter(|limit| (1..=MAX_LIMIT).contains(limit));
        Ok(Self {
            before: before
                .ok_or_else(|| invalid("cursor: must be the `next` of an earlier page"))?,
            limit: limit
                .ok_or_else(|| invalid(&format!("limit: must be from 1 to {MAX_LIMIT}")))?,
        })
    }

    /// One more than the limit, which tells whether a next page exists.
    pub fn wanted(&self) -> i64 {
        self.limit as i64 + 1
    }

    pub fn page<T>(&self, mut rows: Vec<(Key, T)>) -> Page<T> {
        let next = (rows.len() > self.limit).then(|| rows[self.limit - 1].0.cursor());
        rows.truncate(self.limit);
        Page {
            items: rows.into_iter().map(|(_, item)| item).collect(),
            next,
        }
    }
}
