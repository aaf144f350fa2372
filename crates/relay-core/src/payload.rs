//! Turns a request body into the `data` of an envelope.

use std::{borrow::Cow, io::Read, ops::Range};

use http::{HeaderMap, header};

use crate::json::{Json, SyntaxError, split_path};

pub mod form;
mod multipart;

const BYTE_ORDER_MARK: &str = "\u{feff}";
/// Later members are found by scanning, so that a huge flat object costs no memory.
const INDEXED_MEMBERS: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PayloadError {
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error("the body is not valid gzip")]
    BadGzip,
    #[error("the inflated body is too large")]
    TooLarge,
    #[error("the body is not valid multipart/form-data")]
    BadMultipart,
    #[error("a form may have at most {} fields", form::MAX_FIELDS)]
    TooManyFields,
}

/// A content encoding that hook can undo.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Identity,
    Gzip,
}

impl Encoding {
    /// `None` if the request names an encoding that hook does not know.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let Some(name) = headers.get(header::CONTENT_ENCODING) else {
            return Some(Self::Identity);
        };
        match name.as_bytes().to_ascii_lowercase().trim_ascii() {
            b"" | b"identity" => Some(Self::Identity),
            b"gzip" | b"x-gzip" => Some(Self::Gzip),
            _ => None,
        }
    }
}

/// A decoded body: its JSON, and the original bytes where the JSON does not hold them exactly.
#[derive(Debug)]
pub struct Payload<'a> {
    text: Cow<'a, str>,
    span: Range<usize>,
    /// Where the top-level members are, noted while validating. `None` if there are too many.
    index: Option<Vec<(String, Range<usize>)>>,
    original: Option<Cow<'a, [u8]>>,
    context: Option<Json<'a>>,
}

impl<'a> Payload<'a> {
    /// Inflates `body` to at most `max_size` bytes, and reads it as its content type says.
    pub fn decode(
        headers: &HeaderMap,
        body: &'a [u8],
        max_size: usize,
    ) -> Result<Self, PayloadError> {
        let body = match Encoding::of(headers) {
            // No signature covers the labels, so none may keep JSON from being read as JSON.
            Some(Encoding::Gzip) if !opens_like_json(body) => Cow::Owned(inflate(body, max_size)?),
            _ => Cow::Borrowed(body),
        };
        let media_type = media_type(headers);
        if form::is_form(&media_type, &body) {
            form::decode(headers, body)
        } else if media_type.ends_with("/json")
            || media_type.ends_with("+json")
            || media_type == form::URL_ENCODED
        {
            Ok(Self::from_json(body)?)
        } else if opens_like_json(&body) {
            Ok(Self::from_json(body.clone()).unwrap_or_else(|_| Self::opaque(body)))
        } else {
            Ok(Self::opaque(body))
        }
    }

    /// Reads JSON. Invalid UTF-8 is replaced, and the original kept beside it.
    pub fn from_json(bytes: impl Into<Cow<'a, [u8]>>) -> Result<Self, SyntaxError> {
        let bytes = bytes.into();
        let text = match bytes {
            Cow::Borrowed(bytes) => simdutf8::basic::from_utf8(bytes)
                .map(Cow::Borrowed)
                .map_err(|_| Cow::Borrowed(bytes)),
            Cow::Owned(bytes) => String::from_utf8(bytes)
                .map(Cow::Owned)
                .map_err(|error| Cow::Owned(error.into_bytes())),
        };
        match text {
            Ok(text) => Self::from_text(text, None),
            Err(bytes) => {
                let replaced = String::from_utf8_lossy(&bytes).into_owned();
                Self::from_text(Cow::Owned(replaced), Some(bytes))
            }
        }
    }

