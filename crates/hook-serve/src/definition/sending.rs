//! A definition run backwards, for `hook send` and `hook dev`.

use jiff::Timestamp;
use relay_core::signatures::{Algorithm, Encoding, PrivateKey, Verifier};
use serde_json::{Value, json};

use super::{
    Definition,
    scheme::{Scheme, Signable, TimeFormat},
    template::{Place, Template},
};
use crate::{Draft, Generated, unique_id};

impl Scheme {
    pub(super) fn generate_secret(&self) -> Generated {
        let random = Generated::random().secret;
        let (key, private_key) = match PrivateKey::parse(self.algorithm, &random) {
            Some(key) => (
                self.key_encodings[0].encode(&key.public_key().to_bytes()),
                Some(random),
            ),
            // One random number in four billion is no P-256 key.
            None if self.algorithm.has_public_key() => return self.generate_secret(),
            None if self.is_basic() => (format!("hook:{random}"), None),
            None => (random, None),
        };
        Generated {
            secret: format!("{}{key}", self.key_prefix),
            private_key,
        }
    }

    pub(super) fn sign(
        &self,
        secret: &str,
        draft: &mut Draft,
        now: Timestamp,
    ) -> Result<(), String> {
        let mut entries = self.stamp(draft, now)?;
        let header = &self.headers[0];
        if draft.headers.contains_key(header) {
            return Ok(());
        }
        let separator = self
            .separator
            .as_deref()
            .map_or("", |text| &text[..text.ceil_char_boundary(1)]);
        // The signed text may quote the entries that come before the signature.
        draft.default_header(header.as_str(), &entries.join(separator))?;
        let signable = Signable {
            headers: &draft.headers,
            method: "POST",
            url: &|| draft.url.clone(),
        };
        let [before, after] = self
            .signed_texts(&signable)
            .map_err(|cause| cause.to_string())?;
        let signature = self.signature(
            secret,
            draft,
            &[before.as_bytes(), &draft.body, after.as_bytes()],
        )?;
        entries.push(format!(
            "{}{}",
            self.prefix,
            self.encoding.encode(&signature)
        ));
        draft.headers.remove(header);
        draft.default_header(header.as_str(), &entries.join(separator))
    }

    /// Supplies the time and whatever else is signed. Returns the entries of the signature's header.
    fn stamp(&self, draft: &mut Draft, now: Timestamp) -> Result<Vec<String>, String> {
        let time = self.time_format.write(now);
        let times = self
            .timestamp
            .iter()
            .map(|timestamp| (timestamp, time.clone()));
        let others = self.around_body.iter().flat_map(Template::placeholders);
        let mut entries: Vec<String> = Vec::new();
        for (placeholder, value) in times.chain(others.map(|other| (other, unique_id()))) {
            let value = placeholder.equals.clone().unwrap_or(value);
            match (&placeholder.places[0], self.time_format) {
                (Place::Header(name), _) => draft.default_header(name.as_str(), &value)?,
                (Place::Entry(start), _)
                    if !entries.iter().any(|entry| entry.starts_with(start)) =>
                {
                    entries.push(format!("{start}{value}"));
                }
                (Place::Field(path), TimeFormat::Rfc3339) => {
                    draft.replace_field(path, &json!(value).to_string())
                }
                (Place::Field(path), _) => draft.replace_field(path, &value),
                _ => {}
            }
        }
        Ok(entries)
    }

    fn signature(&self, secret: &str, draft: &Draft, parts: &[&[u8]]) -> Result<Vec<u8>, String> {
        match self
            .keys(secret)
            .map_err(|reason| format!("the secret {reason}"))?
            .swap_remove(0)
        {
            Verifier::Hmac(key) => Ok(key.sign(parts)),
            Verifier::Token(_) => Ok(secret.into()),
            Verifier::Public(public) => {
                let text = draft.private_key.as_deref().ok_or(
                    "this source's secret is a public key, which cannot sign; add --private-key FILE",
                )?;
                let key = private_key(self.algorithm, text).ok_or(
                    "the private key is not PEM, hex or base64 of this source's algorithm",
                )?;
                if key.public_key().to_bytes() != public.to_bytes() {
                    return Err(
                        "the private key does not belong to this source's public key".to_owned(),
                    );
                }
                Ok(key.sign(parts))
            }
        }
    }
}

/// Standard Webhooks writes `whsk_` before a private key.
fn private_key(algorithm: Algorithm, text: &str) -> Option<PrivateKey> {
    let text = text.trim();
    PrivateKey::parse(algorithm, text.strip_prefix("whsk_").unwrap_or(text))
}

impl Definition {
    pub(super) fn sample_draft(&self, now: Timestamp) -> Draft {
        let body = match &self.sample_body {
            Some(body) => body.clone(),
            None => self.invented_body(now).to_string(),
        };
        // Within a double's range, so that any consumer reads it exactly.
        let number = rand::random_range(1..1_u64 << 53).to_string();
        let id = Encoding::Hex.encode(&rand::random::<[u8; 12]>());
        Draft {
            event: Some(self.sample_event.clone()),
            ..Draft::json(body.replace("$id", &id).replace("$number", &number))
        }
    }

    /// The least that has every field which the definition reads.
    fn invented_body(&self, now: Timestamp) -> Value {
        let (mut event, mut wrapper) = (json!({}), json!({}));
        let values = [
            (&self.entity, "example"),
            (&self.event_type, &self.sample_event),
            (&self.id, "$id"),
        ];
        for (choices, value) in values {
            for place in choices.usual() {
                match place {
                    Place::Field(path) => set(&mut event, path, json!(value)),
                    Place::Hash => set(&mut event, "sample_id", json!("$id")),
                    Place::Context(name) => {
                        let first = name.split('.').next().unwrap_or_default();
                        let path = self
                            .context
                            .iter()
                            .find(|path| super::context_name(path) == first);
                        set(
                            &mut wrapper,
                            &format!(
                                "{}{}",
                                path.map_or("", String::as_str),
                                &name[first.len()..]
                            ),
                            json!(value),
                        );
                    }
                    _ => {}
                }
            }
        }
        let mut body = match self.batch.as_deref() {
            None => event,
            Some(super::WHOLE_BODY) => return json!([event]),
            Some(path) => {
                set(&mut wrapper, path, json!([event]));
                wrapper
            }
        };
        for scheme in &self.schemes {
            if let Some(Place::Field(path)) = scheme
                .timestamp
                .as_ref()
                .map(|timestamp| &timestamp.places[0])
            {
                set(&mut body, path, json!(scheme.time_format.write(now)));
            }
        }
        body
    }

    /// Supplies the headers that the type and the id are read from.
    pub(super) fn name_draft(&self, draft: &mut Draft) -> Result<(), String> {
        for place in self.event_type.usual() {
            if let Place::Header(name) = place {
                draft.name_event_in(name.as_str())?;
            }
        }
        for place in self.id.usual() {
            if let Place::Header(name) = place {
                draft.default_header(name.as_str(), &unique_id())?;
            }
        }
        Ok(())
    }
}

/// A position becomes a member's name, which a path finds just as well.
fn set(target: &mut Value, path: &str, value: Value) {
    let leaf = path.split('.').fold(target, |parent, name| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[name]
    });
    *leaf = value;
}
