//! HTTP ingress: verifies webhooks and stores them, in Kafka or in the spool.
//!
//! To add a provider in Rust, implement [`SourceHandler`] and put it in a [`Registry`].

mod about;
mod address;
mod batch;
mod body;
mod cause;
pub mod definition;
mod diagnosis;
mod failures;
mod feed;
mod gateway;
mod handler;
mod intake;
mod listener;
mod metrics;
mod registry;
mod reply;
mod request;
mod secrets;
mod server;
pub mod setup_tokens;
mod source;
pub mod sources;
pub mod spool;
mod store;
#[cfg(test)]
mod testing;
pub mod tls;
mod trace;

pub use about::{About, Confirmed};
pub use batch::Batch;
pub use cause::Cause;
pub use diagnosis::{EventSummary, Verdict, examine};
pub use handler::{
    SourceHandler, ValidationError, header_value, payload_token, required_token, unique_id,
};
pub use http::{HeaderMap, Method};
pub use intake::{Intake, ReingestError, reingest};
pub use jiff::Timestamp;
pub use registry::Registry;
pub use relay_core::{payload::Payload, signatures};
pub use reply::Reply;
pub use request::{Draft, Request};
pub use secrets::{Generated, Secrets};
pub use server::{Handle, Server, Settings, StartError};
pub use source::{Source, Sources};
