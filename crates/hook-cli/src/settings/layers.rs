//! Lays the settings file, the variables and the flags over each other.

use std::path::{Path, PathBuf};

use config::{Config, ConfigError, FileFormat, Format, Map, Source, Value};

use super::{Loader, Variables, read_text, report::Report};

pub const DEFAULT_FILE: &str = "hook.toml";
/// Tables whose keys are names that hold `-`, which a variable spells `_`.
pub(super) const NAMED_TABLES: &[&str] = &["endpoints", "sources"];

/// A layer that is already parsed, so that its values keep their origins.
#[derive(Clone, Debug)]
struct Parsed(Map<String, Value>);

impl Source for Parsed {
    fn clone_into_box(&self) -> Box<dyn Source + Send + Sync> {
        Box::new(self.clone())
    }

    fn collect(&self) -> Result<Map<String, Value>, ConfigError> {
        Ok(self.0.clone())
    }
}

pub(super) fn merge(
    loader: &Loader,
    variables: &Variables<'_>,
    report: &Report,
) -> Result<Map<String, Value>, String> {
    let named = loader
        .file
        .clone()
        .or_else(|| variables.get("HOOK_CONFIG").map(PathBuf::from));
    let file = named.or_else(|| Some(PathBuf::from(DEFAULT_FILE)).filter(|file| file.exists()));
    let mut config = Config::builder().add_source(Parsed(
        file.as_deref()
            .map(read_file)
            .transpose()?
            .unwrap_or_default(),
    ));

    let from_variables = variables
        .settings()
        .map(|(name, origin, value)| (key_of(name), origin, value.to_owned()));
    let from_flags = loader
        .overrides
        .iter()
        .map(|(key, flag, value)| ((*key).to_owned(), (*flag).to_owned(), value.clone()));
    for (key, origin, value) in from_variables.chain(from_flags) {
        match config
            .clone()
            .set_override(key, Value::new(Some(&origin), value))
        {
            Ok(with_value) => config = with_value,
            Err(_) => report.mistake(format!("{origin}: no such setting")),
        }
    }
    config
        .build()
        .and_then(|config| config.collect())
        .map_err(|error| error.to_string())
}

fn read_file(path: &Path) -> Result<Map<String, Value>, String> {
    let (name, text) = (path.display().to_string(), read_text(path)?);
    FileFormat::Toml.parse(Some(&name), &text).map_err(|error| {
        // The parser also quotes the line, which may hold a credential.
        let error = error.to_string();
        let lines = error.lines().filter(|line| {
            !line
                .trim_start_matches(|c: char| c.is_ascii_digit() || c == ' ')
                .starts_with('|')
        });
        let hint = match error.chars().find(|c| "\u{a0}\u{200b}“”‘’".contains(*c)) {
            Some('\u{a0}' | '\u{200b}') => {
                "; the line holds an invisible space, as text from a web page does; type it again"
            }
            Some(_) => "; the quotes are curly; use \"",
            None if error.contains("```") => "; remove the ``` lines",
            None => "",
        };
        format!("{name}: {}{hint}", lines.collect::<Vec<_>>().join(": "))
    })
}

/// `HOOK_SOURCES__GITHUB_ACME__COOLDOWN` is `sources.github-acme.cooldown`.
fn key_of(variable: &str) -> String {
    let mut parts: Vec<_> = variable["HOOK_".len()..]
        .split("__")
        .map(str::to_lowercase)
        .collect();
    match &mut parts[..] {
        [table, name, ..] if NAMED_TABLES.contains(&table.as_str()) => {
            *name = name.replace('_', "-")
        }
        [_, table, property] if table == "properties" => *property = property.replace('_', "."),
        _ => {}
    }
    parts.join(".")
}
