//! The span of a verified request. An unverified one has none, so strangers cannot fill a collector.

use http::{HeaderValue, request::Parts};
use jiff::Timestamp;
use relay_core::{
    keys::EventId,
    record::{Header, Record},
    trace::{Kind, Span, TRACEPARENT},
};

use crate::Source;

/// Starts the span, if tracing is on, and makes it the parent of what `records` lead to.
pub(crate) fn received(
    source: &Source,
    head: &Parts,
    since: Timestamp,
    ids: &[EventId],
    records: &mut [Record],
) -> Option<Span> {
    let parent = || head.headers.get(TRACEPARENT).map(HeaderValue::as_bytes);
    let span = Span::start("receive", Kind::Server, since, parent)?;
    span.set("hook.source", source.name.clone());
    span.set("hook.event.count", ids.len() as i64);
    if let [only] = ids {
        span.set("hook.event.id", only.to_string());
    }
    let header = Header::new(TRACEPARENT, span.traceparent());
    for record in records {
        record.headers.push(header.clone());
    }
    Some(span)
}
