//! `[verify]`: one way of signing a request. Verifying and signing both read this.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName, header};
use jiff::Timestamp;
use relay_core::signatures::{Algorithm, Encoding, Verifier, pem_contents};

use super::{
    table::{Result, Table, choice, header_name},
    template::{Kind, Piece, Place, Placeholder, Template},
};
use crate::{Cause, Request, Secrets, header_value};

pub(super) const KEYS: &[&str] = &[
    "algorithm",
    "header",
    "separator",
    "prefix",
    "encoding",
    "key_encoding",
    "key_prefix",
    "signed",
    "timestamp",
    "timestamp_format",
];
const BASIC: &str = "basic";
const ALGORITHMS: [(&str, Algorithm); 7] = [
    ("hmac-sha256", Algorithm::HmacSha256),
    ("hmac-sha1", Algorithm::HmacSha1),
    ("hmac-sha512", Algorithm::HmacSha512),
    ("ed25519", Algorithm::Ed25519),
    ("ecdsa-p256", Algorithm::EcdsaP256),
    ("token", Algorithm::Token),
    (BASIC, Algorithm::Token),
];
const ENCODINGS: [Encoding; 4] = [
    Encoding::Hex,
    Encoding::Base64,
    Encoding::Base64Url,
    Encoding::Text,
];

#[derive(Clone, Copy)]
pub(super) enum TimeFormat {
    Seconds,
    Milliseconds,
    Rfc3339,
}

impl TimeFormat {
    fn name(self) -> &'static str {
        match self {
            Self::Seconds => "seconds",
            Self::Milliseconds => "milliseconds",
            Self::Rfc3339 => "rfc3339",
        }
    }

    fn parse(self, text: &str) -> Option<Timestamp> {
        match self {
            Self::Seconds => Timestamp::from_second(text.parse().ok()?).ok(),
            Self::Milliseconds => Timestamp::from_millisecond(text.parse().ok()?).ok(),
            Self::Rfc3339 => text.parse().ok(),
        }
    }

    pub fn write(self, time: Timestamp) -> String {
        match self {
            Self::Seconds => time.as_second().to_string(),
            Self::Milliseconds => time.as_millisecond().to_string(),
            Self::Rfc3339 => format!("{time:.0}"),
        }
    }
}

pub(super) struct Scheme {
    name: &'static str,
    pub algorithm: Algorithm,
    /// A signature in any of them may match.
    pub headers: Vec<HeaderName>,
    pub separator: Option<String>,
    pub prefix: String,
    pub encoding: Encoding,
    pub key_encodings: Vec<Encoding>,
    pub key_prefix: String,
    /// What is signed before the body, and after it.
    pub around_body: [Template; 2],
    signed_text: String,
    pub timestamp: Option<Placeholder>,
    pub time_format: TimeFormat,
}

/// What the signed text can be made of, in a request that arrives or one that `hook send` makes.
pub(super) struct Signable<'a> {
    pub headers: &'a HeaderMap,
    pub method: &'a str,
    pub url: &'a dyn Fn() -> String,
}

impl Scheme {
    pub fn read(mut table: Table) -> Result<Self> {
        let algorithm = table.parsed("algorithm", choice(&ALGORITHMS, |(name, _)| name))?;
        let (name, algorithm) = algorithm.unwrap_or(ALGORITHMS[0]);
        let is_token = algorithm == Algorithm::Token;
        for key in KEYS {
            let is_used = match *key {
                "algorithm" | "header" => true,
                "prefix" | "key_prefix" | "encoding" => name != BASIC,
                _ => !is_token,
            };
            table.ensure(
                is_used || !table.has(key),
                key,
                &format!("means nothing to {name}, which signs nothing"),
            )?;
        }
        let mut headers = table.list("header", header_name)?;
        if headers.is_empty() && name == BASIC {
            headers.push(header::AUTHORIZATION);
        }
        table.ensure(
            !headers.is_empty(),
            "header",
            "is required: it names the header that holds the signature or token",
        )?;
        let (default_prefix, default_encoding) = match name {
            BASIC => ("Basic ", Encoding::Base64),
            _ if is_token => ("", Encoding::Text),
            _ => ("", Encoding::Hex),
        };
        let encodings = &ENCODINGS[..if is_token { 4 } else { 3 }];
        let mut key_encodings = table.list("key_encoding", choice(&ENCODINGS, Encoding::name))?;
        if key_encodings.is_empty() {
            key_encodings.push(if algorithm.has_public_key() {
                Encoding::Base64
            } else {
                Encoding::Text
            });
        }
        let is_readable = !algorithm.has_public_key() || !key_encodings.contains(&Encoding::Text);
        table.ensure(
            is_readable,
            "key_encoding",
            "a public key is hex, base64 or base64url",
        )?;
        let separator = table.text("separator")?;
        table.ensure(separator.as_deref() != Some(""), "separator", "is empty")?;
        let allowed = [
            Kind::BODY,
            Kind::TIMESTAMP,
            Kind::HEADER,
            Kind::ENTRY,
            Kind::URL,
            Kind::METHOD,
        ];
        let signed = table.template("signed", &allowed)?;
        let signed = signed
            .unwrap_or_else(|| Template::parse("{body}", &allowed).expect("the default is valid"));
        let formats = [
            TimeFormat::Seconds,
            TimeFormat::Milliseconds,
            TimeFormat::Rfc3339,
        ];
        let time_format = table.parsed("timestamp_format", choice(&formats, TimeFormat::name))?;
        let timestamp = read_timestamp(&mut table, &signed)?;
        table.ensure(
            timestamp.is_some() || time_format.is_none(),
            "timestamp_format",
            "there is no timestamp",
        )?;
        let mut places = signed
            .places()
            .chain(timestamp.iter().flat_map(|timestamp| &timestamp.places));
        let has_entries = places.any(|place| matches!(place, Place::Entry(_)));
        table.ensure(
            separator.is_some() || !has_entries,
            "separator",
            "is required to find an {entry.NAME}, as in \",\"",
        )?;
        drop(places);
        Ok(Self {
            name,
            algorithm,
            headers,
            separator,
            prefix: table.text("prefix")?.unwrap_or(default_prefix.to_owned()),
            encoding: table
                .parsed("encoding", choice(encodings, Encoding::name))?
                .unwrap_or(default_encoding),
            key_encodings,
            key_prefix: table.text("key_prefix")?.unwrap_or_default(),
            around_body: split_at_body(&signed).ok_or_else(|| {
                table.error(
                    "signed",
                    "must hold {body} once, or anyone could change the body",
                )
            })?,
            signed_text: signed.text,
            timestamp,
            time_format: time_format.unwrap_or(TimeFormat::Seconds),
        })
    }

