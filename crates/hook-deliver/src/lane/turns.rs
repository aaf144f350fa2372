//! Whether a retry or a first attempt gets a lane's next slot, across all partitions.
//!
//! First attempts may queue and retries may not, so a retry would never find a busy lane free.
//! And the earliest delivery has usually failed before, so it alone is a poor probe.

use std::sync::Arc;

/// Held by a task while its delivery is refused, so it cannot outlive a rebalance.
pub(crate) struct Ticket {
    _held: Arc<()>,
}

#[derive(Default)]
pub(super) struct Turns {
    /// Each has one more reference for each ticket.
    retries: Arc<()>,
    probes: Arc<()>,
    /// Each retry lets one first attempt in, or a backlog of retries would starve those.
    credit: usize,
    probed_untried: bool,
}

impl Turns {
    /// `is_open` is the breaker, here and below.
    pub fn wants_untried(&self, is_open: bool) -> bool {
        is_open && !self.probed_untried
    }

    pub fn allows(&self, is_retry: bool, is_open: bool) -> bool {
        let is_awaited = |tickets| Arc::strong_count(tickets) > 1;
        match is_retry {
            true => !(self.wants_untried(is_open) && is_awaited(&self.probes)),
            false => is_open || self.credit > 0 || !is_awaited(&self.retries),
        }
    }

    /// For a delivery that was refused. `None` if it has no claim to go before others.
    pub fn wait(&self, is_retry: bool, is_open: bool) -> Option<Ticket> {
        let tickets = match is_retry {
            true => Some(&self.retries),
            false => self.wants_untried(is_open).then_some(&self.probes),
        };
        tickets.cloned().map(|_held| Ticket { _held })
    }

    pub fn note(&mut self, is_retry: bool, is_open: bool, limit: usize) {
        self.probed_untried = is_open && !is_retry;
        self.credit = match is_retry {
            true => limit.min(self.credit + 1),
            false => self.credit.saturating_sub(1),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_retries_and_first_attempts_go_one_for_one() {
        let mut turns = Turns::default();
        let ticket = turns.wait(true, false);
        for _ in 0..3 {
            assert!(!turns.allows(false, false) && turns.allows(true, false));
            turns.note(true, false, 2);
            assert!(turns.allows(false, false));
            turns.note(false, false, 2);
        }
        drop(ticket);
        assert!(turns.allows(false, false));
    }

    #[test]
    fn every_other_probe_is_untried_if_there_is_one() {
        let mut turns = Turns::default();
        assert!(turns.allows(true, true));
        let _tickets = (turns.wait(false, true), turns.wait(true, true));
        for _ in 0..3 {
            assert!(!turns.allows(true, true) && turns.allows(false, true));
            turns.note(false, true, 1);
            assert!(turns.allows(true, true));
            turns.note(true, true, 1);
        }
    }
}
