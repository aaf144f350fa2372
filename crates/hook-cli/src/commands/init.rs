//! `hook init`

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::{Context, Result};
use hook_serve::Registry;

use crate::settings::{
    DEFAULT_FILE, DOTENV,
    catalog::{self, Declared, NAME},
};

pub fn run(registry: &Registry, file: Option<&Path>) -> Result<()> {
    let declared = catalog::all(registry);
    create(
        file.unwrap_or(Path::new(DEFAULT_FILE)),
        0o644,
        &settings_file(&declared),
    )?;
    create(Path::new(DOTENV), 0o600, &dotenv(&declared))?;
    writeln!(
        io::stdout(),
        "Set KAFKA_BROKERS and a source's secret in {DOTENV}, and then run `hook check`."
    )?;
    Ok(())
}

fn create(path: &Path, mode: u32, text: &str) -> Result<()> {
    let created = File::options()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(path);
    let outcome = match created.and_then(|mut file| file.write_all(text.as_bytes())) {
        Ok(()) => "written",
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            "exists, and is left as it is"
        }
        Err(error) => return Err(error).context(format!("cannot write {}", path.display())),
    };
    Ok(writeln!(io::stdout(), "{}: {outcome}", path.display())?)
}

fn settings_file(declared: &[Declared]) -> String {
    let mut text = "## hook's settings, each at its default. Remove a line's `#` to change it.\n\
                    ## Variables override this file, and secrets go in .env.\n"
        .to_owned();
    let keys: Vec<_> = declared
        .iter()
        .filter(|setting| !setting.is_variable())
        .collect();
    for table in keys.chunk_by(|a, b| a.place().0 == b.place().0) {
        match table[0].place().0 {
            "" => {}
            named if named.contains(NAME) => text += &format!("\n# [{named}]\n"),
            name => text += &format!("\n[{name}]\n"),
        }
        for setting in table {
            let (_, name) = setting.place();
            text += &format!("\n## {}\n# {name} = {:?}\n", setting.help, setting.default);
        }
    }
    text
}

pub fn dotenv(declared: &[Declared]) -> String {
    let mut text = "## Secrets, and whatever differs between hosts. Keep .env out of version control.\n\
                    ## Values are taken literally; quote one that holds \" #\". The real environment wins.\n\
                    ## A secret can be in a file instead: HMAC_SECRET_GITHUB_FILE=/run/secrets/github\n"
        .to_owned();
    for variable in declared.iter().filter(|setting| setting.is_variable()) {
        let name = match &*variable.key {
            "HMAC_SECRET_<NAME>" => "HMAC_SECRET_GITHUB",
            name => name,
        };
        text += &format!("\n## {}\n# {name}={}\n", variable.help, variable.default);
    }
    text
}