    pub fn is_basic(&self) -> bool {
        self.name == BASIC
    }

    /// The bytes of each key that a secret may stand for.
    pub fn key_bytes(&self, secret: &str) -> impl Iterator<Item = Vec<u8>> {
        let unprefixed = secret.strip_prefix(&self.key_prefix).unwrap_or(secret);
        self.key_encodings
            .iter()
            .filter_map(move |encoding| match encoding {
                Encoding::Text => encoding.decode(secret),
                _ if self.algorithm.has_public_key() => {
                    pem_contents(secret).or_else(|| encoding.decode(unprefixed))
                }
                _ => encoding.decode(unprefixed),
            })
    }

    pub fn keys(&self, secret: &str) -> Result<Vec<Verifier>, String> {
        if secret.trim() == self.key_prefix {
            return Err(format!("is only the prefix {}", self.key_prefix));
        }
        if self.is_basic() && (!secret.contains(':') || secret.trim() == ":") {
            return Err("must be user:password".to_owned());
        }
        let keys: Vec<_> = self
            .key_bytes(secret)
            .filter_map(|key| Verifier::new(self.algorithm, &key))
            .collect();
        let encoding = self.key_encodings[0].name();
        match keys.is_empty() {
            true if self.algorithm.has_public_key() => Err(format!(
                "is no {} public key in {encoding} or PEM",
                self.name
            )),
            true => Err(format!("is not {encoding}")),
            false => Ok(keys),
        }
    }

