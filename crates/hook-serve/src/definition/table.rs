//! Takes the keys of a definition out of its TOML, and names the key of any mistake.

use toml::Value;

use super::template::{Kind, Template};

/// What is wrong with a definition.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {reason}")]
pub struct DefinitionError {
    /// From the definition's top, such as `verify.header`.
    pub key: String,
    pub reason: String,
}

pub(super) type Result<T, E = DefinitionError> = std::result::Result<T, E>;

pub(super) struct Table {
    path: String,
    values: toml::Table,
}

impl Table {
    /// Refuses an unknown key at once, since a misspelling explains whatever else is missing.
    pub fn new(path: String, values: toml::Table, known: &[&str]) -> Result<Self> {
        let table = Self { path, values };
        let Some(unknown) = table
            .values
            .keys()
            .find(|key| !known.contains(&key.as_str()))
        else {
            return Ok(table);
        };
        let nearest = known
            .iter()
            .min_by_key(|key| strsim::damerau_levenshtein(unknown, key));
        let hint = match nearest {
            _ if unknown.contains("secret") => {
                "secrets are set by HMAC_SECRET_ variables".to_owned()
            }
            _ if !table.path.is_empty() && super::KEYS.contains(&unknown.as_str()) => {
                "it belongs to the source itself, so move it above this table".to_owned()
            }
            nearest => format!("did you mean {}?", nearest.unwrap_or(&"")),
        };
        Err(table.error(unknown, format!("no such key; {hint}")))
    }

    fn key(&self, name: &str) -> String {
        let dot = if self.path.is_empty() { "" } else { "." };
        format!("{}{dot}{}", self.path, name.escape_debug())
    }

    pub fn error(&self, name: &str, reason: impl Into<String>) -> DefinitionError {
        DefinitionError {
            key: self.key(name),
            reason: reason.into(),
        }
    }

    pub fn ensure(&self, holds: bool, name: &str, reason: &str) -> Result<()> {
        holds.then_some(()).ok_or_else(|| self.error(name, reason))
    }

    pub fn has(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    /// `read` gives `None` for a value that is not `expected`.
    pub fn take<T>(
        &mut self,
        name: &str,
        expected: &str,
        read: impl FnOnce(Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let value = self.values.remove(name);
        let value = value.map(|value| {
            read(value).ok_or_else(|| self.error(name, format!("must be {expected}")))
        });
        value.transpose()
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        self.take(name, "a string", |value| value.try_into().ok())
    }

    pub fn flag(&mut self, name: &str) -> Result<Option<bool>> {
        self.take(name, "true or false", |value| value.as_bool())
    }

    /// One string or a list of them, each read by `parse`.
    pub fn list<T>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>> {
        let texts = self.take(name, "a string or a list of strings", one_or_many::<String>)?;
        let parsed = texts
            .iter()
            .flatten()
            .map(|text| parse(text).map_err(|reason| self.error(name, reason)));
        parsed.collect()
    }

    pub fn parsed<T>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>> {
        let parsed = self.text(name)?.map(|text| parse(&text)).transpose();
        parsed.map_err(|reason| self.error(name, reason))
    }

    pub fn template(&mut self, name: &str, allowed: &[Kind]) -> Result<Option<Template>> {
        self.parsed(name, |text| Template::parse(text, allowed))
    }

    /// One table or a list of them.
    pub fn tables(&mut self, name: &str, known: &[&str]) -> Result<Vec<Self>> {
        let tables: Vec<_> = self.take(name, "a table", one_or_many)?.unwrap_or_default();
        let is_list = tables.len() > 1;
        let numbered = tables.into_iter().zip(1..).map(|(values, number)| {
            let suffix = if is_list {
                format!("[{number}]")
            } else {
                String::new()
            };
            Self::new(self.key(name) + &suffix, values, known)
        });
        numbered.collect()
    }

    /// An empty one if it is absent.
    pub fn table(&mut self, name: &str, known: &[&str]) -> Result<Self> {
        let values = self.take(name, "a table", |value| value.try_into().ok())?;
        Self::new(self.key(name), values.unwrap_or_default(), known)
    }
}

fn one_or_many<T: serde::de::DeserializeOwned>(value: Value) -> Option<Vec<T>> {
    match value {
        Value::Array(_) => value.try_into().ok(),
        one => Some(vec![one.try_into().ok()?]),
    }
}

/// Reads the name of one of `options`, in any letter case.
pub(super) fn choice<T: Copy>(
    options: &[T],
    name: fn(T) -> &'static str,
) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let found = options
            .iter()
            .find(|option| name(**option).eq_ignore_ascii_case(text.trim()));
        found.copied().ok_or_else(|| {
            let names: Vec<_> = options.iter().copied().map(name).collect();
            format!("{text:?} is none of {}", names.join(", "))
        })
    }
}

pub(super) fn header_name(text: &str) -> Result<http::HeaderName, String> {
    text.trim()
        .parse()
        .map_err(|_| format!("{text:?} is not a header's name"))
}

pub(super) fn field_path(text: &str) -> Result<String, String> {
    if text.split('.').any(str::is_empty) || text.contains(['{', '}', '[', ']', '$']) {
        return Err(format!("{text:?} is not a path such as data.items.0.id"));
    }
    Ok(text.to_owned())
}
