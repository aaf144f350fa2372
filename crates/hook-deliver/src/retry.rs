//! When to try again. The time and the jitter are passed in.

use std::time::{Duration, UNIX_EPOCH};

use jiff::Timestamp;

use crate::Options;

const MAX_RETRY_AFTER: Duration = Duration::from_hours(12);
/// A wait is lengthened by up to this share.
const JITTER: f64 = 0.2;

/// The wait that a `Retry-After` header asks for, as seconds or as a date.
pub(crate) fn retry_after(header: &str, now: Timestamp) -> Option<Duration> {
    let header = header.trim();
    let wait = if !header.is_empty() && header.bytes().all(|byte| byte.is_ascii_digit()) {
        Duration::from_secs(header.parse().unwrap_or(u64::MAX))
    } else {
        let date = httpdate::parse_http_date(header).ok()?;
        let date = date.duration_since(UNIX_EPOCH).ok()?;
        date.saturating_sub(now.as_duration().unsigned_abs())
    };
    Some(wait.min(MAX_RETRY_AFTER))
}

impl Options {
    fn attempt_cap(&self) -> u32 {
        self.max_attempts.unwrap_or(self.retry.len() as u32 + 1)
    }

    /// The wait after `attempts` have failed, or `None` if no more are allowed. `Retry-After`
    /// can only lengthen it. `jitter` is from 0 to 1.
    pub(crate) fn wait_after(
        &self,
        attempts: u32,
        retry_after: Option<Duration>,
        jitter: f64,
    ) -> Option<Duration> {
        let step = self.retry.get(attempts.saturating_sub(1) as usize);
        let step = step.or(self.retry.last())?.unsigned_abs();
        let wait = step.max(retry_after.unwrap_or_default());
        (attempts < self.attempt_cap()).then(|| wait + step.mul_f64(JITTER * jitter))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn the_default_schedule_ends_after_six_attempts() {
        let options = Options::default();
        let minutes = |jitter| -> Vec<_> {
            let waits = (1..).map_while(|attempts| options.wait_after(attempts, None, jitter));
            waits.map(|wait| wait.as_secs() / 60).collect()
        };
        assert_eq!(minutes(0.0), [1, 5, 30, 120, 720]);
        assert_eq!(minutes(1.0), [1, 6, 36, 144, 864]);
    }

    #[test]
    fn the_last_wait_repeats_up_to_the_cap() {
        let options = Options {
            max_attempts: Some(8),
            ..Options::default()
        };
        assert_eq!(options.wait_after(7, None, 0.0), Some(MAX_RETRY_AFTER));
        assert_eq!(options.wait_after(8, None, 0.0), None);
    }

    #[test]
    fn retry_after_has_two_forms_and_a_bound() {
        let now = "2027-01-02T12:00:00Z".parse().unwrap();
        for (header, seconds) in [
            (" 120", Some(120)),
            ("Sat, 02 Jan 2027 12:01:30 GMT", Some(90)),
            ("Sat, 02 Jan 2027 11:00:00 GMT", Some(0)),
            ("999999999999999999999999999999", Some(12 * 3600)),
            ("Fri, 31 Dec 9999 23:59:59 GMT", Some(12 * 3600)),
            ("-1", None),
            ("", None),
        ] {
            let expected = seconds.map(Duration::from_secs);
            assert_eq!(retry_after(header, now), expected, "{header}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_wait_honours_the_header_and_stays_bounded(header in "[0-9]{1,25}|.{0,30}", attempts in 1..6u32, jitter in 0.0..1.0) {
            let asked = retry_after(&header, Timestamp::UNIX_EPOCH);
            let wait = Options::default().wait_after(attempts, asked, jitter).unwrap();
            prop_assert!(Some(wait) >= asked && wait >= Duration::from_mins(1));
            prop_assert!(wait <= MAX_RETRY_AFTER.mul_f64(1.2));
        }
    }
}
