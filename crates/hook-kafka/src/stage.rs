//! The transactional loop: read a batch, let each partition's task act on it, and commit its
//! output, its state and its offsets together.
//!
//! A task's memory is only ever a copy of the state topic. After any failure or rebalance the
//! tasks are dropped and restored, so nothing that was not committed survives.
//!
//! A stage that answers [`Stage::room`] works in the background: its tasks finish a record some
//! time after they are given it, and hold the offset back until then. They write only in
//! [`Task::flush`], so that no transaction is open when a rebalance drops them, and they go on
//! working while it is committed.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use crate::{Cluster, Error, Listing, Message, Partition, TopicSpec};

mod assignment;
mod caller;
mod membership;
mod output;
mod producer;
mod session;

pub use output::Output;

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How long the other partitions work undisturbed by one whose output Kafka refuses.
const HELD_UP_PAUSE: Duration = Duration::from_secs(30);
const REPEAT_LOG_AFTER: Duration = Duration::from_secs(60);

pub trait Stage {
    type Task: Task;

    /// The consumer group. Copies of one stage share it.
    fn group(&self) -> String;

    /// The compacted topic that holds the tasks' state.
    fn state_topic(&self) -> TopicSpec;

    /// The other topics that the tasks write.
    fn output_topics(&self) -> Vec<TopicSpec>;

    /// Topics that it does not write, but creates if they are missing.
    fn input_topics(&self) -> Vec<TopicSpec> {
        Vec::new()
    }

    /// Picks the topics to read. Called again whenever the cluster's topics change.
    fn inputs(&self, topics: &Listing) -> Vec<String>;

    /// A task with no state yet, which it will keep in `state`.
    fn task(&self, partition: &Partition, state: &Partition) -> Self::Task;

    /// While it is not, the stage joins no group and reads nothing.
    fn is_needed(&self) -> Result<bool, Error> {
        Ok(true)
    }

    /// What was written before this time need not be read by a group that is new to the partition.
    fn reads_from(&self, _: &Partition) -> Option<Timestamp> {
        None
    }

    /// How much more input the background work can take. It must not stay at nothing for more
    /// than seconds, since the consumer is not polled meanwhile.
    fn room(&self) -> Option<Room> {
        None
    }

    /// Comes between each poll and the tasks' turn.
    fn prepare(&self, _has_input: bool) -> Result<(), Error> {
        Ok(())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub records: usize,
    /// The last record of a batch may go past this.
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Running,
    /// Start nothing new.
    Stopping,
    /// The last commit follows.
    Last,
}

/// What a task that works in the background asks of the loop.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wish {
    /// It has something to commit.
    pub commit: bool,
    /// Some of its work waits for that.
    pub commit_now: bool,
    /// It must be given no more input until then.
    pub is_full: bool,
    /// A stop should wait for it.
    pub busy: bool,
    /// The longest that the loop may sleep. Unparking the loop's thread wakes it sooner.
    pub wake_in: Option<Duration>,
}

