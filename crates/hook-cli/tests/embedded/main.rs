//! Tests of the real binary that need nothing installed.

#[path = "../common/mod.rs"]
mod common;

mod commands;
mod connections;
mod dev;
mod install;
mod sources;
mod spool;
mod tls;
