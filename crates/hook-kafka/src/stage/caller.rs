//! A deadline for a call that may ignore its own.
//!
//! librdkafka's `send_offsets_to_transaction` waits for its answer without a limit, and after an
//! outage of every broker the answer may never come.

use std::{sync::mpsc, thread, time::Duration};

/// A thread that makes the calls. After a timeout it is stuck, and must be dropped.
pub(super) struct Caller(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl Caller {
    pub fn new() -> Self {
        let (calls, received) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        thread::spawn(move || received.into_iter().for_each(|call| call()));
        Self(calls)
    }

    /// `None` if it has not returned in time.
    pub fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> T + Send + 'static,
        timeout: Duration,
    ) -> Option<T> {
        let (answer, answered) = mpsc::sync_channel(1);
        self.0
            .send(Box::new(move || drop(answer.send(call()))))
            .ok()?;
        answered.recv_timeout(timeout).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_never_returns_is_given_up() {
        let (caller, (_held, never)) = (Caller::new(), mpsc::channel::<()>());
        assert_eq!(caller.call(|| 1, Duration::from_secs(60)), Some(1));
        assert_eq!(
            caller.call(move || never.recv(), Duration::from_millis(10)),
            None
        );
    }
}
