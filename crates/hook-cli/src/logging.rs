//! Logs go to standard error, which leaves standard output to results.

use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;

use crate::settings::{Log, LogFormat};

pub fn start(log: &Log) {
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(&log.filter))
        .with_writer(io::stderr)
        // A full disk or a closed pipe behind the log must not take the gateway down.
        .log_internal_errors(false)
        .with_target(false);
    match log.format {
        LogFormat::Text if io::stderr().is_terminal() => logs.init(),
        LogFormat::Text => logs.with_ansi(false).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}
