//! Any body, signed as any provider would. It verifies, and its events are within the limits.

use std::{collections::BTreeMap, sync::LazyLock};

use hook_serve::{Cause, Draft, Generated, Verdict};
use relay_core::{envelope::MAX_EVENT_TYPE, keys::EventId};

use crate::{
    lines,
    requests::{Gateway, REGISTRY},
    vectors,
};

pub static GATEWAYS: LazyLock<BTreeMap<&str, (Gateway, Generated)>> = LazyLock::new(|| {
    let prepare = |name| {
        let handler = REGISTRY.get(name).unwrap();
        let generated = handler.generate_secret();
        let gateway = Gateway::new(handler, &generated.secret).unwrap();
        (name, (gateway, generated))
    };
    REGISTRY.names().map(prepare).collect()
});

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |(provider, vector): (&str, &vectors::Vector)| {
        let head = format!("{provider}\n{}\nexample\n", vector.content_type());
        [head.into_bytes(), vector.body()].concat()
    };
    vectors::all().map(seed).collect()
}

pub fn check(input: &[u8]) -> Option<()> {
    let [provider, content_type, event, body] = lines(input)?;
    let provider = str::from_utf8(provider).ok()?;
    let (gateway, generated) = GATEWAYS.get(provider)?;
    let mut draft = Draft {
        body: body.to_vec(),
        event: Some(String::from_utf8(event.to_vec()).ok()?),
        ..Draft::default()
    };
    draft
        .default_header("content-type", str::from_utf8(content_type).ok()?)
        .ok()?;

    let verdict = gateway.judge("POST", &gateway.sign(generated, draft)?)?;
    assert_ne!(verdict, Verdict::Unauthorized(Cause::Mismatch));
    let Verdict::Accepted { events, .. } = verdict else {
        return None;
    };
    for event in events {
        assert!((1..=MAX_EVENT_TYPE).contains(&event.event_type.len()));
        assert!(event.dedup_key.starts_with(&format!("{provider}:")));
        assert_eq!(event.id, EventId::of(&event.dedup_key).to_string());
    }
    Some(())
}
