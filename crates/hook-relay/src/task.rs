//! The relay's work on one input partition: dedup first, then cooldown.

use std::{sync::Arc, time::Duration};

use hook_kafka::{
    Error, Message,
    stage::{Output, Task},
};
use jiff::Timestamp;
use relay_core::{
    envelope::{NotAnEnvelope, StoredEnvelope},
    keys::EventId,
    outcome::{self, Outcome, Verdict},
    record::Header,
};

use crate::{
    Shared,
    cooldown::{self, Cooldown, Effect, Held},
    dedup::Dedup,
    metrics::Tally,
};

/// The state topic, as one partition's dedup and cooldown see it.
pub(crate) trait StateLog {
    /// `None` deletes the key.
    fn write(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Error>;
}

impl StateLog for Output<'_> {
    fn write(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Error> {
        self.write_state(key, value)
    }
}

pub(crate) fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

fn timestamp(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX)
}

pub struct RelayTask {
    shared: Arc<Shared>,
    dedup: Dedup,
    cooldown: Cooldown,
    tally: Tally,
}

impl RelayTask {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self {
            dedup: Dedup::new(&shared.settings.scratch_dir),
            cooldown: Cooldown::default(),
            tally: Tally::default(),
            shared,
        }
    }

    fn carry_out_effects(&mut self, output: &mut Output<'_>) -> Result<(), Error> {
        for effect in std::mem::take(&mut self.cooldown.effects) {
            match effect {
                Effect::Release(Held {
                    mut record,
                    replaced,
                    ..
                }) => {
                    record
                        .headers
                        .push(Header::new("hook_coalesced", replaced.to_string()));
                    output.send(&self.shared.settings.output_topic, &record)?;
                    self.tally.relayed += 1;
                }
                Effect::Coalesce { event, replaced_by } => {
                    self.leave_out(
                        event.id,
                        event.source,
                        event.time,
                        Some(replaced_by),
                        output,
                    )?;
                    self.tally.coalesced += 1;
                }
            }
        }
        Ok(())
    }

    fn leave_out(
        &self,
        id: String,
        source: String,
        time: i64,
        replaced_by: Option<String>,
        output: &mut Output<'_>,
    ) -> Result<(), Error> {
        let outcome = Outcome {
            version: outcome::VERSION,
            id,
            source,
            outcome: if replaced_by.is_some() {
                Verdict::Coalesced
            } else {
                Verdict::Duplicate
            },
            replaced_by,
            timestamp: timestamp(time),
            output: self.shared.settings.output_topic.clone(),
        };
        output.send(&self.shared.outcomes_topic, &outcome.to_record())
    }

    fn dead_letter(
        &mut self,
        message: &Message<'_>,
        reason: &NotAnEnvelope,
        output: &mut Output<'_>,
    ) -> Result<(), Error> {
        if self.tally.dead_lettered == 0 {
            tracing::warn!(
                topic = message.topic(),
                partition = message.partition(),
                offset = message.offset(),
                "a record that is no envelope goes to {}: {reason}",
                self.shared.dlq_topic
            );
        }
        self.tally.dead_lettered += 1;
        let letter = message.to_dead_letter(reason, self.shared.kafka.max_record_size);
        output.send(&self.shared.dlq_topic, &letter)
    }
}

impl Task for RelayTask {
    fn restore(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Error> {
        match key.first() {
            Some(&cooldown::WINDOW) => self.cooldown.restore(key, value),
            _ => self.dedup.restore(key, value),
        }
    }

    fn restored(&mut self) -> Result<(), Error> {
        self.dedup.restored()
    }

    fn process(&mut self, message: &Message<'_>, output: &mut Output<'_>) -> Result<(), Error> {
        let envelope = match StoredEnvelope::parse(message.value().unwrap_or_default()) {
            Ok(envelope) => envelope,
            Err(reason) => return self.dead_letter(message, &reason, output),
        };
        let settings = &self.shared.settings;
        let policy = *settings
            .policies
            .get(&*envelope.source)
            .unwrap_or(&settings.default_policy);
        let time = envelope.timestamp.as_millisecond();
        if !self
            .dedup
            .is_first(EventId::of(&envelope.dedup_key), time, policy.dedup_window)?
        {
            self.tally.duplicate += 1;
            if let Some(entity) = &envelope.cooldown_key {
                self.cooldown.note_copy(entity, &envelope.id, time);
            }
            return self.leave_out(
                envelope.id.into(),
                envelope.source.into(),
                time,
                None,
                output,
            );
        }

        self.cooldown.advance(time);
        let passes = envelope.cooldown_key.as_deref().is_none_or(|entity| {
            let event = cooldown::Event {
                entity,
                event_type: &envelope.event_type,
                time,
                cooldown: policy.cooldown.map(millis),
            };
            self.cooldown.offer(&event, || Held {
                id: envelope.id.to_string(),
                source: envelope.source.to_string(),
                time,
                replaced: 0,
                record: message.to_record(),
            })
        });
        self.carry_out_effects(output)?;
        if passes {
            self.tally.relayed += 1;
            output.forward(&self.shared.settings.output_topic, message)?;
        }
        Ok(())
    }

    fn next_due(&self) -> Option<Timestamp> {
        self.cooldown.next_end().map(timestamp)
    }

    fn advance(&mut self, now: Timestamp, output: &mut Output<'_>) -> Result<(), Error> {
        self.cooldown.advance(now.as_millisecond());
        self.carry_out_effects(output)
    }

    fn flush(&mut self, output: &mut Output<'_>) -> Result<(), Error> {
        self.dedup
            .flush(Timestamp::now().as_millisecond(), output)?;
        self.cooldown.flush(output)
    }

    fn committed(&mut self) {
        self.shared.metrics.add(std::mem::take(&mut self.tally));
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::collections::HashSet;

    use super::*;

    /// A state topic in memory.
    #[derive(Default)]
    pub struct Log(pub Vec<(Vec<u8>, Option<Vec<u8>>)>);

    impl StateLog for Log {
        fn write(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Error> {
            self.0.push((key.to_vec(), value.map(<[u8]>::to_vec)));
            Ok(())
        }
    }

    impl Log {
        /// Keeps the last record of each key, unless it is a tombstone.
        pub fn compact(&mut self) {
            let mut later = HashSet::new();
            self.0.reverse();
            self.0
                .retain(|(key, value)| later.insert(key.clone()) && value.is_some());
            self.0.reverse();
        }
    }
}
