//! The partitions of one generation of the group, each with its restored task.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{Consumer, ConsumerGroupMetadata},
    error::{KafkaError, RDKafkaErrorCode},
};

use super::{
    Output, Phase, Stage, Task, Wish,
    membership::Membership,
    output::{StateHome, Transactions},
    session::Context,
};
use crate::{
    Error, Message, Partition, Reader, cluster::REQUEST_TIMEOUT, message::partition_list,
    reader::STALL_TIMEOUT,
};

struct Slot<T> {
    partition: Partition,
    state: StateHome,
    task: T,
    next_offset: i64,
    /// It has work in the open transaction.
    touched: bool,
    /// It has work in the commit that is under way.
    committing: bool,
    /// The group has no offset for it, and Kafka has deleted records of it.
    may_have_missed: bool,
    /// Until then it is neither fetched nor given a turn.
    held_up: Option<Instant>,
}

pub(super) struct Assignment<T> {
    /// Sorted by partition.
    slots: Vec<Slot<T>>,
    generation: Arc<ConsumerGroupMetadata>,
    turns: usize,
    commit_started: Option<Instant>,
    commit_duration: metrics::Histogram,
}

impl<T: Task> Assignment<T> {
    /// Restores the tasks, and then starts fetching.
    pub fn open<S: Stage<Task = T>>(
        context: &Context<'_, S>,
        membership: &Membership,
        transaction: &Transactions,
        mut partitions: Vec<Partition>,
    ) -> Result<Self, Error> {
        let started = Instant::now();
        let consumer = membership.consumer();
        let generation = Arc::new(consumer.group_metadata().expect("the consumer has a group"));
        partitions.sort();
        transaction.set_inputs(&partitions);
        // First the offsets, which waits for the previous owner's last transaction. Only then
        // is all of its state below the high watermark.
        let committed = committed_offsets(context, membership, &partitions)?;
        let starts = context.cluster.start_offsets(&partitions)?;
        let ends = context.cluster.end_offsets(&partitions)?;
        let state_partitions = context
            .cluster
            .partitions_of(&context.stage.state_topic().name)?;

        let slot = |(input, ((partition, start), end)): (usize, ((Partition, i64), i64))| {
            // The offset notes where the state is, in case the state topic gains partitions.
            let noted = partition
                .find_in(&committed)
                .and_then(|offset| offset.metadata().parse::<usize>().ok());
            let home = noted.unwrap_or(partition.number as usize) % state_partitions.len();
            let offset = partition.offset_in(&committed);
            let next_offset = match context.stage.reads_from(&partition) {
                Some(time) if offset.is_none() => {
                    (context.cluster).offsets_since(std::slice::from_ref(&partition), time)?[0]
                }
                _ => resume_at(context, &partition, offset, start, end),
            };
            Ok(Slot {
                state: StateHome {
                    partition: state_partitions[home].clone(),
                    input,
                    key_prefix: format!("{partition}/"),
                },
                task: context.stage.task(&partition, &state_partitions[home]),
                touched: offset != Some(next_offset),
                committing: false,
                may_have_missed: offset.is_none() && start > 0 && next_offset == start,
                held_up: context
                    .held_up
                    .get(&partition)
                    .copied()
                    .filter(|until| *until > started),
                next_offset,
                partition,
            })
        };
        let slots = partitions
            .into_iter()
            .zip(starts)
            .zip(ends)
            .enumerate()
            .map(slot)
            .collect::<Result<_, Error>>()?;
        let mut assignment = Self {
            slots,
            generation,
            turns: 0,
            commit_started: None,
            commit_duration: context.metrics.commit_duration.clone(),
        };
        assignment.restore(context)?;

        let slots = assignment.slots.iter();
        consumer.assign(&partition_list(
            slots.map(|slot| (&slot.partition, Offset::Offset(slot.next_offset))),
        ))?;
        for slot in assignment
            .slots
            .iter()
            .filter(|slot| slot.held_up.is_some())
        {
            consumer.pause(&partition_list([(&slot.partition, Offset::Invalid)]))?;
        }
        let took = started.elapsed();
        context.metrics.restore_duration.set(took);
        tracing::info!(
            partitions = assignment.slots.len(),
            restore_ms = took.as_millis() as u64,
            "{} is working",
            context.metrics.role
        );
        Ok(assignment)
    }

