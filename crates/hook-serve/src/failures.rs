//! The budget for refused requests: anyone can cause them, so each kind is logged only now
//! and then, and diagnosis gets a small share of one core. Metrics count them all.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

const LOG_INTERVAL: Duration = Duration::from_secs(10);
/// Diagnosis may take one part in this many of the time.
const DIAGNOSIS_SHARE: u32 = 50;
const DIAGNOSIS_TIME: Duration = Duration::from_millis(20);
/// How much of its future share diagnosis may spend at once.
const DIAGNOSIS_CREDIT: Duration = Duration::from_secs(5);

/// A source and a kind of failure. Both come from closed sets, so there are few.
type Kind = (String, &'static str);

#[derive(Default)]
pub(crate) struct Failures {
    /// For each kind, when it may next be logged and how many were passed over.
    kinds: Mutex<HashMap<Kind, (Instant, u64)>>,
    /// When the time spent on diagnosis will have been earned.
    paid_off: Mutex<Option<Instant>>,
}

impl Failures {
    /// If this failure is within the budget, how many like it were passed over since the last.
    pub fn admit(&self, source: &str, kind: &'static str) -> Option<u64> {
        let now = Instant::now();
        let mut kinds = self.kinds.lock();
        let (next, passed_over) = kinds.entry((source.to_owned(), kind)).or_insert((now, 0));
        if now < *next {
            *passed_over += 1;
            return None;
        }
        *next = now + LOG_INTERVAL;
        Some(std::mem::take(passed_over))
    }

    /// Runs a diagnosis, which must heed the deadline that it is given, if the budget allows.
    pub fn afford<T>(&self, diagnose: impl FnOnce(Instant) -> T) -> Option<T> {
        // Paid for in advance, so that diagnoses under way count too.
        let (start, deposit) = (Instant::now(), DIAGNOSIS_TIME * DIAGNOSIS_SHARE);
        {
            let mut paid_off = self.paid_off.lock();
            let from = paid_off.map_or(start, |at| at.max(start));
            if from >= start + DIAGNOSIS_CREDIT {
                return None;
            }
            *paid_off = Some(from + deposit);
        }
        let found = diagnose(start + DIAGNOSIS_TIME);
        let cost = start.elapsed() * DIAGNOSIS_SHARE;
        let mut paid_off = self.paid_off.lock();
        *paid_off = paid_off.map(|at| at + cost - deposit);
        Some(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_diagnoses_gets_its_share_of_the_time_and_no_more() {
        use futures_util::FutureExt;

        let (failures, start) = (Failures::default(), Instant::now());
        let (step, mut spent) = (Duration::from_millis(10), Duration::ZERO);
        while start.elapsed() < Duration::from_secs(100) {
            // The clock moves on the first poll.
            match failures.afford(|_| tokio::time::advance(step).now_or_never()) {
                Some(_) => spent += step,
                None => tokio::time::advance(step).await,
            }
        }
        assert!((2000..=2120).contains(&spent.as_millis()), "{spent:?}");
    }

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
