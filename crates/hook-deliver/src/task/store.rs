//! The deliveries that are in the state topic, and in the backlog that mirrors it.
//!
//! A retry is committed as begun before it is sent, so a crash cannot undo its count. A first
//! attempt is committed as begun only if it takes a while, which spares most the write.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use hook_kafka::{Error, Partition, stage::Output};
use jiff::Timestamp;

use crate::{
    attempt::Body,
    backlog::Backlog,
    deliver::Shared,
    journal::Journal,
    lane::{Inbox, Job, Lane, LaneName, Made, Report, Reservation, endpoint_of},
    link::Place,
    metrics, now,
    pending::{End, Key, Pending},
    records::{Attempt, Failure},
};

mod queue;
mod schedule;

use queue::Queue;

/// A stored delivery that a lane has.
pub(super) struct Lease {
    lane: Arc<Lane>,
    started: Arc<OnceLock<Timestamp>>,
}

impl Lease {
    pub fn new(lane: &Arc<Lane>, started: Arc<OnceLock<Timestamp>>) -> Self {
        Self {
            lane: lane.clone(),
            started,
        }
    }
}

pub(super) struct Store {
    pub journal: Journal,
    pub inbox: Arc<Inbox>,
    shared: Arc<Shared>,
    backlog: Backlog,
    /// Only the lanes that have something here.
    queues: HashMap<LaneName, Queue>,
    leases: HashMap<(i64, LaneName), (Lease, Pending)>,
    /// Retries that wait for the next commit, and for the one under way.
    claims: Vec<(Reservation, Job)>,
    flushed_claims: Vec<(Reservation, Job)>,
    sequence: i64,
    input: Partition,
    state: Place,
    /// The router's, when withdrawals were last looked for.
    revision: i64,
}

impl Store {
    pub fn new(
        shared: Arc<Shared>,
        inbox: Arc<Inbox>,
        input: &Partition,
        state: &Partition,
    ) -> Self {
        Self {
            journal: Journal::default(),
            backlog: Backlog::new(&shared.settings.data_dir.join("scratch")),
            queues: HashMap::new(),
            leases: HashMap::new(),
            claims: Vec::new(),
            flushed_claims: Vec::new(),
            sequence: 0,
            input: input.clone(),
            state: Place {
                partition: state.clone(),
                offset: 0,
                exact: false,
            },
            revision: -1,
            inbox,
            shared,
        }
    }

