//! The latest records of a topic, and then its new ones.

use std::{
    collections::BTreeMap,
    ops::ControlFlow,
    time::{Duration, Instant},
};

use hook_kafka::{Cluster, Error, Message, Partition, Reader, Start};
use jiff::Timestamp;
use relay_core::envelope::StoredEnvelope;

use super::letters::header_of;
use crate::model::{StreamQuery, Streamed};

/// Of the latest records, through the API. They are held in memory, to be put in order.
pub const MAX_LAST: u32 = 100;
/// How far back a filter looks in each partition for the latest events that pass it.
const FILTERED_LOOKBACK: i64 = 2000;
/// A beat this often shows both ends of a stream that the other is there.
const HEARTBEAT: Duration = Duration::from_secs(2);

pub struct Tail {
    reader: Reader,
    /// Where the partitions that have a past to give ended at the start.
    ends: Vec<(Partition, i64)>,
    query: StreamQuery,
}

impl Tail {
    pub fn open(cluster: &Cluster, topic: &str, query: StreamQuery) -> Result<Self, Error> {
        // Each event may be followed by a transaction's marker, which takes an offset too.
        let lookback = match 2 * i64::from(query.last.unwrap_or(0)) {
            _ if query.from_beginning == Some(true) => i64::MAX,
            offsets if offsets > 0 && query.source.is_some() => offsets.max(FILTERED_LOOKBACK),
            offsets => offsets,
        };
        let partitions = cluster.partitions_of(topic)?;
        let bounds = cluster
            .start_offsets(&partitions)?
            .into_iter()
            .zip(cluster.end_offsets(&partitions)?);
        let (mut starts, mut ends) = (Vec::new(), Vec::new());
        for (partition, (start, end)) in partitions.iter().zip(bounds) {
            let start = start.max(end - lookback);
            starts.push((partition, Start::At(start)));
            ends.extend((start < end).then(|| (partition.clone(), end)));
        }
        Ok(Self {
            reader: Reader::open(cluster, starts)?,
            ends,
            query,
        })
    }

    /// `give` gets `None` as a beat: first once the past is given, and then whenever it is quiet.
    pub fn run(
        &self,
        stopped: impl Fn() -> bool,
        mut give: impl FnMut(Option<Streamed>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let mut give = |line| give(line).continue_value().ok_or(Error::Stopped);
        let given = self.give_past(&stopped, &mut give).and_then(|()| {
            give(None)?;
            let mut written = Instant::now();
            while self.query.follow != Some(false) && !stopped() {
                let message = self
                    .reader
                    .poll(HEARTBEAT.saturating_sub(written.elapsed()))?;
                let line = message.and_then(|message| self.line_of(&message));
                if line.is_some() || written.elapsed() >= HEARTBEAT {
                    give(line.map(|(_, line)| line))?;
                    written = Instant::now();
                }
            }
            Ok(())
        });
        match given {
            Err(Error::Stopped) => Ok(()),
            ended => ended,
        }
    }

    fn give_past(
        &self,
        stopped: impl Fn() -> bool,
        mut give: impl FnMut(Option<Streamed>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (mut latest, count) = (BTreeMap::new(), self.query.last.unwrap_or(0) as usize);
        let unread = self.ends.iter().map(|(partition, end)| (partition, *end));
        self.reader
            .read_until(unread.collect(), stopped, |message| {
                match self.line_of(message) {
                    Some((_, line)) if self.query.from_beginning == Some(true) => give(Some(line))?,
                    Some((time, line)) => {
                        drop(latest.insert((time, message.partition(), message.offset()), line))
                    }
                    None => {}
                }
                if latest.len() > count {
                    latest.pop_first();
                }
                Ok(())
            })?;
        latest.into_values().map(Some).try_for_each(give)
    }

    fn line_of(&self, message: &Message<'_>) -> Option<(Option<Timestamp>, Streamed)> {
        let (value, dead_letter) = (message.value().unwrap_or_default(), header_of(message));
        let event = StoredEnvelope::parse(value)
            .ok()
            .filter(|_| dead_letter.is_none());
        let is_wanted = match (&event, &self.query.source) {
            (Some(event), source) => source
                .as_ref()
                .is_none_or(|name| name.eq_ignore_ascii_case(&event.source)),
            (None, source) => source.is_none() && self.query.topic.is_some(),
        };
        let time = (event.map(|event| event.timestamp))
            .or(dead_letter.as_ref().map(|letter| letter.timestamp));
        is_wanted.then(|| {
            let envelope = String::from_utf8_lossy(value).into_owned();
            (
                time,
                Streamed {
                    envelope,
                    dead_letter,
                },
            )
        })
    }
}
