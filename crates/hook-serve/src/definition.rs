//! Providers that are described in TOML. `docs/sources.md` describes the language.
//!
//! A definition is checked and compiled once. What it cannot say is a [`SourceHandler`] in Rust.

use std::time::Duration;

use http::{HeaderName, Method, header};
use jiff::Timestamp;
use relay_core::signatures::Verifier;

use crate::{
    About, Batch, Cause, Confirmed, Draft, Generated, HeaderMap, Payload, Reply, Request, Secrets,
    SourceHandler, ValidationError,
};

mod answer;
mod scheme;
mod sending;
mod table;
mod template;

use answer::{Answer, Handshake};
use scheme::Scheme;
pub use table::DefinitionError;
use table::{Result, Table, choice, field_path, header_name};
use template::{Choices, Kind, Place, Template};

/// The keys at the top of a definition.
pub const KEYS: &[&str] = &[
    "verify",
    "type",
    "id",
    "entity",
    "batch",
    "context",
    "headers",
    "tolerance",
    "handshake",
    "reply",
    "empty_refusal",
    "sample",
    "about",
];
const DEFAULT_TOLERANCE: Duration = Duration::from_mins(5);
/// The `batch` of a body that is itself the array.
const WHOLE_BODY: &str = ".";

pub struct Definition {
    name: String,
    /// The secret chooses among them, never the request.
    schemes: Vec<Scheme>,
    tolerance: Option<Duration>,
    event_type: Choices,
    id: Choices,
    entity: Choices,
    batch: Option<String>,
    context: Vec<String>,
    kept_headers: Vec<HeaderName>,
    handshakes: Vec<Handshake>,
    replies: Vec<Answer>,
    empty_refusal: bool,
    sample_event: String,
    sample_body: Option<String>,
    about: About,
}

impl Definition {
    pub fn parse(name: &str, toml: &str) -> Result<Self> {
        let table = toml
            .parse()
            .map_err(|error: toml::de::Error| DefinitionError {
                key: name.to_owned(),
                reason: error.message().to_owned(),
            })?;
        Self::new(name, table)
    }

    pub fn new(name: &str, table: toml::Table) -> Result<Self> {
        let mut table = Table::new(String::new(), table, KEYS)?;
        let schemes = read_schemes(&mut table)?;
        let tolerance = table.parsed("tolerance", |text| match text {
            "off" => Ok(Duration::MAX),
            _ => humantime::parse_duration(text)
                .map_err(|_| format!("{text:?} is not a duration such as \"5m\", nor \"off\"")),
        })?;
        let is_timed = schemes.iter().any(|scheme| scheme.timestamp.is_some());
        table.ensure(
            is_timed || tolerance.is_none(),
            "tolerance",
            "there is no verify.timestamp to hold to it",
        )?;

        let allowed = [
            Kind::FIELD,
            Kind::CONTEXT,
            Kind::HEADER,
            Kind::HASH,
            Kind::UNIQUE,
        ];
        let mut templates =
            |key, kinds| table.list(key, |text| Template::parse(text, &allowed[..kinds]));
        let (event_type, id, entity) = (
            templates("type", 3)?,
            templates("id", 5)?,
            templates("entity", 2)?,
        );
        table.ensure(
            !event_type.is_empty(),
            "type",
            "is required, as in \"{body.type}\"",
        )?;
        table.ensure(
            !id.is_empty(),
            "id",
            "is required, as in \"{body.id}\"; use \"{unique}\" if events have none",
        )?;
        for template in &event_type {
            let is_mistaken =
                template.text.starts_with("body.") || template.text.starts_with("header.");
            table.ensure(
                !is_mistaken,
                "type",
                "would be that very text; a placeholder needs braces, as in \"{body.type}\"",
            )?;
        }

        let mut sample = table.table("sample", &["event", "body"])?;
        let mut definition = Self {
            name: name.to_owned(),
            tolerance: is_timed.then(|| tolerance.unwrap_or(DEFAULT_TOLERANCE)),
            schemes,
            event_type: Choices::plain(event_type),
            id: Choices::distinct(id).map_err(|reason| table.error("id", reason))?,
            entity: Choices::distinct(entity).map_err(|reason| table.error("entity", reason))?,
            batch: table.parsed("batch", |text| match text {
                WHOLE_BODY => Ok(text.to_owned()),
                _ => field_path(text),
            })?,
            context: table.list("context", field_path)?,
            kept_headers: table.list("headers", header_name)?,
            handshakes: (table
                .tables("handshake", answer::HANDSHAKE_KEYS)?
                .into_iter())
            .map(Handshake::read)
            .collect::<Result<_>>()?,
            replies: (table.tables("reply", answer::REPLY_KEYS)?.into_iter())
                .map(Answer::read_reply)
                .collect::<Result<_>>()?,
            empty_refusal: table.flag("empty_refusal")?.unwrap_or_default(),
            sample_event: sample.text("event")?.unwrap_or("example".to_owned()),
            sample_body: sample.text("body")?,
            about: read_about(table.table("about", &["title", "secret", "setup", "confirmed"])?)?,
        };
        definition.check_batch(&table)?;
        definition.keep_headers(&table)?;
        Ok(definition)
    }

