//! What a task will write with its next commit.

use std::collections::HashMap;

use bytes::Bytes;
use hook_kafka::{Error, stage::Output};
use relay_core::{
    dead_letter::{DeadLetter, Kind},
    envelope::StoredEnvelope,
    record::Record,
};

use crate::{
    Topics, from_millis,
    lane::{LaneName, endpoint_of},
    metrics::count_ended,
    now,
    pending::{End, Key, Pending},
    records::{Alert, Attempt, Delivery, Status, VERSION, to_json},
};

#[derive(Clone, Copy)]
pub(crate) enum Topic {
    Attempts,
    Dlq,
    Alerts,
    Health,
}

/// A lane, a status and a failure.
type Ending = (LaneName, &'static str, Option<&'static str>);
/// How many, and one's reason.
type Endings = HashMap<Ending, (u64, Option<String>)>;

#[derive(Default)]
pub(crate) struct Journal {
    state: Vec<(Vec<u8>, Option<Bytes>)>,
    records: Vec<(Topic, Record)>,
    pub bytes: usize,
    ended: Endings,
    /// Only committed work is counted.
    flushed: Endings,
}

impl Journal {
    pub fn write_state(&mut self, key: &Key<'_>, value: Option<Bytes>) {
        let key = key.encode();
        self.bytes += key.len() + value.as_ref().map_or(0, Bytes::len);
        self.state.push((key, value));
    }

    pub fn send(&mut self, topic: Topic, record: Record) {
        self.bytes += record.size();
        self.records.push((topic, record));
    }

    /// An alert's own delivery raises none, or a dead endpoint would feed itself.
    pub fn alert(&mut self, cause: &Pending, alert: &Alert) {
        if !cause.is_alert {
            self.send(Topic::Alerts, alert.to_record(now()));
        }
    }

    /// Records that the delivery goes on.
    pub fn note(&mut self, lane: &str, pending: &Pending, attempt: Option<Attempt>) {
        let mut delivery = describe(lane, pending, Status::Processing, attempt);
        if pending.started.is_none() {
            delivery.status = Status::Pending;
            delivery.next_due = Some(from_millis(pending.due));
        }
        self.report(delivery);
    }

    /// Records the delivery's end. Only a failure asks for the envelope.
    pub fn end(
        &mut self,
        lane: &LaneName,
        pending: &Pending,
        end: End,
        attempt: Option<Attempt>,
        envelope: impl FnOnce() -> Result<Bytes, Error>,
    ) -> Result<(), Error> {
        let (status, label, failure, reason) = match end {
            End::Completed => (Status::Completed, "completed", None, None),
            End::Cancelled => (Status::Cancelled, "cancelled", None, None),
            End::Filtered(None) => (Status::Filtered, "filtered", None, None),
            End::Filtered(Some(field)) => {
                let reason = format!("the event lacks {field}");
                (Status::Filtered, "missing_field", None, Some(reason))
            }
            End::Failed(failure, reason) => (Status::Failed, "failed", Some(failure), Some(reason)),
        };
        if let (Some(failure), Some(reason)) = (failure, &reason) {
            let (endpoint, envelope) = (endpoint_of(lane).to_owned(), envelope()?);
            let kind = Kind::FailedDelivery {
                event_id: pending.event_id.clone(),
                endpoint: endpoint.clone(),
                failure,
                attempts: pending.attempts,
                replay: pending.replay.clone(),
            };
            let event = StoredEnvelope::parse(&envelope).map_err(Error::task)?;
            let letter = DeadLetter::new(kind, reason, now());
            self.send(
                Topic::Dlq,
                letter.attach_to(event.to_record(envelope.clone())),
            );
            let alert = Alert::DeliveryFailed {
                endpoint,
                event_id: pending.event_id.clone(),
                failure,
                attempts: pending.attempts,
                reason: letter.reason,
            };
            self.alert(pending, &alert);
        }
        let key = (lane.clone(), label, failure.map(|failure| failure.as_str()));
        self.ended
            .entry(key)
            .or_insert_with(|| (0, reason.clone()))
            .0 += 1;
        self.report(Delivery {
            failure,
            reason,
            ..describe(lane, pending, status, attempt)
        });
        Ok(())
    }

    fn report(&mut self, delivery: Delivery) {
        let value = to_json(&delivery);
        self.send(Topic::Attempts, Record::new(delivery.event_id, value));
    }

    pub fn flush(&mut self, topics: &Topics, output: &mut Output<'_>) -> Result<(), Error> {
        self.bytes = 0;
        self.flushed = std::mem::take(&mut self.ended);
        for (key, value) in self.state.drain(..) {
            output.write_state(&key, value.as_deref())?;
        }
        for (topic, record) in self.records.drain(..) {
            let topic = match topic {
                Topic::Attempts => &topics.attempts,
                Topic::Dlq => &topics.dlq,
                Topic::Alerts => &topics.alerts,
                Topic::Health => &topics.health,
            };
            output.send(&topic.name, &record)?;
        }
        Ok(())
    }

    pub fn committed(&mut self) {
        for ((lane, status, failure), (count, reason)) in self.flushed.drain() {
            let endpoint = endpoint_of(&lane);
            count_ended(endpoint, status, failure, count);
            if failure.is_some() {
                tracing::warn!(
                    endpoint,
                    count,
                    failure,
                    reason,
                    "deliveries became dead letters"
                );
            }
        }
    }
}

fn describe(lane: &str, pending: &Pending, status: Status, attempt: Option<Attempt>) -> Delivery {
    Delivery {
        version: VERSION,
        event_id: pending.event_id.clone(),
        endpoint: endpoint_of(lane).to_owned(),
        replay: pending.replay.clone(),
        timestamp: now(),
        status,
        attempts: pending.attempts,
        next_due: None,
        failure: None,
        reason: None,
        attempt,
    }
}
