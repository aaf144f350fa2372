//! The record that says why a stored event did not reach a relay's output.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::record::Record;

pub const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Duplicate,
    Coalesced,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub version: u32,
    pub id: String,
    pub source: String,
    pub outcome: Verdict,
    /// The newer event that a coalesced one gave way to.
    pub replaced_by: Option<String>,
    /// When the gateway received this copy.
    pub timestamp: Timestamp,
    /// The topic that it would have gone to.
    pub output: String,
}

impl Outcome {
    pub fn to_record(&self) -> Record {
        Record::new(
            self.id.clone(),
            serde_json::to_vec(self).expect("strings serialize"),
        )
    }
}
