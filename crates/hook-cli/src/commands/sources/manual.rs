//! Generates `docs/providers.md` from what the handlers say of themselves.

use hook_serve::{About, Confirmed, Registry};

use super::window;
use crate::{
    reference::{UPDATE, assert_current},
    settings::secret_variable,
};

fn page(registry: &Registry) -> String {
    let (mut table, mut sections) = (String::new(), String::new());
    for name in registry.names() {
        let handler = registry.get(name).unwrap();
        let About {
            title,
            secret,
            setup,
            scheme,
            event_type,
            event_id,
            confirmed,
        } = handler.about();
        assert!(
            !title.is_empty() && !secret.is_empty(),
            "{name} must say what it is, and which secret it needs"
        );
        let confirmed = confirmed
            .unwrap_or_else(|| panic!("{name} must say how it was confirmed"))
            .name();
        let (tolerance, variable) = (window(handler.tolerance()), secret_variable(name));
        table += &format!("| [{name}](#{name}) | {title} | {tolerance} | {confirmed} |\n");
        sections += &format!(
            "\n## {name}\n\n{}\n\n",
            format!("Set `{variable}` to {secret}. {setup}").trim_end()
        );
        sections += &format!("- Verified by: {scheme}\n- Type: {event_type}\n- Id: {event_id}\n");
    }
    let levels =
        Confirmed::ALL.map(|level| format!("| {} | {} |\n", level.name(), level.meaning()));
    format!(
        "<!-- Generated from the handlers: {UPDATE} -->\n\n\
         # Providers\n\n\
         hook has {count} providers built in. To enable one, set its variable and give the provider \
         `<public_url>/webhook/<source>`. [Sources](sources.md) explains the `{{placeholders}}`, and how to add others.\n\n\
         Only Gitea has been checked against live traffic. The last column gives the best evidence for each \
         signature scheme. It does not cover event types, ids or what a retry keeps, which come from documentation, \
         reports and inference; if real retries are refused as stale, raise the source's `tolerance`.\n\n\
         | confirmed | meaning |\n|---|---|\n{levels}\n\
         | source | provider | tolerance | confirmed |\n|---|---|---|---|\n{table}{sections}",
        count = registry.names().count(),
        levels = levels.concat(),
    )
}

#[test]
fn the_providers_page_is_current() {
    assert_current("docs/providers.md", &page(&Registry::built_in()));
}
