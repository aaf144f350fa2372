//! Any dead letter. One that is read can be written back, and ingesting it again gives envelopes.

use std::collections::BTreeMap;

use hook_serve::reingest;
use relay_core::{
    dead_letter::{DeadLetter, HEADER, Kind},
    envelope::StoredEnvelope,
    record::{Header, Record},
};

use crate::{envelopes, events::GATEWAYS, lines, requests::NOW, vectors};

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |(provider, vector): (&str, &vectors::Vector)| {
        let headers = vector.headers.iter();
        let headers = headers.map(|(name, value)| (name.to_lowercase(), value.clone()));
        let kind = Kind::UnusableRequest {
            source: provider.to_owned(),
            headers: BTreeMap::from_iter(headers),
        };
        let letter = serde_json::to_vec(&DeadLetter::new(kind, "why", NOW)).unwrap();
        [letter, Vec::new(), vector.body()].join(&b'\n')
    };
    vectors::all().map(seed).collect()
}

pub fn check(input: &[u8]) -> Option<()> {
    let [letter, context, value] = lines(input)?.map(<[u8]>::to_vec);
    let mut record = Record::new("key", value);
    record.headers.push(Header::new(HEADER, letter));
    if !context.is_empty() {
        record
            .headers
            .push(Header::new("hook_batch_context", context));
    }
    let letter = DeadLetter::of(&record)?;
    assert_eq!(
        DeadLetter::of(&letter.attach_to(Record::default())).as_ref(),
        Some(&letter)
    );

    let Kind::UnusableRequest { source, .. } = letter.kind else {
        return None;
    };
    let (_, intake) = reingest(&GATEWAYS.get(&*source)?.0.0, &record).ok()?;
    for (_, event) in intake.events {
        let value = event.value.unwrap();
        StoredEnvelope::parse(&value).expect("intake writes envelopes");
        envelopes::check(&value);
    }
    assert!(
        intake
            .dead_letters
            .iter()
            .all(|record| DeadLetter::of(record).is_some())
    );
    Some(())
}
