//! `[tracing]`

use super::{parse, section::Section};

pub struct Tracing {
    pub endpoint: String,
    pub sample_ratio: f64,
    pub service_name: String,
}

pub(super) fn read(mut section: Section<'_>) -> Option<Tracing> {
    let ratio = |text: &str| {
        let ratio = text
            .parse()
            .ok()
            .filter(|ratio| (0.0..=1.0).contains(ratio));
        ratio.ok_or_else(|| format!("{text:?} is not a number from 0 to 1, such as 0.25"))
    };
    let endpoint = section.optional(
        "endpoint",
        parse::base_url,
        "An OTLP/HTTP collector, such as `http://127.0.0.1:4318`. Turns tracing on.",
    );
    let sample_ratio = section.get(
        "sample_ratio",
        "1",
        ratio,
        "The share of new traces that is kept. A sender's `traceparent` decides for its own.",
    );
    let service_name = section.get(
        "service_name",
        "hook",
        parse::text,
        "Names the spans' service.",
    );
    Some(Tracing {
        endpoint: endpoint?,
        sample_ratio,
        service_name,
    })
}
