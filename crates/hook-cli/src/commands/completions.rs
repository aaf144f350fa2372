//! `hook completions`

use std::io::{self, Write};

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::{Shell, generate};

use crate::args::Args;

pub fn run(shell: Shell) -> Result<()> {
    // The generator would panic on a closed pipe.
    let mut script = Vec::new();
    generate(shell, &mut Args::command(), "hook", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
