//! Forms, URL-encoded or multipart, as fields and as JSON.

use std::borrow::Cow;

use http::HeaderMap;
use indexmap::IndexMap;
use serde::Serialize;

use super::{Encoding, Payload, PayloadError, media_type, multipart, opens_like_json};

pub const URL_ENCODED: &str = "application/x-www-form-urlencoded";
pub const MULTIPART: &str = "multipart/form-data";
/// Some schemes must read a form to find its signature, so a stranger's has to be cheap.
pub const MAX_FIELDS: usize = 10_000;

/// JSON spells each with six bytes. A form with more is no text, and is kept as it came.
const MAX_CONTROL_BYTES: usize = 1 << 20;

pub type Field<'a> = (Cow<'a, str>, Value<'a>);

#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Value<'a> {
    Text(Cow<'a, str>),
    /// Its contents are only in the original body.
    File {
        filename: String,
        content_type: Option<String>,
        size: usize,
    },
}

impl Value<'_> {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::File { .. } => None,
        }
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Member<'a> {
    One(&'a Value<'a>),
    Repeated(Vec<&'a Value<'a>>),
}

/// The fields that [`Payload::decode`] would find, if the body is a URL-encoded form, within
/// the limit and not compressed.
pub fn url_encoded_fields<'a>(headers: &HeaderMap, body: &'a [u8]) -> Option<Vec<Field<'a>>> {
    let is_plain = Encoding::of(headers) == Some(Encoding::Identity);
    let is_form = media_type(headers) == URL_ENCODED && is_form(URL_ENCODED, body);
    (is_plain && is_form).then(|| read(headers, body).ok())?
}

/// `curl -d` labels JSON as a form, and a real form would have escaped the brace.
pub(super) fn is_form(media_type: &str, body: &[u8]) -> bool {
    [MULTIPART, URL_ENCODED].contains(&media_type) && !opens_like_json(body)
}

fn read<'a>(headers: &HeaderMap, body: &'a [u8]) -> Result<Vec<Field<'a>>, PayloadError> {
    let fields = if media_type(headers) == MULTIPART {
        multipart::fields(headers, body, MAX_FIELDS + 1).ok_or(PayloadError::BadMultipart)?
    } else {
        let pairs = form_urlencoded::parse(body).take(MAX_FIELDS + 1);
        pairs
            .map(|(name, text)| (name, Value::Text(text)))
            .collect()
    };
    if fields.len() > MAX_FIELDS {
        return Err(PayloadError::TooManyFields);
    }
    Ok(fields)
}

pub(super) fn decode<'a>(
    headers: &HeaderMap,
    body: Cow<'a, [u8]>,
) -> Result<Payload<'a>, PayloadError> {
    let fields = read(headers, &body)?;
    if body.len() > MAX_CONTROL_BYTES && control_bytes(&fields) > MAX_CONTROL_BYTES {
        drop(fields);
        return Ok(Payload::opaque(body));
    }
    let text = into_json(fields);
    Ok(Payload::from_text(Cow::Owned(text), Some(body))?)
}

fn control_bytes(fields: &[Field<'_>]) -> usize {
    let texts = fields
        .iter()
        .flat_map(|(name, value)| [name, value.text().unwrap_or_default()]);
    let is_escaped = |byte: &u8| *byte < b' ' && !byte.is_ascii_whitespace();
    texts.flat_map(str::bytes).filter(is_escaped).count()
}

fn into_json(mut fields: Vec<Field<'_>>) -> String {
    let mut payloads = fields.iter_mut().filter(|(name, _)| name == "payload");
    if let (Some((_, Value::Text(json))), None) = (payloads.next(), payloads.next())
        && opens_like_json(json.as_bytes())
    {
        return std::mem::take(json).into_owned();
    }
    let mut by_name: IndexMap<&str, Vec<_>> = IndexMap::new();
    for (name, value) in &fields {
        by_name.entry(name).or_default().push(value);
    }
    let members = by_name.into_iter().map(|(name, values)| match values[..] {
        [value] => (name, Member::One(value)),
        _ => (name, Member::Repeated(values)),
    });
    serde_json::to_string(&members.collect::<IndexMap<_, _>>()).expect("strings serialize")
}
