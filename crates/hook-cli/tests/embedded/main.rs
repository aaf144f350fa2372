//! Tests of the real binary that need nothing installed.

#[path = "../common/mod.rs"]
mod common;

mod commands;
mod connections;
mod deliver;
mod dev;
mod install;
mod sources;
mod spool;
mod tls;
mod traces;
