//! A read-only view of JSON text.
//!
//! Nothing is converted until it is asked for, so huge numbers, half surrogate pairs and any
//! depth of nesting are legal here, and every value keeps its own bytes.

use std::{
    borrow::Cow,
    fmt,
    ops::{Deref, Range},
};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;
use sonic_rs::LazyValue;

/// Also keeps a stranger's huge flat object from costing memory.
const MAX_UNAMBIGUOUS_MEMBERS: usize = 256;

/// Why a text is not JSON. It holds none of the text, so it is safe to log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed JSON at line {line}, column {column}")]
pub struct SyntaxError {
    pub line: usize,
    pub column: usize,
}

impl From<sonic_rs::Error> for SyntaxError {
    fn from(error: sonic_rs::Error) -> Self {
        Self {
            line: error.line().max(1),
            column: error.column().max(1),
        }
    }
}

/// One valid JSON value, without outer whitespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    pub fn parse(text: &'a str) -> Result<Self, SyntaxError> {
        Self::parse_with(text, |_, _| {})
    }

    /// Validates `text` and, if it is an object, reports its members in the same pass.
    pub fn parse_with(
        text: &'a str,
        mut on_member: impl FnMut(Cow<'a, str>, Json<'a>),
    ) -> Result<Self, SyntaxError> {
        let whole = Self(text.trim_matches([' ', '\t', '\r', '\n']));
        let (mut reported, mut rest) = (0, whole.0);
        let members_are_valid = whole.is_object()
            && sonic_rs::to_object_iter(whole.0).all(|member| {
                let Ok((name, value)) = member else {
                    return false;
                };
                let value = Self::of(&value);
                rest = &whole.0[value.span_in(whole.0).end..];
                reported += 1;
                on_member(name, value);
                true
            });
        if members_are_valid && rest.find('}') == Some(rest.len() - 1) {
            return Ok(whole);
        }
        sonic_rs::from_str::<LazyValue<'_>>(text)?;
        // Valid after all. sonic-rs lists no name that holds half a surrogate pair.
        if whole.is_object() {
            let members = LenientMembers {
                skip: reported,
                on_member,
            };
            serde_json::Deserializer::from_str(whole.0)
                .deserialize_map(members)
                .expect("the text was validated");
        }
        Ok(whole)
    }

    /// Where this value lies in `text`, which it must have come from.
    pub fn span_in(self, text: impl AsRef<[u8]>) -> Range<usize> {
        let start = self.0.as_ptr().addr() - text.as_ref().as_ptr().addr();
        start..start + self.0.len()
    }

    /// For text that this crate has already validated.
    pub(crate) fn validated(text: &'a str) -> Self {
        Self(text)
    }

    pub fn raw(self) -> &'a str {
        self.0
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    pub fn is_array(self) -> bool {
        self.0.starts_with('[')
    }

    /// Follows a dotted path such as `data.items.0.id`.
    pub fn get(self, path: &str) -> Option<Self> {
        let (first, rest) = split_path(path);
        let child = self.child(first)?;
        rest.map_or(Some(child), |rest| child.get(rest))
    }

    /// The first member of that name, or the array element at that position.
    pub fn child(self, name: &str) -> Option<Self> {
        if self.is_array() {
            return self.elements().nth(name.parse().ok()?);
        }
        if !self.is_object() {
            return None;
        }
        for member in sonic_rs::to_object_iter(self.0) {
            match member {
                Ok((key, value)) if key == name => return Some(Self::of(&value)),
                Ok(_) => {}
                // A name holds half a surrogate pair.
                Err(_) => {
                    let mut found = None;
                    Self::parse_with(self.0, |key, value| {
                        found = found.or((key == name).then_some(value))
                    })
                    .ok()?;
                    return found;
                }
            }
        }
        None
    }

    /// The members of an object, in order; none for any other value.
    pub fn members(self) -> Members<'a> {
        self.first_members(usize::MAX)
    }

    /// The members, if this is an object of at most 256 whose names differ in more than case.
    /// Parsers disagree on which of two namesakes counts.
    pub fn unambiguous_members(self) -> Option<Members<'a>> {
        let members = self.first_members(MAX_UNAMBIGUOUS_MEMBERS + 1);
        (self.is_object() && members.len() <= MAX_UNAMBIGUOUS_MEMBERS && !members.has_namesakes())
            .then_some(members)
    }

    fn first_members(self, limit: usize) -> Members<'a> {
        let mut members = Vec::new();
        if self.is_object() {
            members.reserve(16);
            Self::parse_with(self.0, |name, value| {
                if members.len() < limit {
                    members.push((name, value));
                }
            })
            .expect("the text was validated");
        }
        Members(members)
    }

    /// The elements of an array; none for any other value.
    pub fn elements(self) -> impl Iterator<Item = Self> {
        let array = if self.is_array() { self.0 } else { "[]" };
        sonic_rs::to_array_iter(array).map_while(|element| Some(Self::of(&element.ok()?)))
    }

    /// The text of a string.
    pub fn text(self) -> Option<Cow<'a, str>> {
        let inner = self.0.strip_prefix('"')?.strip_suffix('"')?;
        if inner.contains('\\') {
            String::deserialize(&mut sonic_rs::Deserializer::from_str(self.0).utf8_lossy())
                .ok()
                .map(Cow::Owned)
        } else {
            Some(Cow::Borrowed(inner))
        }
    }

    /// A value that can name something: a string that is not blank, or a number as it was
    /// written.
    pub fn token(self) -> Option<Cow<'a, str>> {
        if self
            .0
            .starts_with(|first: char| first == '-' || first.is_ascii_digit())
        {
            return Some(Cow::Borrowed(self.0));
        }
        let text = self.text().filter(|text| !text.trim().is_empty())?;
        // Every half surrogate pair decodes to U+FFFD, which would merge distinct ids.
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Some(Cow::Borrowed(&self.0[1..self.0.len() - 1]));
        }
        Some(text)
    }

    fn of(value: &LazyValue<'a>) -> Self {
        match value.as_raw_cow() {
            Cow::Borrowed(raw) => Self(raw),
            Cow::Owned(_) => unreachable!("values of a borrowed text are borrowed"),
        }
    }
}

