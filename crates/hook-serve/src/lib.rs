//! HTTP ingress: verifies webhooks and stores them, in Kafka or in the spool.
//!
//! To add a provider in Rust, implement [`SourceHandler`] and put it in a [`Registry`].

mod address;
mod body;
mod failures;
mod gateway;
mod handler;
mod intake;
mod listener;
mod metrics;
mod registry;
mod reply;
mod request;
mod server;
mod source;
pub mod sources;
pub mod spool;
mod store;
#[cfg(test)]
mod testing;

pub use handler::{Cause, SourceHandler, ValidationError, header_value, payload_token};
pub use http::HeaderMap;
pub use registry::Registry;
pub use relay_core::payload::Payload;
pub use request::{Draft, Request};
pub use server::{Handle, Server, Settings, StartError};
pub use source::{Secrets, Source, Sources};
