//! Delivery's work on one input partition.
//!
//! A new event waits in the *window*, in memory, for its first attempts. Events leave the window
//! in order, each settled or else written to the *store*, and the offset follows them. So whatever
//! is committed lies before the offset, and an event that is read again has left no trace.

use std::{collections::BTreeMap, sync::Arc, thread, time::Duration};

use bytes::Bytes;
use hook_kafka::{
    Error, Message, Partition,
    stage::{Output, Phase, Task, Wish},
};
use relay_core::{
    envelope::{NotAnEnvelope, StoredEnvelope},
    keys::EventId,
    record::Record,
    trace::{MAX_TRACEPARENT, TRACEPARENT},
};
use tokio::time::Instant;

use crate::{
    attempt::Body,
    deliver::Shared,
    filter::{self, Verdict},
    journal::Topic,
    lane::{Inbox, endpoint_of},
    link::Place,
    now,
    pending::{End, Pending},
    records::{EndpointHealth, Failure, Health, OWN_SOURCE, VERSION, to_json},
    replay,
};

mod store;
mod window;

use store::Store;
use window::{Addressee, Window};

/// How often a task looks for deliveries that have expired, and reports its health.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const MAX_JOURNAL_BYTES: usize = 4 << 20;
const MAX_EVENT_ID: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Input {
    Events,
    Replays,
    Alerts,
}

pub struct DeliverTask {
    shared: Arc<Shared>,
    input: Input,
    partition: Partition,
    window: Window,
    store: Store,
    swept: Option<Instant>,
    health: Option<BTreeMap<String, EndpointHealth>>,
}

impl DeliverTask {
    pub(crate) fn new(shared: Arc<Shared>, partition: &Partition, state: &Partition) -> Self {
        let inbox = Arc::new(Inbox {
            reports: Default::default(),
            thread: thread::current(),
            closed: Default::default(),
        });
        Self {
            input: match &partition.topic {
                topic if *topic == shared.topics.replay_queue.name => Input::Replays,
                topic if *topic == shared.topics.alerts.name => Input::Alerts,
                _ => Input::Events,
            },
            partition: partition.clone(),
            window: Window::new(shared.load.clone()),
            store: Store::new(shared.clone(), inbox, partition, state),
            swept: None,
            health: None,
            shared,
        }
    }

    /// The endpoints whose globs match, each with what its filter says.
    fn subscribers(&self, event: &StoredEnvelope<'_>, envelope: &[u8]) -> Vec<Addressee> {
        let is_alert = self.input == Input::Alerts;
        let routes = (self.shared.router.lock()).routes(&event.source, &event.event_type, is_alert);
        let routes = || {
            routes
                .iter()
                .filter(|route| route.first_seen <= event.timestamp)
        };
        let filters: Vec<_> = routes()
            .filter_map(|route| route.endpoint.filter.as_deref())
            .collect();
        let started = Instant::now();
        let mut verdicts = match filters[..] {
            [] => Vec::new(),
            _ => filter::evaluate(&filters, &String::from_utf8_lossy(envelope)),
        }
        .into_iter();
        self.shared.load.note_filtering(started.elapsed());
        routes()
            .map(|route| Addressee {
                name: route.lane.name.clone(),
                lane: Some(route.lane.clone()),
                ordered: route.endpoint.options().ordered,
                end: match route.endpoint.filter.as_ref().and_then(|_| verdicts.next()) {
                    None | Some(Verdict::Match) => None,
                    Some(Verdict::NoMatch) => Some(End::Filtered(None)),
                    Some(Verdict::Missing(field)) => Some(End::Filtered(Some(field))),
                    Some(Verdict::Error(reason)) => Some(End::Failed(Failure::FilterError, reason)),
                },
            })
            .collect()
    }