    fn restore<S: Stage>(&mut self, context: &Context<'_, S>) -> Result<(), Error> {
        let homes: BTreeSet<_> = self
            .slots
            .iter()
            .map(|slot| slot.state.partition.clone())
            .collect();
        let mut tasks = HashMap::new();
        for slot in &mut self.slots {
            let gap = slot.may_have_missed.then_some(&slot.partition);
            tasks.insert(slot.state.key_prefix.as_bytes(), (&mut slot.task, gap));
        }
        let stopped = || context.stop.is_cancelled();
        Reader::read_all(
            context.cluster,
            &Vec::from_iter(homes),
            stopped,
            |message| {
                let key = message.key().unwrap_or_default();
                let prefix_length = key
                    .split_inclusive(|byte| *byte == b'/')
                    .take(2)
                    .map(<[u8]>::len)
                    .sum();
                let (prefix, own_key) = key.split_at(prefix_length);
                let Some((task, gap)) = tasks.get_mut(prefix) else {
                    return Ok(());
                };
                // State shows that the group has been here, so Kafka has dropped its offset.
                if let Some(partition) = gap.take() {
                    context.metrics.expired.increment(1);
                    tracing::error!(
                        "{} was away for so long that Kafka forgot its place in {partition}, and may have deleted records that it never read",
                        context.metrics.role
                    );
                }
                task.restore(own_key, message.value())
            },
        )?;
        tasks
            .into_values()
            .try_for_each(|(task, _)| task.restored())
    }

    pub fn process(
        &mut self,
        message: &Message<'_>,
        transaction: &mut Transactions,
    ) -> Result<(), Error> {
        let wanted = (message.topic(), message.partition());
        let found = self
            .slots
            .binary_search_by(|slot| (&*slot.partition.topic, slot.partition.number).cmp(&wanted));
        let slot = &mut self.slots[found.expect("only assigned partitions are fetched")];
        slot.next_offset = message.offset() + 1;
        slot.touched = true;
        slot.task.process(
            message,
            &mut Output {
                transaction,
                state: &slot.state,
            },
        )
    }

    /// The sum of the tasks' wishes. They take turns at going first, since they share limits.
    pub fn work(&mut self, phase: Phase) -> Result<Wish, Error> {
        self.turns = (self.turns + 1) % self.slots.len().max(1);
        let (later, first) = self.slots.split_at_mut(self.turns);
        let mut all = Wish::default();
        for slot in first
            .iter_mut()
            .chain(later)
            .filter(|slot| slot.held_up.is_none())
        {
            let wish = slot.task.work(phase)?;
            slot.touched |= wish.commit || wish.commit_now;
            all.commit |= slot.touched;
            all.commit_now |= wish.commit_now;
            all.is_full |= wish.is_full;
            all.busy |= wish.busy;
            all.wake_in = all.wake_in.into_iter().chain(wish.wake_in).min();
        }
        Ok(all)
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.slots
            .iter()
            .filter_map(|slot| slot.task.next_due())
            .min()
    }

    /// Lets time pass for the tasks that are due and have no backlog, and returns the total lag.
    pub fn advance<S: Stage>(
        &mut self,
        context: &Context<'_, S>,
        membership: &Membership,
        transaction: &mut Transactions,
    ) -> Result<Option<i64>, Error> {
        let now = Timestamp::now();
        let partitions: Vec<_> = self
            .slots
            .iter()
            .map(|slot| slot.partition.clone())
            .collect();
        // A partition is between leaders. Its timers can wait, and the others' with them.
        let Ok(ends) = context.cluster.end_offsets(&partitions) else {
            return Ok(None);
        };
        let positions = membership.consumer().position()?;
        let mut total_lag = 0;
        for (slot, end) in self.slots.iter_mut().zip(ends) {
            let position = slot
                .partition
                .offset_in(&positions)
                .unwrap_or(0)
                .max(slot.next_offset);
            total_lag += (end - position).max(0);
            if slot
                .held_up
                .take_if(|until| *until <= Instant::now())
                .is_some()
            {
                membership
                    .consumer()
                    .resume(&partition_list([(&slot.partition, Offset::Invalid)]))?;
            }
            if slot.held_up.is_none()
                && position >= end
                && slot.task.next_due().is_some_and(|due| due <= now)
            {
                slot.touched = true;
                slot.task.advance(
                    now,
                    &mut Output {
                        transaction,
                        state: &slot.state,
                    },
                )?;
            }
        }
        Ok(Some(total_lag))
    }

