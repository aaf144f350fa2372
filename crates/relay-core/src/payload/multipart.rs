//! `multipart/form-data`

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http::{HeaderMap, header};

use super::form::{Field, Value};

/// The first `limit` fields, unless the body is malformed.
pub(super) fn fields(
    headers: &HeaderMap,
    body: &[u8],
    limit: usize,
) -> Option<Vec<Field<'static>>> {
    let boundary =
        multer::parse_boundary(headers.get(header::CONTENT_TYPE)?.to_str().ok()?).ok()?;
    let whole = stream::iter([Ok::<_, Infallible>(Bytes::copy_from_slice(body))]);
    let mut parts = multer::Multipart::new(whole, boundary);
    let read = async {
        let mut fields = Vec::new();
        while fields.len() < limit
            && let Some(part) = parts.next_field().await.ok()?
        {
            let name = part.name().unwrap_or_default().to_owned();
            let value = match part.file_name() {
                Some(filename) => Value::File {
                    filename: filename.to_owned(),
                    content_type: part.content_type().map(ToString::to_string),
                    size: part.bytes().await.ok()?.len(),
                },
                None => Value::Text(part.text().await.ok()?.into()),
            };
            fields.push((name.into(), value));
        }
        Some(fields)
    };
    // The whole body is at hand, so the parser never waits.
    read.now_or_never()?
}
