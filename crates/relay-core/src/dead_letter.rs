//! Dead letters. The record's value is the thing that failed, byte for byte, and one header
//! says why, so a dead letter is never much larger than its original.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::record::{Header, Record};

pub const HEADER: &str = "hook_dead_letter";
pub const VERSION: u32 = 1;
const MAX_REASON: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetter {
    pub version: u32,
    pub timestamp: Timestamp,
    pub reason: String,
    #[serde(flatten)]
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Kind {
    /// A verified request that gave no event. The value is its body as it was received.
    UnusableRequest {
        source: String,
        headers: BTreeMap<String, String>,
    },
    /// A record of an input topic, with its own key and headers.
    NotAnEnvelope {
        topic: String,
        partition: i32,
        offset: i64,
        /// The record was larger than any that hook writes, and only its start is kept.
        truncated: bool,
    },
    /// A delivery that was given up. The value is the envelope.
    FailedDelivery {
        event_id: String,
        endpoint: String,
        failure: Failure,
        attempts: u32,
        /// The replay that the delivery was part of.
        replay: Option<String>,
    },
}

/// Why a delivery was given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    /// Every allowed attempt was made.
    Exhausted,
    /// Another attempt would end the same way.
    Permanent,
    /// It reached the endpoint's `max_age`.
    Expired,
    /// The endpoint's filter could not be evaluated.
    FilterError,
    EndpointDeleted,
}

impl Failure {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Exhausted => "exhausted",
            Self::Permanent => "permanent",
            Self::Expired => "expired",
            Self::FilterError => "filter_error",
            Self::EndpointDeleted => "endpoint_deleted",
        }
    }
}

impl DeadLetter {
    pub fn new(kind: Kind, reason: &str, timestamp: Timestamp) -> Self {
        let reason = reason[..reason.floor_char_boundary(MAX_REASON)].to_owned();
        Self {
            version: VERSION,
            timestamp,
            reason,
            kind,
        }
    }

    pub fn attach_to(&self, mut record: Record) -> Record {
        let json = serde_json::to_vec(self).expect("strings serialize");
        record.headers.push(Header::new(HEADER, json));
        record
    }

    pub fn of(record: &Record) -> Option<Self> {
        serde_json::from_slice(record.header(HEADER)?).ok()
    }
}
