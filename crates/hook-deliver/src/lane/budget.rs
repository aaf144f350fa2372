//! Bounds the bodies that are read back from the backlog, of which each lane has its own copies.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

const SHARED_BYTES: usize = 32 << 20;
/// A lane may always hold this much, so that hanging endpoints cannot starve the others.
const FLOOR_BYTES: usize = 1 << 20;

/// What all lanes hold.
#[derive(Clone, Default)]
pub(crate) struct Budget(Arc<AtomicUsize>);

/// What one lane holds.
#[derive(Clone)]
pub(super) struct Account {
    all: Budget,
    own: Arc<AtomicUsize>,
}

/// One body, until this is dropped.
pub(crate) struct Charge(Account, usize);

impl Account {
    pub fn new(budget: &Budget) -> Self {
        Self {
            all: budget.clone(),
            own: Arc::default(),
        }
    }

    /// The last body may go past either bound.
    pub fn has_room(&self) -> bool {
        self.own.load(Relaxed) < FLOOR_BYTES || self.all.0.load(Relaxed) < SHARED_BYTES
    }

    pub fn charge(&self, bytes: usize) -> Charge {
        self.own.fetch_add(bytes, Relaxed);
        self.all.0.fetch_add(bytes, Relaxed);
        Charge(self.clone(), bytes)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.own.fetch_sub(self.1, Relaxed);
        self.0.all.0.fetch_sub(self.1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_share_one_budget_and_each_keeps_a_floor() {
        let budget = Budget::default();
        let fill = || {
            let account = Account::new(&budget);
            let next = || account.has_room().then(|| account.charge(1 << 19));
            Vec::from_iter(std::iter::from_fn(next))
        };
        let hanging = [fill(), fill(), fill()];
        assert_eq!(hanging.each_ref().map(Vec::len), [64, 2, 2]);
        drop(hanging);
        assert_eq!(fill().len(), 64);
    }
}
