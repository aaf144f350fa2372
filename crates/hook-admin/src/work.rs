//! The work that needs only Kafka. The API's calls do it, and so do commands that find no admin.
//!
//! Every call blocks, and must be made on a blocking thread of a tokio runtime.

use hook_kafka::{Cluster, Partition, Reader};
use relay_core::record::Record;

use crate::Error;

pub mod ingest;
pub mod letters;
pub mod replay;
pub mod tail;

/// The record at this place, unless it has expired or never was.
pub(crate) fn fetch(
    cluster: &Cluster,
    partition: &Partition,
    offset: i64,
) -> Result<Option<Record>, Error> {
    let mut record = None;
    Reader::read_at(cluster, &[(partition.clone(), offset)], |message| {
        record = Some(message.to_record());
        Ok(())
    })?;
    Ok(record)
}
