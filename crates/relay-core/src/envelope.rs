//! The envelope: an event as it is stored and delivered. `docs/formats.md` describes it.

use std::{borrow::Cow, fmt::Write, sync::LazyLock};

use base64::{
    Engine,
    engine::{Simd, general_purpose::PAD},
};
use bytes::Bytes;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::{
    json::{Json, SyntaxError},
    keys::EventId,
    payload::Payload,
    record::{Header, Record},
};

pub const VERSION: u32 = 1;
/// The longest event type, in bytes.
pub const MAX_EVENT_TYPE: usize = 512;
/// Room for everything in a record but the body.
pub const HEADROOM: usize = 1 << 20;

static BASE64: LazyLock<Simd> = LazyLock::new(|| Simd::standard(PAD));

/// The size of the largest record made from a body of `max_body` bytes. A form is stored
/// twice: decoded, and in base64.
pub const fn max_record_size(max_body: usize) -> usize {
    3 * max_body + HEADROOM
}

/// Request headers by lower-case name, written as a JSON object.
#[derive(Clone, Debug, Default)]
pub struct Headers<'a>(pub Vec<(&'a str, Cow<'a, str>)>);

impl Serialize for Headers<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

/// A verified event on its way to Kafka.
pub struct Envelope<'a> {
    pub source: &'a str,
    pub event_type: String,
    pub timestamp: Timestamp,
    pub dedup_key: String,
    pub cooldown_key: Option<String>,
    pub headers: &'a Headers<'a>,
    /// What the wrapper of a batch said of this member.
    pub context: Option<Json<'a>>,
    pub payload: &'a Payload<'a>,
}

#[derive(Serialize)]
struct Head<'a> {
    id: &'a str,
    version: u32,
    source: &'a str,
    #[serde(rename = "type")]
    event_type: &'a str,
    timestamp: &'a str,
    dedup_key: &'a str,
    cooldown_key: Option<&'a str>,
    headers: &'a Headers<'a>,
}

impl Envelope<'_> {
    /// Splices the payload's own bytes into the envelope.
    pub fn into_record(self, max_body: usize) -> (EventId, Record) {
        let id = EventId::of(&self.dedup_key);
        let mut id_and_time = String::with_capacity(64);
        write!(id_and_time, "{id}{:.3}", self.timestamp).expect("a string takes any text");
        let (id_text, time) = id_and_time.split_at(EventId::TEXT_LENGTH);
        let mut data = self.payload.json().raw();
        let original = self.payload.original();
        let base64_size = original.map_or(0, |original| original.len().div_ceil(3) * 4);
        // Escapes can grow a form of control characters sixfold. The original still holds it.
        if original.is_some() && data.len() + base64_size > max_record_size(max_body) - HEADROOM {
            data = "null";
        }

        let mut value = Vec::with_capacity(data.len() + base64_size + 896);
        let head = Head {
            id: id_text,
            version: VERSION,
            source: self.source,
            event_type: &self.event_type,
            timestamp: time,
            dedup_key: &self.dedup_key,
            cooldown_key: self.cooldown_key.as_deref(),
            headers: self.headers,
        };
        sonic_rs::to_writer(&mut value, &head).expect("strings serialize");
        value.pop(); // Reopens the object.
        if let Some(context) = self.context {
            value.extend_from_slice(br#","context":"#);
            value.extend_from_slice(context.raw().as_bytes());
        }
        if let Some(original) = original {
            value.extend_from_slice(br#","body_base64":""#);
            let start = value.len();
            value.resize(start + base64_size, 0);
            BASE64
                .encode_slice(original, &mut value[start..])
                .expect("the size is exact");
            value.push(b'"');
        }
        value.extend_from_slice(br#","data":"#);
        value.extend_from_slice(data.as_bytes());
        value.push(b'}');

        let key = self.cooldown_key.as_ref().unwrap_or(&self.dedup_key);
        let attributes = [id_text, self.source, &self.event_type, time];
        (id, record(value, key, attributes))
    }
}

/// The key and headers go behind the value, so that the record is one allocation and not eight.
fn record(mut buffer: Vec<u8>, key: &str, attributes: [&str; 4]) -> Record {
    let size = buffer.len();
    for text in [key].iter().chain(&attributes) {
        buffer.extend_from_slice(text.as_bytes());
    }
    let mut rest = Bytes::from(buffer);
    let (value, key) = (rest.split_to(size), rest.split_to(key.len()));
    let [id, source, event_type, time] = attributes.map(|text| rest.split_to(text.len()));
    Record {
        headers: vec![
            Header::new("ce_specversion", "1.0"),
            Header::new("ce_id", id),
            Header::new("ce_source", source),
            Header::new("ce_type", event_type),
            Header::new("ce_time", time),
            Header::new("content-type", "application/json"),
        ],
        ..Record::new(key, value)
    }
}

/// Why a record's value is no envelope. It holds none of the value.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotAnEnvelope {
    #[error("the value is not UTF-8")]
    Encoding,
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error("the field `{0}` is missing or invalid")]
    Field(&'static str),
}

/// An envelope read from a record. Unknown fields and later versions are welcome.
#[derive(Debug)]
pub struct StoredEnvelope<'a> {
    pub id: Cow<'a, str>,
    pub source: Cow<'a, str>,
    pub event_type: Cow<'a, str>,
    pub timestamp: Timestamp,
    pub dedup_key: Cow<'a, str>,
    pub cooldown_key: Option<Cow<'a, str>>,
    pub data: Json<'a>,
}

