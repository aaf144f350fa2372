//! A delivery that has not ended, its form in the state topic, and what becomes of it next.

use std::time::Duration;

use hook_kafka::Error;
use serde::{Deserialize, Serialize};

use crate::{
    Entry, Options,
    records::{Attempt, Failure, Outcome},
};

const FORMAT: u8 = 1;
const BODY: u8 = b'b';
const DELIVERY: u8 = b'd';

#[derive(Debug, thiserror::Error)]
#[error(
    "deliver's state topic holds a record in an unknown format; a later hook may have written it"
)]
struct UnknownState;

/// Times are Unix milliseconds. Its serde form is part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Pending {
    pub event_id: String,
    pub replay: Option<String>,
    pub is_alert: bool,
    /// A hash of the entity. It is always stored, since order may be turned on later.
    pub entity: Option<i64>,
    /// The endpoint's setting when this was admitted or restored.
    #[serde(skip)]
    pub ordered: bool,
    pub created: i64,
    pub due: i64,
    /// Those that have begun.
    pub attempts: u32,
    /// When the last one began, until it has ended.
    pub started: Option<i64>,
    pub input_offset: i64,
    /// The body lies in the state topic at this offset or after it.
    pub state_floor: i64,
    pub traceparent: Option<String>,
}

/// A task numbers its events as they arrive.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Key<'a> {
    /// Its value is the envelope.
    Body(i64),
    /// With the lane's name. Its value is a [`Pending`].
    Delivery(i64, &'a str),
}

impl<'a> Key<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let (kind, sequence, lane) = match *self {
            Self::Body(sequence) => (BODY, sequence, ""),
            Self::Delivery(sequence, lane) => (DELIVERY, sequence, lane),
        };
        [&[kind], &sequence.to_be_bytes()[..], lane.as_bytes()].concat()
    }

    pub fn decode(key: &'a [u8]) -> Result<Self, Error> {
        let decode = || {
            let (sequence, lane) = key.get(1..)?.split_first_chunk()?;
            let sequence = i64::from_be_bytes(*sequence);
            match key[0] {
                BODY if lane.is_empty() => Some(Self::Body(sequence)),
                DELIVERY => Some(Self::Delivery(sequence, str::from_utf8(lane).ok()?)),
                _ => None,
            }
        };
        decode().ok_or_else(|| Error::task(UnknownState))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Completed,
    Failed(Failure, String),
    Cancelled,
    /// With the field that the event lacks, if that is why.
    Filtered(Option<String>),
}

fn later(time: i64, wait: Duration) -> i64 {
    time.saturating_add(wait.as_millis().try_into().unwrap_or(i64::MAX))
}

