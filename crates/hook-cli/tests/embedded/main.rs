//! Tests of the real binary that need nothing installed.

#[path = "../common/mod.rs"]
mod common;

mod admin;
mod commands;
mod connections;
mod deliver;
mod dev;
mod install;
mod monitoring;
mod sources;
mod spool;
mod tls;
mod traces;
