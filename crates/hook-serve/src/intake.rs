//! From a request to the records that it should leave in Kafka. No I/O.

use std::{borrow::Cow, collections::BTreeMap};

use http::{HeaderMap, Method};
use jiff::Timestamp;
use relay_core::{
    dead_letter::{DeadLetter, Kind},
    envelope::{Envelope, Headers, MAX_EVENT_TYPE},
    json::Json,
    keys::{self, EventId},
    payload::{Payload, PayloadError},
    record::{Header, Record},
};

use crate::{
    Batch, Cause, Reply, Request, Secrets, Source, Sources, ValidationError, header_value,
    reply::Rejection,
};

/// Marks a dead letter whose value is one member of a batch, and holds its context or `null`.
const MEMBER_HEADER: &str = "hook_batch_context";
/// The headers and contexts of all the members of one batch.
const MAX_COPIED: usize = 32 << 20;

/// What a verified request comes to.
#[derive(Debug, Default)]
pub struct Intake {
    /// For the source's topic.
    pub events: Vec<(EventId, Record)>,
    /// For the dead letter topic.
    pub dead_letters: Vec<Record>,
    /// Why the first dead letter is one.
    pub fault: Option<String>,
    pub(crate) is_batch: bool,
    /// In place of hook's own.
    pub(crate) reply: Option<Reply>,
}

impl Intake {
    /// Why the request as a whole gave nothing. Bad members do not spoil their batch.
    pub(crate) fn refusal(&self) -> Option<String> {
        self.fault.clone().filter(|_| !self.is_batch)
    }
}

pub(crate) enum Taken {
    Events(Intake),
    Handshake(Reply),
    /// A handshake that anyone may have sent.
    OpenHandshake(Reply),
}

/// Fails closed: whatever a handler does, no secret means no entry, and so does any error.
pub(crate) fn verify(
    source: &Source,
    secrets: &Secrets,
    request: &Request<'_>,
) -> Result<(), Cause> {
    if secrets.is_empty() {
        return Err(Cause::NoSecret);
    }
    let verified = source.handler.validate_request(secrets, request);
    verified.map_err(|error| match error {
        ValidationError::Unauthorized(cause) => cause,
        ValidationError::BadRequest(_) => Cause::missing("a body that can be verified"),
    })
}

pub(crate) fn take_in(source: &Source, request: &Request<'_>) -> Result<Taken, Rejection> {
    let (handler, secrets) = (&source.handler, &source.secrets);
    if !secrets.is_empty()
        && let Some(reply) = handler.open_handshake(secrets, request)?
    {
        return Ok(Taken::OpenHandshake(reply));
    }
    verify(source, secrets, request)?;
    if let Some(reply) = handler.handshake(secrets, request) {
        return Ok(Taken::Handshake(reply));
    }
    if request.method != Method::POST {
        return Err(Rejection::WrongMethod);
    }
    let arrival = Arrival::new(source, request.headers, request.now, request.max_body);
    let redacted = handler.redact(request);
    let intake = match &redacted {
        Some(body) => arrival.take(&request.with_body(body)),
        None => arrival.take(request),
    };
    intake.map(Taken::Events)
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReingestError {
    #[error("the record is not the dead letter of an unusable request")]
    OtherKind,
    #[error("there is no source {0:?}")]
    NoSuchSource(String),
    #[error("it is still unusable: {0}")]
    StillUnusable(String),
}

/// Turns the dead letter of an unusable request into its source's name and records, with the
/// time at which it first arrived. It was verified then, so it needs no secret now.
///
/// If it is a whole batch, members that are still bad come back as dead letters of their own.
pub fn reingest<'a>(
    sources: &'a Sources,
    dead_letter: &Record,
) -> Result<(&'a str, Intake), ReingestError> {
    let Some(DeadLetter {
        kind: Kind::UnusableRequest { source, headers },
        timestamp,
        ..
    }) = DeadLetter::of(dead_letter)
    else {
        return Err(ReingestError::OtherKind);
    };
    let source = sources
        .get(&source)
        .ok_or(ReingestError::NoSuchSource(source))?;
    let headers: HeaderMap = headers
        .iter()
        .filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)))
        .collect();
    let arrival = Arrival::new(source, &headers, timestamp, sources.max_body);
    let body = dead_letter.value.as_deref().unwrap_or_default();
    let intake = match dead_letter.header(MEMBER_HEADER) {
        Some(context) => arrival.stored_member(body, context),
        None => Payload::decode(&headers, body, sources.max_body)
            .map_err(ValidationError::from)
            .and_then(|payload| arrival.events(&payload)),
    };
    let intake = intake.map_err(|error| ReingestError::StillUnusable(error.to_string()))?;
    Ok((&source.name, intake))
}

/// What the events of one verified request share.
struct Arrival<'a> {
    source: &'a Source,
    headers: &'a HeaderMap,
    kept: Headers<'a>,
    timestamp: Timestamp,
    max_body: usize,
}

impl<'a> Arrival<'a> {
    fn new(
        source: &'a Source,
        headers: &'a HeaderMap,
        timestamp: Timestamp,
        max_body: usize,
    ) -> Self {
        let mut kept = Vec::with_capacity(source.kept_headers.len());
        let present = source.kept_headers.iter().filter_map(|name| {
            let value = headers.get(name)?;
            let text = value
                .to_str()
                .map_or_else(|_| String::from_utf8_lossy(value.as_bytes()), Cow::Borrowed);
            Some((name.as_str(), text))
        });
        kept.extend(present);
        Self {
            source,
            headers,
            kept: Headers(kept),
            timestamp,
            max_body,
        }
    }

