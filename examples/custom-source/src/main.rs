//! The whole `hook` command, with one more provider.

use std::process::ExitCode;

use hook_serve::Registry;

mod parcels;

fn main() -> ExitCode {
    let mut registry = Registry::built_in();
    registry.register(parcels::Parcels);
    hook_cli::main(registry)
}
