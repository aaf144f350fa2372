//! Texts with `{placeholders}`.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName};
use relay_core::keys::{push_escaped, sha256_hex};

use super::table::{field_path, header_name};
use crate::{Payload, header_value, unique_id};

/// Where a placeholder's value comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Header(HeaderName),
    Field(String),
    Context(String),
    Query(String),
    /// The start of an entry in the signature's header, such as `t=`.
    Entry(String),
    Body,
    Url,
    Method,
    Timestamp,
    Hash,
    Unique,
}

/// The kinds of [`Place`], for saying which a key allows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Kind(&'static str);

impl Kind {
    pub const HEADER: Self = Self("{header.NAME}");
    pub const FIELD: Self = Self("{body.PATH}");
    pub const CONTEXT: Self = Self("{context.PATH}");
    pub const QUERY: Self = Self("{query.NAME}");
    pub const ENTRY: Self = Self("{entry.NAME}");
    pub const BODY: Self = Self("{body}");
    pub const URL: Self = Self("{url}");
    pub const METHOD: Self = Self("{method}");
    pub const TIMESTAMP: Self = Self("{timestamp}");
    pub const HASH: Self = Self("{hash}");
    pub const UNIQUE: Self = Self("{unique}");
}

impl Place {
    fn parse(text: &str, allowed: &[Kind]) -> Result<Self, String> {
        let found = match text.split_once('.') {
            Some(("header", name)) => Some((Kind::HEADER, Self::Header(header_name(name)?))),
            Some(("body", path)) => Some((Kind::FIELD, Self::Field(field_path(path)?))),
            Some(("context", path)) => Some((Kind::CONTEXT, Self::Context(field_path(path)?))),
            Some(("query", name)) => Some((Kind::QUERY, Self::Query(name.to_owned()))),
            Some(("entry", name)) => Some((Kind::ENTRY, Self::Entry(format!("{name}=")))),
            _ => match text {
                "body" => Some((Kind::BODY, Self::Body)),
                "url" => Some((Kind::URL, Self::Url)),
                "method" => Some((Kind::METHOD, Self::Method)),
                "timestamp" => Some((Kind::TIMESTAMP, Self::Timestamp)),
                "hash" => Some((Kind::HASH, Self::Hash)),
                "unique" => Some((Kind::UNIQUE, Self::Unique)),
                _ => None,
            },
        };
        match found {
            Some((kind, place)) if allowed.contains(&kind) => Ok(place),
            _ => {
                let allowed: Vec<_> = allowed.iter().map(|kind| kind.0).collect();
                Err(format!(
                    "{{{}}} cannot stand here; these can: {}",
                    text.escape_debug(),
                    allowed.join(", ")
                ))
            }
        }
    }

    /// Its value in one event.
    pub fn in_event<'a>(
        &self,
        headers: Option<&'a HeaderMap>,
        payload: &'a Payload,
    ) -> Option<Cow<'a, str>> {
        match self {
            Self::Header(name) => header_value(headers?, name).map(Cow::Borrowed),
            Self::Field(path) => payload.get(path)?.token(),
            Self::Context(path) => payload.context()?.get(path)?.token(),
            Self::Hash => {
                let bytes = payload
                    .original()
                    .unwrap_or(payload.json().raw().as_bytes());
                Some(sha256_hex(bytes).into())
            }
            Self::Unique => Some(unique_id().into()),
            _ => None,
        }
    }
}