impl<'a> StoredEnvelope<'a> {
    /// The record that this envelope was parsed from, given its value.
    pub fn to_record(&self, value: Bytes) -> Record {
        let key = self.cooldown_key.as_ref().unwrap_or(&self.dedup_key);
        let time = format!("{:.3}", self.timestamp);
        let attributes = [&*self.id, &self.source, &self.event_type, &time];
        Record {
            value: Some(value),
            ..record(Vec::new(), key, attributes)
        }
    }

    pub fn parse(value: &'a [u8]) -> Result<Self, NotAnEnvelope> {
        const NAMES: [&str; 8] = [
            "id",
            "version",
            "source",
            "type",
            "timestamp",
            "dedup_key",
            "cooldown_key",
            "data",
        ];
        let text = simdutf8::basic::from_utf8(value).map_err(|_| NotAnEnvelope::Encoding)?;
        let mut fields = [None; NAMES.len()];
        Json::parse_with(text, |name, value| {
            if let Some(position) = NAMES.iter().position(|known| *known == name) {
                fields[position] = Some(value);
            }
        })?;
        let [
            id,
            version,
            source,
            event_type,
            timestamp,
            dedup_key,
            cooldown_key,
            data,
        ] = fields;
        let required = |field: Option<Json<'a>>, name| {
            let text = field.and_then(Json::text).filter(|text| !text.is_empty());
            text.ok_or(NotAnEnvelope::Field(name))
        };
        let id = required(id, "id")?;
        version
            .and_then(|version| version.raw().parse::<u32>().ok())
            .ok_or(NotAnEnvelope::Field("version"))?;
        Ok(Self {
            id,
            source: required(source, "source")?,
            event_type: required(event_type, "type")?,
            timestamp: required(timestamp, "timestamp")?
                .parse()
                .map_err(|_| NotAnEnvelope::Field("timestamp"))?,
            dedup_key: required(dedup_key, "dedup_key")?,
            cooldown_key: cooldown_key.and_then(Json::text),
            data: data.ok_or(NotAnEnvelope::Field("data"))?,
        })
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;
    use http::{HeaderMap, header};
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn record(event_type: &str, payload: &Payload, max_body: usize) -> Record {
        let envelope = Envelope {
            source: "github",
            event_type: event_type.to_owned(),
            timestamp: "2027-01-02T12:00:00.1204Z".parse().unwrap(),
            dedup_key: "abc".to_owned(),
            cooldown_key: None,
            headers: &Headers(vec![("x-github-event", "push".into())]),
            context: None,
            payload,
        };
        envelope.into_record(max_body).1
    }

    #[test]
    fn version_1_is_written_as_documented() {
        let record = record(
            "push",
            &Payload::from_json(&b"{\"z\":1.10}"[..]).unwrap(),
            100,
        );
        let expected = concat!(
            r#"{"id":"evt_ba7816bf8f01cfea414140de5dae2223","version":1,"source":"github","type":"push","#,
            r#""timestamp":"2027-01-02T12:00:00.120Z","dedup_key":"abc","cooldown_key":null,"#,
            r#""headers":{"x-github-event":"push"},"data":{"z":1.10}}"#
        );
        assert_eq!(record.value.as_deref(), Some(expected.as_bytes()));
        assert_eq!(record.key.as_deref(), Some(&b"abc"[..]));
        assert_eq!(
            record.header("ce_time"),
            Some(&b"2027-01-02T12:00:00.120Z"[..])
        );
    }

    #[test]
    fn the_worst_form_fits_the_record_limit() {
        let body = vec![1; 1 << 20];
        let form = "application/x-www-form-urlencoded".parse().unwrap();
        let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, form)]);
        let payload = Payload::decode(&headers, &body, body.len()).unwrap();
        let record = record("push", &payload, body.len());
        assert!(record.size() <= max_record_size(body.len()));
        let value: serde_json::Value = serde_json::from_slice(&record.value.unwrap()).unwrap();
        assert_eq!(
            BASE64_STANDARD
                .decode(value["body_base64"].as_str().unwrap())
                .unwrap(),
            body
        );
    }

    #[test]
    fn reading_welcomes_later_versions_and_names_what_is_missing() {
        let later = r#"{"id":"a","version":2,"new":[],"source":"s","type":"t","timestamp":"2027-01-02T12:00:00Z","dedup_key":"k","data":null}"#;
        assert_eq!(
            StoredEnvelope::parse(later.as_bytes()).unwrap().dedup_key,
            "k"
        );
        let error = StoredEnvelope::parse(later.replace("dedup_key", "x").as_bytes()).unwrap_err();
        assert_eq!(error, NotAnEnvelope::Field("dedup_key"));
        assert!(StoredEnvelope::parse(&later.as_bytes()[..later.len() - 1]).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_type_and_body_give_an_envelope(event_type in "(?s).{1,20}", inner in any::<Vec<u8>>()) {
            let body = [b"[\"", &inner[..], b"\"]"].concat();
            let payload = Payload::decode(&HeaderMap::new(), &body, 1000).unwrap();
            let value = record(&event_type, &payload, 1000).value.unwrap();
            prop_assert!(serde_json::from_slice::<serde::de::IgnoredAny>(&value).is_ok());
            let stored = StoredEnvelope::parse(&value).unwrap();
            prop_assert_eq!(stored.event_type, event_type);
            prop_assert_eq!(stored.data, payload.json());
        }
    }
}
