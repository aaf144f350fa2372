//! The budget for refused requests: anyone can cause them, so each kind is logged only now
//! and then. Metrics count them all.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// A source and a kind of failure. Both come from closed sets, so there are few.
type Kind = (String, &'static str);

/// For each kind, when it may next be logged and how many were passed over.
#[derive(Default)]
pub(crate) struct Failures(Mutex<HashMap<Kind, (Instant, u64)>>);

impl Failures {
    /// If this failure is within the budget, how many like it were passed over since the last.
    pub fn admit(&self, source: &str, kind: &'static str) -> Option<u64> {
        let now = Instant::now();
        let mut kinds = self.0.lock();
        let (next, passed_over) = kinds.entry((source.to_owned(), kind)).or_insert((now, 0));
        if now < *next {
            *passed_over += 1;
            return None;
        }
        *next = now + LOG_INTERVAL;
        Some(std::mem::take(passed_over))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_one_kind_hides_no_other() {
        let failures = Failures::default();
        let admitted = (0..1000)
            .filter_map(|_| failures.admit("github", "mismatch"))
            .count();
        assert_eq!(admitted, 1);
        assert_eq!(failures.admit("stripe", "mismatch"), Some(0));
        assert_eq!(failures.admit("github", "stale"), Some(0));
        tokio::time::advance(LOG_INTERVAL).await;
        assert_eq!(failures.admit("github", "mismatch"), Some(999));
    }
}
