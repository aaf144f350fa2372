//! Records on their way into and out of rdkafka.

use std::{fmt, panic};

use bytes::Bytes;
use rdkafka::{
    Message as _, Offset, TopicPartitionList,
    message::{self, BorrowedMessage, Headers, OwnedHeaders},
    producer::BaseRecord,
    topic_partition_list::TopicPartitionListElem,
    util::IntoOpaque,
};
use relay_core::{
    dead_letter::{DeadLetter, Kind},
    envelope::NotAnEnvelope,
    record::{Header, Record},
};
use serde::{Deserialize, Serialize};

/// How much of an oversized record its dead letter keeps.
const TRUNCATED_SIZE: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Partition {
    pub topic: String,
    pub number: i32,
}

impl Partition {
    pub fn new(topic: &str, number: i32) -> Self {
        Self {
            topic: topic.to_owned(),
            number,
        }
    }

    pub fn all(topic: &str, count: i32) -> impl Iterator<Item = Self> {
        (0..count).map(move |number| Self::new(topic, number))
    }

    pub(crate) fn find_in<'a>(
        &self,
        list: &'a TopicPartitionList,
    ) -> Option<TopicPartitionListElem<'a>> {
        list.find_partition(&self.topic, self.number)
    }

    /// Its offset in `list`, if that is a number.
    pub(crate) fn offset_in(&self, list: &TopicPartitionList) -> Option<i64> {
        match self.find_in(list)?.offset() {
            Offset::Offset(offset) => Some(offset),
            _ => None,
        }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.topic, self.number)
    }
}

pub(crate) fn partition_list<'a>(
    offsets: impl IntoIterator<Item = (&'a Partition, Offset)>,
) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(&partition.topic, partition.number, offset)
            .expect("offsets are not negative");
    }
    list
}

/// A record that was read, still in the client's buffer.
pub struct Message<'a>(pub(crate) BorrowedMessage<'a>);

impl Message<'_> {
    pub fn topic(&self) -> &str {
        self.0.topic()
    }

    pub fn partition(&self) -> i32 {
        self.0.partition()
    }

    pub fn offset(&self) -> i64 {
        self.0.offset()
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.0.key()
    }

    pub fn value(&self) -> Option<&[u8]> {
        self.0.payload()
    }

    pub fn to_record(&self) -> Record {
        let headers = self.headers().map(|header| Header {
            name: header.key.to_owned().into(),
            value: header.value.map(Bytes::copy_from_slice),
        });
        Record {
            key: self.key().map(Bytes::copy_from_slice),
            value: self.value().map(Bytes::copy_from_slice),
            headers: headers.collect(),
        }
    }

    /// The dead letter of a record that is no envelope.
    pub fn to_dead_letter(&self, reason: &NotAnEnvelope, max_record_size: usize) -> Record {
        let mut record = self.to_record();
        let truncated = record.size() > max_record_size;
        if truncated {
            record.headers.clear();
            record
                .key
                .iter_mut()
                .chain(&mut record.value)
                .for_each(|bytes| bytes.truncate(TRUNCATED_SIZE));
        }
        let kind = Kind::NotAnEnvelope {
            topic: self.topic().to_owned(),
            partition: self.partition(),
            offset: self.offset(),
            truncated,
        };
        DeadLetter::new(kind, &reason.to_string(), jiff::Timestamp::now()).attach_to(record)
    }

    /// The value of the last header of that name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers()
            .filter(|header| header.key == name)
            .last()?
            .value
    }

    fn headers(&self) -> impl Iterator<Item = message::Header<'_, &[u8]>> {
        self.0.headers().into_iter().flat_map(|headers| {
            // rdkafka panics on a name that is not UTF-8, which any producer can write.
            (0..headers.count()).filter_map(|index| panic::catch_unwind(|| headers.get(index)).ok())
        })
    }

    /// The same key, value and headers, to be stamped anew: retention goes by that stamp.
    pub(crate) fn outgoing<'a, D: IntoOpaque>(
        &'a self,
        topic: &'a str,
        opaque: D,
    ) -> Outgoing<'a, D> {
        BaseRecord {
            key: self.key(),
            payload: self.value(),
            headers: self.0.headers().map(|headers| headers.detach()),
            ..BaseRecord::with_opaque_to(topic, opaque)
        }
    }
}

pub(crate) type Outgoing<'a, D> = BaseRecord<'a, [u8], [u8], D>;

pub(crate) fn outgoing<'a, D: IntoOpaque>(
    topic: &'a str,
    record: &'a Record,
    opaque: D,
) -> Outgoing<'a, D> {
    let headers = (!record.headers.is_empty()).then(|| {
        let empty = OwnedHeaders::new_with_capacity(record.headers.len());
        record.headers.iter().fold(empty, |headers, header| {
            headers.insert(message::Header {
                key: &header.name,
                value: header.value.as_deref(),
            })
        })
    });
    BaseRecord {
        key: record.key.as_deref(),
        payload: record.value.as_deref(),
        headers,
        ..BaseRecord::with_opaque_to(topic, opaque)
    }
}