    fn choices(&self) -> [(&'static str, &Choices); 3] {
        [
            ("type", &self.event_type),
            ("id", &self.id),
            ("entity", &self.entity),
        ]
    }

    fn check_batch(&self, table: &Table) -> Result<()> {
        table.ensure(
            self.batch.is_some() || self.context.is_empty(),
            "context",
            "there is no batch",
        )?;
        let names: Vec<_> = self.context.iter().map(|path| context_name(path)).collect();
        let is_distinct = names
            .iter()
            .enumerate()
            .all(|(at, name)| !names[..at].contains(name));
        table.ensure(
            is_distinct,
            "context",
            "two of its paths end in the same name",
        )?;
        for (key, choices) in self.choices() {
            for place in choices.places() {
                if let Place::Context(path) = place {
                    let name = path.split('.').next().unwrap_or_default();
                    table.ensure(
                        names.contains(&name),
                        key,
                        &format!("`context` does not list {name}"),
                    )?;
                }
            }
        }
        let is_own = |place: &Place| matches!(place, Place::Field(_) | Place::Hash | Place::Unique);
        let tells_members_apart = self
            .id
            .templates
            .iter()
            .all(|template| template.places().any(is_own));
        table.ensure(self.batch.is_none() || tells_members_apart, "id", "would be the same for every member of a batch; it needs {body.PATH}, {hash} or {unique}")
    }

    /// Keeps the headers that the type and id read, so that a dead letter can be ingested again.
    fn keep_headers(&mut self, table: &Table) -> Result<()> {
        let listed = self.kept_headers.iter().map(|name| ("headers", name));
        let read = self.choices().into_iter().flat_map(|(key, choices)| {
            choices.places().filter_map(move |place| match place {
                Place::Header(name) => Some((key, name)),
                _ => None,
            })
        });
        let mut kept = Vec::new();
        for (key, name) in read.chain(listed) {
            let is_credential = [
                header::AUTHORIZATION,
                header::PROXY_AUTHORIZATION,
                header::COOKIE,
            ]
            .contains(name)
                || self
                    .schemes
                    .iter()
                    .any(|scheme| scheme.headers.contains(name));
            table.ensure(
                !is_credential,
                key,
                &format!("{name} holds a credential, which must not be stored"),
            )?;
            if !kept.contains(name) && ![header::CONTENT_TYPE, header::USER_AGENT].contains(name) {
                kept.push(name.clone());
            }
        }
        self.kept_headers = kept;
        Ok(())
    }

    /// The first whose `key_prefix` the secret has, or else the last.
    fn scheme_of(&self, secret: &str) -> &Scheme {
        let (last, others) = self.schemes.split_last().expect("there is a scheme");
        others
            .iter()
            .find(|scheme| secret.starts_with(&scheme.key_prefix))
            .unwrap_or(last)
    }

    fn answer(&self, request: &Request<'_>, verified: bool) -> Option<Reply> {
        let mut handshakes = self
            .handshakes
            .iter()
            .filter(|handshake| handshake.verified == verified);
        handshakes.find_map(|handshake| handshake.answer(request))
    }
}

fn context_name(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}

fn read_schemes(table: &mut Table) -> Result<Vec<Scheme>> {
    let schemes = table
        .tables("verify", scheme::KEYS)?
        .into_iter()
        .map(Scheme::read);
    let schemes = schemes.collect::<Result<Vec<_>>>()?;
    table.ensure(
        !schemes.is_empty(),
        "verify",
        "is required: a source must check a signature or a token",
    )?;
    for (at, scheme) in schemes.iter().enumerate().take(schemes.len() - 1) {
        let is_distinct = schemes[at + 1..]
            .iter()
            .all(|later| later.algorithm != scheme.algorithm);
        table.ensure(is_distinct && !scheme.key_prefix.is_empty(), "verify", "several schemes need different algorithms, and all but the last a key_prefix by which the secret chooses")?;
    }
    Ok(schemes)
}

fn read_about(mut table: Table) -> Result<About> {
    Ok(About {
        title: table.text("title")?.unwrap_or_default(),
        secret: table.text("secret")?.unwrap_or_default(),
        setup: table.text("setup")?.unwrap_or_default(),
        confirmed: table.parsed("confirmed", choice(&Confirmed::ALL, Confirmed::name))?,
        ..About::default()
    })
}

fn required(
    choices: &Choices,
    what: &str,
    headers: &HeaderMap,
    payload: &Payload,
) -> Result<String, ValidationError> {
    let value = choices.render(Some(headers), payload);
    value.ok_or_else(|| {
        ValidationError::lacks(&format!("the event's {what} ({})", choices.describe()))
    })
}

impl SourceHandler for Definition {
    fn source_name(&self) -> &str {
        &self.name
    }

