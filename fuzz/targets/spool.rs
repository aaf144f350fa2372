//! Any row of the spool. It is refused as damaged, or gives records that can be spooled again.

use hook_serve::spool::Batch;
use relay_core::{payload::Payload, record::Record};

use crate::payloads::record_of;

pub fn seeds() -> Vec<Vec<u8>> {
    let event = record_of(&Payload::from_json(&b"{}"[..]).unwrap());
    let batch = Batch::pack(&[event.clone(), Record::tombstone("key"), event]);
    let plain = lz4_flex::block::decompress(&batch.data, batch.size).unwrap();
    let seed = |data: &[u8]| [&[3][..], &batch.size.to_le_bytes(), data].concat();
    vec![seed(&batch.data), seed(&plain)]
}

pub fn check(input: &[u8]) -> Option<()> {
    let (count, rest) = input.split_first()?;
    let (size, data) = rest.split_first_chunk()?;
    let row = |size, data: Vec<u8>| Batch {
        id: 1,
        count: u64::from(*count),
        size,
        data: data.into(),
    };
    // Compressed here, the bytes reach the records' decoder whatever they are.
    let rows = [
        row(usize::from_le_bytes(*size), data.to_vec()),
        row(data.len(), lz4_flex::block::compress(data)),
    ];
    let records = rows.iter().find_map(|row| row.records().ok())?;
    assert_eq!(records.len(), usize::from(*count));
    let again = Batch::pack_all(&records, 100).flat_map(|batch| batch.records().unwrap());
    assert_eq!(again.collect::<Vec<_>>(), records);
    Some(())
}
