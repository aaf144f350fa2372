//! One life of a stage's clients, from joining the group to the first error.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::{
    Metrics, Stage, Status,
    assignment::Assignment,
    membership::{Change, Membership},
    output::Transactions,
};
use crate::{Cluster, Error, Message, reader::polled};

const IDLE_WAIT: Duration = Duration::from_millis(100);
const MAX_BATCH_BYTES: usize = 6 << 20;
const MAX_BATCH_RECORDS: usize = 8_000;
/// A transaction costs about as much as this many records. After a batch of that size, the next
/// one is given time to fill.
const BUSY_BATCH_RECORDS: usize = 100;
const BUSY_LINGER: Duration = Duration::from_millis(25);
/// Both need the partitions' ends, which costs a request.
const TIMER_RESOLUTION: Duration = Duration::from_millis(100);
const LAG_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Context<'a, S> {
    pub stage: &'a S,
    pub cluster: &'a Arc<Cluster>,
    pub status: &'a Status,
    pub stop: &'a CancellationToken,
    pub transactional_id: String,
    pub metrics: Metrics,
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
    for topic in [stage.state_topic()].iter().chain(&stage.output_topics()) {
        cluster.prepare_topic(topic)?;
    }
    if let Some(broker) = &cluster.embedded {
        broker.note_group(stage.group());
    }
    let mut membership = Membership::new(cluster, &stage.group())?;
    let mut transaction = Transactions::new(cluster, &context.transactional_id)?;
    let mut assignment = None;
    let mut listing = Some(cluster.list_topics()?);
    let (mut busy, mut advanced) = (false, Instant::now());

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
        if let Some(change) = membership.take_change() {
            // The old tasks go first, or memory would double.
            assignment = None;
            metrics.lag.set(0);
            if let Change::Assigned(partitions) = change {
                assignment = Some(Assignment::open(context, &membership, partitions)?);
            }
        }

        let batch = poll_batch(&membership, busy)?;
        busy = batch.len() >= BUSY_BATCH_RECORDS;
        transaction.tend();
        // After a rebalance the batch belongs to whoever gets its partitions.
        let Some(assignment) = assignment.as_mut().filter(|_| !membership.has_changed()) else {
            continue;
        };
        for message in batch {
            assignment.process(&message, &mut transaction)?;
        }
        let commit = |assignment: &mut Assignment<_>, transaction: &mut Transactions| {
            let started = Instant::now();
            if assignment.commit(&membership, transaction)? {
                metrics.commit_duration.record(started.elapsed());
            }
            Ok::<_, Error>(())
        };
        commit(assignment, &mut transaction)?;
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
            commit(assignment, &mut transaction)?;
            advanced = Instant::now();
        }
    }
    Ok(())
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
