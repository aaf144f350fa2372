//! Collapses an entity's bursts, for one partition. Times are the envelopes', in milliseconds.
//!
//! An entity's first event goes out and opens a window. Later ones of the same type are held, each
//! replacing the last, until the window ends or an event of another type comes.

use std::collections::{BTreeSet, HashMap, HashSet};

use hook_kafka::Error;
use relay_core::record::Record;
use serde::{Deserialize, Serialize};

use crate::{UnknownState, task::StateLog};

/// The key goes on with the cooldown key.
pub(crate) const WINDOW: u8 = b'w';
const FORMAT: u8 = 1;
/// Past this, the windows that would end first end now, which only coalesces less.
const MAX_BYTES: usize = 32 << 20;
const WINDOW_OVERHEAD: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Held {
    pub id: String,
    pub source: String,
    pub time: i64,
    /// How many events it stands for, besides itself.
    pub replaced: u64,
    pub record: Record,
}

#[derive(Debug, Serialize, Deserialize)]
struct Window {
    event_type: String,
    opened: i64,
    ends: i64,
    held: Option<Held>,
}

impl Window {
    fn size(&self) -> usize {
        WINDOW_OVERHEAD + self.held.as_ref().map_or(0, |held| held.record.size())
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Release(Held),
    Coalesce { event: Held, replaced_by: String },
}

pub(crate) struct Event<'a> {
    pub entity: &'a str,
    pub event_type: &'a str,
    pub time: i64,
    /// The length of the source's windows, if it has a cooldown.
    pub cooldown: Option<i64>,
}

#[derive(Default)]
pub(crate) struct Cooldown {
    windows: HashMap<String, Window>,
    by_end: BTreeSet<(i64, String)>,
    changed: HashSet<String>,
    bytes: usize,
    /// To be carried out in this order, and before the event that caused them goes out.
    pub effects: Vec<Effect>,
}

impl Cooldown {
    /// Returns whether the event goes out now. Otherwise `hold` is called to keep it.
    pub fn offer(&mut self, event: &Event<'_>, hold: impl FnOnce() -> Held) -> bool {
        let open = self.windows.get(event.entity).filter(|window| {
            event.cooldown.is_some()
                && window.event_type == event.event_type
                && event.time < window.ends
        });
        match open {
            // It was received before the window opened, and came late.
            Some(window) if event.time < window.opened => true,
            Some(_) => {
                self.hold(event.entity, hold());
                false
            }
            None => {
                self.close(event.entity);
                if let Some(length) = event.cooldown {
                    let (event_type, opened) = (event.event_type.to_owned(), event.time);
                    self.insert(
                        event.entity,
                        Window {
                            event_type,
                            opened,
                            ends: opened.saturating_add(length),
                            held: None,
                        },
                    );
                    self.changed.insert(event.entity.to_owned());
                }
                true
            }
        }
    }

    fn hold(&mut self, entity: &str, mut newest: Held) {
        let window = self.windows.get_mut(entity).expect("the window is open");
        self.bytes -= window.size();
        if let Some(mut older) = window.held.take() {
            let replaced = older.replaced + 1;
            // Another replica's spool can bring the older of the two last.
            if newest.time < older.time {
                std::mem::swap(&mut newest, &mut older);
            }
            newest.replaced = replaced;
            self.effects.push(Effect::Coalesce {
                event: older,
                replaced_by: newest.id.clone(),
            });
        }
        window.held = Some(newest);
        self.bytes += window.size();
        self.changed.insert(entity.to_owned());
    }

    /// A retry through another replica can overtake its spooled original. If it is held, it must
    /// not pass for newer than the events that followed the original.
    pub fn note_copy(&mut self, entity: &str, id: &str, time: i64) {
        let held = self
            .windows
            .get_mut(entity)
            .and_then(|window| window.held.as_mut());
        if let Some(held) = held.filter(|held| held.id == id && time < held.time) {
            held.time = time;
            self.changed.insert(entity.to_owned());
        }
    }

    pub fn next_end(&self) -> Option<i64> {
        self.by_end.first().map(|(ends, _)| *ends)
    }

    /// Ends the windows that are over at `time`.
    pub fn advance(&mut self, time: i64) {
        while let Some((_, entity)) = self
            .by_end
            .first()
            .filter(|(ends, _)| *ends <= time || self.bytes > MAX_BYTES)
        {
            self.close(&entity.clone());
        }
    }

    fn close(&mut self, entity: &str) {
        if let Some(window) = self.remove(entity) {
            self.effects.extend(window.held.map(Effect::Release));
            self.changed.insert(entity.to_owned());
        }
    }

    fn insert(&mut self, entity: &str, window: Window) {
        self.bytes += window.size();
        self.by_end.insert((window.ends, entity.to_owned()));
        self.windows.insert(entity.to_owned(), window);
    }

    fn remove(&mut self, entity: &str) -> Option<Window> {
        let (entity, window) = self.windows.remove_entry(entity)?;
        self.bytes -= window.size();
        self.by_end.remove(&(window.ends, entity));
        Some(window)
    }

    pub fn flush(&mut self, log: &mut impl StateLog) -> Result<(), Error> {
        self.changed.drain().try_for_each(|entity| {
            let encode = |window| {
                postcard::to_extend(window, vec![FORMAT]).expect("a vector takes any bytes")
            };
            log.write(
                &[&[WINDOW], entity.as_bytes()].concat(),
                self.windows.get(&entity).map(encode).as_deref(),
            )
        })
    }

