//! One life of a stage's clients, from joining the group to the first error.

use std::{
    collections::HashMap,
    iter,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::{
    Metrics, Phase, Room, Stage, Status, Task,
    assignment::Assignment,
    membership::{Change, Membership},
    output::Transactions,
};
use crate::{Cluster, Error, Message, Partition, reader::polled, settings::USUAL_BATCH_LIMIT};

const IDLE_WAIT: Duration = Duration::from_millis(100);
const MAX_BATCH_BYTES: usize = 6 << 20;
const MAX_BATCH_RECORDS: usize = 8_000;
/// Above this many records a second, a batch is given time to fill, since a transaction costs
/// about as much as a hundred records.
const BUSY_RATE: f64 = 4_000.0;
const BUSY_LINGER: Duration = Duration::from_millis(25);
/// Both need the partitions' ends, which costs a request.
const TIMER_RESOLUTION: Duration = Duration::from_millis(100);
const LAG_INTERVAL: Duration = Duration::from_secs(2);
/// Background work does not wait for a commit, so its outcomes can gather for this long.
const BACKGROUND_COMMIT_DELAY: Duration = Duration::from_millis(100);
/// Leaves time for a last commit that fails, inside the process's deadline.
const STOP_WAIT: Duration = Duration::from_secs(10);

pub(super) struct Context<'a, S> {
    pub stage: &'a S,
    pub cluster: &'a Arc<Cluster>,
    pub status: &'a Status,
    pub stop: &'a CancellationToken,
    pub transactional_id: String,
    pub metrics: Metrics,
    /// Partitions whose output Kafka has refused, and when each is tried again.
    pub held_up: HashMap<Partition, Instant>,
}

pub(super) fn run<S: Stage>(context: &Context<'_, S>) -> Result<(), Error> {
    let Context {
        stage,
        cluster,
        status,
        stop,
        metrics,
        ..
    } = context;
    let mut changes = cluster.watch_topics();
    let mut batch_limit = usize::MAX;
    for topic in iter::once(stage.state_topic()).chain(stage.output_topics()) {
        let limit = cluster.prepare_topic(&topic)?;
        batch_limit = batch_limit.min(limit.unwrap_or(USUAL_BATCH_LIMIT));
    }
    for topic in stage.input_topics() {
        cluster.prepare_topic(&topic)?;
    }
    if let Some(broker) = &cluster.embedded {
        broker.note_group(stage.group());
    }
    let mut membership = Membership::new(cluster, &stage.group())?;
    if stage.room().is_some() {
        membership.wake_on_input();
    }
    let mut transaction = Transactions::new(cluster, &context.transactional_id, batch_limit)?;
    let mut assignment: Option<Assignment<S::Task>> = None;
    let mut listing = Some(cluster.list_topics()?);
    let (mut busy, mut polled_at, mut advanced) = (false, Instant::now(), Instant::now());
    let (mut wait, mut commit_at) = (IDLE_WAIT, None);

    while !stop.is_cancelled() {
        if let Some(listing) = listing.take() {
            membership.follow(stage.inputs(&listing), &listing)?;
            if membership.has_nothing_to_follow() {
                status.set_working(true);
            }
        }
        if changes.has_changed().unwrap_or(false) {
            listing.clone_from(&changes.borrow_and_update());
        }
        if let Some(assignment) = assignment.as_mut().filter(|_| membership.has_changed()) {
            // The next generation would fence it.
            assignment.await_commit(&mut transaction, Duration::MAX)?;
        }
        if let Some(change) = membership.take_change() {
            // The old tasks go first, or memory would double.
            assignment = None;
            metrics.lag.set(0);
            match change {
                Change::Revoked => membership.let_go(),
                Change::Assigned(partitions) => {
                    let opened = Assignment::open(context, &membership, &transaction, partitions);
                    assignment = Some(opened?);
                }
            }
        }

        let room = stage.room();
        let batch = match room {
            Some(room) => poll_or_wake(&membership, room, wait)?,
            None => poll_batch(&membership, busy)?,
        };
        stage.prepare(!batch.is_empty())?;
        wait = IDLE_WAIT;
        let span = std::mem::replace(&mut polled_at, Instant::now()).elapsed();
        busy = batch.len() as f64 >= BUSY_RATE * span.max(BUSY_LINGER).as_secs_f64();
        transaction.tend();
        // After a rebalance the batch belongs to whoever gets its partitions.
        let Some(assignment) = assignment.as_mut().filter(|_| !membership.has_changed()) else {
            continue;
        };
        for message in batch {
            assignment.process(&message, &mut transaction)?;
        }
        let can_commit = assignment.await_commit(&mut transaction, Duration::ZERO)?;
        let wish = assignment.work(Phase::Running)?;
        let now = Instant::now();
        let is_time = wish.commit && *commit_at.get_or_insert(now + BACKGROUND_COMMIT_DELAY) <= now;
        if room.is_none() {
            assignment.commit(&membership, &mut transaction)?;
        } else if wish.is_full || can_commit && (wish.commit_now || is_time) {
            assignment.start_commit(&membership, &mut transaction)?;
            commit_at = None;
        }
        wait = wish.wake_in.unwrap_or(IDLE_WAIT);
        status.set_working(true);

        let due = assignment
            .next_due()
            .is_some_and(|due| due <= Timestamp::now());
        if advanced.elapsed() >= if due { TIMER_RESOLUTION } else { LAG_INTERVAL }
            && !cluster.is_away()
        {
            if let Some(lag) = assignment.advance(context, &membership, &mut transaction)? {
                metrics.lag.set(lag as f64);
            }
            if room.is_none() {
                assignment.commit(&membership, &mut transaction)?;
            }
            advanced = Instant::now();
        }
    }
    match assignment {
        Some(assignment)
            if stage.room().is_some() && !membership.has_changed() && !cluster.is_away() =>
        {
            finish(assignment, &membership, &mut transaction)
        }
        _ => Ok(()),
    }
}