    fn take(&self, request: &Request<'_>) -> Result<Intake, Rejection> {
        let intake = request.payload().and_then(|payload| {
            Ok(Intake {
                reply: self.source.handler.success_reply(self.headers, payload),
                ..self.events(payload)?
            })
        });
        match intake {
            Ok(intake) => Ok(intake),
            Err(ValidationError::Unauthorized(cause)) => Err(cause.into()),
            Err(_) if request.inflated_too_far() => Err(Rejection::TooLarge),
            Err(ValidationError::BadRequest(reason)) => Ok(Intake {
                dead_letters: vec![self.dead_letter(request.body, &reason)],
                fault: Some(reason),
                ..Intake::default()
            }),
        }
    }

    fn events(&self, payload: &Payload<'_>) -> Result<Intake, ValidationError> {
        match self.source.handler.split(payload)? {
            Some(batch) => self.batch(&batch),
            None => self.single(payload),
        }
    }

    fn single(&self, payload: &Payload<'_>) -> Result<Intake, ValidationError> {
        Ok(Intake {
            events: vec![self.event(payload)?],
            ..Intake::default()
        })
    }

    fn batch(&self, batch: &Batch<'_>) -> Result<Intake, ValidationError> {
        let headers: usize = self.kept.0.iter().map(|(_, value)| value.len()).sum();
        let copied = batch
            .members
            .iter()
            .map(|(_, context)| headers + context.as_deref().map_or(0, str::len));
        if copied.sum::<usize>() > MAX_COPIED {
            return Err(ValidationError::BadRequest(format!(
                "the members of a batch may have at most {MAX_COPIED} bytes of headers and context in all"
            )));
        }
        let mut intake = Intake {
            events: Vec::with_capacity(batch.members.len()),
            is_batch: true,
            ..Intake::default()
        };
        for (position, (member, context)) in batch.members.iter().enumerate() {
            let context = context.as_deref();
            let parsed = context
                .map(Json::parse)
                .transpose()
                .map_err(PayloadError::from)?;
            match self.event(&Payload::member(*member, parsed)) {
                Ok(event) => intake.events.push(event),
                Err(ValidationError::BadRequest(reason)) => {
                    let reason = format!("member {} of a batch: {reason}", position + 1);
                    let mut record = self.dead_letter(member.raw().as_bytes(), &reason);
                    let context = context.unwrap_or("null").to_owned();
                    record.headers.push(Header::new(MEMBER_HEADER, context));
                    intake.dead_letters.push(record);
                    intake.fault.get_or_insert(reason);
                }
                Err(unauthorized) => return Err(unauthorized),
            }
        }
        Ok(intake)
    }

    fn stored_member(&self, member: &[u8], context: &[u8]) -> Result<Intake, ValidationError> {
        let read = |bytes| Payload::from_json(bytes).map_err(PayloadError::from);
        let (member, context) = (read(member)?, read(context)?);
        let context = Some(context.json()).filter(|context| context.is_object());
        self.single(&Payload::member(member.json(), context))
    }

    fn event(&self, payload: &Payload<'_>) -> Result<(EventId, Record), ValidationError> {
        let Source { name, handler, .. } = self.source;
        let event_type = handler.event_type(self.headers, payload)?;
        if !(1..=MAX_EVENT_TYPE).contains(&event_type.len()) {
            return Err(ValidationError::BadRequest(format!(
                "the event type must have 1 to {MAX_EVENT_TYPE} bytes"
            )));
        }
        let mut id = handler.dedup_key(self.headers, payload)?;
        if id.trim().is_empty() {
            return Err(ValidationError::lacks("the event's id"));
        }
        // Every invalid byte was replaced with this, so distinct ids may now read the same.
        if id.contains(char::REPLACEMENT_CHARACTER) {
            let original = payload
                .original()
                .unwrap_or(payload.json().raw().as_bytes());
            id = format!("{id}:{}", keys::sha256_hex(original));
        }
        let entity = handler
            .cooldown_key(payload)
            .filter(|entity| !entity.is_empty());
        let envelope = Envelope {
            source: name,
            event_type,
            timestamp: self.timestamp,
            dedup_key: keys::dedup_key(name, &id),
            cooldown_key: entity.map(|entity| keys::cooldown_key(name, &entity)),
            headers: &self.kept,
            context: payload.context(),
            payload,
        };
        Ok(envelope.into_record(self.max_body))
    }

    fn dead_letter(&self, value: &[u8], reason: &str) -> Record {
        let kept = self.kept.0.iter().map(|(name, value)| (*name, &**value));
        let encoding =
            header_value(self.headers, "content-encoding").map(|value| ("content-encoding", value));
        let headers: BTreeMap<_, _> = kept
            .chain(encoding)
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect();
        let source = self.source.name.clone();
        let key = keys::dedup_key(&source, &keys::sha256_hex(value));
        DeadLetter::new(
            Kind::UnusableRequest { source, headers },
            reason,
            self.timestamp,
        )
        .attach_to(Record::new(key, value.to_vec()))
    }
}

#[cfg(test)]
mod tests;
