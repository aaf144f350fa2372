//! The work that needs only Kafka. The API's calls do it, and so do commands that find no admin.
//!
//! Every call blocks, and must be made on a blocking thread of a tokio runtime.

use std::slice;

use hook_kafka::{Cluster, Partition, Reader, Start};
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
    let (one, mut record) = (slice::from_ref(partition), None);
    if (cluster.start_offsets(one)?[0]..cluster.end_offsets(one)?[0]).contains(&offset) {
        let reader = Reader::open(cluster, [(partition, Start::At(offset))])?;
        reader.read_until(
            vec![(partition, offset + 1)],
            || false,
            |message| {
                if message.offset() == offset {
                    record = Some(message.to_record());
                }
                Ok(())
            },
        )?;
    }
    Ok(record)
}
