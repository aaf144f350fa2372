//! The thread that reads the topics into the index. After any error it starts again from the
//! positions that the index holds.

use std::{
    collections::HashMap,
    sync::atomic::Ordering::Relaxed,
    thread,
    time::{Duration, Instant},
};

use hook_deliver::Topics;
use hook_kafka::{Cluster, Group, Listing, Partition, Reader, Retention, Start, TopicSpec};
use jiff::Timestamp;
use rusqlite::params;
use tokio_util::sync::CancellationToken;

use super::{
    Index,
    batch::Place,
    expiry::expire,
    notes::{Holds, Notes},
    rows, run,
};
use crate::{Error, Settings, metrics, model::IndexState};

const IDLE_POLL: Duration = Duration::from_millis(500);
/// How long a transaction stays open: the longer, the more the last one cost.
const COMMIT_AFTER: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(1));
const COMMIT_RECORDS: usize = 150_000;
const MEASURE_INTERVAL: Duration = Duration::from_secs(2);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

pub struct Follower<'a> {
    pub index: &'a Index,
    pub cluster: &'a Cluster,
    pub settings: &'a Settings,
    pub topics: &'a Topics,
    pub stop: &'a CancellationToken,
}

struct Stream {
    id: i64,
    holds: Holds,
    next: i64,
    stored: i64,
    /// Where it ended when following began.
    goal: i64,
}

/// Following one set of partitions.
struct Session {
    notes: Notes,
    reader: Reader,
    partitions: Vec<Partition>,
    streams: Vec<Stream>,
    /// Where each topic's partitions begin in the two lists.
    firsts: HashMap<String, usize>,
    began_at: i64,
}