/// An object that has been read once, for callers that want several of its members.
#[derive(Clone, Debug, Default)]
pub struct Members<'a>(Vec<(Cow<'a, str>, Json<'a>)>);

impl<'a> Members<'a> {
    /// Follows a dotted path, as [`Json::get`] does.
    pub fn get(&self, path: &str) -> Option<Json<'a>> {
        let (first, rest) = split_path(path);
        let (_, value) = self.0.iter().find(|(name, _)| name == first)?;
        rest.map_or(Some(*value), |rest| value.get(rest))
    }

    fn has_namesakes(&self) -> bool {
        let folded = self.0.iter().map(|(name, _)| match name.is_ascii() {
            true => Cow::Borrowed(&**name),
            // Through upper case, `ſ` folds to `s`, as it does in Go.
            false => name.to_uppercase().to_lowercase().into(),
        });
        let mut names: Vec<_> = folded.collect();
        names.sort_unstable_by(|one, other| {
            let [ones, others] =
                [one, other].map(|name| name.bytes().map(|byte| byte.to_ascii_lowercase()));
            one.len().cmp(&other.len()).then_with(|| ones.cmp(others))
        });
        (names.windows(2)).any(|pair| pair[0].eq_ignore_ascii_case(&pair[1]))
    }
}

impl<'a> Deref for Members<'a> {
    type Target = [(Cow<'a, str>, Json<'a>)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'a> IntoIterator for Members<'a> {
    type Item = (Cow<'a, str>, Json<'a>);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// The first name of a dotted path, and the rest of it.
pub(crate) fn split_path(path: &str) -> (&str, Option<&str>) {
    // For names this short, a plain loop beats `split_once`.
    match path.bytes().position(|byte| byte == b'.') {
        Some(dot) => (&path[..dot], Some(&path[dot + 1..])),
        None => (path, None),
    }
}

struct LenientMembers<F> {
    skip: usize,
    on_member: F,
}

impl<'a, F: FnMut(Cow<'a, str>, Json<'a>)> Visitor<'a> for LenientMembers<F> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
        while let Some((name, value)) = map.next_entry::<bytes::Bytes, &RawValue>()? {
            match self.skip.checked_sub(1) {
                Some(left) => self.skip = left,
                None => (self.on_member)(
                    String::from_utf8_lossy(&name).into_owned().into(),
                    Json(value.get()),
                ),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn unusual_but_legal_json_is_accepted() {
        let deep = format!("{{\"a\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000));
        for text in [
            r#"{"a":"\ud83d"}"#,
            r#"{"a":"\n","\ud83d":1}"#,
            r#"{"a":1e999,"b":123456789012345678901234567890}"#,
            "[]",
            "7",
            &deep,
        ] {
            assert_eq!(Json::parse(text).map(Json::raw), Ok(text));
        }
    }

    #[test]
    fn errors_give_the_position() {
        let error = Json::parse("{\n  \"a\": nope}").unwrap_err();
        assert_eq!(error.line, 2);
        assert!((8..=12).contains(&error.column), "{error}");
        for text in [
            "",
            "{} x",
            "{\"a\":1}}",
            "{\"a\":1,}",
            "[1,]",
            "{\"a\":01}",
            "\u{c}{}",
            "{\"a\":\"\n\"}",
        ] {
            assert!(Json::parse(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn paths_reach_members_and_elements() {
        let json = r#"{"\ud83d":0,"a":{"\udc00":0,"b":[1.10,{"c":"x\ty"}]},"blank":" ","no":null}"#;
        let token = |path| Json::parse(json).unwrap().get(path).and_then(Json::token);
        assert_eq!(token("a.b.0").as_deref(), Some("1.10"));
        assert_eq!(token("a.b.1.c").as_deref(), Some("x\ty"));
        for path in ["a", "a.b.2", "a.z", "blank", "no", "no.deeper"] {
            assert_eq!(token(path), None, "{path}");
        }
    }

    #[test]
    fn half_surrogate_pairs_stay_distinct() {
        let token = |text| Json::parse(text).unwrap().token().unwrap();
        assert_ne!(token(r#""\ud83d""#), token(r#""\ud83e""#));
    }

    #[test]
    fn only_a_small_object_is_unambiguous() {
        let object = |size| {
            let members: Vec<_> = (0..size).map(|n| format!("\"k{n}\":0")).collect();
            format!("{{{}}}", members.join(","))
        };
        let size = |text: &str| Some(Json::parse(text).unwrap().unambiguous_members()?.len());
        assert_eq!(size(&object(256)), Some(256));
        assert_eq!([size(&object(257)), size("[]")], [None, None]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 5000, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn names_that_fold_alike_are_ambiguous(names in prop::collection::vec("[sSſßkK\u{212a}éÉ_]{0,2}", 0..6)) {
            let members: Vec<_> = names.iter().map(|name| format!("\"{name}\":0")).collect();
            let text = format!("{{{}}}", members.join(","));
            let folded: std::collections::BTreeSet<_> = names.iter().map(|name| name.to_uppercase().to_lowercase()).collect();
            let found = Json::parse(&text).unwrap().unambiguous_members();
            prop_assert_eq!(found.is_some(), folded.len() == names.len(), "{}", text);
        }

        #[test]
        fn agrees_with_another_parser(
            at in 0..60_usize,
            cut in 0..3_usize,
            insert in r#"[\[\]{}",:\\ue0-9a.\- ]{0,3}"#,
        ) {
            let mut text = r#"{"a":[1,-2.5e3,{"b":"c\u00e9\n"}],"d":null,"e":{},"f":true}   "#.to_owned();
            text.replace_range(at..at + cut, &insert);
            let expected = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
            prop_assert_eq!(Json::parse(&text).is_ok(), expected, "{}", text);
        }
    }
}
