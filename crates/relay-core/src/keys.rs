//! The names of sources, and the keys and ids of events.

use std::{fmt, str::FromStr};

use serde::{Serialize, Serializer};
use sha2::{Digest, Sha256};

/// A longer provider id is replaced by its hash, which keeps it distinct.
const MAX_KEY_PART: usize = 512;
const MAX_SOURCE_NAME: usize = 64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SourceNameError {
    #[error("a source name is 1 to {MAX_SOURCE_NAME} lower-case ASCII letters, digits and `-`")]
    Spelling,
    #[error("`core` and `dlq` are the names of hook's own topics")]
    Reserved,
}

pub fn check_source_name(name: &str) -> Result<(), SourceNameError> {
    let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    if !(1..=MAX_SOURCE_NAME).contains(&name.len()) || !name.bytes().all(allowed) {
        Err(SourceNameError::Spelling)
    } else if matches!(name, "core" | "dlq") {
        Err(SourceNameError::Reserved)
    } else {
        Ok(())
    }
}

/// `<source>:<id>`
pub fn dedup_key(source: &str, id: &str) -> String {
    with_part(["", source, ":"], id)
}

/// `cooldown-<source>-<entity>`
pub fn cooldown_key(source: &str, entity: &str) -> String {
    with_part(["cooldown-", source, "-"], entity)
}

/// Joins the parts of a key with `:`, so that different parts never give the same text.
pub fn join<S: AsRef<str>>(parts: impl IntoIterator<Item = S>) -> String {
    let mut key = String::new();
    for part in parts {
        push_escaped(&mut key, part.as_ref(), ":");
        key.push(':');
    }
    key.pop();
    key
}

/// Appends `part`, with `%` and any of the ASCII `separators` percent-encoded.
pub fn push_escaped(key: &mut String, part: &str, separators: &str) {
    let is_special = |byte| byte == b'%' || separators.as_bytes().contains(&byte);
    let mut rest = part;
    while let Some(at) = rest.bytes().position(is_special) {
        let digits = const_hex::encode_upper([rest.as_bytes()[at]]);
        key.extend([&rest[..at], "%", &digits]);
        rest = &rest[at + 1..];
    }
    key.push_str(rest);
}

fn with_part([kind, source, separator]: [&str; 3], part: &str) -> String {
    if part.len() > MAX_KEY_PART {
        let hash = sha256_hex(part.as_bytes());
        [kind, source, separator, "sha256:", &hash].concat()
    } else {
        [kind, source, separator, part].concat()
    }
}

pub fn sha256_hex(bytes: &[u8]) -> String {
    const_hex::encode(Sha256::digest(bytes))
}

/// The first 128 bits of the SHA-256 of a dedup key, written `evt_<hex>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EventId(pub [u8; 16]);

impl EventId {
    pub const TEXT_LENGTH: usize = 36;

    pub fn of(dedup_key: &str) -> Self {
        let digest = Sha256::digest(dedup_key);
        Self(*digest.first_chunk().expect("a SHA-256 has 32 bytes"))
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("evt_")?;
        formatter.write_str(const_hex::Buffer::<16>::new().format(&self.0))
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("an event id is `evt_` and 32 hex digits")]
pub struct EventIdError;

impl FromStr for EventId {
    type Err = EventIdError;

    fn from_str(text: &str) -> Result<Self, EventIdError> {
        let digits = text.strip_prefix("evt_").ok_or(EventIdError)?;
        const_hex::decode_to_array(digits)
            .map(Self)
            .map_err(|_| EventIdError)
    }
}

impl Serialize for EventId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_is_the_start_of_the_keys_sha256() {
        let id = EventId::of("abc");
        assert_eq!(id.to_string(), "evt_ba7816bf8f01cfea414140de5dae2223");
        assert_eq!(id.to_string().parse(), Ok(id));
    }

    #[test]
    fn keys_are_distinct_across_sources_and_bounded() {
        assert_ne!(dedup_key("github", "1"), dedup_key("stripe", "1"));
        let long = "x".repeat(100_000);
        assert!(dedup_key("github", &long).len() < 100);
        assert_ne!(
            dedup_key("github", &long),
            dedup_key("github", &format!("{long}y"))
        );
    }

    #[test]
    fn joined_parts_never_collide() {
        let keys = [["a:b", "c"], ["a", "b:c"], ["a%3Ab", "c"]].map(join);
        assert_eq!(keys, ["a%3Ab:c", "a:b%3Ac", "a%253Ab:c"]);
    }

    #[test]
    fn source_names() {
        assert_eq!(check_source_name("github-2"), Ok(()));
        assert_eq!(check_source_name("core"), Err(SourceNameError::Reserved));
        for name in ["", "GitHub", "a.b", "a_b", &"a".repeat(65)] {
            assert_eq!(check_source_name(name), Err(SourceNameError::Spelling));
        }
    }
}
