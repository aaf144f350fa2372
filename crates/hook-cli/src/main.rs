use std::process::ExitCode;

fn main() -> ExitCode {
    hook_cli::main(hook_serve::Registry::built_in())
}