impl Follower<'_> {
    pub fn run(&self) {
        let (mut identity, mut last_error) = (None, String::new());
        while !self.stop.is_cancelled() {
            let Err(error) = self.follow(&mut identity) else {
                continue;
            };
            if error.is_damage() {
                self.index.damaged.store(true, Relaxed);
            }
            // The cluster's monitor reports an outage.
            if !self.cluster.is_away() && error.to_string() != last_error {
                last_error = error.to_string();
                tracing::error!("indexing starts again: {error}");
            }
            thread::sleep(IDLE_POLL);
        }
    }

    fn holds(&self, topic: &str) -> Option<Holds> {
        let (topics, names) = (self.topics, self.cluster.names());
        let own = [
            (&topics.events.name, Holds::Core),
            (&topics.dlq.name, Holds::DeadLetters),
            (&topics.attempts.name, Holds::Attempts),
            (&topics.health.name, Holds::Health),
            (&topics.replays.name, Holds::Replays),
            (&names.internal("outcomes"), Holds::Outcomes),
            (
                &self.cluster.settings().reports_topic().name,
                Holds::Reports,
            ),
        ];
        let found = own
            .iter()
            .find(|(name, _)| *name == topic)
            .map(|(_, holds)| *holds);
        found.or(names.source_of(topic).map(|_| Holds::Source))
    }

    fn followed(&self, mut listing: Listing) -> Listing {
        listing.retain(|topic, _| self.holds(topic).is_some());
        listing
    }

    /// Returns when it must be started again, or stopped.
    fn follow(&self, identity: &mut Option<String>) -> Result<(), Error> {
        let mut watched = self.cluster.watch_topics();
        let listing = self.followed(self.cluster.list_topics()?);
        if identity.is_none() || self.cluster.embedded_broker().is_none() {
            let (prefix, core) = (self.cluster.names().prefix(), &self.topics.events.name);
            *identity = Some(format!("{} {prefix} {core}", self.cluster.id()?));
        }
        let notes = Notes::new(
            self.index.open(identity.as_deref().unwrap_or_default())?,
            &self.topics.events.name,
        );
        let Some(mut session) = self.open(notes, &listing)? else {
            tracing::warn!("a topic was deleted or made anew, so the index is out of date");
            self.index.damaged.store(true, Relaxed);
            return Ok(());
        };
        let relay = Group::open(self.cluster, &self.settings.relay_group)?;
        let (mut patience, mut is_measured) = (COMMIT_AFTER.0, false);
        let (mut next_measure, mut next_expiry) = (Instant::now(), Instant::now());
        while !self.stop.is_cancelled() && !self.index.is_lost() {
            let count = session.gather(patience)?;
            let started = Instant::now();
            if count > 0 {
                session.commit()?;
                metrics::indexed(count);
                patience = (started.elapsed() * 10).clamp(COMMIT_AFTER.0, COMMIT_AFTER.1);
                is_measured = false;
            }
            let read = session.streams.iter().zip(session.positions()?);
            let letters = read.filter(|(stream, _)| stream.holds == Holds::DeadLetters);
            self.index
                .letters_read
                .store(letters.map(|(_, at)| at).sum(), Relaxed);
            if self.index.state.lock().catching_up {
                self.publish(&session, session.streams.iter().map(|stream| stream.goal))?;
            } else if !is_measured && started >= next_measure && !self.cluster.is_away() {
                // Figures may be late. What is wrong with Kafka shows elsewhere.
                is_measured = self.measure(&mut session, &relay).unwrap_or(false);
                next_measure = Instant::now() + MEASURE_INTERVAL;
            }
            if started >= next_expiry && !self.expire(&mut session.notes)? {
                next_expiry = started + EXPIRY_INTERVAL;
                // The first listing may have come from a broker that was behind.
                watched.mark_changed();
            }
            if watched.has_changed().unwrap_or(false) {
                let now = watched.borrow_and_update().clone();
                if now.is_some_and(|now| self.followed(now) != listing) {
                    break;
                }
            }
        }
        Ok(())
    }

    /// `None` if the index has read records that the topics never held.
    fn open(&self, notes: Notes, listing: &Listing) -> Result<Option<Session>, Error> {
        let (mut partitions, mut firsts) = (Vec::new(), HashMap::new());
        for (topic, count) in listing {
            firsts.insert(topic.clone(), partitions.len());
            partitions.extend(Partition::all(topic, *count));
        }
        let connection = &notes.connection;
        let sql = "SELECT topic, number, id, next FROM streams";
        let mut known: HashMap<_, (i64, i64)> =
            HashMap::from_iter(rows(connection, sql, [], |row| {
                let partition = Partition {
                    topic: row.get(0)?,
                    number: row.get(1)?,
                };
                Ok((partition, (row.get(2)?, row.get(3)?)))
            })?);
        let starts = self.cluster.start_offsets(&partitions)?;
        let ends = self.cluster.end_offsets(&partitions)?;
        let mut streams = Vec::new();
        for (partition, (start, goal)) in partitions.iter().zip(starts.into_iter().zip(ends)) {
            let (id, stored) = match known.remove(partition) {
                Some(found) => found,
                None => {
                    let sql = "INSERT INTO streams VALUES (NULL, ?, ?, 0)";
                    run(connection, sql, params![partition.topic, partition.number])?;
                    (connection.last_insert_rowid(), 0)
                }
            };
            let holds = self
                .holds(&partition.topic)
                .expect("only such topics are listed");
            streams.push(Stream {
                id,
                holds,
                next: stored.max(start),
                stored,
                goal,
            });
        }
        if streams.iter().any(|stream| stream.stored > stream.goal)
            || known.values().any(|(_, next)| *next > 0)
        {
            return Ok(None);
        }
        let starts = streams.iter().map(|stream| Start::At(stream.next));
        let session = Session {
            reader: Reader::open(self.cluster, partitions.iter().zip(starts))?,
            began_at: streams.iter().map(|stream| stream.next).sum(),
            notes,
            partitions,
            streams,
            firsts,
        };
        self.index.state.lock().catching_up = true;
        self.publish(&session, session.streams.iter().map(|stream| stream.goal))?;
        Ok(Some(session))
    }

    /// Tells how far the index is from `ends`, and returns that.
    fn publish(&self, session: &Session, ends: impl Iterator<Item = i64>) -> Result<i64, Error> {
        let (mut read, mut behind) = (-session.began_at, 0);
        for (position, end) in session.positions()?.zip(ends) {
            read += position;
            behind += (end - position).max(0);
        }
        let mut state = self.index.state.lock();
        let catching_up = state.catching_up && behind > 0;
        *state = IndexState {
            catching_up,
            read,
            behind,
        };
        metrics::behind(behind);
        Ok(behind)
    }

    /// Returns whether the index and the relay are both done, so that only a new record can
    /// change the figures.
    fn measure(&self, session: &mut Session, relay: &Group) -> Result<bool, Error> {
        let ends = self.cluster.end_offsets(&session.partitions)?;
        let behind = self.publish(session, ends.iter().copied())?;
        let all = session.partitions.iter().zip(&session.streams).zip(ends);
        let (sources, ends): (Vec<_>, Vec<_>) = all
            .filter(|((_, stream), end)| stream.holds == Holds::Source && *end > 0)
            .map(|((partition, _), end)| (partition.clone(), end))
            .unzip();
        let done = relay
            .committed(&sources)?
            .into_iter()
            .zip(self.cluster.start_offsets(&sources)?);
        let lags = done
            .zip(ends)
            .map(|((done, start), end)| (end - start.max(done.unwrap_or(0))).max(0));
        let lag = lags.sum();
        self.index.relay_lag.store(lag, Relaxed);
        metrics::relay_lag(lag);
        if lag > 0 {
            session.notes.count("relay_lag", Timestamp::now(), lag);
            session.notes.commit(Timestamp::now())?;
        }
        Ok(behind == 0 && lag == 0)
    }

    fn expire(&self, notes: &mut Notes) -> Result<bool, Error> {
        let now = Timestamp::now();
        let cutoff = |topic: &TopicSpec| match topic.retention {
            Retention::For(kept) => now.as_millisecond() - kept.as_millis() as i64,
            Retention::Compacted => i64::MIN,
        };
        notes.begin()?;
        let is_unfinished = expire(
            &notes.connection,
            cutoff(&self.topics.events),
            cutoff(&self.topics.dlq),
        )?;
        notes.commit(now)?;
        Ok(is_unfinished)
    }
}