/// Lets background work end, so that a clean stop repeats none of it.
fn finish<T: Task>(
    mut assignment: Assignment<T>,
    membership: &Membership,
    transaction: &mut Transactions,
) -> Result<(), Error> {
    let deadline = Instant::now() + STOP_WAIT;
    while assignment.work(Phase::Stopping)?.busy && Instant::now() < deadline {
        assignment.commit(membership, transaction)?;
        thread::sleep(IDLE_WAIT / 4);
    }
    assignment.work(Phase::Last)?;
    assignment.commit(membership, transaction)
}

/// Sleeps until there is input, background work ends, or `wait` has passed.
fn poll_or_wake(
    membership: &Membership,
    room: Room,
    wait: Duration,
) -> Result<Vec<Message<'_>>, Error> {
    let (records, bytes) = (
        room.records.min(MAX_BATCH_RECORDS),
        room.bytes.min(MAX_BATCH_BYTES),
    );
    let (mut batch, mut size, mut slept) = (Vec::new(), 0, false);
    loop {
        let has_room = batch.len() < records && size < bytes;
        if has_room && let Some(message) = polled(membership.consumer().poll(Duration::ZERO))? {
            size += message.value().map_or(0, <[u8]>::len);
            batch.push(message);
        } else if batch.is_empty() && !slept && !membership.has_changed() {
            thread::park_timeout(wait);
            slept = true;
        } else {
            return Ok(batch);
        }
    }
}

fn poll_batch(membership: &Membership, busy: bool) -> Result<Vec<Message<'_>>, Error> {
    let deadline = Instant::now() + if busy { BUSY_LINGER } else { Duration::ZERO };
    let (mut batch, mut bytes) = (Vec::new(), 0);
    let mut wait = IDLE_WAIT;
    while bytes < MAX_BATCH_BYTES && batch.len() < MAX_BATCH_RECORDS {
        if let Some(message) = polled(membership.consumer().poll(wait))? {
            bytes += message.value().map_or(0, <[u8]>::len);
            batch.push(message);
            wait = Duration::ZERO;
            continue;
        }
        wait = deadline.saturating_duration_since(Instant::now());
        if wait.is_zero() || membership.has_changed() {
            break;
        }
    }
    Ok(batch)
}
