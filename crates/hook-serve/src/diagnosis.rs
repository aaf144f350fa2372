//! Works out why a signature does not match, by trying the usual mistakes in turn.

use std::{iter, sync::Arc};

use relay_core::envelope::StoredEnvelope;
use serde::Serialize;
use tokio::time::Instant;

use crate::{
    Cause, Request, Secrets, Source, Sources, header_value,
    intake::{Taken, take_in, verify},
    reply::Rejection,
    secrets::unpadded,
};

/// What the gateway would make of a request.
#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "verdict", rename_all = "snake_case")]
pub enum Verdict {
    Accepted {
        events: Vec<EventSummary>,
        /// Why the first bad member of a batch is one.
        fault: Option<String>,
    },
    Handshake {
        status: u16,
    },
    Unusable {
        reason: String,
    },
    Unauthorized(Cause),
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct EventSummary {
    pub id: String,
    #[serde(rename = "type")]
    pub event_type: String,
    pub dedup_key: String,
}

/// Judges a request as the gateway does, but stores nothing and has no budget.
pub fn examine(sources: &Sources, source: &Source, request: &Request<'_>) -> Verdict {
    match take_in(source, request) {
        Ok(Taken::Handshake(reply) | Taken::OpenHandshake(reply)) => Verdict::Handshake {
            status: reply.status.as_u16(),
        },
        Ok(Taken::Events(intake)) => {
            if let Some(reason) = intake.refusal() {
                return Verdict::Unusable { reason };
            }
            let events = intake.events.iter().map(|(id, record)| {
                let value = record.value.as_deref().unwrap_or_default();
                let envelope = StoredEnvelope::parse(value).expect("intake writes envelopes");
                EventSummary {
                    id: id.to_string(),
                    event_type: envelope.event_type.into(),
                    dedup_key: envelope.dedup_key.into(),
                }
            });
            Verdict::Accepted {
                events: events.collect(),
                fault: intake.fault,
            }
        }
        Err(Rejection::Unauthorized(Cause::Mismatch)) => {
            Verdict::Unauthorized(diagnose(sources, source, request, None))
        }
        Err(Rejection::Unauthorized(cause)) => Verdict::Unauthorized(cause),
        Err(rejection) => Verdict::Unusable {
            reason: rejection.to_string(),
        },
    }
}

/// Refines [`Cause::Mismatch`]. No new attempt starts after `deadline`.
pub(crate) fn diagnose(
    sources: &Sources,
    source: &Source,
    request: &Request<'_>,
    deadline: Option<Instant>,
) -> Cause {
    let secrets_from = |texts: &mut dyn Iterator<Item = &str>| {
        let mut secrets = Secrets::default();
        // A text that is no key of this provider explains nothing.
        texts.for_each(|text| drop(secrets.add(&*source.handler, text)));
        secrets
    };
    let padded = iter::once_with(|| {
        let texts = source.secrets.texts();
        let bare = texts.flat_map(|text| {
            [text.trim(), unpadded(text)]
                .into_iter()
                .filter(move |bare| *bare != text)
        });
        (Cause::PaddedSecret, secrets_from(&mut { bare }), None)
    });
    let assumed = request.url_was_read().then(|| request.url());
    let urls = assumed.iter().flat_map(|assumed| {
        other_urls(assumed, request).into_iter().map(|url| {
            let cause = Cause::OtherUrl {
                signed: without_query(&url),
                assumed: without_query(assumed),
            };
            (cause, source.secrets.clone(), Some(url))
        })
    });
    // Another account at the same provider is the likeliest, so those come first.
    let mut others: Vec<_> = sources
        .enabled()
        .filter(|other| other.name != source.name)
        .collect();
    others.sort_by_key(|other| !Arc::ptr_eq(&other.handler, &source.handler));
    let others = others.into_iter().map(|other| {
        let cause = Cause::OtherSource {
            other: other.name.clone(),
        };
        (cause, secrets_from(&mut other.secrets.texts()), None)
    });

    for (cause, secrets, url) in padded.chain(urls).chain(others) {
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Cause::Undiagnosed;
        }
        let verified = match &url {
            Some(url) => verify(source, &secrets, &request.with_url(url)),
            None => verify(source, &secrets, request),
        };
        // These are only found once the signature has matched.
        if let Ok(()) | Err(Cause::Stale { .. } | Cause::Future { .. } | Cause::Replayed) = verified
        {
            return cause;
        }
    }
    Cause::Mismatch
}

/// What the provider may have been given, if a proxy or a typo stands between it and `assumed`.
fn other_urls(assumed: &str, request: &Request<'_>) -> Vec<String> {
    let rest = assumed.split_once("://").map_or(assumed, |(_, rest)| rest);
    let (authority, target) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let header = |name| header_value(request.headers, name)?.split(',').next();
    let hosts = [Some(authority), header("x-forwarded-host"), header("host")];
    let hosts = hosts
        .into_iter()
        .flatten()
        .flat_map(|host| [host, without_port(host)]);

    let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
    let bare_path = path.trim_end_matches('/');
    let targets = [
        target.to_owned(),
        format!("{bare_path}{query}"),
        format!("{bare_path}/{query}"),
        path.to_owned(),
        request.target().to_owned(),
    ];
    let hosts: Vec<_> = hosts.collect();
    let mut urls = Vec::new();
    for target in &targets {
        for host in &hosts {
            for url in ["https", "http"].map(|scheme| format!("{scheme}://{host}{target}")) {
                if url != assumed && !urls.contains(&url) {
                    urls.push(url);
                }
            }
        }
    }
    urls
}

pub(crate) fn without_port(authority: &str) -> &str {
    match authority.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => authority,
    }
}

/// A query may hold a credential, and a `Host` header anything at all.
fn without_query(url: &str) -> String {
    let (base, mark) = url
        .split_once('?')
        .map_or((url, ""), |(base, _)| (base, "?…"));
    format!(
        "{}{mark}",
        base[..base.floor_char_boundary(256)].escape_debug()
    )
}

#[cfg(test)]
mod tests;
