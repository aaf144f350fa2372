//! `docs/settings.md` and `.env.example`

use hook_serve::Registry;

use super::{assert_current, heading, row, table_head};
use crate::{commands::init, settings::catalog};

const RULES: &str = "\
Each of these overrides the one before: the default, `hook.toml`, `.env`, the environment, a flag.
`hook init` writes both files, and `hook check` shows what is in effect and where it was set.

| Rule | Example |
|---|---|
| `--config` or `HOOK_CONFIG` names another settings file | `HOOK_CONFIG=/etc/hook/hook.toml` |
| A key is also a variable, with `__` for `.` and `_` for `-` | `HOOK_SOURCES__GITHUB_ACME__COOLDOWN=30s` |
| Durations and sizes carry a unit | `30s`, `7d`, `25MiB` |
| A list is an array, or text with commas | `HOOK_RELAY__TOPICS=a,b` |
| `.env` is literal: `$` and `\\` mean nothing, and only ` #` starts a comment | `HMAC_SECRET_GITHUB=pa$$#1` |
| A secret is a variable, or a file that its `_FILE` twin names, less outer whitespace | `HMAC_SECRET_GITHUB_FILE=/run/secrets/github` |
| `[kafka.properties]` goes to librdkafka; see [Secure Kafka](kafka.md) | `HOOK_KAFKA__PROPERTIES__LINGER_MS=5` |

An empty variable is unset. An unknown key is an error, and so is a secret that is only `$(a command)` or `${A_NAME}`.
";

#[test]
fn the_settings_page_is_current() {
    let declared = catalog::all(&Registry::built_in());
    let (variables, keys): (Vec<_>, Vec<_>) =
        declared.iter().partition(|setting| setting.is_variable());
    let mut page = heading("Settings") + RULES;
    for table in [&variables[..]]
        .into_iter()
        .chain(keys.chunk_by(|a, b| a.place().0 == b.place().0))
    {
        page += &match table[0].place().0 {
            _ if table[0].is_variable() => "\n## Variables\n".to_owned(),
            "" => "\n## The top level\n".to_owned(),
            name => format!("\n## `[{name}]`\n"),
        };
        page += &table_head(["Name", "Default", "Meaning"]);
        for setting in table {
            assert!(
                !setting.help.is_empty(),
                "describe {} in settings/catalog.rs",
                setting.key
            );
            let default = format!("`{}`", setting.default).replace("``", "");
            page += &row([&format!("`{}`", setting.place().1), &default, setting.help]);
        }
    }
    assert_current("docs/settings.md", &page);
    assert_current(".env.example", &init::dotenv(&declared));
}
