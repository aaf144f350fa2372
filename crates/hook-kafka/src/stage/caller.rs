//! Makes a blocking call on another thread, under a deadline that the call may ignore.
//!
//! librdkafka's `send_offsets_to_transaction` waits for its answer without a limit, and after an
//! outage of every broker the answer may never come.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    task::Poll,
    thread,
    time::{Duration, Instant},
};

/// A thread that makes the calls. After a timeout it is stuck, and must be dropped.
#[derive(Clone)]
pub(super) struct Caller(mpsc::Sender<Box<dyn FnOnce() + Send>>);

pub(super) struct Call<T> {
    answer: mpsc::Receiver<T>,
    deadline: Instant,
}

impl Caller {
    pub fn new() -> Self {
        let (calls, received) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        thread::spawn(move || received.into_iter().for_each(|call| call()));
        Self(calls)
    }

    /// This thread is unparked when the call returns.
    pub fn start<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> T + Send + 'static,
        timeout: Duration,
    ) -> Call<T> {
        let ((reply, answer), waiter) = (mpsc::sync_channel(1), thread::current());
        let _ = self.0.send(Box::new(move || {
            let _ = reply.send(call());
            waiter.unpark();
        }));
        Call {
            answer,
            deadline: Instant::now() + timeout,
        }
    }
}

impl<T> Call<T> {
    /// Waits for at most `patience`. Ready with `None` if the call has not returned in time.
    pub fn poll(&self, patience: Duration) -> Poll<Option<T>> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        match self.answer.recv_timeout(left.min(patience)) {
            Err(RecvTimeoutError::Timeout) if patience < left => Poll::Pending,
            answer => Poll::Ready(answer.ok()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_never_returns_is_given_up() {
        let (caller, (_held, never)) = (Caller::new(), mpsc::channel::<()>());
        let quick = caller.start(|| 1, Duration::from_secs(60));
        assert_eq!(quick.poll(Duration::MAX), Poll::Ready(Some(1)));
        let stuck = caller.start(move || never.recv(), Duration::from_millis(10));
        assert_eq!(stuck.poll(Duration::MAX), Poll::Ready(None));
        let behind = caller.start(|| 1, Duration::from_secs(60));
        assert_eq!(behind.poll(Duration::ZERO), Poll::Pending);
    }
}
