//! A Kafka record, apart from any client.

use std::borrow::Cow;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// Its serde form is part of the stored formats: the spool, and events held by a cooldown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub key: Option<Bytes>,
    /// `None` is a tombstone.
    pub value: Option<Bytes>,
    pub headers: Vec<Header>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub name: Cow<'static, str>,
    pub value: Option<Bytes>,
}

impl Header {
    pub fn new(name: &'static str, value: impl Into<Bytes>) -> Self {
        Self {
            name: Cow::Borrowed(name),
            value: Some(value.into()),
        }
    }
}

impl Record {
    pub fn new(key: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        Self {
            key: Some(key.into()),
            value: Some(value.into()),
            headers: Vec::new(),
        }
    }

    pub fn tombstone(key: impl Into<Bytes>) -> Self {
        Self {
            key: Some(key.into()),
            ..Self::default()
        }
    }

    /// The value of the last header of that name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers
            .iter()
            .rfind(|header| header.name == name)?
            .value
            .as_deref()
    }

    /// The bytes of the key, value and headers.
    pub fn size(&self) -> usize {
        let size = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        let headers = self
            .headers
            .iter()
            .map(|header| header.name.len() + size(&header.value));
        size(&self.key) + size(&self.value) + headers.sum::<usize>()
    }
}
