//! OpenTelemetry spans, linked across Kafka by the record header `traceparent`.
//!
//! Until [`enable`] is called there are no spans, and asking for one costs one load.

use std::{collections::HashMap, sync::OnceLock, time::UNIX_EPOCH};

use jiff::Timestamp;
pub use opentelemetry::trace::SpanKind as Kind;
use opentelemetry::{
    Context, KeyValue, Value,
    global::{self, BoxedTracer},
    trace::{Status, TraceContextExt, Tracer},
};

/// The name of both the HTTP header and the record header.
pub const TRACEPARENT: &str = "traceparent";
/// Its length in version 00, which hook writes.
pub const MAX_TRACEPARENT: usize = 55;

static TRACER: OnceLock<BoxedTracer> = OnceLock::new();

/// Follows the program's installing a tracer provider and a propagator.
pub fn enable() {
    TRACER.get_or_init(|| global::tracer("hook"));
}

/// Ends when it is dropped.
pub struct Span(Box<Context>);

impl Span {
    /// A parent that is missing or malformed starts a new trace.
    pub fn start<'a>(
        name: &'static str,
        kind: Kind,
        since: Timestamp,
        parent: impl FnOnce() -> Option<&'a [u8]>,
    ) -> Option<Self> {
        let tracer = TRACER.get()?;
        let parent = parent().map(|value| {
            (
                TRACEPARENT.to_owned(),
                String::from_utf8_lossy(value).into_owned(),
            )
        });
        let carrier: HashMap<_, _> = parent.into_iter().collect();
        let parent = global::get_text_map_propagator(|propagator| propagator.extract(&carrier));
        let builder = tracer
            .span_builder(name)
            .with_kind(kind)
            .with_start_time(UNIX_EPOCH + since.as_duration().unsigned_abs());
        let span = builder.start_with_context(tracer, &parent);
        Some(Self(Box::new(parent.with_span(span))))
    }

    /// Makes this span the parent of whatever receives it.
    pub fn traceparent(&self) -> String {
        let mut carrier = HashMap::new();
        global::get_text_map_propagator(|propagator| {
            propagator.inject_context(&self.0, &mut carrier)
        });
        carrier.remove(TRACEPARENT).unwrap_or_default()
    }

    pub fn set(&self, key: &'static str, value: impl Into<Value>) {
        self.0.span().set_attribute(KeyValue::new(key, value));
    }

    pub fn fail(&self, cause: String) {
        self.0.span().set_status(Status::error(cause));
    }
}
