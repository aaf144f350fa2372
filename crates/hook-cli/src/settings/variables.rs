//! The environment over `.env`, and the secrets that they hold.

use std::{collections::BTreeMap, env, fs, path::Path};

use secrecy::SecretString;

use super::{
    dotenv,
    report::{Effective, Report},
    suggest::{did_you_mean, similar},
};

pub const DOTENV: &str = ".env";
/// `HOOK_` variables that are no key of the settings file. `HOOK_BIN` belongs to the scripts.
const NOT_SETTINGS: &[&str] = &[
    "HOOK_CONFIG",
    "HOOK_BIN",
    "HOOK_ADMIN__TOKEN",
    "HOOK_ADMIN__TOKEN_FILE",
    "HOOK_ADMIN__READ_TOKEN",
    "HOOK_ADMIN__READ_TOKEN_FILE",
    "HOOK_SECRET_KEY",
    "HOOK_SECRET_KEY_FILE",
];

/// Other tools may share `.env`, so an unknown variable that starts so is only a warning.
const SHARED_PREFIXES: &[&str] = &["KAFKA_", "ENDPOINT_SECRET_", "VERIFY_TOKEN_"];

/// Reads UTF-8, or whatever a byte-order mark announces, as Windows tools write.
pub fn read_text(path: &Path) -> Result<String, String> {
    let bytes =
        fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed || text.contains('\0') {
        return Err(format!("{} is not UTF-8; save it as UTF-8", path.display()));
    }
    Ok(text.into_owned())
}

pub(super) struct Variables<'a> {
    /// Each value, and whether it comes from `.env`.
    values: BTreeMap<String, (String, bool)>,
    report: &'a Report,
}

impl<'a> Variables<'a> {
    pub fn of_process(report: &'a Report) -> Self {
        let file = Some(Path::new(DOTENV))
            .filter(|path| path.is_file())
            .map(read_text)
            .transpose();
        let file = file
            .map_err(|mistake| report.mistake(mistake))
            .ok()
            .flatten()
            .unwrap_or_default();
        let environment = env::vars_os().filter_map(|(name, value)| {
            Some((
                name.into_string().ok()?,
                value.to_string_lossy().into_owned(),
            ))
        });
        Self::new(&file, environment, report)
    }

    pub fn new(
        dotenv: &str,
        environment: impl IntoIterator<Item = (String, String)>,
        report: &'a Report,
    ) -> Self {
        let mut values = BTreeMap::new();
        for entry in dotenv::parse(dotenv) {
            match entry {
                Ok((name, value)) => {
                    let earlier = values.insert(name.clone(), (value.clone(), true));
                    if earlier.is_some_and(|(earlier, _)| !earlier.is_empty() && earlier != value) {
                        report.warn(format!(
                            "{name} stands twice in {DOTENV}, and the last counts"
                        ));
                    }
                }
                Err(mistake) => report.mistake(format!("{DOTENV}, {mistake}")),
            }
        }
        // A shell that reads a file with CRLF leaves the CR in the value.
        let trimmed = |value: String| value.trim_end_matches(['\r', '\n']).to_owned();
        values.extend(
            environment
                .into_iter()
                .map(|(name, value)| (name, (trimmed(value), false))),
        );
        Self { values, report }
    }

