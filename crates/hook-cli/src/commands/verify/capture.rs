//! Reads a request as people save it: raw HTTP, or headers copied from a provider's delivery
//! log, a request bin or `curl -v`.

use std::{collections::BTreeMap, slice};

use anyhow::{Context, Result, bail, ensure};
use http::{HeaderName, HeaderValue, header, request::Parts};
use serde_json::Value;

pub struct Capture {
    pub head: Parts,
    pub body: Vec<u8>,
}

impl Capture {
    /// The head ends at the first blank line after a header, and the rest is the body.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut head = http::Request::post("/").body(())?.into_parts().0;
        let mut rest = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        if rest.trim_ascii_start().starts_with(b"{") {
            add_json(&mut head, rest)
                .context("it is no JSON object of headers; a body goes after --body")?;
            rest = b"";
        }
        for (line, number) in rest.split_inclusive(|byte| *byte == b'\n').zip(1..) {
            rest = &rest[line.len()..];
            let line = String::from_utf8_lossy(line);
            let line = line.trim().trim_start_matches('>').trim_start();
            if line.is_empty() && !head.headers.is_empty() {
                break;
            }
            // The line itself may hold a credential.
            add_line(&mut head, line).with_context(|| {
                format!("line {number} is neither a request line nor NAME: VALUE")
            })?;
        }
        ensure!(
            !head.headers.is_empty(),
            "it holds no headers on lines that end in LF or CRLF"
        );
        let is_chunked = head
            .headers
            .get(header::TRANSFER_ENCODING)
            .is_some_and(|value| value == "chunked");
        // Most tools save the body already joined.
        let body = is_chunked
            .then(|| dechunk(rest))
            .flatten()
            .unwrap_or_else(|| rest.to_vec());
        Ok(Self { head, body })
    }

    pub fn declared_length(&self) -> Option<usize> {
        hook_serve::header_value(&self.head.headers, header::CONTENT_LENGTH)?
            .parse()
            .ok()
    }
}

/// Request bins give each header as a list, and some give its length as a number.
fn add_json(head: &mut Parts, json: &[u8]) -> Result<()> {
    for (name, given) in serde_json::from_slice::<BTreeMap<String, Value>>(json)? {
        let values = given
            .as_array()
            .map_or(slice::from_ref(&given), Vec::as_slice);
        for value in values {
            match value {
                Value::String(text) => add_header(head, &name, text)?,
                Value::Number(number) => add_header(head, &name, &number.to_string())?,
                _ => bail!("the value of {name:?} is not text"),
            }
        }
    }
    Ok(())
}

fn add_line(head: &mut Parts, line: &str) -> Result<()> {
    let is_method = |word: &str| word.bytes().all(|byte| byte.is_ascii_uppercase());
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        [] => {}
        [first, ..] if first.starts_with(['#', '*']) => {}
        [method, target, ..] if is_method(method) && target.contains('/') => {
            (head.method, head.uri) = (method.parse()?, target.parse()?);
        }
        _ => {
            // HTTP/2 writes its request line as headers that start with a colon.
            let pair = line.trim_start_matches(':').split_once([':', '\t']);
            let (name, value) = pair.context("no colon")?;
            match (line.starts_with(':'), &*name.trim().to_lowercase()) {
                (true, "method") | (_, "request method") => head.method = value.trim().parse()?,
                (true, "path") | (_, "request url") => head.uri = value.trim().parse()?,
                (true, "authority") => add_header(head, "host", value)?,
                (true, _) => {}
                _ => add_header(head, name, value)?,
            }
        }
    }
    Ok(())
}

fn add_header(head: &mut Parts, name: &str, value: &str) -> Result<()> {
    let (Ok(name), Ok(value)) = (
        name.trim().parse::<HeaderName>(),
        HeaderValue::from_bytes(value.trim().as_bytes()),
    ) else {
        bail!("a header's name or value has a character that HTTP forbids");
    };
    head.headers.try_append(name, value)?;
    Ok(())
}

fn dechunk(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let httparse::Status::Complete((start, size)) = httparse::parse_chunk_size(rest).ok()?
        else {
            return None;
        };
        if size == 0 {
            return Some(body);
        }
        let (chunk, after) = rest[start..].split_at_checked(size.try_into().ok()?)?;
        body.extend_from_slice(chunk);
        rest = after.strip_prefix(b"\r\n")?;
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn every_way_of_saving_gives_the_same_request() {
        for text in [
            "PUT /a?b HTTP/1.1\r\nX-Sig: t:1\r\n\r\n{\n\n}",
            "\u{feff}\n\nPUT https://h/a?b\nx-sig : t:1 \n \n{\n\n}",
            "* Connected\n> PUT /a?b HTTP/2\n> X-Sig: t:1\n>\n{\n\n}",
            "Request URL: https://h/a?b\nRequest method: PUT\nX-Sig\tt:1\n\n{\n\n}",
            ":method: PUT\n:path: /a?b\n:scheme: https\nx-sig: t:1\n\n{\n\n}",
            "PUT /a?b HTTP/1.1\r\nX-Sig: t:1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n3\r\n\n\n}\r\n0\r\n\r\n",
        ] {
            let Capture { head, body } = Capture::parse(text.as_bytes()).unwrap();
            let found = (
                head.method.as_str(),
                head.uri.path(),
                head.uri.query(),
                &body[..],
            );
            assert_eq!(found, ("PUT", "/a", Some("b"), &b"{\n\n}"[..]), "{text:?}");
            assert_eq!(head.headers["x-sig"], "t:1");
        }
    }

    #[test]
    fn headers_may_be_a_json_object() {
        for json in [
            r#"{"X-Sig": "1"}"#,
            r#" {"X-Sig": ["1"]}"#,
            r#"{"X-Sig": 1}"#,
        ] {
            let capture = Capture::parse(json.as_bytes()).unwrap();
            assert_eq!(capture.head.headers["x-sig"], "1", "{json}");
        }
        for (json, cause) in [
            (r#"{"X-Sig": "1",}"#, "trailing comma"),
            (r#"{"issue": {"number": 7}}"#, "--body"),
        ] {
            let error = format!("{:#}", Capture::parse(json.as_bytes()).err().unwrap());
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_bad_line_is_named_but_not_quoted() {
        let error = format!("{:#}", Capture::parse(b"A: b\nhunter2\n").err().unwrap());
        assert!(
            error.contains("line 2") && !error.contains("hunter2"),
            "{error}"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_body_is_kept_exactly(body in any::<Vec<u8>>()) {
            prop_assert_eq!(Capture::parse(&[b"A: b\r\n\r\n", &body[..]].concat()).unwrap().body, body);
        }
    }
}