impl Pending {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![FORMAT]).expect("strings and numbers serialize")
    }

    pub fn decode(value: &[u8]) -> Result<Self, Error> {
        let pending = value.strip_prefix(&[FORMAT]).map(postcard::from_bytes);
        (pending.and_then(Result::ok)).ok_or_else(|| Error::task(UnknownState))
    }

    /// The entity within which it must keep its place.
    pub fn ordered_entity(&self) -> Option<i64> {
        self.entity.filter(|_| self.ordered)
    }

    pub fn begin(&mut self, time: jiff::Timestamp) {
        self.attempts += 1;
        self.started = Some(time.as_millisecond());
    }

    /// When it is too old. A resume starts the clock again, or it would discard the backlog.
    pub fn expiry(&self, entry: Option<&Entry>) -> i64 {
        let Some(entry) = entry else {
            return later(self.created, Options::default().max_age.unsigned_abs());
        };
        let start = match &entry.pause {
            Some(pause) if pause.paused => return i64::MAX,
            Some(resume) => self.created.max(resume.since.as_millisecond()),
            None => self.created,
        };
        later(start, entry.endpoint.options().max_age.unsigned_abs())
    }

    /// Takes in an attempt. Unless that ends the delivery, `due` is then the next one's time.
    pub fn after(
        &mut self,
        (attempt, retry_after): (&Attempt, Option<Duration>),
        entry: Option<&Entry>,
        now: i64,
        jitter: f64,
    ) -> Option<End> {
        (self.attempts, self.started) = (attempt.number, None);
        let fail = |failure| Some(End::Failed(failure, attempt.summary()));
        if attempt.outcome == Outcome::Success {
            return Some(End::Completed);
        } else if !attempt.outcome.is_retried() {
            return fail(Failure::Permanent);
        }
        let wait = match entry {
            Some(entry) => {
                (entry.endpoint.options()).wait_after(self.attempts, retry_after, jitter)
            }
            None => Some(Duration::ZERO),
        };
        self.due = match wait {
            None => return fail(Failure::Exhausted),
            // The endpoint has done nothing to back off from.
            Some(_) if attempt.outcome == Outcome::Interrupted => now,
            Some(wait) => later(now, wait),
        };
        fail(Failure::Expired).filter(|_| self.due > self.expiry(entry))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::{
        Endpoint, Origin, Pause, attempt::begin, endpoint::tests::credentials, from_millis,
    };

    const HOUR: i64 = 3_600_000;

    fn entry() -> Entry {
        let endpoint = Endpoint::trusted("a", Options::default(), &credentials("http://a.example"));
        Entry {
            endpoint: Arc::new(endpoint.unwrap()),
            origin: Origin::SettingsFile,
            first_seen: None,
            pause: None,
        }
    }

    #[test]
    fn version_1_is_written_as_documented() {
        let pending = Pending {
            event_id: "e".to_owned(),
            created: 1,
            due: 2,
            attempts: 3,
            started: Some(4),
            input_offset: 5,
            state_floor: 6,
            ..Pending::default()
        };
        let stored = [1, 1, b'e', 0, 0, 0, 2, 4, 3, 1, 8, 10, 12, 0];
        assert_eq!(pending.encode(), stored);
        assert_eq!(Pending::decode(&stored).unwrap(), pending);
        assert!(Pending::decode(&[&[2], &stored[1..]].concat()).is_err());
        assert_eq!(Key::Delivery(7, "a").encode(), b"d\0\0\0\0\0\0\0\x07a");
    }

    #[test]
    fn a_pause_spends_no_age() {
        let (pending, mut entry) = (Pending::default(), entry());
        assert_eq!(pending.expiry(Some(&entry)), 72 * HOUR);
        for (paused, expiry) in [(true, i64::MAX), (false, 172 * HOUR)] {
            let (since, by) = (from_millis(100 * HOUR), String::new());
            entry.pause = Some(Pause { paused, since, by });
            assert_eq!(pending.expiry(Some(&entry)), expiry);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_delivery_ends_within_its_cap_and_age(
            replies in prop::collection::vec((prop::sample::select(&Outcome::ALL), 0..13u64, 0..30i64, 0.0..1.0), 6),
        ) {
            let (mut pending, entry) = (Pending::default(), entry());
            let mut ended = None;
            for (outcome, asked, late, jitter) in replies {
                let now = pending.due + late * HOUR;
                let attempt = Attempt { outcome, ..begin(pending.attempts + 1, from_millis(now)) };
                ended = pending.after((&attempt, Some(Duration::from_hours(asked))), Some(&entry), now, jitter);
                prop_assert_eq!(ended == Some(End::Completed), outcome == Outcome::Success);
                if ended.is_some() {
                    break;
                }
                prop_assert!((now..=72 * HOUR).contains(&pending.due));
                pending = Pending::decode(&pending.encode()).unwrap();
            }
            prop_assert!(ended.is_some());
        }

        #[test]
        fn any_key_is_read_back_or_refused(key in prop::collection::vec(prop::sample::select(b"bd\0a\xff"), 0..12)) {
            if let Ok(decoded) = Key::decode(&key) {
                prop_assert_eq!(decoded.encode(), key.clone());
            }
        }
    }
}
