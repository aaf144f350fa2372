//! The requests of this process to one endpoint, under its concurrency cap, rate limit and breaker.
//!
//! A lane runs on tokio, so a commit does not hold it up. Its queue is short, and is handed back
//! when the breaker opens or the endpoint is paused: waiting is done in the backlog.

use std::{
    collections::VecDeque,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::Thread,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{runtime::Handle, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{
    Endpoint, Entry, Sender,
    attempt::Body,
    breaker::Breaker,
    catalog::resume_hint,
    metrics::LaneMetrics,
    records::{Alert, Attempt, BreakerState},
};

mod budget;
mod turns;

use budget::{Account, Budget, Charge};
pub(crate) use turns::Ticket;
use turns::Turns;

/// Of the bodies that are queued or being sent. The last one may go past it.
const MAX_BYTES: usize = 32 << 20;
/// How many first attempts from the backlog may queue for each request at a time.
const PREFETCH: usize = 8;
/// Timers are late by a millisecond or so, which must not lower a high rate limit.
const RATE_SLACK: Duration = Duration::from_millis(5);

/// An endpoint's name and, for a replay to another address, `@` and that address sealed.
pub(crate) type LaneName = Arc<str>;

pub(crate) fn endpoint_of(lane: &str) -> &str {
    lane.split_once('@').map_or(lane, |(endpoint, _)| endpoint)
}

/// Where one task's jobs report.
pub(crate) struct Inbox {
    pub reports: Mutex<Vec<Report>>,
    pub thread: Thread,
    /// The task is gone, and its jobs with it.
    pub closed: CancellationToken,
}

pub(crate) struct Job {
    pub inbox: Arc<Inbox>,
    pub sequence: i64,
    pub number: u32,
    pub body: Arc<Body>,
    pub started: Arc<OnceLock<Timestamp>>,
    /// Other deliveries may be waiting for its end.
    pub wake: bool,
    /// For a body from the backlog. One from the window is shared, and counted there.
    pub _charge: Option<Charge>,
}

pub(crate) struct Report {
    pub lane: LaneName,
    pub sequence: i64,
    /// `None` if the job was handed back.
    pub made: Option<Box<Made>>,
}

pub(crate) struct Made {
    pub attempt: Attempt,
    pub retry_after: Option<Duration>,
    pub alert: Option<Alert>,
}

/// What the lanes of a process share.
pub(crate) struct Context {
    pub sender: Sender,
    pub runtime: Handle,
    /// Spares the loop a look at every lane.
    pub any_gone: AtomicBool,
    pub budget: Budget,
}

pub(crate) struct Lane {
    pub name: LaneName,
    state: Mutex<State>,
    context: Arc<Context>,
    metrics: LaneMetrics,
    account: Account,
}

struct State {
    entry: Entry,
    /// It answered 410, and the pause is not stored yet.
    gone: bool,
    breaker: Breaker,
    turns: Turns,
    queue: VecDeque<Job>,
    workers: usize,
    running: usize,
    reserved: usize,
    bytes: usize,
    next_start: Instant,
}

/// Keeps a slot for a retry while its start is being committed.
pub(crate) struct Reservation(pub Arc<Lane>, usize);

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.reserved -= 1;
        state.bytes -= self.1;
    }
}

enum Next {
    Send(Job, Arc<Endpoint>, u64),
    WaitUntil(Instant),
    Retire,
}

impl State {
    fn is_open(&self) -> bool {
        self.breaker.state() == BreakerState::Open
    }

    fn limit(&self) -> usize {
        let endpoint = &self.entry.endpoint;
        if self.gone || self.entry.is_paused() || endpoint.target.is_none() {
            return 0;
        }
        self.breaker.limit(endpoint.options(), Instant::now())
    }
}

impl Lane {
    pub fn new(name: LaneName, entry: Entry, context: &Arc<Context>) -> Arc<Self> {
        let lane = Self {
            metrics: LaneMetrics::new(entry.endpoint.name()),
            account: Account::new(&context.budget),
            state: Mutex::new(State {
                entry,
                gone: false,
                breaker: Breaker::default(),
                turns: Turns::default(),
                queue: VecDeque::new(),
                workers: 0,
                running: 0,
                reserved: 0,
                bytes: 0,
                next_start: Instant::now(),
            }),
            context: context.clone(),
            name,
        };
        lane.show(&lane.state.lock());
        Arc::new(lane)
    }

