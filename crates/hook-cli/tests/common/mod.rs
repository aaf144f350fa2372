//! Runs the real binary, and talks to it as its users do.

// Each test target uses its own part of this.
#![allow(dead_code, unused_imports)]

use std::{
    thread,
    time::{Duration, Instant},
};

pub mod admin;
pub mod http;
pub mod kafka;
pub mod process;
pub mod receiver;
pub mod tls;

pub use http::{Webhook, get};
pub use kafka::Kafka;
pub use process::{Running, Site};

pub const PATIENCE: Duration = Duration::from_secs(90);

#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        thread::sleep(Duration::from_millis(25));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Text that does not compress.
pub fn noise(size: usize) -> String {
    use rand::{SeedableRng, distr::SampleString};
    rand::distr::Alphanumeric
        .sample_string(&mut rand::rngs::SmallRng::seed_from_u64(size as u64), size)
}
