//! What hook knows about webhooks, with no I/O: signatures, payloads, keys and the formats
//! that it stores.

pub mod dead_letter;
pub mod envelope;
pub mod json;
pub mod keys;
pub mod outcome;
pub mod payload;
pub mod record;
pub mod report;
pub mod signatures;
pub mod trace;
