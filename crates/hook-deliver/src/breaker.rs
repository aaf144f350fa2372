//! One endpoint's circuit breaker.
//!
//! Only first attempts can open it. The retries of events that always fail would otherwise shut
//! out the sound ones whenever traffic is light.

use tokio::time::Instant;

use crate::{
    Options,
    records::{Attempt, BreakerState},
};

/// Each failed probe doubles the wait, up to this many times.
const MAX_DOUBLINGS: u32 = 6;

#[derive(Default)]
pub(crate) struct Breaker {
    state: State,
    /// First attempts that have failed since the last reply that was no failure.
    failures: u32,
    /// Attempts that began in an earlier epoch say nothing about the endpoint now.
    pub epoch: u64,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Closed,
    Open {
        probe_at: Instant,
        failed_probes: u32,
    },
    /// Each success allows one more request at a time.
    Ramping(u32),
}

impl Breaker {
    pub fn state(&self) -> BreakerState {
        match self.state {
            State::Closed => BreakerState::Closed,
            State::Open { .. } => BreakerState::Open,
            State::Ramping(_) => BreakerState::Ramping,
        }
    }

    /// How many requests may be under way.
    pub fn limit(&self, options: &Options, now: Instant) -> usize {
        match self.state {
            State::Closed => options.concurrency as usize,
            State::Open { probe_at, .. } => usize::from(now >= probe_at),
            State::Ramping(limit) => limit.min(options.concurrency) as usize,
        }
    }

    pub fn reset(&mut self) {
        *self = Self {
            epoch: self.epoch + 1,
            ..Self::default()
        };
    }

    /// Takes in an attempt that began in `epoch`.
    pub fn record(&mut self, epoch: u64, attempt: &Attempt, options: &Options, now: Instant) {
        if epoch != self.epoch || options.breaker_threshold == 0 {
            return;
        }
        if !attempt.outcome.is_retried() {
            self.failures = 0;
            self.state = match self.state {
                State::Open { .. } if options.concurrency > 2 => State::Ramping(2),
                State::Ramping(limit) if limit + 1 < options.concurrency => {
                    State::Ramping(limit + 1)
                }
                _ => State::Closed,
            };
            return;
        }
        self.failures += u32::from(attempt.number == 1);
        let failed_probes = match self.state {
            State::Open { failed_probes, .. } => (failed_probes + 1).min(MAX_DOUBLINGS),
            _ if self.failures >= options.breaker_threshold => 0,
            _ => return,
        };
        self.reset();
        self.state = State::Open {
            probe_at: now + options.breaker_cooldown.unsigned_abs() * (1 << failed_probes),
            failed_probes,
        };
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::{attempt::begin, records::Outcome};

    /// `failed` is the number of an attempt that failed.
    fn attempt(failed: Option<u32>) -> Attempt {
        Attempt {
            outcome: failed.map_or(Outcome::Success, |_| Outcome::Server),
            ..begin(failed.unwrap_or(1), jiff::Timestamp::UNIX_EPOCH)
        }
    }

    fn options() -> Options {
        Options {
            breaker_threshold: 3,
            concurrency: 4,
            ..Options::default()
        }
    }

    #[test]
    fn it_opens_probes_ever_more_rarely_and_ramps_up() {
        let (options, start, mut breaker) = (options(), Instant::now(), Breaker::default());
        let at = |seconds| start + Duration::from_secs(seconds);
        for number in [1, 2, 2, 3, 1] {
            breaker.record(0, &attempt(Some(number)), &options, start);
        }
        assert_eq!(breaker.limit(&options, start), 4);
        breaker.record(0, &attempt(Some(1)), &options, start);
        // A late reply to a request from before it opened.
        breaker.record(0, &attempt(None), &options, start);
        assert_eq!([4, 5].map(|s| breaker.limit(&options, at(s))), [0, 1]);

        breaker.record(breaker.epoch, &attempt(Some(2)), &options, at(5));
        assert_eq!([14, 15].map(|s| breaker.limit(&options, at(s))), [0, 1]);
        for limit in [2, 3, 4] {
            breaker.record(breaker.epoch, &attempt(None), &options, at(15));
            assert_eq!(breaker.limit(&options, at(15)), limit);
        }
        assert_eq!(breaker.state(), BreakerState::Closed);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn it_always_probes_again_and_never_passes_the_cap(failures in prop::collection::vec(prop::option::weighted(0.9, 1..3u32), 0..200)) {
            let (options, mut now, mut breaker) = (options(), Instant::now(), Breaker::default());
            for failed in failures {
                breaker.record(breaker.epoch, &attempt(failed), &options, now);
                prop_assert!(failed.is_some() || breaker.state() != BreakerState::Open);
                now += Duration::from_secs(320);
                prop_assert!((1..=4).contains(&breaker.limit(&options, now)));
            }
        }
    }
}