    fn is_redirected(&self) -> bool {
        self.name.contains('@')
    }

    fn show(&self, state: &State) {
        if !self.is_redirected() {
            (self.metrics).show(state.breaker.state(), state.entry.is_paused());
        }
    }

    /// A change, a pause and a resume each start the breaker afresh.
    pub fn update(self: &Arc<Self>, entry: Entry) {
        let mut state = self.state.lock();
        if state.entry.pause != entry.pause || !Arc::ptr_eq(&state.entry.endpoint, &entry.endpoint)
        {
            state.breaker.reset();
            state.gone = false;
        }
        state.entry = entry;
        self.show(&state);
        self.dispatch(&mut state);
    }

    /// Its endpoint was deleted.
    pub fn close(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.gone = true;
        self.metrics.show(BreakerState::Closed, false);
        self.dispatch(&mut state);
    }

    pub fn with_entry<T>(&self, read: impl FnOnce(&Entry) -> T) -> T {
        read(&self.state.lock().entry)
    }

    pub fn breaker(&self) -> BreakerState {
        self.state.lock().breaker.state()
    }

    pub fn is_gone(&self) -> bool {
        self.state.lock().gone
    }

    /// Whether a new event may queue here, and not in the backlog.
    pub fn takes_fresh(&self) -> bool {
        let state = self.state.lock();
        state.limit() > 0
            && state.breaker.state() == BreakerState::Closed
            && state.bytes < MAX_BYTES
            && state.turns.allows(false, false)
    }

    /// Whether a delivery from the backlog fits. A retry is counted before it starts, so it
    /// fits only if it can start at once.
    pub fn has_room(&self, is_retry: bool) -> bool {
        let state = self.state.lock();
        let waiting = state.queue.len() + state.reserved;
        let (depth, seconds) = match state.breaker.state() {
            BreakerState::Closed if !is_retry => (PREFETCH, 1.0),
            _ => (1, 0.1),
        };
        let rate = state.entry.endpoint.options().rate_limit;
        waiting + state.running < depth * state.limit()
            && state.bytes < MAX_BYTES
            && self.account.has_room()
            && state.turns.allows(is_retry, state.is_open())
            && rate.is_none_or(|rate| (waiting as f64) < rate * seconds)
            && (!is_retry || state.next_start <= Instant::now() + Duration::from_millis(200))
    }

    /// Keeps the turn of a delivery for which there was no room.
    pub fn wait(&self, is_retry: bool) -> Option<Ticket> {
        let state = self.state.lock();
        state.turns.wait(is_retry, state.is_open())
    }

    /// Whether the next probe should be a delivery that has never been tried.
    pub fn wants_untried(&self) -> bool {
        let state = self.state.lock();
        state.turns.wants_untried(state.is_open())
    }

    pub fn charge(&self, body: &Body) -> Charge {
        self.account.charge(body.bytes.len())
    }

    pub fn reserve(self: &Arc<Self>, job: &Job) -> Reservation {
        let mut state = self.state.lock();
        state.reserved += 1;
        state.bytes += job.body.bytes.len();
        Reservation(self.clone(), job.body.bytes.len())
    }

    pub fn submit(self: &Arc<Self>, job: Job) {
        let mut state = self.state.lock();
        state.bytes += job.body.bytes.len();
        let (is_open, limit) = (state.is_open(), state.limit());
        state.turns.note(job.number > 1, is_open, limit);
        state.queue.push_back(job);
        self.dispatch(&mut state);
    }

    /// Takes back the job that shares `started`, unless it has left the queue.
    pub fn recall(&self, started: &Arc<OnceLock<Timestamp>>) -> bool {
        let mut state = self.state.lock();
        let is_it = |job: &Job| Arc::ptr_eq(&job.started, started);
        let position = (started.get().is_none()).then(|| state.queue.iter().position(is_it));
        let job = position.flatten().and_then(|at| state.queue.remove(at));
        state.bytes -= job.as_ref().map_or(0, |job| job.body.bytes.len());
        job.is_some()
    }

