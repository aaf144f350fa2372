//! Any body, of any content type. hook and serde_json agree on what is JSON and what it holds, and
//! the envelope is valid JSON from which the body comes back.

use std::{collections::BTreeMap, io::Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use http::{HeaderMap, HeaderValue, header};
use relay_core::{
    envelope::{Envelope, Headers, StoredEnvelope, max_record_size},
    json::Json,
    payload::Payload,
    record::Record,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use crate::{
    lines,
    requests::{MAX_BODY, NOW},
    vectors,
};

/// Deeper values would only repeat the comparison.
const COMPARED_DEPTH: usize = 4;

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |content_type: &str, body: &[u8]| [content_type.as_bytes(), b"\n", body].concat();
    let multipart = b"--b\r\nContent-Disposition: form-data; name=\"payload\"\r\n\r\n{}\r\n\
        --b\r\nContent-Disposition: form-data; name=\"f\"; filename=\"a\"\r\n\r\nx\r\n--b--\r\n";
    let odd = r#"{"\ud800":[-0.1e+400,true,null,{"a":"\udc00\u00e9\\"}],"a":{},"a":[]} "#;
    let mut seeds = vec![
        seed("multipart/form-data; boundary=b", multipart),
        seed("application/json", format!("\u{feff}{odd}").as_bytes()),
        seed("application/json", odd.as_bytes()),
    ];
    seeds.extend(vectors::all().map(|(_, vector)| seed(vector.content_type(), &vector.body())));
    seeds
}

pub fn check(input: &[u8]) -> Option<()> {
    let [content_type, body] = lines(input)?;
    if let Ok(text) = str::from_utf8(body) {
        let (ours, theirs) = (Json::parse(text), serde_json::from_str::<IgnoredAny>(text));
        assert_eq!(ours.is_ok(), theirs.is_ok(), "{ours:?}, {theirs:?}");
    }

    let content_type = HeaderValue::from_bytes(content_type).ok()?;
    let mut headers = HeaderMap::from_iter([(header::CONTENT_TYPE, content_type)]);
    let payload = Payload::decode(&headers, body, MAX_BODY).ok()?;
    compare(payload.json(), COMPARED_DEPTH);
    for (name, _) in payload.json().members().iter().take(8) {
        assert_eq!(
            payload.get(name),
            payload.json().get(name),
            "the index differs"
        );
    }
    let record = record_of(&payload);
    check_bytes_survive(body, &record);

    // Setting up gzip costs more than all the rest.
    body.len().is_multiple_of(32).then_some(())?;
    headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(body).unwrap();
    let packed = encoder.finish().unwrap();
    assert_eq!(
        record_of(&Payload::decode(&headers, &packed, MAX_BODY).unwrap()),
        record
    );
    Some(())
}

pub fn record_of(payload: &Payload<'_>) -> Record {
    let envelope = Envelope {
        source: "s",
        event_type: "t".to_owned(),
        timestamp: NOW,
        dedup_key: "s:1".to_owned(),
        cooldown_key: Some("cooldown-s-\"é".to_owned()),
        headers: &Headers::default(),
        context: None,
        payload,
    };
    envelope.into_record(MAX_BODY).1
}

fn compare(json: Json<'_>, depth: usize) {
    let raw = json.raw();
    assert_eq!(serde_json::from_str::<&RawValue>(raw).unwrap().get(), raw);
    // serde_json refuses half a surrogate pair, which hook must still read.
    let text = json.text();
    assert_eq!(text.is_some(), raw.starts_with('"'));
    if let Ok(theirs) = serde_json::from_str::<String>(raw) {
        assert_eq!(text.unwrap(), theirs);
    }
    let mut children: Vec<_> = json.elements().collect();
    let elements = serde_json::from_str::<Vec<&RawValue>>(raw).unwrap_or_default();
    assert!(
        children
            .iter()
            .map(|child| child.raw())
            .eq(elements.iter().map(|element| element.get()))
    );

    let members = json.members();
    if let Ok(theirs) = serde_json::from_str::<BTreeMap<String, &RawValue>>(raw) {
        let ours = members
            .iter()
            .map(|(name, value)| (name.to_string(), value.raw()));
        let ours: BTreeMap<_, _> = ours.collect();
        assert!(
            ours.into_iter()
                .eq(theirs.into_iter().map(|(name, value)| (name, value.get())))
        );
    }
    for (name, _) in members.iter().take(8) {
        let first = members.iter().find(|(other, _)| other == name);
        assert_eq!(json.child(name), first.map(|(_, value)| *value));
    }
    children.extend(members.iter().map(|(_, value)| value));
    if let Some(depth) = depth.checked_sub(1) {
        children.into_iter().for_each(|child| compare(child, depth));
    }
}

fn check_bytes_survive(body: &[u8], record: &Record) {
    #[derive(Deserialize)]
    struct Body<'a> {
        body_base64: Option<&'a str>,
        data: &'a RawValue,
    }

    assert!(record.size() <= max_record_size(body.len()));
    let value = record.value.as_deref().unwrap();
    let Body { body_base64, data } = serde_json::from_slice(value).unwrap();
    assert_eq!(StoredEnvelope::parse(value).unwrap().data.raw(), data.get());
    match body_base64 {
        Some(original) => assert_eq!(BASE64_STANDARD.decode(original).unwrap(), body),
        None => {
            let unmarked = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
            assert_eq!(data.get().as_bytes(), unmarked.trim_ascii());
        }
    }
}
