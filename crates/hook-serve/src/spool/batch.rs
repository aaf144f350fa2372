//! Records as the spool stores them: postcard, in an LZ4 block.

use std::borrow::Borrow;

use bytes::Bytes;
use relay_core::record::Record;
use serde::Serialize;

use super::Error;

/// The most that LZ4 can expand a block by.
const MAX_RATIO: usize = 255;

#[derive(Clone, Debug)]
pub struct Batch {
    /// Zero until it is stored. Later batches have greater ids.
    pub id: i64,
    pub count: u64,
    /// Before compression.
    pub size: usize,
    pub data: Bytes,
}

impl Batch {
    pub fn pack<R: Borrow<Record> + Serialize>(records: &[R]) -> Self {
        let buffer = Vec::with_capacity(
            records
                .iter()
                .map(|record| record.borrow().size() + 64)
                .sum(),
        );
        let plain = postcard::to_extend(records, buffer).expect("a vector takes any bytes");
        Self {
            id: 0,
            count: records.len() as u64,
            size: plain.len(),
            data: lz4_flex::block::compress(&plain).into(),
        }
    }

    /// Packs the records in order, into batches of about `max_size`.
    pub fn pack_all<R: Borrow<Record> + Serialize>(
        mut records: &[R],
        max_size: usize,
    ) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let mut size = 0;
            let fitting = records.iter().take_while(|record| {
                size += (*record).borrow().size();
                size <= max_size
            });
            records.split_off(..fitting.count().max(1)).map(Self::pack)
        })
    }

    pub fn records(&self) -> Result<Vec<Record>, Error> {
        let size = self.size.min(MAX_RATIO * self.data.len());
        let plain = lz4_flex::block::decompress(&self.data, size).map_err(|_| Error::Damaged)?;
        let records: Vec<Record> = postcard::from_bytes(&plain).map_err(|_| Error::Damaged)?;
        if records.len() as u64 == self.count {
            Ok(records)
        } else {
            Err(Error::Damaged)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use relay_core::record::Header;

    use super::*;

    #[test]
    fn format_1_is_readable() {
        let plain = b"\x01\x01\x01k\x01\x02{}\x01\x01h\x01\x01v";
        let batch = Batch {
            id: 1,
            count: 1,
            size: plain.len(),
            data: [&[0xe0], &plain[..]].concat().into(),
        };
        assert_eq!(
            batch.records().unwrap(),
            [Record {
                headers: vec![Header::new("h", "v")],
                ..Record::new("k", "{}")
            }]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn records_come_back_in_order(values in any::<Vec<Vec<u8>>>(), max_size in 0..500_usize) {
            let records: Vec<_> = values.into_iter().map(|value| Record::new("key", value)).collect();
            let read: Vec<_> = Batch::pack_all(&records, max_size).flat_map(|batch| batch.records().unwrap()).collect();
            prop_assert_eq!(read, records);
        }

        #[test]
        fn a_cut_batch_is_an_error(value in any::<Vec<u8>>(), cut in 1..10_usize) {
            let mut batch = Batch::pack(&[Record::new("some key", value)]);
            batch.data.truncate(batch.data.len() - cut);
            prop_assert!(batch.records().is_err());
        }
    }
}