    /// An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values
            .get(name)
            .map(|(value, _)| value.as_str())
            .filter(|value| !value.is_empty())
    }

    pub fn is_empty_but_set(&self, name: &str) -> bool {
        self.values.contains_key(name) && self.get(name).is_none()
    }

    pub fn names_starting<'s>(&'s self, prefix: &'s str) -> impl Iterator<Item = &'s str> {
        self.values
            .keys()
            .map(String::as_str)
            .filter(move |name| name.starts_with(prefix))
    }

    fn origin(&self, name: &str) -> String {
        if self.values[name].1 {
            format!("{name} in {DOTENV}")
        } else {
            name.to_owned()
        }
    }

    /// The variables that set a key of the settings file, as (name, origin, value).
    pub fn settings(&self) -> impl Iterator<Item = (&str, String, &str)> {
        let names = self
            .names_starting("HOOK_")
            .filter(|name| !NOT_SETTINGS.contains(name) && !is_service_link(name));
        names.filter_map(|name| Some((name, self.origin(name), self.get(name)?)))
    }

    /// Points out what stands in `.env`, looks meant for hook, and has not been read.
    pub fn warn_of_unread(&self) {
        let read = self.report.variables_read();
        for (name, (_, is_in_file)) in &self.values {
            let stem = name.trim_end_matches("_FILE");
            let is_read = read.iter().any(|read| read == stem || read == name);
            if !is_in_file || is_read || name.starts_with("HOOK_") {
                continue;
            }
            let meant = similar(stem, read.iter().map(String::as_str));
            let meant = meant.filter(|meant| !self.values.contains_key(*meant));
            if meant.is_some() || SHARED_PREFIXES.iter().any(|start| name.starts_with(start)) {
                let hint = meant.map(did_you_mean).unwrap_or_default();
                self.report
                    .warn(format!("{name} in {DOTENV} means nothing to hook{hint}"));
            }
        }
    }

    /// A setting that only a variable gives.
    pub fn plain(&self, name: &str, default: &str, help: &'static str) -> String {
        let value = self.get(name).map_or(default, str::trim).to_owned();
        self.report.note(Effective {
            key: name.to_owned(),
            value: value.clone(),
            origin: self.get(name).map(|_| self.origin(name)),
            help,
        });
        value
    }

    /// The variable's value, or the text of the file that its `_FILE` twin names.
    pub fn secret(&self, name: &str) -> Option<SecretString> {
        let twin = format!("{name}_FILE");
        let (secret, origin) = match (self.get(name), self.get(&twin)) {
            (None, None) => {
                self.plain(name, "", "");
                return None;
            }
            (Some(value), None) if is_unexpanded(value) => (
                Err(format!(
                    "holds a command or a variable's name, which nothing expands; write the secret itself, or give it in {twin}"
                )),
                name,
            ),
            (Some(value), None) => {
                // `docker run --env-file` and cmd.exe's `set` keep them.
                let is_quoted = |quote| value.starts_with(quote) && value.ends_with(quote);
                if !self.values[name].1 && (is_quoted('"') || is_quoted('\'')) {
                    self.report.warn(format!(
                        "{name} has quotes around it, which count as part of the secret"
                    ));
                }
                (Ok(value.to_owned()), name)
            }
            (None, Some(path)) => (
                // Editors add spaces and lines that nobody sees.
                read_text(Path::new(path)).map(|text| text.trim().to_owned()),
                &*twin,
            ),
            (Some(_), Some(_)) => (Err(format!("{name} is set too; set only one")), &*twin),
        };
        let origin = self.origin(origin);
        let secret = secret
            .map_err(|reason| self.report.mistake(format!("{origin}: {reason}")))
            .ok()?;
        self.report.note(Effective {
            key: name.to_owned(),
            value: "(hidden)".to_owned(),
            origin: Some(origin),
            help: "",
        });
        Some(secret.into())
    }
}

/// `$(command)`, `${NAME}` or a command in backticks, after any `whsec_`. Taken literally, it
/// would be a secret that anyone can guess.
fn is_unexpanded(value: &str) -> bool {
    let value = value.trim().trim_matches('"').trim_start_matches("whsec_");
    let is_between = |start, end| value.starts_with(start) && value.ends_with(end);
    is_between("$(", ')') || is_between("${", '}') || is_between("`", '`') && value.contains(' ')
}

/// Kubernetes gives every pod such variables for a service named `hook` or `hook-…`.
fn is_service_link(name: &str) -> bool {
    !name.contains("__")
        && (name.contains("_SERVICE_")
            || name.contains("_PORT_")
            || name.ends_with("_PORT")
                && env::var_os(name.replace("_PORT", "_SERVICE_HOST")).is_some())
}
