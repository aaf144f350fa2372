//! The kinds of value that settings have. An error says what would be right.

use std::{
    fmt::Display,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    ops::RangeInclusive,
    path::PathBuf,
    str::FromStr,
    time::Duration,
};

use bytesize::ByteSize;
use ipnet::IpNet;
use tracing_subscriber::{EnvFilter, filter::LevelFilter};
use url::Url;

use super::LogFormat;

pub fn text(text: &str) -> Result<String, String> {
    if text.is_empty() {
        Err("is empty".to_owned())
    } else {
        Ok(text.to_owned())
    }
}

pub fn path(path: &str) -> Result<PathBuf, String> {
    if path.starts_with(['~', '$']) {
        return Err(format!(
            "nothing expands the start of {path:?}; write the whole path"
        ));
    }
    text(path).map(PathBuf::from)
}

pub fn number<T: FromStr + PartialOrd + Display>(
    range: RangeInclusive<T>,
) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| {
            format!(
                "{text:?} is not a whole number from {} to {}",
                range.start(),
                range.end()
            )
        })
    }
}

pub fn size(range: RangeInclusive<u64>) -> impl Fn(&str) -> Result<u64, String> {
    move |text| match text.parse() {
        Ok(ByteSize(1..1024)) if text.ends_with(|c: char| c.is_ascii_digit()) => Err(format!(
            "{text} would be bytes; add a unit, as in \"{text}MiB\""
        )),
        Ok(ByteSize(size)) if size < *range.start() => {
            Err(format!("must be at least {}", ByteSize(*range.start())))
        }
        Ok(ByteSize(size)) if size > *range.end() => {
            Err(format!("must be at most {}", ByteSize(*range.end())))
        }
        Ok(ByteSize(size)) => Ok(size),
        Err(_) => Err(format!("{text:?} is not a size such as \"25MiB\"")),
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    duration_or_off(text)?.ok_or_else(|| "must be longer than zero".to_owned())
}

pub fn duration_or_off(text: &str) -> Result<Option<Duration>, String> {
    if text.eq_ignore_ascii_case("off") {
        return Ok(None);
    }
    let duration = hook_deliver::duration::parse(text)?;
    Ok(Some(duration).filter(|duration| duration.as_millis() > 0))
}

pub fn address(text: &str) -> Result<SocketAddr, String> {
    let resolved = text
        .to_socket_addrs()
        .ok()
        .and_then(|addresses| addresses.min());
    resolved.ok_or_else(|| {
        format!("{text:?} is not an address with a port, such as \"127.0.0.1:8080\"")
    })
}

pub fn network(text: &str) -> Result<IpNet, String> {
    let network = text
        .parse()
        .ok()
        .or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
    network.ok_or_else(|| format!("{text:?} is not an address or a range such as \"192.0.2.0/24\""))
}

/// Kept as it was typed, since providers sign the URL as they were given it.
pub fn base_url(text: &str) -> Result<String, String> {
    let is_base = |url: Url| {
        matches!(url.scheme(), "http" | "https")
            && url.query().is_none()
            && url.fragment().is_none()
    };
    if !text.parse().is_ok_and(is_base) {
        return Err(
            "must be a URL with no query, such as \"https://hooks.example.com\"".to_owned(),
        );
    }
    Ok(text.trim_end_matches('/').to_owned())
}

pub fn log_format(text: &str) -> Result<LogFormat, String> {
    match &*text.to_lowercase() {
        "text" => Ok(LogFormat::Text),
        "json" => Ok(LogFormat::Json),
        _ => Err(format!("{text:?} is neither \"text\" nor \"json\"")),
    }
}

pub fn log_filter(text: &str) -> Result<String, String> {
    // A misspelt level would pass as a module's name, and silence every log.
    let is_directive =
        |part: &str| part.contains('=') || !part.is_empty() && part.parse::<LevelFilter>().is_ok();
    if text.split(',').all(is_directive) && EnvFilter::try_new(text).is_ok() {
        Ok(text.to_owned())
    } else {
        Err(format!(
            "{text:?} is not error, warn, info, debug or trace, nor a list such as \"info,librdkafka=debug\""
        ))
    }
}