    fn validate_request(
        &self,
        secrets: &Secrets,
        request: &Request<'_>,
    ) -> Result<(), ValidationError> {
        // During a rotation the two secrets may be of different schemes.
        let is_keyed = |scheme: &&Scheme| {
            secrets
                .keys()
                .iter()
                .any(|key| key.algorithm() == scheme.algorithm)
        };
        let mut found = Cause::NoSecret;
        for scheme in self.schemes.iter().filter(is_keyed) {
            match scheme.verify(secrets, request) {
                Ok(()) => return Ok(()),
                Err(cause) if matches!(found, Cause::NoSecret | Cause::Missing { .. }) => {
                    found = cause
                }
                Err(_) => {}
            }
        }
        Err(found.into())
    }

    fn event_type(
        &self,
        headers: &HeaderMap,
        payload: &Payload,
    ) -> Result<String, ValidationError> {
        required(&self.event_type, "type", headers, payload)
    }

    fn dedup_key(&self, headers: &HeaderMap, payload: &Payload) -> Result<String, ValidationError> {
        required(&self.id, "id", headers, payload)
    }

    fn cooldown_key(&self, payload: &Payload) -> Option<String> {
        self.entity.render(None, payload)
    }

    fn descriptive_headers(&self) -> Vec<&str> {
        self.kept_headers.iter().map(HeaderName::as_str).collect()
    }

    fn tolerance(&self) -> Option<Duration> {
        self.tolerance
    }

    fn keys(&self, secret: &str) -> Result<Vec<Verifier>, String> {
        let chosen = self.scheme_of(secret);
        // A public key that was taken for a shared secret would let anyone sign.
        let fits = |other: &&Scheme| {
            other.algorithm != chosen.algorithm
                && other.algorithm.has_public_key()
                && other.keys(secret).is_ok()
        };
        match self.schemes.iter().find(fits) {
            Some(other) if !secret.starts_with(&chosen.key_prefix) => Err(format!(
                "could be a public key or a shared secret; start it with {} or {}",
                other.key_prefix, chosen.key_prefix
            )),
            _ => chosen.keys(secret),
        }
    }

    fn handshake_methods(&self) -> Vec<Method> {
        self.handshakes
            .iter()
            .map(|handshake| handshake.method.clone())
            .collect()
    }

    fn open_handshake(&self, _: &Secrets, request: &Request<'_>) -> Result<Option<Reply>, Cause> {
        Ok(self.answer(request, false))
    }

    fn handshake(&self, _: &Secrets, request: &Request<'_>) -> Option<Reply> {
        self.answer(request, true)
    }

    fn split<'a>(&self, payload: &'a Payload) -> Result<Option<Batch<'a>>, ValidationError> {
        let members = self.batch.as_deref().and_then(|path| match path {
            WHOLE_BODY => Some(payload.json()),
            _ => payload.get(path),
        });
        // Some providers send a lone event bare.
        let Some(members) = members.filter(|members| members.is_array()) else {
            return Ok(None);
        };
        let mut batch = Batch::default();
        batch.set_context(
            self.context
                .iter()
                .map(|path| (context_name(path), payload.get(path))),
        )?;
        batch.add(members.elements())?;
        Ok(Some(batch))
    }

    fn success_reply(&self, headers: &HeaderMap, payload: &Payload) -> Option<Reply> {
        self.replies
            .iter()
            .find_map(|reply| reply.render(|place| place.in_event(Some(headers), payload)))
    }

    fn empty_refusal(&self) -> bool {
        self.empty_refusal
    }

    fn about(&self) -> About {
        let schemes: Vec<_> = self.schemes.iter().map(Scheme::describe).collect();
        About {
            scheme: schemes.join("; or "),
            event_type: self.event_type.describe(),
            event_id: self.id.describe(),
            ..self.about.clone()
        }
    }

    fn generate_secret(&self) -> Generated {
        self.scheme_of("").generate_secret()
    }

    fn sample(&self, now: Timestamp) -> Draft {
        self.sample_draft(now)
    }

    fn sign(&self, secret: &str, draft: &mut Draft, now: Timestamp) -> Result<(), String> {
        self.name_draft(draft)?;
        self.scheme_of(secret).sign(secret, draft, now)
    }
}

#[cfg(test)]
mod tests;
