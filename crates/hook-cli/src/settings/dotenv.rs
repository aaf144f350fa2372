//! Reads `.env`. Values are taken literally: the usual libraries expand `$` and backslashes,
//! which silently changes a secret.

/// Each variable with its name in upper case, or a mistake that names the line but not its text.
pub(super) fn parse(text: &str) -> Vec<Result<(String, String), String>> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut lines = text.lines().zip(1..);
    let mut entries = Vec::new();
    while let Some((line, number)) = lines.next() {
        let line = line.trim_start();
        if !line.is_empty() && !line.starts_with('#') {
            let entry = entry(line, &mut lines.by_ref().map(|(line, _)| line));
            entries.push(entry.map_err(|reason| format!("line {number}: {reason}")));
        }
    }
    entries
}

fn entry<'a>(
    line: &str,
    later_lines: &mut impl Iterator<Item = &'a str>,
) -> Result<(String, String), &'static str> {
    let (name, value) = line
        .strip_prefix("export")
        .filter(|rest| rest.starts_with(char::is_whitespace))
        .unwrap_or(line)
        .split_once('=')
        .ok_or("expected NAME=value")?;
    let name = name.trim().to_ascii_uppercase().replace('-', "_");
    if name.is_empty()
        || !name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte))
    {
        return Err("a name has only letters, digits and `_`, with no `set` or `$env:` before it");
    }
    let value = match value.trim_start().split_at_checked(1) {
        Some((quote @ ("\"" | "'"), rest)) => quoted(quote, rest, later_lines)?,
        _ if value.trim_start().starts_with(['“', '‘']) => {
            return Err("the quotes are curly; use \" or '");
        }
        _ => without_comment(value).trim().to_owned(),
    };
    Ok((name, value))
}

/// A `#` starts a comment only after whitespace.
fn without_comment(value: &str) -> &str {
    let comment = value
        .match_indices('#')
        .find(|(at, _)| value[..*at].ends_with(char::is_whitespace));
    comment.map_or(value, |(at, _)| &value[..at])
}

/// A quoted value may span lines, as a PEM key does.
fn quoted<'a>(
    quote: &str,
    start: &str,
    later_lines: &mut impl Iterator<Item = &'a str>,
) -> Result<String, &'static str> {
    let mut text = start.to_owned();
    loop {
        if let Some((value, rest)) = text.split_once(quote) {
            if !without_comment(rest).trim().is_empty() {
                return Err(
                    "there is text after the closing quote; a value that holds one kind of quote goes in the other kind",
                );
            }
            return Ok(value.to_owned());
        }
        text.extend(["\n", later_lines.next().ok_or("the quote is never closed")?]);
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn values_are_literal() {
        for (line, value) in [
            ("A=pa$$w#rd\\n${HOME}=", "pa$$w#rd\\n${HOME}="),
            ("A=#x", "#x"),
            ("export\tA=x", "x"),
            ("  export a = x y  # comment", "x y"),
            ("A=\"$x # y\" # it's \"quoted\"", "$x # y"),
            ("A='it\"s'", "it\"s"),
            ("# comment\r\n\r\nA=x\r\n", "x"),
            ("A=\"x\r\ny\"", "x\ny"),
            ("A= # unset", ""),
        ] {
            assert_eq!(
                parse(line),
                [Ok(("A".to_owned(), value.to_owned()))],
                "{line}"
            );
        }
    }

    #[test]
    fn mistakes_name_the_line_and_not_its_text() {
        for line in [
            "hunter2",
            "A=\"hunter2",
            "A=\"hun\"ter2",
            "A B=hunter2",
            "A=“hunter2”",
        ] {
            let mistake = parse(&format!("\n{line}")).remove(0).unwrap_err();
            assert!(
                mistake.starts_with("line 2: ") && !mistake.contains("hun"),
                "{mistake}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_quoted_value_comes_back(value in "[^'\r]*", junk in "(?s).*") {
            prop_assert_eq!(parse(&format!("A='{value}'\n{junk}")).remove(0), Ok(("A".to_owned(), value)));
        }
    }
}
