//! Hands the stored deliveries that are due to their lanes, or ends them unsent.

use std::sync::Arc;

use hook_kafka::{Error, stage::Phase};

use super::{Lease, Queue, Store};
use crate::{
    attempt::{Body, begin},
    backlog::Front,
    from_millis,
    lane::{Job, Lane, LaneName, Made, Report},
    link::Place,
    now,
    pending::{End, Pending},
    records::Failure,
};

/// A lane gives the loop back after this much, so that new events need not wait for a backlog.
const MAX_TURN_ROWS: usize = 512;
const MAX_TURN_BYTES: usize = 4 << 20;

impl Store {
    /// Starts what is due. Returns whether there is more to do at once.
    pub fn work(&mut self, phase: Phase, sweep: bool) -> Result<bool, Error> {
        self.queues.retain(|_, queue| queue.count() > 0);
        let changed = self.follow_router()?;
        if sweep || changed {
            self.review_leases(phase)?;
        }
        let now = now().as_millisecond();
        let wants_turn = |(name, queue): (&LaneName, &mut Queue)| {
            let look = std::mem::take(&mut queue.was_cut_short) || sweep || changed;
            let has_room = || {
                (queue.lane.as_ref())
                    .is_some_and(|lane| lane.has_room(false) || lane.has_room(true))
            };
            (phase == Phase::Running && queue.next_due <= now && (look || has_room()))
                .then(|| name.clone())
        };
        let mut has_more = false;
        for name in Vec::from_iter(self.queues.iter_mut().filter_map(wants_turn)) {
            let was_cut_short = self.take_turn(&name, now)?;
            self.queue(&name).was_cut_short = was_cut_short;
            has_more |= was_cut_short;
        }
        Ok(has_more)
    }

    /// Returns whether the catalog has changed.
    fn follow_router(&mut self) -> Result<bool, Error> {
        let mut router = self.shared.router.lock();
        if std::mem::replace(&mut self.revision, router.revision) == router.revision {
            return Ok(false);
        }
        let has_replays = self.input.topic == self.shared.topics.replay_queue.name;
        if has_replays && !self.queues.is_empty() && !router.cancelled.is_empty() {
            self.backlog.hurry_replays(&router.cancelled)?;
        }
        for (name, queue) in &mut self.queues {
            queue.lane = router.lane(name);
            queue.next_due = 0;
            if router.is_deleted(name) {
                self.backlog.hurry_lane(name)?;
            }
        }
        Ok(true)
    }

    /// Takes back the queued jobs that are no longer wanted, and stores first attempts as begun.
    fn review_leases(&mut self, phase: Phase) -> Result<(), Error> {
        let (mut recalled, mut begun) = (Vec::new(), Vec::new());
        for (key, (lease, pending)) in &self.leases {
            let is_unwanted = phase != Phase::Running || self.withdrawal(&key.1, pending).is_some();
            if is_unwanted && lease.lane.recall(&lease.started) {
                recalled.push(key.clone());
            } else if let (Some(started), None) = (lease.started.get(), pending.started) {
                begun.push((key.clone(), *started));
            }
        }
        for (sequence, lane) in recalled {
            self.take_in(Report {
                lane,
                sequence,
                made: None,
            })?;
        }
        for (key, started) in begun {
            let (lease, mut pending) = self.leases.remove(&key).expect("just seen");
            pending.begin(started);
            self.journal.note(&key.1, &pending, None);
            self.write(key.0, &key.1, &pending, false)?;
            self.leases.insert(key, (lease, pending));
        }
        Ok(())
    }