    pub fn restore(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Error> {
        let unknown = || Error::task(UnknownState);
        let entity = str::from_utf8(&key[1..]).map_err(|_| unknown())?;
        self.remove(entity);
        if let Some(value) = value {
            let encoded = value.strip_prefix(&[FORMAT]).ok_or_else(unknown)?;
            self.insert(
                entity,
                postcard::from_bytes(encoded).map_err(|_| unknown())?,
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::task::tests::Log;

    /// Feeds events as the relay's task does. An event's id is its position in the feed.
    #[derive(Default)]
    struct Run {
        cooldown: Cooldown,
        log: Log,
        fed: usize,
        out: Vec<(usize, u64)>,
        coalesced: Vec<usize>,
    }

    impl Run {
        fn feed(&mut self, entity: &str, event_type: &str, time: i64, size: usize) {
            let id = self.fed;
            self.fed += 1;
            self.cooldown.advance(time);
            let held = || Held {
                id: id.to_string(),
                source: String::new(),
                time,
                replaced: 0,
                record: Record::new("", vec![0; size]),
            };
            let passes = self.cooldown.offer(
                &Event {
                    entity,
                    event_type,
                    time,
                    cooldown: Some(10),
                },
                held,
            );
            self.settle();
            self.out.extend(passes.then_some((id, 0)));
        }

        fn settle(&mut self) {
            for effect in self.cooldown.effects.drain(..) {
                match effect {
                    Effect::Release(held) => {
                        self.out.push((held.id.parse().unwrap(), held.replaced))
                    }
                    Effect::Coalesce { event, .. } => {
                        self.coalesced.push(event.id.parse().unwrap())
                    }
                }
            }
        }

        fn crash(&mut self) {
            self.cooldown.flush(&mut self.log).unwrap();
            self.cooldown = Cooldown::default();
            self.log
                .0
                .iter()
                .for_each(|(key, value)| self.cooldown.restore(key, value.as_deref()).unwrap());
        }

        fn finish(mut self) -> Self {
            self.cooldown.advance(i64::MAX);
            self.settle();
            self
        }
    }

    fn run(events: &[(&str, i64)]) -> Vec<(usize, u64)> {
        let mut run = Run::default();
        events
            .iter()
            .for_each(|(event_type, time)| run.feed("entity", event_type, *time, 0));
        run.finish().out
    }

    #[test]
    fn a_burst_becomes_its_first_and_its_newest() {
        assert_eq!(
            run(&[("a", 0), ("a", 1), ("a", 2), ("a", 9), ("a", 10)]),
            [(0, 0), (3, 2), (4, 0)]
        );
    }

    #[test]
    fn another_type_releases_the_held_event_first() {
        assert_eq!(
            run(&[("a", 0), ("a", 1), ("b", 2), ("a", 3)]),
            [(0, 0), (1, 0), (2, 0), (3, 0)]
        );
    }

    #[test]
    fn a_late_event_never_replaces_a_newer_one() {
        assert_eq!(
            run(&[("a", 100), ("a", 105), ("a", 103), ("a", 50)]),
            [(0, 0), (3, 0), (1, 1)]
        );
    }

    #[test]
    fn a_retry_that_overtook_its_original_gives_way_to_the_next_event() {
        let mut run = Run::default();
        run.feed("entity", "a", 100, 0);
        run.feed("entity", "a", 108, 0);
        run.cooldown.note_copy("entity", "1", 101);
        run.crash();
        run.feed("entity", "a", 102, 0);
        assert_eq!(run.finish().out, [(0, 0), (2, 1)]);
    }

    #[test]
    fn held_events_go_out_early_rather_than_fill_memory() {
        let mut run = Run::default();
        for entity in 0..50 {
            (0..2).for_each(|_| run.feed(&entity.to_string(), "a", 0, 1 << 20));
        }
        assert!(run.cooldown.bytes <= MAX_BYTES + (2 << 20));
        assert_eq!(run.finish().out.len(), 100);
    }

    #[test]
    fn format_1_is_readable() {
        let mut run = Run::default();
        run.cooldown
            .restore(
                b"we",
                Some(b"\x01\x01a\x00\x14\x01\x017\x01s\x02\x03\x00\x00\x00"),
            )
            .unwrap();
        assert_eq!(run.cooldown.next_end(), Some(10));
        assert_eq!(run.finish().out, [(7, 3)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn nothing_vanishes_order_holds_and_crashes_change_nothing(
            events in prop::collection::vec(("[xy]", "[aaab]", 0..6_i64, any::<bool>()), 0..50),
        ) {
            let (mut steady, mut crashing, mut time) = (Run::default(), Run::default(), 0);
            for (entity, event_type, gap, crash) in &events {
                time += gap;
                steady.feed(entity, event_type, time, 0);
                crashing.feed(entity, event_type, time, 0);
                if *crash {
                    crashing.crash();
                }
            }
            let (steady, crashing) = (steady.finish(), crashing.finish());
            prop_assert_eq!(&steady.out, &crashing.out);

            let mut ended: Vec<_> = steady.out.iter().map(|(id, _)| *id).chain(steady.coalesced.clone()).collect();
            ended.sort();
            prop_assert_eq!(ended, Vec::from_iter(0..events.len()));
            prop_assert_eq!(steady.out.iter().map(|(_, replaced)| replaced).sum::<u64>(), steady.coalesced.len() as u64);
            for entity in ["x", "y"] {
                let out: Vec<_> = steady.out.iter().map(|(id, _)| *id).filter(|id| events[*id].0 == entity).collect();
                prop_assert!(out.is_sorted());
                prop_assert_eq!(out.last().copied(), events.iter().rposition(|event| event.0 == entity));
            }
        }
    }
}
