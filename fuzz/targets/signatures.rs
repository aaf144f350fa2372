//! Any request to any provider. Nothing passes under another's secret, nor with a changed body.

use std::{collections::BTreeMap, sync::LazyLock};

use hook_serve::{Draft, Verdict};
use http::{HeaderName, HeaderValue};

use crate::{
    lines,
    requests::{Gateway, REGISTRY, is_stored},
    vectors,
};

/// These sign chosen fields, or the body after a clean-up, so other bytes may change.
const SIGN_PARTS: [&str; 5] = ["adyen", "easypost", "gitea", "mailgun", "twilio"];

struct Provider {
    /// It has the vectors' secret.
    own: Gateway,
    stranger: Gateway,
    /// `None` if the body may differ from them.
    signed_bodies: Option<Vec<Vec<u8>>>,
}

static PROVIDERS: LazyLock<BTreeMap<&str, Provider>> = LazyLock::new(|| {
    let prepare = |name: &'static str| {
        let (handler, vectors) = (REGISTRY.get(name).unwrap(), &vectors::BY_PROVIDER[name]);
        let own = Gateway::new(handler, &vectors[0].secret).unwrap();
        let is_whole = own.signs_body() && !SIGN_PARTS.contains(&name);
        let provider = Provider {
            stranger: Gateway::new(handler, &handler.generate_secret().secret).unwrap(),
            signed_bodies: is_whole.then(|| vectors.iter().map(vectors::Vector::body).collect()),
            own,
        };
        (name, provider)
    };
    REGISTRY.names().map(prepare).collect()
});

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |(provider, vector): (&str, &vectors::Vector)| {
        let headers = vector.headers.iter();
        let headers: String = headers
            .map(|(name, value)| format!("{name}:{value}\r"))
            .collect();
        let head = format!("{provider}\n{}\n{}\n{headers}\n", vector.method, vector.url);
        [head.into_bytes(), vector.body()].concat()
    };
    vectors::all().map(seed).collect()
}

pub fn check(input: &[u8]) -> Option<()> {
    let [provider, method, url, headers, body] = lines(input)?;
    let provider = PROVIDERS.get(str::from_utf8(provider).ok()?)?;
    let header = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
        HeaderName::from_bytes(name)
            .ok()
            .zip(HeaderValue::from_bytes(&value[1..]).ok())
    };
    let draft = Draft {
        url: String::from_utf8(url.to_vec()).ok()?,
        headers: headers
            .split(|byte| *byte == b'\r')
            .filter_map(header)
            .collect(),
        body: body.to_vec(),
        ..Draft::default()
    };
    let method = str::from_utf8(method).ok()?;

    let verdict = provider.stranger.judge(method, &draft)?;
    assert!(
        matches!(
            verdict,
            Verdict::Unauthorized(_) | Verdict::Handshake { .. }
        ),
        "under another secret: {verdict:?}"
    );
    let verdict = Some(provider.own.judge(method, &draft)?).filter(is_stored)?;
    assert!(
        provider.signed_bodies.as_ref()?.contains(&draft.body),
        "with a body that nobody signed: {verdict:?}"
    );
    Some(())
}
