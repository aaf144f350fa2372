//! Fuzz targets. Each panics on an input that breaks a promise; keep what one finds as an ordinary
//! test beside the code.

#![no_main]

use std::{env, fs, path::PathBuf, sync::LazyLock};

mod dead_letters;
mod definitions;
mod envelopes;
mod events;
mod payloads;
mod requests;
mod signatures;
mod spool;
mod templates;
mod vectors;

struct Target {
    seeds: fn() -> Vec<Vec<u8>>,
    /// `None` for an input that stops short of the last promise.
    check: fn(&[u8]) -> Option<()>,
}

macro_rules! one_of {
    ($name:expr, $($module:ident)*) => {
        match $name {
            $(stringify!($module) => Target { seeds: $module::seeds, check: $module::check },)*
            other => panic!("{other:?} is none of: {}", stringify!($($module)*)),
        }
    };
}

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").expect("scripts/fuzz names the target");
    one_of!(&*name, signatures events templates definitions payloads envelopes dead_letters spool)
});

fn write_seeds() {
    let corpus = PathBuf::from(env::var_os("FUZZ_CORPUS").expect("scripts/fuzz names the corpus"));
    fs::create_dir_all(&corpus).unwrap();
    let seeds = (TARGET.seeds)();
    assert!(
        seeds.iter().any(|seed| (TARGET.check)(seed).is_some()),
        "no seed reaches the target's last promise"
    );
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}

/// Splits an input into `N` lines, of which the last takes the rest.
fn lines<const N: usize>(input: &[u8]) -> Option<[&[u8]; N]> {
    let lines: Vec<_> = input.splitn(N, |byte| *byte == b'\n').collect();
    lines.try_into().ok()
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    (TARGET.check)(input);
});
