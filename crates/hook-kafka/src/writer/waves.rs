//! Lets records into a lingering producer only when it can send them on time.
//!
//! librdkafka sends nothing to a partition that has a batch unanswered, and once the next batch
//! has lingered, it spins until the answer comes: a core for each broker. So records go in waves.
//! A wave takes records while it lingers, and later ones are held here until it is answered.
//! While Kafka answers about as fast as a wave lingers, nothing is held: that would only add delay.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

/// The longest that a partition in trouble holds up the others.
const PATIENCE: Duration = Duration::from_millis(100);

pub(super) struct Waves<T> {
    linger: Duration,
    state: Mutex<State<T>>,
    news: Arc<News>,
}

#[derive(Default)]
struct News {
    changed: Notify,
    /// Of the wave that was answered last.
    was_slow: AtomicBool,
}

struct State<T> {
    latest: Weak<Wave>,
    /// When the latest wave has lingered.
    leaves: Instant,
    held: Vec<T>,
}

/// Each of its records keeps it alive until Kafka has answered.
pub(super) struct Wave {
    slow_after: Instant,
    news: Arc<News>,
}

impl Drop for Wave {
    fn drop(&mut self) {
        let was_slow = Instant::now() > self.slow_after;
        self.news.was_slow.store(was_slow, Relaxed);
        self.news.changed.notify_one();
    }
}

impl<T> Waves<T> {
    pub fn new(linger: Duration) -> Self {
        Self {
            linger,
            state: Mutex::new(State {
                latest: Weak::new(),
                leaves: Instant::now(),
                held: Vec::new(),
            }),
            news: Arc::default(),
        }
    }

    /// Whether anything has yet to leave, which a record sent past the waves would overtake.
    pub fn is_gathering(&self) -> bool {
        let state = self.state.lock();
        !state.held.is_empty() || Instant::now() < state.leaves
    }

    /// The wave to send in now. If there is none, what `hold` gives goes with the next.
    pub fn join_or(&self, hold: impl FnOnce() -> T) -> Option<Arc<Wave>> {
        let mut state = self.state.lock();
        if state.held.is_empty() {
            match state.latest.upgrade() {
                Some(wave) if Instant::now() < state.leaves => return Some(wave),
                Some(_) if self.news.was_slow.load(Relaxed) => self.news.changed.notify_one(),
                _ => return Some(self.begin(&mut state)),
            }
        }
        state.held.push(hold());
        None
    }

    /// Sends what is held, in order, whenever its time has come. It never returns.
    pub async fn release(&self, send: impl Fn(T, &Arc<Wave>)) {
        loop {
            let changed = self.news.changed.notified();
            match self.release_if_due(&send) {
                Some(deadline) => timeout_at(deadline, changed).await.unwrap_or_default(),
                None => changed.await,
            }
        }
    }

    /// If something stays held, returns until when at most.
    fn release_if_due(&self, send: impl Fn(T, &Arc<Wave>)) -> Option<Instant> {
        let mut state = self.state.lock();
        let deadline = state.leaves + PATIENCE;
        if state.held.is_empty() {
            return None;
        }
        if state.latest.strong_count() > 0 && Instant::now() < deadline {
            return Some(deadline);
        }
        let wave = self.begin(&mut state);
        state.held.drain(..).for_each(|held| send(held, &wave));
        None
    }

    fn begin(&self, state: &mut State<T>) -> Arc<Wave> {
        state.leaves = Instant::now() + self.linger;
        let wave = Arc::new(Wave {
            slow_after: state.leaves + 2 * self.linger,
            news: self.news.clone(),
        });
        state.latest = Arc::downgrade(&wave);
        wave
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::{prelude::*, test_runner::RngSeed};
    use tokio::{runtime::Builder, task::yield_now, time::sleep};

    use super::*;

    const LINGER: Duration = Duration::from_millis(2);

    /// A producer whose records stay unanswered until the test takes them.
    #[derive(Default)]
    struct Producer {
        sent: Vec<usize>,
        unanswered: VecDeque<Arc<Wave>>,
    }

    struct Rig {
        waves: Arc<Waves<usize>>,
        producer: Arc<Mutex<Producer>>,
    }

    impl Producer {
        fn send(&mut self, record: usize, wave: &Arc<Wave>) {
            self.sent.push(record);
            self.unanswered.push_back(wave.clone());
        }
    }

    impl Rig {
        fn new() -> Self {
            let rig = Self {
                waves: Arc::new(Waves::new(LINGER)),
                producer: Arc::default(),
            };
            let (waves, producer) = (rig.waves.clone(), rig.producer.clone());
            let send = move |record, wave: &_| producer.lock().send(record, wave);
            tokio::spawn(async move { waves.release(send).await });
            rig
        }

        /// As after a wave that Kafka was slow to answer.
        async fn slow() -> Self {
            let rig = Self::new();
            let wave = rig.waves.join_or(|| unreachable!());
            sleep(4 * LINGER).await;
            drop(wave);
            rig
        }

        fn write(&self, record: usize) {
            if let Some(wave) = self.waves.join_or(|| record) {
                self.producer.lock().send(record, &wave);
            }
        }

        async fn answer(&self, position: usize) {
            self.producer.lock().unanswered.remove(position);
            yield_now().await;
        }

        fn sent(&self) -> Vec<usize> {
            self.producer.lock().sent.clone()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn latecomers_go_together_once_every_earlier_record_is_answered() {
        let rig = Rig::slow().await;
        (0..2).for_each(|record| rig.write(record));
        sleep(LINGER).await;
        assert!(!rig.waves.is_gathering());
        (2..4).for_each(|record| rig.write(record));
        assert!(rig.waves.is_gathering());
        rig.answer(0).await;
        assert_eq!(rig.sent(), [0, 1]);
        rig.answer(0).await;
        rig.write(4);
        assert_eq!(rig.sent(), [0, 1, 2, 3, 4]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_wave_that_is_never_answered_holds_up_one_other() {
        let rig = Rig::slow().await;
        rig.write(0);
        sleep(LINGER).await;
        rig.write(1);
        sleep(PATIENCE - LINGER).await;
        assert_eq!(rig.sent(), [0]);
        sleep(3 * LINGER).await;
        rig.answer(1).await;
        rig.write(2);
        assert_eq!(rig.sent(), [0, 1, 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_is_held_after_a_quick_answer() {
        let rig = Rig::slow().await;
        rig.write(0);
        rig.answer(0).await;
        rig.write(1);
        sleep(LINGER).await;
        rig.write(2);
        assert_eq!(rig.sent(), [0, 1, 2]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_record_is_sent_in_order_and_in_time(steps in prop::collection::vec((0..4_u64, prop::option::of(0..4_usize)), 0..60)) {
            let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
            let sent = runtime.block_on(async {
                let rig = Rig::slow().await;
                for (record, (pause, answered)) in steps.iter().enumerate() {
                    rig.write(record);
                    sleep(Duration::from_millis(*pause)).await;
                    if let Some(position) = answered {
                        rig.answer(*position).await;
                    }
                }
                sleep(PATIENCE + LINGER).await;
                rig.sent()
            });
            prop_assert_eq!(sent, Vec::from_iter(0..steps.len()));
        }
    }
}
