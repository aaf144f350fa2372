//! What a task keeps in memory of one lane's backlog.

use std::sync::Arc;

use metrics::Gauge;

use crate::lane::{Lane, Ticket};

pub(super) struct Queue {
    /// `None` while this process knows no such endpoint. Another replica's settings may.
    pub lane: Option<Arc<Lane>>,
    /// Nothing that is ready is due before this.
    pub next_due: i64,
    pub was_cut_short: bool,
    /// While the lane has no room for what is due.
    pub ticket: Option<Ticket>,
    count: i64,
    gauge: Gauge,
}

impl Queue {
    pub fn new(lane: Option<Arc<Lane>>, gauge: Gauge) -> Self {
        Self {
            lane,
            next_due: i64::MAX,
            was_cut_short: false,
            ticket: None,
            count: 0,
            gauge,
        }
    }

    pub fn count(&self) -> i64 {
        self.count
    }

    pub fn add(&mut self, count: i64) {
        self.count += count;
        self.gauge.increment(count as f64);
    }

    pub fn note_due(&mut self, due: i64) {
        self.next_due = self.next_due.min(due);
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.add(-self.count);
    }
}
