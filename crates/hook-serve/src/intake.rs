//! From a request to the records that it should leave in Kafka. No I/O.

use std::borrow::Cow;

use relay_core::{
    dead_letter::{DeadLetter, Kind},
    envelope::{Envelope, Headers, MAX_EVENT_TYPE},
    keys::{self, EventId},
    payload::Payload,
    record::Record,
};

use crate::{Cause, Request, Source, ValidationError, reply::Rejection};

/// What a verified request comes to.
#[derive(Debug, Default)]
pub(crate) struct Intake {
    pub events: Vec<(EventId, Record)>,
    pub dead_letters: Vec<Record>,
    /// Why the first dead letter is one.
    pub fault: Option<String>,
}

pub(crate) fn take_in(
    source: &Source,
    request: &Request<'_>,
    max_body: usize,
) -> Result<Intake, Rejection> {
    // Whatever a handler does, no secret means no entry.
    if source.secrets.is_empty() {
        return Err(Rejection::Unauthorized(Cause::NoSecret));
    }
    let verified = source.handler.validate_request(&source.secrets, request);
    let headers = kept_headers(source, request.headers);
    let event =
        verified.and_then(|()| event(source, request, &headers, request.payload()?, max_body));
    match event {
        Ok(event) => Ok(Intake {
            events: vec![event],
            ..Intake::default()
        }),
        Err(ValidationError::Unauthorized(cause)) => Err(Rejection::Unauthorized(cause)),
        Err(ValidationError::BadRequest(_)) if request.inflated_too_far() => {
            Err(Rejection::TooLarge)
        }
        Err(ValidationError::BadRequest(reason)) => Ok(Intake {
            dead_letters: vec![dead_letter(source, request, &headers, &reason)],
            fault: Some(reason),
            ..Intake::default()
        }),
    }
}

fn event(
    source: &Source,
    request: &Request<'_>,
    headers: &Headers<'_>,
    payload: &Payload<'_>,
    max_body: usize,
) -> Result<(EventId, Record), ValidationError> {
    let handler = &source.handler;
    let event_type = handler.event_type(request.headers, payload)?;
    if !(1..=MAX_EVENT_TYPE).contains(&event_type.len()) {
        return Err(ValidationError::BadRequest(format!(
            "the event type must have 1 to {MAX_EVENT_TYPE} bytes"
        )));
    }
    let id = handler.dedup_key(request.headers, payload)?;
    if id.trim().is_empty() {
        return Err(ValidationError::lacks("the event's id"));
    }
    let entity = handler
        .cooldown_key(payload)
        .filter(|entity| !entity.is_empty());
    let envelope = Envelope {
        source: &source.name,
        event_type,
        timestamp: request.now,
        dedup_key: keys::dedup_key(&source.name, &id),
        cooldown_key: entity.map(|entity| keys::cooldown_key(&source.name, &entity)),
        headers,
        context: None,
        payload,
    };
    Ok(envelope.into_record(max_body))
}

fn kept_headers<'a>(source: &'a Source, headers: &'a http::HeaderMap) -> Headers<'a> {
    let present = source.kept_headers.iter().filter_map(|name| {
        let value = headers.get(name)?;
        let text = value
            .to_str()
            .map_or_else(|_| String::from_utf8_lossy(value.as_bytes()), Cow::Borrowed);
        Some((name.as_str(), text))
    });
    Headers(present.collect())
}

fn dead_letter(
    source: &Source,
    request: &Request<'_>,
    headers: &Headers<'_>,
    reason: &str,
) -> Record {
    let kept = headers.0.iter().map(|(name, value)| (*name, &**value));
    let encoding = crate::header_value(request.headers, "content-encoding")
        .map(|value| ("content-encoding", value));
    let headers = kept
        .chain(encoding)
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect();
    let kind = Kind::UnusableRequest {
        source: source.name.clone(),
        headers,
    };
    let key = keys::dedup_key(&source.name, &keys::sha256_hex(request.body));
    DeadLetter::new(kind, reason, request.now).attach_to(Record::new(key, request.body.to_vec()))
}
