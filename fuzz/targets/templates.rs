//! Any text as a template, wherever a definition takes one. Doubled braces are text, and different
//! values never join into the same key.

use hook_serve::{HeaderMap, Payload, SourceHandler, definition::Definition};
use serde_json::{Value, json};

use crate::{definitions::exercise, lines};

pub fn seeds() -> Vec<Vec<u8>> {
    let templates = [
        "{body.a}:{body.b?}",
        "{header.x-a|body.a.0=v}/{hash} {unique}",
        "v0:{timestamp}:{entry.n}{method}{url}{body}",
        "{entry.t}",
        "{{\"a\":\"{query.a|body.a}\"}}",
        ":",
        "::",
    ];
    let seed = |template| format!("a:b%3A\nc::d\n{template}").into_bytes();
    templates.map(seed).into()
}

/// A sound definition with one value changed.
fn with(pointer: &str, template: &str) -> Option<Definition> {
    let mut table = json!({
        "type": "t",
        "id": "{unique}",
        "entity": "{body.a}",
        "verify": {"header": "x-s", "separator": ",", "signed": "{timestamp}{body}", "timestamp": "{entry.t}"},
        "handshake": {"when": "{body.challenge}", "text": "t"},
        "reply": {"when": "{body.a}", "text": "t"},
    });
    *table.pointer_mut(pointer).unwrap() = Value::from(template);
    Definition::new("own", toml::Table::try_from(table).unwrap()).ok()
}

pub fn check(input: &[u8]) -> Option<()> {
    let [a, b, text] = lines(input)?.map(str::from_utf8);
    let (a, b, text) = (a.ok()?, b.ok()?, text.ok()?);
    let places = [
        "/type",
        "/id",
        "/entity",
        "/verify/signed",
        "/verify/timestamp",
        "/handshake/when",
        "/handshake/text",
        "/reply/text",
    ];
    for definition in places.iter().filter_map(|place| with(place, text)) {
        exercise(definition);
    }

    let headers = HeaderMap::new();
    let payload =
        |a, b| Payload::from_json(json!({"a": a, "b": b}).to_string().into_bytes()).unwrap();
    let literal = text.replace('{', "{{").replace('}', "}}");
    let constant = with("/type", &format!("={literal}")).expect("any text can be written");
    assert_eq!(
        constant.event_type(&headers, &payload(a, b)),
        Ok(format!("={text}"))
    );

    let keyed = with("/id", &format!("{{body.a}}{literal}{{body.b}}"))?;
    let key = keyed.dedup_key(&headers, &payload(a, b)).ok()?;
    // The likeliest twins: the same text cut elsewhere, and the key itself taken for values.
    let joined = format!("{a}{text}{b}");
    for whole in [&joined, &key] {
        for (at, _) in whole.match_indices(text).take(8) {
            let twin = (&whole[..at], &whole[at + text.len()..]);
            let twins_key = keyed.dedup_key(&headers, &payload(twin.0, twin.1));
            assert!(
                twin == (a, b) || twins_key.as_ref() != Ok(&key),
                "{twin:?} has the key {key:?} too"
            );
        }
    }
    Some(())
}
