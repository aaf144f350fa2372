//! What a `serve` tells the admin about itself. A report holds no body, header, signature or
//! secret.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::record::Record;

pub const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub version: u32,
    pub timestamp: Timestamp,
    /// Tells the running copies apart.
    pub replica: String,
    #[serde(flatten)]
    pub subject: Subject,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Subject {
    Rejection {
        source: String,
        status: u16,
        /// The diagnosed cause of a 401, or else the reply's error code.
        cause: String,
        reason: String,
        client: Option<IpAddr>,
        /// How many like it were passed over since the last report.
        similar: u64,
    },
    /// Written while the spool holds anything, and once when it has drained.
    Spool { records: u64 },
}

impl Report {
    pub fn to_record(&self) -> Record {
        let json = serde_json::to_vec(self).expect("strings serialize");
        Record::new(self.replica.clone(), json)
    }
}
