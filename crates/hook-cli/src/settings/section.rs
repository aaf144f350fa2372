//! Takes settings out of the merged tables, and collects every mistake on the way.

use std::{cell::RefCell, fmt};

use config::{Map, Value, ValueKind};
use serde::Serialize;

#[derive(Debug)]
pub struct Mistakes(pub Vec<String>);

impl fmt::Display for Mistakes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0[..] {
            [only] => formatter.write_str(only),
            all => write!(
                formatter,
                "{} mistakes in the settings:\n  {}",
                all.len(),
                all.join("\n  ")
            ),
        }
    }
}

impl std::error::Error for Mistakes {}

#[derive(Clone, Debug, Serialize)]
pub struct Effective {
    pub key: String,
    pub value: String,
    /// The file, variable or flag that set it; `None` for a default.
    pub origin: Option<String>,
    pub help: &'static str,
}

#[derive(Default)]
pub(super) struct Report {
    mistakes: RefCell<Vec<String>>,
    warnings: RefCell<Vec<String>>,
    effective: RefCell<Vec<Effective>>,
    /// With their origins. The nearest known key is only known at the end.
    unknown: RefCell<Vec<(String, String)>>,
}

impl Report {
    pub fn mistake(&self, text: String) {
        self.mistakes.borrow_mut().push(text);
    }

    pub fn warn(&self, text: String) {
        self.warnings.borrow_mut().push(text);
    }

    pub fn note(&self, effective: Effective) {
        self.effective.borrow_mut().push(effective);
    }

    pub fn into_effective(self) -> Vec<Effective> {
        self.effective.take()
    }

    /// For a mistake after which the rest would only mislead.
    pub fn abandon(&self, mistake: String) -> Mistakes {
        self.mistake(mistake);
        Mistakes(self.mistakes.take())
    }

    pub fn finish(&self) -> Result<(Vec<Effective>, Vec<String>), Mistakes> {
        let effective = self.effective.take();
        let keys = || {
            effective
                .iter()
                .map(|setting| setting.key.as_str())
                .filter(|key| !key.starts_with(char::is_uppercase))
        };
        for (key, origin) in self.unknown.take() {
            let leaf = key.rsplit('.').next().unwrap_or_default();
            // The right name in the wrong section, or else a misspelling.
            let misplaced = keys().filter(|known| known.rsplit('.').next() == Some(leaf));
            let hint = match nearest(&key, misplaced).or_else(|| nearest(&key, keys())) {
                _ if key.starts_with("admin.") && leaf.contains("token") => {
                    "; tokens are set by HOOK_ADMIN__TOKEN and HOOK_ADMIN__READ_TOKEN".to_owned()
                }
                _ if leaf.contains("secret") || leaf.contains("password") => {
                    "; secrets are set by variables such as HMAC_SECRET_GITHUB and ENDPOINT_SECRET_BILLING".to_owned()
                }
                _ if matches!(leaf, "brokers" | "bootstrap_servers") => {
                    "; set the variable KAFKA_BROKERS".to_owned()
                }
                Some(known) if origin.starts_with("HOOK_") => {
                    format!("; did you mean {}?", variable_of(known))
                }
                known => suggestion(&key, known),
            };
            self.mistake(format!(
                "{} ({origin}): no such setting{hint}",
                key.escape_debug()
            ));
        }
        let mistakes = self.mistakes.take();
        if mistakes.is_empty() {
            Ok((effective, self.warnings.take()))
        } else {
            Err(Mistakes(mistakes))
        }
    }
}

pub fn variable_of(key: &str) -> String {
    format!(
        "HOOK_{}",
        key.replace('.', "__").replace('-', "_").to_uppercase()
    )
}

fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    known.into_iter().min_by_key(|known| {
        strsim::damerau_levenshtein(&name.to_lowercase(), &known.to_lowercase())
    })
}

pub(super) fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, known)
        .map(|known| format!("; did you mean {known}?"))
        .unwrap_or_default()
}

/// One table. Whatever is left in it when it is dropped is an unknown key.
pub(super) struct Section<'a> {
    path: String,
    table: Map<String, Value>,
    pub report: &'a Report,
}

impl<'a> Section<'a> {
    pub fn root(table: Map<String, Value>, report: &'a Report) -> Self {
        Self {
            path: String::new(),
            table,
            report,
        }
    }

    fn key(&self, name: &str) -> String {
        if self.path.is_empty() {
            name.to_owned()
        } else {
            format!("{}.{name}", self.path)
        }
    }

    pub fn child(&mut self, name: &str) -> Self {
        let table = match self
            .table
            .shift_remove(name)
            .map(|value| (origin_of(&value), value.kind))
        {
            None => Map::new(),
            Some((_, ValueKind::Table(table))) => table,
            Some((origin, _)) => {
                self.report
                    .mistake(format!("{} ({origin}): must be a table", self.key(name)));
                Map::new()
            }
        };
        Self {
            path: self.key(name),
            table,
            report: self.report,
        }
    }

    /// The keys that have not been taken yet.
    pub fn names(&self) -> Vec<String> {
        self.table.keys().cloned().collect()
    }