    pub fn restore(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Error> {
        let key = Key::decode(key)?;
        let (Key::Body(sequence) | Key::Delivery(sequence, _)) = key;
        self.sequence = self.sequence.max(sequence);
        match (key, value) {
            (Key::Body(_), _) => self.backlog.put_body(sequence, value),
            (Key::Delivery(_, lane), None) => self.backlog.remove(sequence, lane),
            (Key::Delivery(_, lane), Some(state)) => {
                let pending = Pending {
                    ordered: self.shared.router.lock().may_be_ordered(lane),
                    ..Pending::decode(state)?
                };
                self.backlog.put(sequence, lane, &pending, state, true)
            }
        }
    }

    pub fn restored(&mut self) -> Result<(), Error> {
        for (name, count) in self.backlog.restored()? {
            let queue = self.queue(&name.into());
            queue.add(count);
            queue.next_due = 0;
        }
        Ok(())
    }

    fn queue(&mut self, name: &LaneName) -> &mut Queue {
        self.queues.entry(name.clone()).or_insert_with(|| {
            let lane = self.shared.router.lock().lane(name);
            Queue::new(lane, metrics::pending(endpoint_of(name)))
        })
    }

    pub fn next_sequence(&mut self) -> i64 {
        self.sequence += 1;
        self.sequence
    }

    pub fn counts(&self) -> impl Iterator<Item = (&LaneName, u64)> {
        (self.queues.iter()).map(|(name, queue)| (name, queue.count() as u64))
    }

    pub fn has_claims(&self) -> bool {
        !self.claims.is_empty()
    }

    pub fn is_sending(&self) -> bool {
        !self.leases.is_empty()
    }

    /// Whether something that is stored must go before this new delivery.
    pub fn goes_first(&self, lane: &str, new: &Pending) -> Result<bool, Error> {
        let Some(queue) = self.queues.get(lane) else {
            return Ok(false);
        };
        Ok(queue.next_due <= new.due
            || self.backlog.first_of(lane, new.ordered_entity())?.is_some())
    }

    /// The end of a delivery whose replay was cancelled, or whose endpoint was deleted.
    pub fn withdrawal(&self, lane: &str, pending: &Pending) -> Option<End> {
        let router = self.shared.router.lock();
        if (pending.replay.as_ref()).is_some_and(|id| router.cancelled.contains(id)) {
            return Some(End::Cancelled);
        }
        let reason = || "the endpoint was deleted".to_owned();
        (router.is_deleted(lane)).then(|| End::Failed(Failure::EndpointDeleted, reason()))
    }

    /// Takes in an attempt, and says whether that ends the delivery.
    pub fn judge(
        &mut self,
        name: &str,
        lane: Option<&Lane>,
        pending: &mut Pending,
        made: &Made,
    ) -> Option<End> {
        if let Some(alert) = &made.alert {
            self.journal.alert(pending, alert);
        }
        let (reply, now) = ((&made.attempt, made.retry_after), now().as_millisecond());
        let end = match lane {
            Some(lane) => {
                lane.with_entry(|entry| pending.after(reply, Some(entry), now, rand::random()))
            }
            None => pending.after(reply, None, now, 0.0),
        };
        end.or_else(|| self.withdrawal(name, pending))
    }

    /// Comes before the event's first [`Store::insert`].
    pub fn insert_body(&mut self, sequence: i64, body: &Body) -> Result<(), Error> {
        if body.bytes.len() as u64 > self.shared.router.lock().least_max_payload {
            let partitions = std::slice::from_ref(&self.state.partition);
            self.state.offset = self.shared.cluster.end_offsets(partitions)?[0];
        }
        self.journal
            .write_state(&Key::Body(sequence), Some(body.bytes.clone()));
        self.backlog.put_body(sequence, Some(&body.bytes))
    }

    pub fn insert(
        &mut self,
        sequence: i64,
        name: &LaneName,
        mut pending: Pending,
        attempt: Option<Attempt>,
        lease: Option<Lease>,
    ) -> Result<(), Error> {
        pending.state_floor = self.state.offset;
        if let Some(started) = lease.as_ref().and_then(|lease| lease.started.get()) {
            pending.begin(*started);
        }
        let ready = lease.is_none()
            && self
                .backlog
                .first_of(name, pending.ordered_entity())?
                .is_none();
        self.queue(name).add(1);
        self.journal.note(name, &pending, attempt);
        self.write(sequence, name, &pending, ready)?;
        if let Some(lease) = lease {
            self.leases
                .insert((sequence, name.clone()), (lease, pending));
        }
        Ok(())
    }

    fn write(
        &mut self,
        sequence: i64,
        name: &LaneName,
        pending: &Pending,
        ready: bool,
    ) -> Result<(), Error> {
        let state = pending.encode();
        self.backlog.put(sequence, name, pending, &state, ready)?;
        self.journal
            .write_state(&Key::Delivery(sequence, name), Some(state.into()));
        if ready {
            self.queue(name).note_due(pending.due);
        }
        Ok(())
    }

    pub fn take_in(
        &mut self,
        Report {
            lane: name,
            sequence,
            made,
        }: Report,
    ) -> Result<(), Error> {
        let leased = self.leases.remove(&(sequence, name.clone()));
        let (lease, mut pending) = leased.expect("each job outside the window has a lease");
        if let Some(made) = made {
            return self.conclude(sequence, &name, Some(&lease.lane), pending, *made);
        }
        // It was never sent, so it costs no attempt.
        if pending.started.take().is_some() {
            pending.attempts -= 1;
            self.journal.note(&name, &pending, None);
            return self.write(sequence, &name, &pending, true);
        }
        self.queue(&name).note_due(pending.due);
        self.backlog.set_ready(sequence, &name, true)
    }

    fn conclude(
        &mut self,
        sequence: i64,
        name: &LaneName,
        lane: Option<&Lane>,
        mut pending: Pending,
        made: Made,
    ) -> Result<(), Error> {
        match self.judge(name, lane, &mut pending, &made) {
            Some(end) => self.end(sequence, name, &pending, end, Some(made.attempt)),
            None => {
                self.journal.note(name, &pending, Some(made.attempt));
                self.write(sequence, name, &pending, true)
            }
        }
    }

    fn end(
        &mut self,
        sequence: i64,
        name: &LaneName,
        pending: &Pending,
        end: End,
        attempt: Option<Attempt>,
    ) -> Result<(), Error> {
        (self.journal).end(name, pending, end, attempt, || self.backlog.body(sequence))?;
        self.journal
            .write_state(&Key::Delivery(sequence, name), None);
        self.backlog.remove(sequence, name)?;
        if !self.backlog.is_body_needed(sequence)? {
            self.journal.write_state(&Key::Body(sequence), None);
            self.backlog.put_body(sequence, None)?;
        }
        self.queue(name).add(-1);
        if let Some(next) = self.backlog.first_of(name, pending.ordered_entity())? {
            self.backlog.set_ready(next, name, true)?;
            self.queue(name).note_due(0);
        }
        Ok(())
    }

    pub fn flush(&mut self, output: &mut Output<'_>) -> Result<(), Error> {
        self.flushed_claims.append(&mut self.claims);
        self.journal.flush(&self.shared.topics, output)
    }

    pub fn committed(&mut self) {
        self.journal.committed();
        for (reservation, job) in self.flushed_claims.drain(..) {
            reservation.0.submit(job);
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.inbox.closed.cancel();
    }
}
