//! Blanks an endpoint's credentials in a reply. Error pages often repeat the request.

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use percent_encoding::percent_decode_str;

use crate::endpoint::Target;

const MAX_KEPT: usize = 1024;

pub(crate) fn without_credentials(reply: &[u8], target: &Target) -> String {
    let mut text = String::from_utf8_lossy(reply).into_owned();
    if text.is_empty() {
        return text;
    }
    let wholes = spellings(target);
    // The whole may come back escaped, or in part.
    let parts = wholes
        .iter()
        .flat_map(|whole| whole.split(['/', '&', '=', ' ']));
    let mut secrets: Vec<_> = (wholes.iter().map(String::as_str))
        .filter(|whole| whole.len() > 2)
        .chain(parts.filter(|part| part.len() >= 8))
        .collect();
    // A short one inside a long one would leave the rest of that showing.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    for secret in secrets {
        text = text.replace(secret, "[hidden]");
    }
    text.truncate(text.floor_char_boundary(MAX_KEPT));
    text
}

/// Each credential as it is sent, and as a server decodes it.
fn spellings(target: &Target) -> Vec<String> {
    let url = &target.url;
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (user, password) = (url.username(), url.password().unwrap_or_default());
    let query = url.query().unwrap_or_default();
    let mut all = vec![decoded(&query.replace('+', " "))];
    for sent in [url.path(), query, user, password] {
        all.extend([sent.to_owned(), decoded(sent)]);
    }
    if !user.is_empty() || !password.is_empty() {
        let pair = Vec::from_iter(percent_decode_str(&format!("{user}:{password}")));
        all.push(BASE64_STANDARD_NO_PAD.encode(pair));
    }
    let values = target.headers.values();
    all.extend(values.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned()));
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Endpoint, Options, endpoint::tests::credentials};

    #[test]
    fn every_spelling_is_blanked() {
        let url = "https://us%40er:p%21ss@a.example/in/k%C3%A9y?t=a%2Bb+c";
        let endpoint = Endpoint::trusted("a", Options::default(), &credentials(url)).unwrap();
        let basic = BASE64_STANDARD_NO_PAD.encode("us@er:p!ss");
        for secret in [
            "us%40er",
            "us@er",
            "p%21ss",
            "p!ss",
            &basic,
            "/in/k%C3%A9y",
            "/in/kéy",
            "t=a%2Bb+c",
            "t=a+b+c",
            "t=a+b c",
        ] {
            let reply = format!("no {secret} here");
            let kept = without_credentials(reply.as_bytes(), endpoint.target.as_ref().unwrap());
            assert_eq!(kept, "no [hidden] here", "{secret}");
        }
    }
}
