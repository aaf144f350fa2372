//! Moves one topic's spooled records to Kafka, in order.
//!
//! A record that Kafka refuses for good moves to a shelf of its own, where it holds up nothing,
//! and is offered again from time to time.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use hook_kafka::{Error, Refusal, WriteError};
use relay_core::record::Record;
use tokio::time::{Instant, sleep};

use super::{Lane, Shared, Stall};
use crate::spool::{self, Batch, Shelf};

/// How much is in flight at once, before compression.
const WINDOW_BYTES: usize = 4 << 20;
/// At most what Kafka's framing adds to a record.
const FRAMING: usize = 128;
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const SILENCE: Duration = Duration::from_secs(30);
const REFUSED_PAUSE: Duration = Duration::from_secs(5);

/// `unprepared` holds the lane up until its topic exists.
pub(super) async fn run(shared: Arc<Shared>, lane: Arc<Lane>, unprepared: Stall) {
    loop {
        match prepare_topic(&shared, &lane).await {
            Ok(()) => break,
            Err(error @ (Error::CannotCreate { .. } | Error::Denied(_))) => {
                break tracing::error!("{error}");
            }
            Err(error) => tracing::debug!("{error}"),
        }
        sleep(RETRY_PAUSE).await;
    }
    drop(unprepared);
    tokio::join!(drain_waiting(&shared, &lane), offer_refused(&shared, &lane));
}

async fn prepare_topic(shared: &Arc<Shared>, lane: &Lane) -> Result<(), Error> {
    while shared.cluster.is_away() {
        sleep(RETRY_PAUSE).await;
    }
    let _turn = shared.preparing.lock().await;
    let (shared, topic) = (shared.clone(), lane.topic.clone());
    let prepare = move || {
        let prepared = shared.cluster.prepare_topic(&topic);
        prepared.inspect(|_| shared.writer.warm_up(&topic.name))
    };
    let max_batch_size = tokio::task::spawn_blocking(prepare)
        .await
        .map_err(Error::task)??;
    let max_batch_size = max_batch_size.unwrap_or(lane.topic.max_record_size);
    lane.max_batch_size.store(max_batch_size, Relaxed);
    Ok(())
}

async fn drain_waiting(shared: &Arc<Shared>, lane: &Lane) {
    let mut logged: Option<Refusal> = None;
    loop {
        let batches = persist(|| {
            shared
                .spool
                .read(Shelf::Waiting, &lane.name, lane.drained(), WINDOW_BYTES)
        })
        .await;
        let Some(last) = batches.last().map(|batch| batch.id) else {
            lane.has_work.notified().await;
            continue;
        };
        let refused = tokio::select! {
            refused = write_batches(shared, lane, &batches) => refused,
            never = complain_of_silence(shared, lane) => match never {},
        };
        if let Some(refusal) = refused
            .iter()
            .find_map(|(_, refusal)| *refusal)
            .filter(|refusal| logged != Some(*refusal))
        {
            tracing::error!(
                topic = lane.topic.name,
                "Kafka refuses records, and they stay in the spool: {refusal}. `hook check` says how to mend it"
            );
            logged = Some(refusal);
        }
        settle(shared, lane, Shelf::Waiting, &batches, refused).await;
        lane.note_drained(last);
    }
}

/// librdkafka retries in silence while a partition lacks a leader or replicas.
async fn complain_of_silence(shared: &Shared, lane: &Lane) -> Infallible {
    let mut was_away = shared.cluster.is_away();
    loop {
        sleep(SILENCE).await;
        let is_away = shared.cluster.is_away();
        if !was_away && !is_away {
            tracing::error!(
                topic = lane.topic.name,
                "Kafka is up, but has taken no record for {} s, so they wait in the spool; `hook check` may say why",
                SILENCE.as_secs()
            );
        }
        was_away = is_away;
    }
}

async fn offer_refused(shared: &Arc<Shared>, lane: &Lane) {
    let mut pause = REFUSED_PAUSE;
    loop {
        sleep(pause).await;
        let (started, mut after) = (Instant::now(), 0);
        while shared.spool.usage().refused > 0 {
            let batches = persist(|| {
                shared
                    .spool
                    .read(Shelf::Refused, &lane.name, after, WINDOW_BYTES)
            })
            .await;
            let Some(last) = batches.last() else { break };
            after = last.id;
            let refused = write_batches(shared, lane, &batches).await;
            let count = |batches: &mut dyn Iterator<Item = &Batch>| {
                batches.map(|batch| batch.count).sum::<u64>()
            };
            let taken =
                count(&mut batches.iter()) - count(&mut refused.iter().map(|(batch, _)| batch));
            if taken > 0 {
                tracing::info!(
                    topic = lane.topic.name,
                    records = taken,
                    "Kafka took records that it had refused"
                );
                settle(shared, lane, Shelf::Refused, &batches, refused).await;
            } else if refused.iter().any(|(_, refusal)| {
                matches!(refusal, Some(Refusal::NoPermission | Refusal::NoTopic))
            }) {
                break;
            }
        }
        // Sending many large records in vain must not become the main load.
        pause = (10 * started.elapsed()).clamp(REFUSED_PAUSE, 12 * REFUSED_PAUSE);
    }
}

