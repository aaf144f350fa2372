//! `[[handshake]]` and `[[reply]]`: a reply, and the requests that get it.

use std::borrow::Cow;

use http::{HeaderName, HeaderValue, Method, StatusCode, header};
use serde_json::Value;

use super::{
    table::{Result, Table, choice, header_name},
    template::{Kind, Place, Template},
};
use crate::{Reply, Request, header_value};

pub(super) const HANDSHAKE_KEYS: &[&str] = &[
    "method",
    "verified",
    "when",
    "status",
    "text",
    "json",
    "content_type",
    "headers",
];
pub(super) const REPLY_KEYS: &[&str] = HANDSHAKE_KEYS.split_at(2).1;

pub(super) struct Answer {
    when: Option<Template>,
    status: StatusCode,
    content_type: Option<HeaderValue>,
    headers: Vec<(HeaderName, Template)>,
    body: Body,
}

enum Body {
    Text(Template),
    Json(Vec<(String, Member)>),
}

enum Member {
    Text(Template),
    Fixed(Value),
}

impl Answer {
    pub fn read_reply(mut table: Table) -> Result<Self> {
        Self::read(&mut table, &[Kind::HEADER, Kind::FIELD])
    }

    fn read(table: &mut Table, allowed: &[Kind]) -> Result<Self> {
        let status = table.take("status", "a number from 200 to 299", |value| {
            let status = StatusCode::from_u16(value.as_integer()?.try_into().ok()?).ok()?;
            status.is_success().then_some(status)
        })?;
        let text = table.template("text", allowed)?;
        let json: Option<serde_json::Map<_, _>> =
            table.take("json", "a table", |value| value.try_into().ok())?;
        table.ensure(
            text.is_none() || json.is_none(),
            "json",
            "cannot stand beside `text`",
        )?;
        let content_type = table.parsed("content_type", |text| {
            text.parse().map_err(|_| "is no content type".to_owned())
        })?;
        let echoes = json.is_some() || text.iter().any(|text| text.places().next().is_some());
        table.ensure(
            content_type.is_none() || !echoes,
            "content_type",
            "is only for a fixed text, so that a sender cannot have a page of its own served",
        )?;
        let (default_type, body) = match (text, json) {
            (_, Some(members)) => {
                let members = members.into_iter().map(|(name, value)| match value {
                    Value::String(text) => {
                        Ok((name, Member::Text(Template::parse(&text, allowed)?)))
                    }
                    fixed => Ok((name, Member::Fixed(fixed))),
                });
                let members = members.collect::<Result<_, String>>();
                (
                    Some("application/json"),
                    Body::Json(members.map_err(|reason| table.error("json", reason))?),
                )
            }
            (Some(text), _) => (Some("text/plain"), Body::Text(text)),
            (None, None) => (None, Body::Text(Template::default())),
        };
        let headers: Option<std::collections::BTreeMap<String, String>> =
            table.take("headers", "a table of strings", |value| {
                value.try_into().ok()
            })?;
        let headers = headers
            .iter()
            .flatten()
            .map(|(name, value)| match header_name(name)? {
                name if name.as_str().starts_with("content-")
                    || name == header::TRANSFER_ENCODING =>
                {
                    Err(format!("hook sets {name} itself"))
                }
                name => Ok((name, Template::parse(value, allowed)?)),
            });
        Ok(Self {
            headers: headers
                .collect::<Result<_, String>>()
                .map_err(|reason| table.error("headers", reason))?,
            when: table.template("when", allowed)?,
            status: status.unwrap_or(StatusCode::OK),
            content_type: content_type.or(default_type.map(HeaderValue::from_static)),
            body,
        })
    }

    /// `None` unless every placeholder, those of `when` too, has a value.
    pub fn render<'a>(&self, value_of: impl Fn(&Place) -> Option<Cow<'a, str>>) -> Option<Reply> {
        let render = |template: &Template| template.render("", &value_of).ok();
        if let Some(when) = &self.when {
            render(when)?;
        }
        let mut reply = Reply {
            status: self.status,
            ..Reply::empty()
        };
        reply.body = match &self.body {
            Body::Text(text) => render(text)?,
            Body::Json(members) => {
                let members = members.iter().map(|(name, member)| match member {
                    Member::Text(text) => Some((name.clone(), render(text)?.into())),
                    Member::Fixed(value) => Some((name.clone(), value.clone())),
                });
                Value::Object(members.collect::<Option<_>>()?).to_string()
            }
        };
        for (name, value) in &self.headers {
            reply.headers.insert(name, render(value)?.parse().ok()?);
        }
        reply.headers.extend(
            self.content_type
                .clone()
                .map(|value| (header::CONTENT_TYPE, value)),
        );
        Some(reply)
    }
}

pub(super) struct Handshake {
    pub method: Method,
    pub verified: bool,
    answer: Answer,
}

impl Handshake {
    pub fn read(mut table: Table) -> Result<Self> {
        let method = table.parsed(
            "method",
            choice(&["POST", "GET", "HEAD", "OPTIONS"], |name| name),
        )?;
        let method: Method = method.unwrap_or("POST").parse().expect("these are methods");
        let verified = table.flag("verified")?.unwrap_or(true);
        table.ensure(
            verified || !table.has("json"),
            "json",
            "a stranger is answered in plain text only; use `text`",
        )?;
        // A stranger's body is never parsed.
        let allowed = &[Kind::HEADER, Kind::QUERY, Kind::FIELD][..if verified { 3 } else { 2 }];
        let answer = Answer::read(&mut table, allowed)?;
        let is_picky = answer
            .when
            .iter()
            .flat_map(Template::placeholders)
            .any(|placeholder| !placeholder.optional);
        table.ensure(
            is_picky || method != Method::POST,
            "when",
            "needs a placeholder, or every event would be taken for the handshake",
        )?;
        Ok(Self {
            method,
            verified,
            answer,
        })
    }

    pub fn answer(&self, request: &Request<'_>) -> Option<Reply> {
        if self.method != request.method {
            return None;
        }
        self.answer.render(|place| match place {
            Place::Header(name) => header_value(request.headers, name).map(Cow::Borrowed),
            Place::Query(name) => request.query(name),
            _ => place.in_event(None, request.payload().ok()?),
        })
    }
}
