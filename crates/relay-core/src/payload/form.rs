//! URL-encoded forms as JSON.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde::Serialize;

use super::{Payload, opens_like_json};
use crate::json::SyntaxError;

#[derive(Serialize)]
#[serde(untagged)]
enum Field<'a> {
    One(&'a str),
    Repeated(&'a [Cow<'a, str>]),
}

pub(super) fn decode(body: Cow<'_, [u8]>) -> Result<Payload<'_>, SyntaxError> {
    // `curl -d` labels JSON as a form, and a real form would have escaped the brace.
    if opens_like_json(&body) {
        return Payload::from_json(body);
    }
    let mut fields: IndexMap<_, Vec<_>> = IndexMap::new();
    for (name, value) in form_urlencoded::parse(&body) {
        fields.entry(name).or_default().push(value);
    }
    let text = match fields.get_mut("payload").map(Vec::as_mut_slice) {
        Some([json]) if opens_like_json(json.as_bytes()) => std::mem::take(json).into_owned(),
        _ => to_object(&fields),
    };
    drop(fields);
    Payload::from_text(Cow::Owned(text), Some(body))
}

fn to_object(fields: &IndexMap<Cow<'_, str>, Vec<Cow<'_, str>>>) -> String {
    let members = fields.iter().map(|(name, values)| match values.as_slice() {
        [value] => (name, Field::One(value)),
        values => (name, Field::Repeated(values)),
    });
    serde_json::to_string(&members.collect::<IndexMap<_, _>>()).expect("strings serialize")
}