/// `{a|b}` is the first that has a value, `{a?}` may have none, and `{a=v}` only counts as `v`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Placeholder {
    pub places: Vec<Place>,
    pub optional: bool,
    pub equals: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Piece {
    Text(String),
    Placeholder(Placeholder),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Template {
    /// As it was written.
    pub text: String,
    pub pieces: Vec<Piece>,
}

impl Template {
    pub fn parse(text: &str, allowed: &[Kind]) -> Result<Self, String> {
        let (mut pieces, mut rest) = (Vec::new(), text);
        while !rest.is_empty() {
            let (literal, after) = if rest.starts_with("{{") || rest.starts_with("}}") {
                (&rest[..1], &rest[2..])
            } else {
                rest.split_at(rest.find(['{', '}']).unwrap_or(rest.len()))
            };
            if literal.is_empty() {
                let closed = rest
                    .strip_prefix('{')
                    .and_then(|inside| inside.split_once('}'));
                let (inside, after) = closed
                    .ok_or("has a brace without its partner; write {{ or }} for the character")?;
                pieces.push(Piece::Placeholder(placeholder(inside.trim(), allowed)?));
                rest = after;
            } else {
                pieces.push(Piece::Text(literal.to_owned()));
                rest = after;
            }
        }
        Ok(Self {
            text: text.to_owned(),
            pieces,
        })
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Placeholder(placeholder) => Some(placeholder),
            Piece::Text(_) => None,
        })
    }

    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.placeholders()
            .flat_map(|placeholder| &placeholder.places)
    }

    /// The error is a placeholder that has no value. `separators` are escaped inside values.
    pub fn render<'a>(
        &self,
        separators: &str,
        value_of: impl Fn(&Place) -> Option<Cow<'a, str>>,
    ) -> Result<String, &Placeholder> {
        let mut text = String::new();
        for piece in &self.pieces {
            match piece {
                Piece::Text(literal) => text.push_str(literal),
                Piece::Placeholder(placeholder) => {
                    let is_wanted = |value: &Cow<'_, str>| {
                        placeholder
                            .equals
                            .as_ref()
                            .is_none_or(|wanted| wanted == value)
                    };
                    let mut values = placeholder.places.iter().filter_map(&value_of);
                    let Some(value) = values.find(is_wanted) else {
                        if placeholder.optional {
                            continue;
                        }
                        return Err(placeholder);
                    };
                    if text.is_empty() {
                        // Enough for most keys, so that they are allocated once.
                        text.reserve(value.len() + 32);
                    }
                    match separators {
                        "" => text.push_str(&value),
                        _ => push_escaped(&mut text, &value, separators),
                    }
                }
            }
        }
        Ok(text)
    }
}

fn placeholder(text: &str, allowed: &[Kind]) -> Result<Placeholder, String> {
    let (text, optional) = text
        .strip_suffix('?')
        .map_or((text, false), |text| (text, true));
    let (text, equals) = match text.split_once('=') {
        Some((text, wanted)) => (text, Some(wanted.trim().to_owned())),
        None => (text, None),
    };
    let places = text
        .split('|')
        .map(|place| Place::parse(place.trim(), allowed));
    Ok(Placeholder {
        places: places.collect::<Result<_, _>>()?,
        optional,
        equals,
    })
}

/// Templates of which the first that has all its values counts: a type, an id or an entity.
#[derive(Default)]
pub(super) struct Choices {
    pub templates: Vec<Template>,
    separators: String,
}

impl Choices {
    pub fn plain(templates: Vec<Template>) -> Self {
        Self {
            templates,
            separators: String::new(),
        }
    }

    /// For keys, where different values must never join into the same text.
    pub fn distinct(templates: Vec<Template>) -> Result<Self, String> {
        let mut separators = String::new();
        for template in &templates {
            if template
                .placeholders()
                .all(|placeholder| placeholder.optional || placeholder.equals.is_some())
            {
                return Err(format!(
                    "{:?} could be the same for all events; it needs a placeholder such as {{body.id}}",
                    template.text
                ));
            }
            let last = template
                .pieces
                .iter()
                .rposition(|piece| matches!(piece, Piece::Placeholder(_)));
            for pair in template.pieces[..=last.unwrap_or_default()].windows(2) {
                match pair {
                    [Piece::Text(_), _] => {}
                    [_, Piece::Text(next)]
                        if next.starts_with(|c: char| {
                            c != '%' && (c == ' ' || c.is_ascii_punctuation())
                        }) =>
                    {
                        separators.push_str(&next[..1]);
                    }
                    _ => {
                        return Err(format!(
                            "{:?} needs a mark such as : between its placeholders",
                            template.text
                        ));
                    }
                }
            }
        }
        Ok(Self {
            templates,
            separators,
        })
    }

    pub fn render(&self, headers: Option<&HeaderMap>, payload: &Payload) -> Option<String> {
        self.templates.iter().find_map(|template| {
            let text = template.render(&self.separators, |place| place.in_event(headers, payload));
            text.ok().filter(|text| !text.is_empty())
        })
    }

    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.templates.iter().flat_map(Template::places)
    }

    /// The first template that holds no condition, which is the one that samples satisfy.
    pub fn usual(&self) -> impl Iterator<Item = &Place> {
        let is_usual = |template: &&Template| {
            template
                .placeholders()
                .all(|placeholder| placeholder.equals.is_none())
        };
        let template = self.templates.iter().find(is_usual);
        template
            .into_iter()
            .flat_map(Template::placeholders)
            .map(|placeholder| &placeholder.places[0])
    }

    pub fn describe(&self) -> String {
        let texts: Vec<_> = self
            .templates
            .iter()
            .map(|template| format!("`{}`", template.text))
            .collect();
        texts.join(", else ")
    }
}
