//! New events, in order, while their first attempts run from memory.

use std::{
    collections::{HashMap, VecDeque, hash_map},
    sync::{Arc, OnceLock},
    time::Duration,
};

use hook_kafka::{Error, stage::Phase};
use jiff::Timestamp;
use relay_core::record::Record;
use tokio::time::Instant;

use super::store::{Lease, Store};
use crate::{
    attempt::Body,
    deliver::{Load, Share},
    journal::Topic,
    lane::{Job, Lane, LaneName, Made, Report},
    pending::{End, Pending},
    records::{Failure, Outcome},
};

/// An event that has not settled by then is stored.
const HOLD: Duration = Duration::from_secs(1);
const HOLD_WHEN_TIGHT: Duration = Duration::from_millis(100);
/// First attempts do not wake the loop one by one; it collects them this often.
const TICK: Duration = Duration::from_millis(25);
const TICK_WHEN_FULL: Duration = Duration::from_millis(4);

pub(super) struct Addressee {
    pub name: LaneName,
    /// `None` if this process knows no such endpoint.
    pub lane: Option<Arc<Lane>>,
    pub ordered: bool,
    /// It is not to be sent at all.
    pub end: Option<End>,
}

enum Stand {
    Queued(Arc<OnceLock<Timestamp>>),
    /// For the store.
    Waiting,
    Made(Box<Made>),
    Ended(End),
}

struct Delivery {
    name: LaneName,
    lane: Option<Arc<Lane>>,
    pending: Pending,
    stand: Stand,
}

impl Delivery {
    fn needs_body(&self) -> bool {
        match &self.stand {
            Stand::Made(made) => made.attempt.outcome != Outcome::Success,
            Stand::Ended(end) => matches!(
                end,
                End::Failed(Failure::FilterError | Failure::EndpointDeleted, _)
            ),
            Stand::Queued(_) | Stand::Waiting => true,
        }
    }
}

struct Event {
    sequence: i64,
    offset: i64,
    arrived: Instant,
    /// Dropped once no delivery needs it, so that a slow event at the front costs little.
    body: Option<(Arc<Body>, Share)>,
    deliveries: Vec<Delivery>,
    /// In place of the rest, for a record that is no envelope.
    dead_letter: Option<(Record, Share)>,
}

pub(super) struct Window {
    /// Their sequences have no gaps.
    events: VecDeque<Event>,
    /// How many deliveries of each ordered entity are here and have not succeeded.
    entities: HashMap<(LaneName, i64), usize>,
    load: Arc<Load>,
}

impl Window {
    pub fn new(load: Arc<Load>) -> Self {
        Self {
            events: VecDeque::new(),
            entities: HashMap::new(),
            load,
        }
    }

    pub fn first_offset(&self) -> Option<i64> {
        self.events.front().map(|event| event.offset)
    }

    pub fn wake_in(&self) -> Option<Duration> {
        let tick = if self.load.is_half_full() {
            TICK_WHEN_FULL
        } else {
            TICK
        };
        self.events.front().map(|_| tick)
    }

    pub fn admit(
        &mut self,
        body: Body,
        template: &Pending,
        addressees: Vec<Addressee>,
        store: &mut Store,
    ) -> Result<(), Error> {
        let (sequence, body) = (store.next_sequence(), Arc::new(body));
        let mut deliveries = Vec::with_capacity(addressees.len());
        for Addressee {
            name,
            lane,
            ordered,
            end,
        } in addressees
        {
            let pending = Pending {
                ordered: ordered && end.is_none(),
                ..template.clone()
            };
            let is_first = pending.ordered_entity().is_none_or(|entity| {
                let count = self.entities.entry((name.clone(), entity)).or_default();
                *count += 1;
                *count == 1
            });
            let stand = match (end, &lane) {
                (Some(end), _) => Stand::Ended(end),
                (None, Some(lane))
                    if is_first && lane.takes_fresh() && !store.goes_first(&name, &pending)? =>
                {
                    let started = Arc::default();
                    lane.submit(Job {
                        inbox: store.inbox.clone(),
                        sequence,
                        number: 1,
                        body: body.clone(),
                        started: Arc::clone(&started),
                        wake: pending.ordered_entity().is_some(),
                        _charge: None,
                    });
                    Stand::Queued(started)
                }
                (None, _) => Stand::Waiting,
            };
            deliveries.push(Delivery {
                name,
                lane,
                pending,
                stand,
            });
        }
        let share = self.load.add(deliveries.len(), body.bytes.len());
        self.events.push_back(Event {
            sequence,
            offset: template.input_offset,
            arrived: Instant::now(),
            body: deliveries
                .iter()
                .any(Delivery::needs_body)
                .then_some((body, share)),
            deliveries,
            dead_letter: None,
        });
        Ok(())
    }

