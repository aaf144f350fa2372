//! Any TOML as a definition. One that compiles takes its own generated secret, and lets in neither
//! a stranger nor a changed body.

use std::{fs, sync::Arc};

use hook_serve::{SourceHandler, definition::Definition};

use crate::{
    requests::{Gateway, NOW, is_stored},
    vectors,
};

pub fn seeds() -> Vec<Vec<u8>> {
    let read = |path| {
        let mut table: toml::Table = fs::read_to_string(path).unwrap().parse().unwrap();
        // Prose would draw most of the mutations.
        table.remove("about");
        table.to_string().into_bytes()
    };
    vectors::files("definitions").map(read).collect()
}

pub fn check(input: &[u8]) -> Option<()> {
    exercise(Definition::parse("own", str::from_utf8(input).ok()?).ok()?)
}

pub fn exercise(definition: Definition) -> Option<()> {
    let handler: Arc<dyn SourceHandler> = Arc::new(definition);
    let (own, other) = (handler.generate_secret(), handler.generate_secret());
    let gateway = Gateway::new(&handler, &own.secret).expect("the generated secret is one");
    let sample = handler.sample(NOW);

    let forged = gateway.sign(&other, sample.clone())?;
    assert!(
        !is_stored(&gateway.judge("POST", &forged)?),
        "a stranger passed"
    );

    let mut draft = gateway.sign(&own, sample)?;
    (is_stored(&gateway.judge("POST", &draft)?) && gateway.signs_body()).then_some(())?;
    draft.body.push(b' ');
    assert!(
        !is_stored(&gateway.judge("POST", &draft)?),
        "a changed body passed"
    );
    Some(())
}
