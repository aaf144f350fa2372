//! The `hook` command: parses, wires and picks exit codes.
//!
//! A program with providers of its own calls [`main`] with its [`Registry`].

use std::{io, process::ExitCode, thread};

use clap::Parser;
use hook_serve::Registry;

mod api;
mod args;
mod commands;
mod dev;
mod logging;
mod ops;
#[cfg(test)]
mod reference;
mod roles;
mod settings;
mod telemetry;
mod terminal;

/// It also replaces `malloc`, for librdkafka.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The command line or the settings are wrong. clap exits with the same.
const USAGE: u8 = 2;
const NOT_FOUND: u8 = 3;

pub fn main(registry: Registry) -> ExitCode {
    let args = args::Args::parse();
    // librdkafka compresses and sends on threads of its own, which need a core too.
    let workers = thread::available_parallelism()
        .map_or(1, |cores| cores.get() - 1)
        .max(1);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(workers)
        .enable_all()
        .build()
        .expect("cannot start threads");
    let result = runtime.block_on(commands::run(args, registry));
    // A call into Kafka may be blocked for as long as Kafka is away.
    runtime.shutdown_background();
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has what it wanted, as with `hook tail | head`.
        Err(error)
            if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            exit_code(&error).into()
        }
    }
}

/// The same whether a command asked the admin or Kafka.
fn exit_code(error: &anyhow::Error) -> u8 {
    use hook_deliver::{Error, Invalid};
    if let Some(refusal) = error.downcast_ref::<api::Refusal>() {
        return refusal.exit_code();
    }
    match error.downcast_ref() {
        Some(Error::NoSuchEndpoint(_) | Error::NoSuchReplay(_)) => NOT_FOUND,
        Some(Error::Invalid(_)) => USAGE,
        _ if error.is::<settings::Mistakes>() || error.is::<Invalid>() => USAGE,
        _ => 1,
    }
}