/// What Kafka refused and why. `None` is a batch that could not be read.
type Refused = Vec<(Batch, Option<Refusal>)>;

async fn write_batches(shared: &Arc<Shared>, lane: &Lane, batches: &[Batch]) -> Refused {
    let (mut records, mut refused) = (Vec::new(), Refused::new());
    for batch in batches {
        match batch.records() {
            Ok(read) => records.extend(read),
            Err(_) => refused.push((batch.clone(), None)),
        }
    }
    let mut refusals = write_in_order(shared, lane, &records).await;
    // Someone has deleted the topic.
    if refusals.contains(&Some(Refusal::NoTopic)) && prepare_topic(shared, lane).await.is_ok() {
        refusals = write_in_order(shared, lane, &records).await;
    }
    // Kafka judges size by the batch, which may have held innocent records too.
    for (record, refusal) in records.iter().zip(&mut refusals) {
        if *refusal == Some(Refusal::TooLarge) && records.len() > 1 {
            *refusal = write_in_order(shared, lane, std::slice::from_ref(record)).await[0];
        }
    }
    let outcomes: Vec<_> = records
        .into_iter()
        .zip(refusals)
        .filter(|(_, refusal)| refusal.is_some())
        .collect();
    for run in outcomes.chunk_by(|(_, a), (_, b)| a == b) {
        let records: Vec<_> = run.iter().map(|(record, _)| record.clone()).collect();
        refused.push((Batch::pack(&records), run[0].1));
    }
    refused
}

/// Returns when Kafka has taken or refused each record, however long that is.
async fn write_in_order(
    shared: &Arc<Shared>,
    lane: &Lane,
    records: &[Record],
) -> Vec<Option<Refusal>> {
    let mut refusals = Vec::with_capacity(records.len());
    loop {
        let (channel, mut sent) = (shared.writer.channel(), Vec::new());
        // If Kafka refused one batch for its size and took the next, the order would be lost.
        let (mut room, mut interrupted) = (lane.max_batch_size.load(Relaxed), false);
        for record in &records[refusals.len()..] {
            room = room.saturating_sub(record.size() + FRAMING);
            if room == 0 && !sent.is_empty() {
                break;
            }
            sent.push(channel.send(&lane.topic.name, record));
            if let Some(Err(WriteError::Busy | WriteError::Interrupted)) = sent.last() {
                break;
            }
        }
        drop(channel);
        for result in sent {
            match async { result?.await }.await {
                Ok(()) => refusals.push(None),
                Err(WriteError::Refused(refusal)) => refusals.push(Some(refusal)),
                // This record and all after it go again.
                Err(WriteError::Busy | WriteError::Interrupted) => {
                    interrupted = true;
                    break;
                }
            }
        }
        if refusals.len() == records.len() {
            return refusals;
        }
        if interrupted {
            sleep(RETRY_PAUSE).await;
        }
    }
}

async fn settle(
    shared: &Arc<Shared>,
    lane: &Lane,
    shelf: Shelf,
    batches: &[Batch],
    refused: Refused,
) {
    let reason = |refusal: Option<Refusal>| {
        refusal.map_or("the spooled bytes are damaged".to_owned(), |refusal| {
            refusal.to_string()
        })
    };
    let refused: Vec<_> = refused
        .into_iter()
        .map(|(batch, refusal)| (batch, reason(refusal)))
        .collect();
    persist(|| shared.spool.settle(shelf, &lane.name, batches, &refused)).await;
}

/// A disk that fails now may work later, and until then there is nothing else to do.
async fn persist<T, F: Future<Output = Result<T, spool::Error>>>(operation: impl Fn() -> F) -> T {
    let mut logged = false;
    loop {
        match operation().await {
            Ok(value) => return value,
            Err(error) if !std::mem::replace(&mut logged, true) => {
                tracing::error!("the drain is waiting: {error}")
            }
            Err(_) => {}
        }
        sleep(RETRY_PAUSE).await;
    }
}