impl Session {
    /// The next offset of each stream, past transaction markers too.
    fn positions(&self) -> Result<impl Iterator<Item = i64>, Error> {
        let positions = self
            .streams
            .iter()
            .zip(self.reader.positions(&self.partitions)?);
        Ok(positions.map(|(stream, at)| stream.next.max(at.unwrap_or(0))))
    }

    /// Takes in what arrives within `patience` of the first record.
    fn gather(&mut self, patience: Duration) -> Result<usize, Error> {
        let (mut count, mut deadline, mut wait) = (0, None, IDLE_POLL);
        while count < COMMIT_RECORDS && !wait.is_zero() {
            let Some(message) = self.reader.poll(wait)? else {
                break;
            };
            let stream =
                &mut self.streams[self.firsts[message.topic()] + message.partition() as usize];
            let place = Place {
                stream: stream.id,
                offset: message.offset(),
            };
            let header = stream.holds.header().and_then(|name| message.header(name));
            self.notes.take(
                stream.holds,
                place,
                message.value().unwrap_or_default(),
                header,
            )?;
            (stream.next, count) = (place.offset + 1, count + 1);
            let now = Instant::now();
            wait = deadline
                .get_or_insert(now + patience)
                .saturating_duration_since(now);
        }
        Ok(count)
    }

    fn commit(&mut self) -> Result<(), Error> {
        for stream in self
            .streams
            .iter_mut()
            .filter(|stream| stream.next != stream.stored)
        {
            let sql = "UPDATE streams SET next = ? WHERE id = ?";
            run(&self.notes.connection, sql, [stream.next, stream.id])?;
            stream.stored = stream.next;
        }
        self.notes.commit(Timestamp::now())
    }
}