    /// The entries of the signature headers that start with `prefix`, without it.
    fn entries<'a>(&self, headers: &'a HeaderMap, prefix: &str) -> impl Iterator<Item = &'a str> {
        let values = self.headers.iter().flat_map(|name| headers.get_all(name));
        // No header holds a line break, so that leaves it whole.
        let separator = self.separator.as_deref().unwrap_or("\n");
        let texts = values.filter_map(|value| str::from_utf8(value.as_bytes()).ok());
        texts
            .flat_map(move |text| split(text, separator))
            .filter_map(move |entry| {
                let (start, rest) = entry.trim().split_at_checked(prefix.len())?;
                start.eq_ignore_ascii_case(prefix).then_some(rest)
            })
    }

    fn value<'a>(&self, place: &Place, request: &Signable<'a>) -> Option<Cow<'a, str>> {
        match place {
            Place::Header(name) => header_value(request.headers, name).map(Cow::Borrowed),
            Place::Entry(prefix) => self
                .entries(request.headers, prefix)
                .next()
                .map(Cow::Borrowed),
            Place::Url => Some((request.url)().into()),
            Place::Method => Some(request.method.into()),
            Place::Timestamp => self
                .timestamp
                .as_ref()?
                .places
                .iter()
                .find_map(|place| self.value(place, request)),
            _ => None,
        }
    }

    fn missing(&self, place: &Place) -> Cause {
        Cause::missing(match (place, &self.timestamp) {
            (Place::Timestamp, Some(timestamp)) => return self.missing(&timestamp.places[0]),
            (Place::Header(name), _) => format!("the {name} header"),
            (Place::Entry(prefix), _) => format!("{prefix} in the {} header", self.headers[0]),
            (Place::Field(path), _) => format!("the {path} field"),
            _ => "a part of the signed text".to_owned(),
        })
    }

    /// The signed text before the body, and after it.
    pub fn signed_texts(&self, request: &Signable<'_>) -> Result<[String; 2], Cause> {
        let [before, after] = self.around_body.each_ref().map(|template| {
            let text = template.render("", |place| self.value(place, request));
            text.map_err(|placeholder| self.missing(&placeholder.places[0]))
        });
        Ok([before?, after?])
    }

    pub fn verify(&self, secrets: &Secrets, request: &Request<'_>) -> Result<(), Cause> {
        let entries = self
            .entries(request.headers, &self.prefix)
            .filter(|entry| !entry.is_empty());
        let signatures: Vec<_> = entries
            .filter_map(|entry| self.encoding.decode(entry))
            .collect();
        if signatures.is_empty() {
            let (header, prefix, encoding) = (&self.headers[0], &self.prefix, self.encoding.name());
            return Err(Cause::missing(format!(
                "the {header} header ({prefix}<{encoding}>)"
            )));
        }
        let signable = Signable {
            headers: request.headers,
            method: request.method.as_str(),
            url: &|| request.url(),
        };
        let [before, after] = self.signed_texts(&signable)?;
        secrets.verify_as(
            self.algorithm,
            &[before.as_bytes(), request.body, after.as_bytes()],
            &signatures,
        )?;

        let Some(timestamp) = &self.timestamp else {
            return Ok(());
        };
        let text = match &timestamp.places[0] {
            Place::Field(_) => {
                // A signed body that cannot be read goes on to become a dead letter.
                let Ok(payload) = request.payload() else {
                    return Ok(());
                };
                timestamp
                    .places
                    .iter()
                    .find_map(|place| place.in_event(None, payload))
            }
            _ => self.value(&Place::Timestamp, &signable),
        };
        let signed_at = text.and_then(|text| self.time_format.parse(&text));
        request.check_timestamp(signed_at.ok_or_else(|| self.missing(&Place::Timestamp))?)
    }

    pub fn describe(&self) -> String {
        let header = format!(
            "`{}: {}<{}>`",
            self.headers[0],
            self.prefix,
            self.encoding.name()
        );
        match self.algorithm {
            _ if self.is_basic() => "basic authentication; the body is not signed".to_owned(),
            Algorithm::Token => format!("the secret itself in {header}; the body is not signed"),
            _ => format!(
                "{} of `{}` in {header}",
                self.name,
                self.signed_text.escape_debug()
            ),
        }
    }
}

/// Splitting at a string sets up a search that costs more than a short header does.
fn split<'a>(text: &'a str, separator: &str) -> impl Iterator<Item = &'a str> {
    text.split(move |c| separator.contains(c))
}

fn read_timestamp(table: &mut Table, signed: &Template) -> Result<Option<Placeholder>> {
    let is_named = signed.placeholders().any(|placeholder| {
        placeholder.places == [Place::Timestamp] && placeholder.equals.is_none()
    });
    let Some(template) = table.template("timestamp", &[Kind::HEADER, Kind::ENTRY, Kind::FIELD])?
    else {
        let is_used = signed.places().any(|place| *place == Place::Timestamp);
        table.ensure(
            !is_used,
            "timestamp",
            "is required: it says where {timestamp} is, as in \"{header.x-timestamp}\"",
        )?;
        return Ok(None);
    };
    let timestamp = match &template.pieces[..] {
        [Piece::Placeholder(only)] if !only.optional && only.equals.is_none() => only,
        _ => {
            return Err(table.error(
                "timestamp",
                "must be one placeholder, such as \"{header.x-timestamp}\"",
            ));
        }
    };
    let in_body = timestamp
        .places
        .iter()
        .filter(|place| matches!(place, Place::Field(_)))
        .count();
    if in_body > 0 {
        let is_sound = in_body == timestamp.places.len() && !is_named;
        table.ensure(is_sound, "timestamp", "a field of the body is signed with the body, and cannot be read before that is verified")?;
    } else {
        let is_signed = is_named
            || signed
                .placeholders()
                .any(|placeholder| placeholder == timestamp);
        table.ensure(
            is_signed,
            "timestamp",
            "is not signed, so anyone could change it; put {timestamp} in `signed`",
        )?;
    }
    Ok(Some(timestamp.clone()))
}

fn split_at_body(signed: &Template) -> Option<[Template; 2]> {
    let is_body =
        |piece: &Piece| matches!(piece, Piece::Placeholder(only) if only.places == [Place::Body]);
    let at = signed.pieces.iter().position(is_body)?;
    let is_once = signed
        .places()
        .filter(|place| **place == Place::Body)
        .count()
        == 1;
    let halves = [&signed.pieces[..at], &signed.pieces[at + 1..]];
    is_once.then(|| {
        halves.map(|pieces| Template {
            pieces: pieces.to_vec(),
            ..Template::default()
        })
    })
}
