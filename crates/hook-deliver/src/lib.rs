//! Delivers the events of core to HTTP endpoints. `docs/delivery.md` is the manual.
//!
//! [`Catalog`] and [`replay`] need only Kafka, so they work with no `deliver` running. Calls that
//! are not `async` block, and must be made on a blocking thread of a tokio runtime.

use std::{path::PathBuf, sync::Arc, time::Duration};

use ipnet::IpNet;

mod attempt;
mod backlog;
mod breaker;
mod catalog;
mod deliver;
pub mod duration;
mod endpoint;
mod error;
mod filter;
mod guard;
mod journal;
mod lane;
pub mod link;
mod metrics;
mod pending;
pub mod records;
pub mod replay;
mod retry;
mod router;
mod scrub;
mod seal;
mod signing;
mod task;
mod topics;

pub use attempt::Sender;
pub use catalog::{Catalog, Change, Entry, Origin, Pause};
pub use deliver::Deliver;
pub use endpoint::{Credentials, Endpoint, Options, parse_url};
pub use error::{Error, Invalid};
pub use seal::SecretKey;
pub use signing::{Scheme, generate_secret};
pub use topics::{Topics, scan, write};

#[derive(Clone, Debug)]
pub struct Settings {
    /// The topic of events, which is the relay's output.
    pub input_topic: String,
    /// Those of the settings file.
    pub endpoints: Vec<Arc<Endpoint>>,
    /// Private ranges that stored endpoints may reach.
    pub allow_networks: Vec<IpNet>,
    pub secret_key: Option<SecretKey>,
    pub public_url: Option<String>,
    /// How long a `data_url` works.
    pub link_lifetime: Duration,
    pub data_dir: PathBuf,
}

impl Settings {
    /// Checks what an endpoint needs of the other settings.
    pub fn check(&self, options: &Options) -> Result<(), Invalid> {
        if options.max_payload.is_some() && (self.public_url.is_none() || self.secret_key.is_none())
        {
            return Err(Invalid::new(
                "max_payload",
                "needs public_url and HOOK_SECRET_KEY, to make and sign the data_url",
            ));
        }
        Ok(())
    }
}

/// `<prefix>_` and 32 random hex digits.
fn new_id(prefix: &str) -> String {
    format!("{prefix}_{:032x}", rand::random::<u128>())
}

/// The time to the millisecond, as envelopes have it.
fn now() -> jiff::Timestamp {
    from_millis(jiff::Timestamp::now().as_millisecond())
}

fn from_millis(millis: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(millis).unwrap_or(jiff::Timestamp::MAX)
}
