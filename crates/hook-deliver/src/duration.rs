//! Durations as people write them, alike in the settings and the API.

use std::time::Duration;

use jiff::SignedDuration;
use serde::{Deserialize, Deserializer};

const MAX: Duration = Duration::from_hours(100 * 365 * 24);

/// Such as `30s` or `7d`. The error says what would be right.
pub fn parse(text: &str) -> Result<Duration, String> {
    if text
        .split(|c: char| !c.is_alphabetic())
        .any(|unit| unit == "M")
    {
        return Err(format!(
            "in {text:?}, M could be minutes or months; write m for minutes, or use days"
        ));
    }
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(duration) if duration > MAX => Err("must be at most 100 years".to_owned()),
        Ok(duration) => Ok(duration),
        Err(_) => Err(format!(
            "{text:?} is not a duration with a unit, such as \"30s\", \"5m\" or \"7d\""
        )),
    }
}

/// Also takes ISO 8601, in which durations are stored and shown.
pub fn parse_or_iso(text: &str) -> Result<Duration, String> {
    let iso = || text.parse::<SignedDuration>().ok()?.try_into().ok();
    parse(text).or_else(|mistake| iso().ok_or(mistake))
}

fn read<E: serde::de::Error>(text: &str) -> Result<SignedDuration, E> {
    let duration = parse_or_iso(text).map_err(E::custom)?;
    duration.try_into().map_err(E::custom)
}

pub(crate) fn one<'de, D: Deserializer<'de>>(from: D) -> Result<SignedDuration, D::Error> {
    read(&String::deserialize(from)?)
}

pub(crate) fn many<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<SignedDuration>, D::Error> {
    let texts = Vec::<String>::deserialize(from)?;
    texts.iter().map(|text| read(text)).collect()
}
