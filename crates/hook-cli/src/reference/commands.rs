//! `docs/cli.md`

use clap::{Command, CommandFactory};

use super::{assert_current, heading};
use crate::args::Args;

fn sections(command: &Command) -> String {
    let name = command.get_bin_name().unwrap_or(command.get_name());
    let help = command.clone().term_width(100).render_help().to_string();
    let lines: Vec<_> = help.lines().map(str::trim_end).collect();
    let own = format!("\n## {name}\n\n```text\n{}\n```\n", lines.join("\n"));
    let shown = command
        .get_subcommands()
        .filter(|inner| !inner.is_hide_set() && inner.get_name() != "help");
    own + &shown.map(sections).collect::<String>()
}

#[test]
fn the_commands_page_is_current() {
    let mut command = Args::command();
    command.build();
    let page = heading("Commands")
        + "A command exits with 0 on success, 2 on a mistake in its flags or settings, [3 or 4](admin.md#commands) if what it names is missing or its token is refused, and otherwise 1.\n"
        + &sections(&command);
    assert_current("docs/cli.md", &page);
}
