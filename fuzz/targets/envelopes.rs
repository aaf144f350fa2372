//! Any record's value as an envelope. What hook takes for one, a consumer reads the same way.

use std::collections::BTreeMap;

use relay_core::{envelope::StoredEnvelope, payload::Payload};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::{payloads::record_of, vectors};

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |vectors: &Vec<vectors::Vector>| {
        let record = record_of(&Payload::from_json(vectors[0].body()).ok()?);
        record.value.map(Vec::from)
    };
    vectors::BY_PROVIDER.values().filter_map(seed).collect()
}

pub fn check(input: &[u8]) -> Option<()> {
    let envelope = StoredEnvelope::parse(input).ok()?;
    serde_json::from_slice::<IgnoredAny>(input).expect("an envelope is JSON");
    let record = envelope.to_record(input.to_vec().into());
    assert_eq!(record.header("ce_id"), Some(envelope.id.as_bytes()));
    let time = str::from_utf8(record.header("ce_time").unwrap()).unwrap();
    let error = envelope.timestamp.duration_since(time.parse().unwrap());
    assert_eq!(error.as_millis(), 0);

    // serde_json refuses half a surrogate pair.
    let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(input).ok()?;
    assert_eq!(envelope.data.raw(), fields["data"].get());
    for (name, ours) in [
        ("id", &envelope.id),
        ("source", &envelope.source),
        ("type", &envelope.event_type),
        ("dedup_key", &envelope.dedup_key),
    ] {
        assert_eq!(
            *ours,
            serde_json::from_str::<String>(fields[name].get()).ok()?
        );
    }
    Some(())
}