    /// Ends or starts the lane's due deliveries, earliest first. Returns whether it was cut short.
    fn take_turn(&mut self, name: &LaneName, now: i64) -> Result<bool, Error> {
        let (lane, journaled) = (self.queue(name).lane.clone(), self.journal.bytes);
        self.queue(name).ticket = None;
        for _ in 0..MAX_TURN_ROWS {
            if self.journal.bytes - journaled > MAX_TURN_BYTES {
                break;
            }
            let front = self.backlog.front(name)?;
            self.queue(name).next_due = front.as_ref().map_or(i64::MAX, |front| front.due);
            let Some(Front {
                sequence, pending, ..
            }) = front.filter(|front| front.due <= now)
            else {
                return Ok(false);
            };
            let expiry = match &lane {
                Some(lane) => lane.with_entry(|entry| pending.expiry(Some(entry))),
                None => pending.expiry(None),
            };
            if let Some(started) = pending.started {
                let made = Made {
                    attempt: begin(pending.attempts, from_millis(started)),
                    retry_after: None,
                    alert: None,
                };
                self.conclude(sequence, name, lane.as_deref(), pending, made)?;
            } else if let Some(end) = self.withdrawal(name, &pending) {
                self.end(sequence, name, &pending, end, None)?;
            } else if now > expiry {
                let reason = match lane {
                    Some(_) => "it waited for longer than max_age",
                    None => "the endpoint is no longer in the settings",
                };
                self.end(
                    sequence,
                    name,
                    &pending,
                    End::Failed(Failure::Expired, reason.to_owned()),
                    None,
                )?;
            } else if let Some(lane) = &lane {
                if !self.offer(lane, (sequence, pending), now)? {
                    return Ok(false);
                }
            } else {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Starts an untried probe, a due retry or else the front. Returns whether the lane had room.
    fn offer(&mut self, lane: &Arc<Lane>, front: (i64, Pending), now: i64) -> Result<bool, Error> {
        let is_probe = lane.wants_untried();
        let preferred = match (is_probe, front.1.attempts) {
            (true, _) => self.backlog.newest_untried(&lane.name)?,
            (false, 0) => self.backlog.first_retry(&lane.name)?,
            (false, _) => None,
        };
        // One that must end unsent does so when it is the front.
        let preferred = preferred.filter(|Front { due, pending, .. }| {
            *due <= now
                && pending.started.is_none()
                && now <= lane.with_entry(|entry| pending.expiry(Some(entry)))
                && self.withdrawal(&lane.name, pending).is_none()
        });
        let fallback = (!is_probe || preferred.is_none()).then_some(front);
        let preferred = preferred.map(|it| (it.sequence, it.pending));
        self.queue(&lane.name).ticket = None;
        for (sequence, pending) in preferred.into_iter().chain(fallback) {
            let is_retry = pending.attempts > 0;
            if lane.has_room(is_retry) {
                return self.lease(sequence, lane, pending).map(|()| true);
            } else if let Some(ticket) = lane.wait(is_retry) {
                self.queue(&lane.name).ticket = Some(ticket);
            }
        }
        Ok(false)
    }

    fn lease(
        &mut self,
        sequence: i64,
        lane: &Arc<Lane>,
        mut pending: Pending,
    ) -> Result<(), Error> {
        let places = vec![
            Place {
                partition: self.input.clone(),
                offset: pending.input_offset,
                exact: true,
            },
            Place {
                offset: pending.state_floor,
                ..self.state.clone()
            },
        ];
        let body = Body::new(&pending, self.backlog.body(sequence)?, places);
        let lease = Lease::new(lane, Arc::default());
        let job = Job {
            inbox: self.inbox.clone(),
            sequence,
            number: pending.attempts + 1,
            _charge: Some(lane.charge(&body)),
            body: Arc::new(body),
            started: lease.started.clone(),
            wake: true,
        };
        if pending.attempts == 0 {
            self.backlog.set_ready(sequence, &lane.name, false)?;
            lane.submit(job);
        } else {
            pending.begin(now());
            self.journal.note(&lane.name, &pending, None);
            self.write(sequence, &lane.name, &pending, false)?;
            self.claims.push((lane.reserve(&job), job));
        }
        (self.leases).insert((sequence, lane.name.clone()), (lease, pending));
        Ok(())
    }
}