    fn from_text(text: Cow<'a, str>, original: Option<Cow<'a, [u8]>>) -> Result<Self, SyntaxError> {
        let mut index = Some(Vec::with_capacity(16));
        let unmarked = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&text);
        let json = Json::parse_with(unmarked, |name, value| match &mut index {
            Some(index) if index.len() < INDEXED_MEMBERS => {
                index.push((name.into_owned(), value.span_in(&*text)))
            }
            _ => index = None,
        })?;
        let index = index.filter(|_| json.is_object());
        let span = json.span_in(&*text);
        Ok(Self {
            text,
            span,
            index,
            original,
            context: None,
        })
    }

    /// One member of a batch.
    pub fn member(json: Json<'a>, context: Option<Json<'a>>) -> Self {
        let member = Self::from_text(json.raw().into(), None).expect("the text was validated");
        Self { context, ..member }
    }

    /// What the wrapper of a batch said of this member.
    pub fn context(&self) -> Option<Json<'a>> {
        self.context
    }

    fn opaque(body: Cow<'a, [u8]>) -> Self {
        Self::from_text(Cow::Borrowed("null"), Some(body)).expect("null is JSON")
    }

    pub fn json(&self) -> Json<'_> {
        Json::validated(&self.text[self.span.clone()])
    }

    /// Follows a dotted path such as `repository.id`.
    pub fn get(&self, path: &str) -> Option<Json<'_>> {
        let Some(index) = &self.index else {
            return self.json().get(path);
        };
        let (first, rest) = split_path(path);
        let (_, value) = index.iter().find(|(name, _)| name == first)?;
        let value = Json::validated(&self.text[value.clone()]);
        rest.map_or(Some(value), |rest| value.get(rest))
    }

    /// The body, unless [`Payload::json`] is the body's own text.
    pub fn original(&self) -> Option<&[u8]> {
        self.original.as_deref()
    }
}

/// The content type in lower case, without its parameters.
pub fn media_type(headers: &HeaderMap) -> String {
    let value = headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.to_str().ok());
    let essence = value.and_then(|value| value.split(';').next());
    essence.unwrap_or_default().trim().to_ascii_lowercase()
}

fn opens_like_json(bytes: &[u8]) -> bool {
    let unmarked = bytes
        .strip_prefix(BYTE_ORDER_MARK.as_bytes())
        .unwrap_or(bytes);
    matches!(unmarked.trim_ascii_start().first(), Some(b'{' | b'['))
}

