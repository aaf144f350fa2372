//! The providers' test vectors and definitions, as seeds.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Vector {
    pub secret: String,
    pub url: String,
    pub method: String,
    pub headers: BTreeMap<String, String>,
    body_base64: String,
}

impl Vector {
    pub fn body(&self) -> Vec<u8> {
        BASE64_STANDARD.decode(&self.body_base64).unwrap()
    }

    pub fn content_type(&self) -> &str {
        let mut headers = self.headers.iter();
        let found = headers.find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
        found.map_or("", |(_, value)| value)
    }
}

pub static BY_PROVIDER: LazyLock<BTreeMap<String, Vec<Vector>>> = LazyLock::new(|| {
    let read = |path: PathBuf| {
        let provider = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let vectors = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        (provider, vectors)
    };
    files("vectors").map(read).collect()
});

pub fn all() -> impl Iterator<Item = (&'static str, &'static Vector)> {
    BY_PROVIDER
        .iter()
        .flat_map(|(provider, vectors)| vectors.iter().map(move |vector| (&**provider, vector)))
}

/// Those in a directory of `hook-serve`.
pub fn files(directory: &str) -> impl Iterator<Item = PathBuf> {
    let serve = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/hook-serve");
    let entries = fs::read_dir(serve.join(directory)).unwrap();
    entries.map(|entry| entry.unwrap().path())
}