    pub fn commit(
        &mut self,
        membership: &Membership,
        transaction: &mut Transactions,
    ) -> Result<(), Error> {
        self.start_commit(membership, transaction)?;
        self.await_commit(transaction, Duration::MAX).map(drop)
    }

    /// Waits for the commit before. Takes every touched partition's offset, moved or not: that is
    /// what fences a copy that has lost the partition.
    pub fn start_commit(
        &mut self,
        membership: &Membership,
        transaction: &mut Transactions,
    ) -> Result<(), Error> {
        self.await_commit(transaction, Duration::MAX)?;
        let started = Instant::now();
        let mut offsets = TopicPartitionList::new();
        for slot in self.slots.iter_mut().filter(|slot| slot.touched) {
            slot.task.flush(&mut Output {
                transaction,
                state: &slot.state,
            })?;
            let mut offset = offsets.add_partition(&slot.partition.topic, slot.partition.number);
            let next = slot.task.first_unfinished().unwrap_or(slot.next_offset);
            offset.set_offset(Offset::Offset(next))?;
            offset.set_metadata(slot.state.partition.number.to_string());
            (slot.touched, slot.committing) = (false, true);
        }
        if offsets.count() == 0 {
            return Ok(());
        }
        self.commit_started = Some(started);
        transaction.start_commit(offsets, &self.generation, membership)
    }

    /// Tells the tasks if their commit is through. Returns whether another can start at once.
    pub fn await_commit(
        &mut self,
        transaction: &mut Transactions,
        patience: Duration,
    ) -> Result<bool, Error> {
        let is_through = transaction.await_commit(patience)?;
        if let Some(started) = self.commit_started.take_if(|_| is_through) {
            self.commit_duration.record(started.elapsed());
            for slot in self.slots.iter_mut().filter(|slot| slot.committing) {
                slot.committing = false;
                slot.task.committed();
            }
        }
        Ok(is_through)
    }
}

fn committed_offsets<S: Stage>(
    context: &Context<'_, S>,
    membership: &Membership,
    partitions: &[Partition],
) -> Result<TopicPartitionList, Error> {
    let wanted = partition_list(
        partitions
            .iter()
            .map(|partition| (partition, Offset::Invalid)),
    );
    if partitions.is_empty() {
        return Ok(wanted);
    }
    let deadline = Instant::now() + STALL_TIMEOUT;
    loop {
        let found = membership
            .consumer()
            .committed_offsets(wanted.clone(), REQUEST_TIMEOUT)
            .and_then(|found| {
                found
                    .elements()
                    .iter()
                    .try_for_each(|element| element.error())?;
                Ok(found)
            });
        match found {
            Ok(found) => return Ok(found),
            Err(_) if context.stop.is_cancelled() => return Err(Error::Stopped),
            Err(error) if Instant::now() > deadline => return Err(offsets_unread(error)),
            Err(_) => std::thread::sleep(REQUEST_TIMEOUT / 50),
        }
    }
}

fn offsets_unread(error: KafkaError) -> Error {
    match error.rdkafka_error_code() {
        Some(RDKafkaErrorCode::OperationTimedOut) => Error::TimedOut(
            "reading the group's offsets; if this goes on, look for a transaction that hangs with `kafka-transactions.sh find-hanging`".to_owned(),
        ),
        _ => error.into(),
    }
}

fn resume_at<S: Stage>(
    context: &Context<'_, S>,
    partition: &Partition,
    committed: Option<i64>,
    start: i64,
    end: i64,
) -> i64 {
    let role = context.metrics.role;
    match committed {
        Some(offset) if offset > end => {
            tracing::warn!(
                "{partition} ends before the committed offset, so it was made anew; {role} reads it from the start"
            );
            start
        }
        Some(offset) if offset < start => {
            context.metrics.expired.increment((start - offset) as u64);
            tracing::error!(
                "Kafka deleted offsets {offset} to {} of {partition} before {role} read them; raise the topic's retention",
                start - 1
            );
            start
        }
        Some(offset) => offset,
        None => {
            if start > 0 {
                tracing::warn!(
                    "{role} is new to {partition}, and Kafka has already deleted its first {start} offsets"
                );
            }
            start
        }
    }
}