fn inflate(body: &[u8], max_size: usize) -> Result<Vec<u8>, PayloadError> {
    let mut inflated = Vec::new();
    flate2::bufread::MultiGzDecoder::new(body)
        .take(max_size as u64 + 1)
        .read_to_end(&mut inflated)
        .map_err(|_| PayloadError::BadGzip)?;
    if inflated.len() > max_size {
        return Err(PayloadError::TooLarge);
    }
    Ok(inflated)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const FORM: &str = "application/x-www-form-urlencoded";

    fn decode<'a>(content_type: &str, body: &'a [u8]) -> Result<Payload<'a>, PayloadError> {
        let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, content_type.parse().unwrap())]);
        Payload::decode(&headers, body, 1000)
    }

    #[test]
    fn json_keeps_its_bytes_less_the_mark_and_outer_whitespace() {
        let body = "\u{feff} {\"z\":1.10,\r\n \"a\":\"\\u00e9\"}\r\n";
        for content_type in [
            "Application/JSON; charset=UTF-8",
            "application/x+json",
            "text/plain",
            FORM,
        ] {
            let payload = decode(content_type, body.as_bytes()).unwrap();
            assert_eq!(payload.json().raw(), "{\"z\":1.10,\r\n \"a\":\"\\u00e9\"}");
            assert_eq!(payload.original(), None);
            assert_eq!(payload.get("z").unwrap().raw(), "1.10");
        }
    }

    #[test]
    fn invalid_utf8_is_replaced_and_kept() {
        let body = b"{\"a\":\"caf\xe9\"}";
        let payload = decode("application/json", body).unwrap();
        assert_eq!(payload.json().raw(), "{\"a\":\"caf\u{fffd}\"}");
        assert_eq!(payload.original(), Some(&body[..]));
    }

    #[test]
    fn forms_become_objects_or_the_json_in_their_payload_field() {
        let data = |body: &'static str| {
            decode(FORM, body.as_bytes())
                .unwrap()
                .json()
                .raw()
                .to_owned()
        };
        assert_eq!(
            data("b=1&a=x+y%22&b=2&c"),
            r#"{"b":["1","2"],"a":"x y\"","c":""}"#
        );
        assert_eq!(data("payload=+%7B%22a%22%3A1.10%7D"), r#"{"a":1.10}"#);
        assert_eq!(data("payload=text"), r#"{"payload":"text"}"#);
        assert_eq!(decode(FORM, b"a=1").unwrap().original(), Some(&b"a=1"[..]));
        assert!(decode(FORM, b"payload=%7Bbroken").is_err());
    }

    const MULTIPART: &str = "Multipart/Form-Data; boundary=\"b\"";
    const PARTS: &str = "--b\r\nContent-Disposition: form-data; name=\"to\"\r\n\r\né\r\n--c\r\n\
        --b\r\ncontent-disposition: form-data; name=\"file\"; filename=\"a.txt\"\r\n\
        Content-Type: text/plain\r\n\r\nabc\r\n--b--\r\n";

    #[test]
    fn multipart_gives_its_texts_and_describes_its_files() {
        let payload = decode(MULTIPART, PARTS.as_bytes()).unwrap();
        assert_eq!(
            payload.json().raw(),
            r#"{"to":"é\r\n--c","file":{"filename":"a.txt","content_type":"text/plain","size":3}}"#
        );
        assert_eq!(payload.original(), Some(PARTS.as_bytes()));
    }

    #[test]
    fn multipart_that_is_cut_short_anywhere_is_refused() {
        for end in 0..PARTS.len() - "--\r\n".len() {
            let error = decode(MULTIPART, &PARTS.as_bytes()[..end]).unwrap_err();
            assert_eq!(error, PayloadError::BadMultipart, "{end}");
        }
    }

    #[test]
    fn a_form_has_a_limit_on_its_fields() {
        let fields = |count| decode(FORM, "a&".repeat(count).as_bytes()).map(drop);
        assert_eq!(fields(form::MAX_FIELDS), Ok(()));
        assert_eq!(
            fields(form::MAX_FIELDS + 1),
            Err(PayloadError::TooManyFields)
        );
    }

    #[test]
    fn other_bodies_are_opaque() {
        let payload = decode("text/xml", b"<a/>").unwrap();
        assert_eq!(
            (payload.json().raw(), payload.original()),
            ("null", Some(&b"<a/>"[..]))
        );
    }

    #[test]
    fn members_past_the_index_are_found() {
        let members: Vec<_> = (0..300).map(|n| format!("\"k{n}\":{n}")).collect();
        let many = format!("{{{}}}", members.join(","));
        for text in [many.as_str(), r#"{"k\u003299":299}"#] {
            let payload = Payload::from_json(text.as_bytes()).unwrap();
            assert_eq!(payload.index.is_some(), text != many);
            assert_eq!(payload.get("k299").unwrap().raw(), "299");
        }
    }

    #[test]
    fn gzip_is_inflated_up_to_the_limit() {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(b"[1,2,3]").unwrap();
        let body = encoder.finish().unwrap();
        let headers = HeaderMap::from_iter([(header::CONTENT_ENCODING, "GZip".parse().unwrap())]);
        assert_eq!(
            Payload::decode(&headers, &body, 7).unwrap().json().raw(),
            "[1,2,3]"
        );
        assert_eq!(
            Payload::decode(&headers, &body, 6).unwrap_err(),
            PayloadError::TooLarge
        );
        assert_eq!(
            Payload::decode(&headers, b"text", 7).unwrap_err(),
            PayloadError::BadGzip
        );
    }
}