    pub fn admit_dead_letter(&mut self, offset: i64, letter: Record, store: &mut Store) {
        let share = self.load.add(1, letter.size());
        self.events.push_back(Event {
            sequence: store.next_sequence(),
            offset,
            arrived: Instant::now(),
            body: None,
            deliveries: Vec::new(),
            dead_letter: Some((letter, share)),
        });
    }

    /// Gives the report back if its event has left for the store.
    pub fn take_in(&mut self, report: Report) -> Option<Report> {
        let front = self.events.front().map(|front| front.sequence);
        let Some(position) = front.and_then(|front| usize::try_from(report.sequence - front).ok())
        else {
            return Some(report);
        };
        let event = &mut self.events[position];
        let delivery = event.deliveries.iter_mut().find(|d| d.name == report.lane);
        let delivery = delivery.expect("each job is of a delivery");
        delivery.stand = report.made.map_or(Stand::Waiting, Stand::Made);
        if !delivery.needs_body() {
            release(
                &mut self.entities,
                &delivery.name,
                delivery.pending.ordered_entity(),
            );
            delivery.pending.ordered = false;
            if !event.deliveries.iter().any(Delivery::needs_body) {
                event.body = None;
            }
        }
        None
    }

    /// Lets go of the events at the front that are settled or too old. Returns whether any were.
    pub fn drain(&mut self, phase: Phase, store: &mut Store) -> Result<bool, Error> {
        let (before, now) = (self.events.len(), Instant::now());
        while let Some(front) = self.events.front() {
            let hold = match phase {
                Phase::Running if self.load.is_memory_tight() => HOLD_WHEN_TIGHT,
                Phase::Running => HOLD,
                Phase::Stopping | Phase::Last => Duration::ZERO,
            };
            let is_queued = |delivery: &Delivery| matches!(delivery.stand, Stand::Queued(_));
            if now < front.arrived + hold && front.deliveries.iter().any(is_queued) {
                break;
            }
            let event = self.events.pop_front().expect("just seen");
            self.hand_over(event, store)?;
        }
        Ok(self.events.len() < before)
    }

    fn hand_over(&mut self, event: Event, store: &mut Store) -> Result<(), Error> {
        if let Some((letter, _)) = event.dead_letter {
            store.journal.send(Topic::Dlq, letter);
        }
        let body = event.body.as_ref().map(|(body, _)| body);
        let envelope = || Ok(body.expect("kept while it is needed").bytes.clone());
        let mut is_stored = false;
        for Delivery {
            name,
            lane,
            mut pending,
            stand,
        } in event.deliveries
        {
            release(&mut self.entities, &name, pending.ordered_entity());
            let (mut end, mut attempt, mut lease) = (None, None, None);
            match (stand, &lane) {
                (Stand::Ended(how), _) => end = Some(how),
                (Stand::Made(made), _) => {
                    end = store.judge(&name, lane.as_deref(), &mut pending, &made);
                    attempt = Some(made.attempt);
                }
                (Stand::Queued(started), Some(lane)) if !lane.recall(&started) => {
                    lease = Some(Lease::new(lane, started));
                }
                (Stand::Queued(_) | Stand::Waiting, _) => {}
            }
            if let Some(end) = end {
                store.journal.end(&name, &pending, end, attempt, envelope)?;
                continue;
            }
            if !std::mem::replace(&mut is_stored, true) {
                store.insert_body(event.sequence, body.expect("kept while it is needed"))?;
            }
            store.insert(event.sequence, &name, pending, attempt, lease)?;
        }
        Ok(())
    }
}

fn release(entities: &mut HashMap<(LaneName, i64), usize>, lane: &LaneName, entity: Option<i64>) {
    if let Some(hash_map::Entry::Occupied(mut count)) =
        entity.map(|e| entities.entry((lane.clone(), e)))
    {
        *count.get_mut() -= 1;
        if *count.get() == 0 {
            count.remove();
        }
    }
}
