//! Finds what a misspelt name was meant to be.

/// However far it is.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    known.into_iter().min_by_key(|known| distance(name, known))
}

/// A few slips away, or cut short. Anything further would mislead.
pub fn similar<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let slips = (name.len() / 3).clamp(1, 3);
    let is_similar = |known: &&str| distance(name, known) <= slips || known.starts_with(name);
    nearest(name, known.into_iter().filter(is_similar))
}

/// The end of a message, which may be empty.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    similar(name, known).map(did_you_mean).unwrap_or_default()
}

pub fn did_you_mean(known: &str) -> String {
    format!("; did you mean {known}?")
}

fn distance(a: &str, b: &str) -> usize {
    strsim::damerau_levenshtein(&a.to_lowercase(), &b.to_lowercase())
}