/// The work on one input partition.
pub trait Task {
    /// Replays one [`Output::write_state`], oldest first.
    fn restore(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Error>;

    /// Every [`Task::restore`] has been made.
    fn restored(&mut self) -> Result<(), Error>;

    fn process(&mut self, message: &Message<'_>, output: &mut Output<'_>) -> Result<(), Error>;

    /// When [`Task::advance`] next has work.
    fn next_due(&self) -> Option<Timestamp> {
        None
    }

    /// The partition has been read to its end, and the time is `now`.
    fn advance(&mut self, _now: Timestamp, _: &mut Output<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// Takes in finished background work and starts more. Called on every turn of the loop.
    fn work(&mut self, _: Phase) -> Result<Wish, Error> {
        Ok(Wish::default())
    }

    /// The first record whose outcome the next [`Task::flush`] will not cover.
    fn first_unfinished(&self) -> Option<i64> {
        None
    }

    /// Writes what the task has put off. The commit follows.
    fn flush(&mut self, output: &mut Output<'_>) -> Result<(), Error>;

    /// What was flushed last is now committed.
    fn committed(&mut self);
}

/// What a running stage tells the rest of the process.
#[derive(Debug, Default)]
pub struct Status {
    working: AtomicBool,
}

impl Status {
    pub fn readiness(&self, cluster: &Cluster) -> Result<(), &'static str> {
        if cluster.is_away() {
            Err("Kafka cannot be reached")
        } else if self.working.load(Relaxed) {
            Ok(())
        } else {
            Err("starting, or recovering from an error")
        }
    }

    fn set_working(&self, working: bool) {
        self.working.store(working, Relaxed);
    }
}

/// Runs the stage on this thread until `stop`. `role` names it in logs and metrics.
pub fn run<S: Stage>(
    role: &'static str,
    stage: &S,
    cluster: &Arc<Cluster>,
    status: &Status,
    stop: &CancellationToken,
) {
    let mut context = session::Context {
        stage,
        cluster,
        status,
        stop,
        // Copies that shared an id would fence each other for ever.
        transactional_id: format!("{}.{}", stage.group(), uuid::Uuid::new_v4().simple()),
        metrics: Metrics::new(role),
        held_up: Default::default(),
    };
    let mut logged: Option<(String, Instant)> = None;
    let mut denied = false;
    while !stop.is_cancelled() {
        let result = if cluster.is_away() {
            Ok(())
        } else if denied && let Err(error) = cluster.check_stage(stage) {
            // Joining the group in vain would stop the other copies each time.
            Err(error)
        } else {
            match stage.is_needed() {
                Ok(false) => {
                    status.set_working(true);
                    thread::sleep(RETRY_PAUSE / 10);
                    continue;
                }
                needed => needed
                    .and_then(|_| session::run(&context))
                    .map_err(|error| cluster.explain(error, stage)),
            }
        };
        denied = matches!(result, Err(Error::Denied(_)));
        status.set_working(false);
        if let Err(error) = result {
            context.metrics.restarts.increment(1);
            if let Error::TooLarge { input, .. } = &error {
                context
                    .held_up
                    .insert(input.clone(), Instant::now() + HELD_UP_PAUSE);
            }
            let text = error.to_string();
            let repeated = logged
                .as_ref()
                .is_some_and(|(last, at)| *last == text && at.elapsed() < REPEAT_LOG_AFTER);
            // The cluster's monitor reports outages.
            let reported =
                cluster.is_away() || matches!(error, Error::Unreachable { .. } | Error::Stopped);
            if !repeated && !reported {
                tracing::error!("{role} will start over from its last commit: {text}");
                logged = Some((text, Instant::now()));
            }
            // It never empties, and each new try would repeat what the tasks did outside Kafka.
            while matches!(error, Error::EmbeddedFull(_)) && !stop.is_cancelled() {
                thread::sleep(RETRY_PAUSE / 10);
            }
        }
        for _ in (0..10).take_while(|_| !stop.is_cancelled()) {
            thread::sleep(RETRY_PAUSE / 10);
        }
    }
}

struct Metrics {
    role: &'static str,
    restarts: metrics::Counter,
    expired: metrics::Counter,
    lag: metrics::Gauge,
    restore_duration: metrics::Gauge,
    commit_duration: metrics::Histogram,
}

impl Metrics {
    fn new(role: &'static str) -> Self {
        let name = |subject: &str| format!("hook_{role}_{subject}");
        let counter = |subject, help: &'static str| {
            metrics::describe_counter!(name(subject), help);
            metrics::counter!(name(subject))
        };
        let gauge = |subject, help: &'static str| {
            metrics::describe_gauge!(name(subject), help);
            metrics::gauge!(name(subject))
        };
        metrics::describe_histogram!(
            name("commit_duration_seconds"),
            "Time to commit a transaction."
        );
        Self {
            role,
            restarts: counter(
                "restarts_total",
                "Times that work resumed from the last commit after an error.",
            ),
            expired: counter(
                "expired_records_total",
                "Input records that Kafka deleted before they were read.",
            ),
            lag: gauge(
                "lag_records",
                "Input records of this copy's partitions that are not yet read.",
            ),
            restore_duration: gauge(
                "restore_duration_seconds",
                "Time that the last restore of state took.",
            ),
            commit_duration: metrics::histogram!(name("commit_duration_seconds")),
        }
    }
}