    fn admit(&mut self, message: &Message<'_>) -> Result<Result<(), NotAnEnvelope>, Error> {
        let header = |name| str::from_utf8(message.header(name)?).ok();
        let replay = header(replay::HEADER);
        // A replay into core is for Kafka consumers, and names no endpoint.
        if self.input == Input::Events && message.header(replay::HEADER).is_some() {
            return Ok(Ok(()));
        }
        let envelope = message.value().unwrap_or_default();
        let event = match StoredEnvelope::parse(envelope) {
            // It becomes a header.
            Ok(event)
                if event.id.len() > MAX_EVENT_ID
                    || !event.id.bytes().all(|b| b.is_ascii_graphic()) =>
            {
                return Ok(Err(NotAnEnvelope::Field("id")));
            }
            Ok(event) => event,
            Err(reason) => return Ok(Err(reason)),
        };
        let template = Pending {
            event_id: event.id.to_string(),
            replay: replay.map(str::to_owned),
            is_alert: self.input != Input::Events && event.source == OWN_SOURCE,
            entity: event.cooldown_key.as_deref().map(|key| {
                i64::from_be_bytes(
                    *EventId::of(key)
                        .0
                        .first_chunk()
                        .expect("an id has 16 bytes"),
                )
            }),
            created: now().as_millisecond(),
            due: now().as_millisecond(),
            input_offset: message.offset(),
            traceparent: header(TRACEPARENT)
                .filter(|parent| parent.len() <= MAX_TRACEPARENT)
                .map(str::to_owned),
            ..Pending::default()
        };
        let addressees = match (self.input, header(replay::LANE_HEADER)) {
            (Input::Replays, None) => return Ok(Err(NotAnEnvelope::Field(replay::LANE_HEADER))),
            (Input::Replays, Some(name)) => {
                let lane = self.shared.router.lock().lane(name);
                let is_ordered = |entry: &crate::Entry| entry.endpoint.options().ordered;
                vec![Addressee {
                    name: name.into(),
                    ordered: lane
                        .as_ref()
                        .is_some_and(|lane| lane.with_entry(is_ordered)),
                    end: self.store.withdrawal(name, &template),
                    lane,
                }]
            }
            _ => self.subscribers(&event, envelope),
        };
        if !addressees.is_empty() {
            let place = Place {
                partition: self.partition.clone(),
                offset: message.offset(),
                exact: true,
            };
            let body = Body::new(&template, Bytes::copy_from_slice(envelope), vec![place]);
            self.window
                .admit(body, &template, addressees, &mut self.store)?;
        }
        Ok(Ok(()))
    }

    fn report_health(&mut self) {
        let mut endpoints = BTreeMap::<String, EndpointHealth>::new();
        for (lane, count) in self.store.counts() {
            endpoints
                .entry(endpoint_of(lane).to_owned())
                .or_default()
                .pending += count;
        }
        for (name, lane) in &self.shared.router.lock().lanes {
            let breaker = lane.breaker();
            if breaker != Default::default() {
                endpoints.entry(name.to_string()).or_default().breaker = breaker;
            }
        }
        if self.health.as_ref() != Some(&endpoints) {
            let health = Health {
                version: VERSION,
                timestamp: now(),
                partition: self.partition.clone(),
                endpoints,
            };
            let record = Record::new(self.partition.to_string(), to_json(&health));
            self.store.journal.send(Topic::Health, record);
            self.health = Some(health.endpoints);
        }
    }
}

impl Task for DeliverTask {
    fn restore(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Error> {
        self.store.restore(key, value)
    }

    fn restored(&mut self) -> Result<(), Error> {
        self.store.restored()
    }

    fn process(&mut self, message: &Message<'_>, _: &mut Output<'_>) -> Result<(), Error> {
        if let Err(reason) = self.admit(message)? {
            tracing::warn!(
                topic = message.topic(),
                offset = message.offset(),
                "a record that is no envelope becomes a dead letter: {reason}"
            );
            let letter =
                message.to_dead_letter(&reason, self.shared.cluster.settings().max_record_size);
            self.window
                .admit_dead_letter(message.offset(), letter, &mut self.store);
        }
        Ok(())
    }

    fn work(&mut self, phase: Phase) -> Result<Wish, Error> {
        let sweep =
            phase != Phase::Running || self.swept.is_none_or(|at| at.elapsed() >= SWEEP_INTERVAL);
        let reports = std::mem::take(&mut *self.store.inbox.reports.lock());
        for report in reports {
            if let Some(report) = self.window.take_in(report) {
                self.store.take_in(report)?;
            }
        }
        let moved = self.window.drain(phase, &mut self.store)?;
        let has_more = self.store.work(phase, sweep)?;
        if sweep {
            self.swept = Some(Instant::now());
            self.report_health();
        }
        Ok(Wish {
            commit: moved || self.store.journal.bytes > 0,
            commit_now: self.store.has_claims(),
            is_full: self.store.journal.bytes >= MAX_JOURNAL_BYTES,
            busy: self.store.is_sending(),
            wake_in: if has_more {
                Some(Duration::ZERO)
            } else {
                self.window.wake_in()
            },
        })
    }

    fn first_unfinished(&self) -> Option<i64> {
        self.window.first_offset()
    }

    fn flush(&mut self, output: &mut Output<'_>) -> Result<(), Error> {
        self.store.flush(output)
    }

    fn committed(&mut self) {
        self.store.committed();
    }
}