    fn dispatch(self: &Arc<Self>, state: &mut State) {
        let limit = state.limit();
        while limit == 0
            && let Some(job) = state.queue.pop_front()
        {
            self.report(state, job, None);
        }
        while state.workers < limit.min(state.running + state.queue.len()) {
            state.workers += 1;
            self.context.runtime.spawn(self.clone().work());
        }
    }

    fn report(&self, state: &mut State, job: Job, made: Option<Box<Made>>) {
        state.bytes -= job.body.bytes.len();
        job.inbox.reports.lock().push(Report {
            lane: self.name.clone(),
            sequence: job.sequence,
            made,
        });
        if job.wake {
            job.inbox.thread.unpark();
        }
    }

    async fn work(self: Arc<Self>) {
        loop {
            match self.next() {
                Next::Retire => return,
                // In steps, since the limit may be changed meanwhile.
                Next::WaitUntil(time) => {
                    tokio::time::sleep_until(time.min(Instant::now() + Duration::from_secs(1)))
                        .await
                }
                Next::Send(job, endpoint, epoch) => {
                    let target = endpoint.target.as_ref().expect("or the limit would be 0");
                    let attempt = self
                        .context
                        .sender
                        .attempt(&endpoint, target, &job.body, job.number);
                    let ended = job.inbox.closed.run_until_cancelled(attempt).await;
                    self.finish(job, epoch, ended);
                }
            }
        }
    }

    fn next(&self) -> Next {
        let mut state = self.state.lock();
        if state.queue.is_empty() || state.workers > state.limit() {
            state.workers -= 1;
            return Next::Retire;
        }
        let endpoint = state.entry.endpoint.clone();
        if let Some(rate) = endpoint.options().rate_limit {
            let (now, interval) = (Instant::now(), Duration::from_secs_f64(1.0 / rate));
            state.next_start = state.next_start.min(now + interval);
            if now < state.next_start {
                return Next::WaitUntil(state.next_start);
            }
            state.next_start = state.next_start.max(now - RATE_SLACK) + interval;
        }
        let job = state.queue.pop_front().expect("just seen");
        job.started.get_or_init(crate::now);
        state.running += 1;
        Next::Send(job, endpoint, state.breaker.epoch)
    }

    fn finish(self: &Arc<Self>, job: Job, epoch: u64, ended: Option<(Attempt, Option<Duration>)>) {
        let mut state = self.state.lock();
        state.running -= 1;
        let made = ended.map(|(attempt, retry_after)| {
            self.metrics.count(&attempt);
            Box::new(Made {
                alert: self.learn(&mut state, epoch, &attempt),
                attempt,
                retry_after,
            })
        });
        self.report(&mut state, job, made);
        self.dispatch(&mut state);
    }

    fn learn(&self, state: &mut State, epoch: u64, attempt: &Attempt) -> Option<Alert> {
        let (before, is_current) = (state.breaker.state(), epoch == state.breaker.epoch);
        let endpoint = state.entry.endpoint.clone();
        (state.breaker).record(epoch, attempt, endpoint.options(), Instant::now());
        let after = state.breaker.state();
        let is_gone = attempt.http_status == Some(410) && is_current && !state.gone;
        if self.is_redirected() || (before == after && !is_gone) {
            return None;
        }
        self.show(state);
        let (host, endpoint) = (endpoint.host(), endpoint.name().to_owned());
        if is_gone {
            tracing::warn!(
                endpoint,
                host,
                "pausing the endpoint, which answered 410 Gone; {}",
                resume_hint(&endpoint)
            );
            state.gone = true;
            self.context.any_gone.store(true, Relaxed);
            Some(Alert::EndpointPaused { endpoint })
        } else if after == BreakerState::Open {
            tracing::warn!(endpoint, host, "the breaker is open: {}", attempt.summary());
            Some(Alert::BreakerOpened { endpoint })
        } else {
            if before == BreakerState::Open {
                tracing::info!(endpoint, host, "the endpoint answers again");
            }
            None
        }
    }
}