    /// Takes those of `names` that are present, whatever their values, and their origin.
    pub fn take_whole(&mut self, names: &[&str]) -> Option<(toml::Table, String)> {
        let (mut table, mut origin) = (toml::Table::new(), None);
        for name in names {
            let Some(value) = self.table.shift_remove(*name) else {
                continue;
            };
            origin = origin.or(value.origin().map(str::to_owned));
            match value.try_deserialize() {
                Ok(value) => drop(table.insert((*name).to_owned(), value)),
                Err(error) => self.mistake(name, error),
            }
        }
        // Merging the layers leaves a table without an origin.
        let origin = origin.unwrap_or("the settings file".to_owned());
        (!table.is_empty()).then_some((table, origin))
    }

    /// Takes all that is left, with nested keys joined by dots.
    pub fn take_leaves(&mut self) -> Vec<(String, Value)> {
        fn flatten(prefix: &str, table: Map<String, Value>, leaves: &mut Vec<(String, Value)>) {
            for (name, value) in table {
                match value.kind {
                    ValueKind::Table(inner) if !inner.is_empty() => {
                        flatten(&format!("{prefix}{name}."), inner, leaves)
                    }
                    _ => leaves.push((format!("{prefix}{name}"), value)),
                }
            }
        }
        let mut leaves = Vec::new();
        flatten("", std::mem::take(&mut self.table), &mut leaves);
        leaves
    }

    pub fn get<T>(
        &mut self,
        name: &str,
        default: &str,
        parse: impl Fn(&str) -> Result<T, String>,
        help: &'static str,
    ) -> T {
        self.take(name, default, help, |value| parse(text_of(value)?.trim()))
            .unwrap_or_else(|| parse(default).expect("defaults are valid"))
    }

    pub fn optional<T>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, String>,
        help: &'static str,
    ) -> Option<T> {
        self.take(name, "", help, |value| parse(text_of(value)?.trim()))
    }

    /// A URL, of which only the host is ever shown.
    pub fn url(&mut self, name: &str, help: &'static str) -> Option<url::Url> {
        let parse = |text: &str| hook_deliver::parse_url(text).map_err(|error| error.reason);
        let url = self.optional(name, parse, help);
        if let Some(noted) = self.report.effective.borrow_mut().last_mut() {
            let host = url.iter().map(|url| url.origin().ascii_serialization());
            noted.value = host.map(|host| host + "/(hidden)").collect();
        }
        url
    }

    /// A TOML array, or text with commas.
    pub fn list<T>(
        &mut self,
        name: &str,
        default: &str,
        parse: impl Fn(&str) -> Result<T, String>,
        help: &'static str,
    ) -> Vec<T> {
        let split = |text: &str| {
            text.split(',')
                .map(str::trim)
                .filter(|item| !item.is_empty())
                .map(&parse)
                .collect::<Result<_, _>>()
        };
        let given = self.take(name, default, help, |value| match &value.kind {
            ValueKind::Array(items) => items
                .iter()
                .map(|item| parse(text_of(item)?.trim()))
                .collect(),
            _ => split(&text_of(value)?),
        });
        given.unwrap_or_else(|| split(default).expect("defaults are valid"))
    }

    fn take<T>(
        &mut self,
        name: &str,
        default: &str,
        help: &'static str,
        parse: impl Fn(&Value) -> Result<T, String>,
    ) -> Option<T> {
        let (key, value) = (self.key(name), self.table.shift_remove(name));
        let shown = |value: &Value| match &value.kind {
            ValueKind::Array(items) => items
                .iter()
                .map(Value::to_string)
                .collect::<Vec<_>>()
                .join(", "),
            _ => value.to_string(),
        };
        let origin = value.as_ref().map(origin_of);
        self.report.note(Effective {
            key,
            value: value.as_ref().map_or(default.to_owned(), shown),
            origin,
            help,
        });
        parse(&value?)
            .map_err(|reason| self.mistake(name, reason))
            .ok()
    }

    /// Reports a mistake in a key, naming where it was set if it has been taken.
    pub fn mistake(&self, name: &str, reason: impl fmt::Display) {
        self.report
            .mistake(format!("{}: {reason}", self.describe(name)));
    }

    pub fn warn(&self, name: &str, reason: &str) {
        self.report
            .warn(format!("{}: {reason}", self.describe(name)));
    }

    fn describe(&self, name: &str) -> String {
        let (key, effective) = (self.key(name), self.report.effective.borrow());
        let origin = effective
            .iter()
            .rfind(|setting| setting.key == key)
            .and_then(|setting| setting.origin.as_ref());
        format!(
            "{}{}",
            key.escape_debug(),
            origin
                .map(|origin| format!(" ({origin})"))
                .unwrap_or_default()
        )
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        for (name, value) in self.take_leaves() {
            self.report
                .unknown
                .borrow_mut()
                .push((self.key(&name), origin_of(&value)));
        }
    }
}

pub(super) fn origin_of(value: &Value) -> String {
    value.origin().unwrap_or("the settings file").to_owned()
}

pub(super) fn text_of(value: &Value) -> Result<String, String> {
    value
        .clone()
        .into_string()
        .map_err(|_| "must be a single value".to_owned())
}
