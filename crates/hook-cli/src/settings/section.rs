//! Takes settings out of the merged tables.

use std::fmt;

use config::{Map, Value, ValueKind};

use super::report::{Effective, Report};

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
        let host = url.iter().map(|url| url.origin().ascii_serialization());
        self.report
            .show_last_as(host.map(|host| host + "/(hidden)").collect());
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
            if text.trim_start().starts_with('[') {
                return Err("as text, a list is a,b with no brackets or quotes".to_owned());
            }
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

    /// Whether a source or an endpoint of this name has a secret variable to itself.
    pub fn check_own_variable(&self, name: &str) -> bool {
        let is_shared = name.ends_with("-previous") || name.ends_with("-file");
        if is_shared {
            self.mistake(
                name,
                "a name that ends in -previous or -file would share another's variable",
            );
        }
        !is_shared
    }

    pub fn warn(&self, name: &str, reason: &str) {
        self.report
            .warn(format!("{}: {reason}", self.describe(name)));
    }

    fn describe(&self, name: &str) -> String {
        let key = self.key(name);
        let origin = self.report.origin_of(&key);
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
            self.report.unknown(self.key(&name), origin_of(&value));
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
