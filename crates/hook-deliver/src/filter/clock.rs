//! The time that one filter's loops may take on one event. Other endpoints wait meanwhile.

use std::time::{Duration, Instant};

use cel::Interrupt;
use parking_lot::Mutex;

pub(super) const MAX_TIME: Duration = Duration::from_millis(50);
/// An iteration counts for no more, so that a stall of the process makes no dead letter.
const MAX_STEP: Duration = Duration::from_millis(10);

/// The time spent and the last iteration. It starts with the first.
#[derive(Default)]
pub(super) struct Clock(Mutex<(Duration, Option<Instant>)>);

impl Clock {
    fn is_spent_at(&self, now: Instant) -> bool {
        let (spent, last) = &mut *self.0.lock();
        if let Some(last) = last.replace(now) {
            *spent += MAX_STEP.min(now - last);
        }
        *spent >= MAX_TIME
    }
}

impl Interrupt for Clock {
    fn is_interrupted(&self) -> bool {
        self.is_spent_at(Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_starts_with_its_filter_and_forgives_a_stall() {
        let (clock, start) = (Clock::default(), Instant::now());
        let is_spent = |millis| clock.is_spent_at(start + Duration::from_millis(millis));
        assert_eq!([1000, 5000].map(is_spent), [false, false]);
        assert_eq!((5001..6000).find(|millis| is_spent(*millis)), Some(5040));
    }
}
