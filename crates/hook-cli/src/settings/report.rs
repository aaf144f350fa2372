//! Collects every setting that is read, and every mistake on the way.

use std::{cell::RefCell, fmt};

use serde::Serialize;

use super::{
    layers::NAMED_TABLES,
    suggest::{did_you_mean, nearest, similar},
};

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

    pub fn unknown(&self, key: String, origin: String) {
        self.unknown.borrow_mut().push((key, origin));
    }

    /// For a setting whose value must not be shown whole.
    pub fn show_last_as(&self, value: String) {
        if let Some(last) = self.effective.borrow_mut().last_mut() {
            last.value = value;
        }
    }

    pub fn origin_of(&self, key: &str) -> Option<String> {
        let effective = self.effective.borrow();
        effective
            .iter()
            .rfind(|setting| setting.key == key)?
            .origin
            .clone()
    }

    /// The variables that have been asked for, set or not.
    pub fn variables_read(&self) -> Vec<String> {
        let effective = self.effective.borrow();
        let keys = effective.iter().map(|setting| &setting.key);
        keys.filter(|key| is_variable(key)).cloned().collect()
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
        for (key, origin) in self.unknown.take() {
            let hint = hint_for_unknown(&key, &origin, &effective);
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

fn hint_for_unknown(key: &str, origin: &str, effective: &[Effective]) -> String {
    let keys = effective.iter().map(|setting| setting.key.as_str());
    let keys = keys.filter(|key| !is_variable(key));
    let leaf = key.rsplit('.').next().unwrap_or_default();
    if key.starts_with("admin.") && leaf.contains("token") {
        return "; tokens are set by HOOK_ADMIN__TOKEN and HOOK_ADMIN__READ_TOKEN".to_owned();
    } else if leaf.contains("secret") || leaf.contains("password") {
        return "; secrets are set by variables such as HMAC_SECRET_GITHUB and ENDPOINT_SECRET_BILLING".to_owned();
    } else if matches!(leaf, "brokers" | "bootstrap_servers") {
        return "; set the variable KAFKA_BROKERS".to_owned();
    }
    // The keys of a named table are known only once the table is spelt right.
    let retabled = key.split_once('.').and_then(|(table, rest)| {
        let meant = similar(table, NAMED_TABLES.iter().copied())?;
        (meant != table).then(|| format!("{meant}.{rest}"))
    });
    let misplaced = keys
        .clone()
        .filter(|known| known.rsplit('.').next() == Some(leaf));
    let meant = retabled.as_deref().or_else(|| nearest(key, misplaced));
    match meant.or_else(|| similar(key, keys)) {
        Some(meant) if origin.starts_with("HOOK_") => did_you_mean(&variable_of(meant)),
        Some(meant) => did_you_mean(meant),
        None => String::new(),
    }
}

/// Whether a setting has only a variable, and no key in the settings file.
pub fn is_variable(key: &str) -> bool {
    key.starts_with(char::is_uppercase)
}

/// A name as it stands in a variable.
pub fn in_variable(name: &str) -> String {
    name.replace('-', "_").to_uppercase()
}

pub fn variable_of(key: &str) -> String {
    format!("HOOK_{}", in_variable(&key.replace('.', "__")))
}
