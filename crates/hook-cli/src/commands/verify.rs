//! `hook verify`

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use hook_serve::{Cause, Request, Verdict, examine};
use http::{HeaderName, HeaderValue, Uri, header};
use jiff::Timestamp;
use serde::Serialize;

use super::input;
use crate::{
    dev,
    settings::Settings,
    terminal::{print_json, print_table, printable},
};

mod capture;

use capture::Capture;

#[derive(clap::Args)]
pub struct Args {
    /// The source that it was posted to, such as github
    source: String,
    /// The request as raw HTTP or, with --body, only its headers; - for standard input
    #[arg(required_unless_present = "body")]
    request: Option<PathBuf>,
    /// The body, if it was saved apart
    #[arg(long, value_name = "FILE")]
    body: Option<PathBuf>,
    /// A header, in place of the file's
    #[arg(long, short = 'H', value_name = "NAME: VALUE", value_parser = input::header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// The URL that the provider called [default: as the gateway would take it]
    #[arg(long)]
    url: Option<Uri>,
    /// When it arrived, in RFC 3339 or Unix seconds [default: now]
    #[arg(long, value_name = "TIME", value_parser = time)]
    at: Option<Timestamp>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn time(text: &str) -> Result<Timestamp, jiff::Error> {
    text.parse()
        .map_or_else(|_| text.parse(), Timestamp::from_second)
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    verdict: Verdict,
    notes: Vec<String>,
}

pub fn run(args: &Args, mut settings: Settings) -> Result<()> {
    dev::join_running(&mut settings);
    let own = settings.source(&args.source)?;
    let capture = read(args, &own.name)?;
    let sources = settings.sources();
    let source = sources.get(&own.name).expect("every source is there");
    let (now, url) = (
        args.at.unwrap_or_else(Timestamp::now),
        args.url.as_ref().map(Uri::to_string),
    );
    let judge = |body: &[u8]| {
        let request = Request::new(&capture.head, body, now, source, &sources);
        match &url {
            Some(url) => examine(&sources, source, &request.with_url(url)),
            None => examine(&sources, source, &request),
        }
    };

    let is_mismatch = |verdict: &Verdict| *verdict == Verdict::Unauthorized(Cause::Mismatch);
    let mut report = Report {
        verdict: judge(&capture.body),
        notes: Vec::new(),
    };
    if is_mismatch(&report.verdict)
        && let Some((verdict, change)) = before_saving(&capture.body)
            .map(|(body, change)| (judge(&body), change))
            .find(|(verdict, _)| !is_mismatch(verdict))
    {
        report = Report {
            verdict,
            notes: vec![format!(
                "the saved body only matches {change}; saving it must have changed it"
            )],
        };
    }
    match (&report.verdict, capture.declared_length()) {
        (Verdict::Unauthorized(Cause::Mismatch), Some(length)) if length != capture.body.len() => {
            report.notes.push(format!(
                "the saved body has {} bytes, but Content-Length says {length}",
                capture.body.len()
            ));
        }
        (Verdict::Unauthorized(Cause::Mismatch), _) => report.notes.push(format!(
            "either {} is wrong, or the body is not byte for byte as it was sent",
            own.variable()
        )),
        (Verdict::Unauthorized(Cause::NoSecret), _) => {
            report.notes.push(format!("set {}", own.variable()))
        }
        (Verdict::Unauthorized(Cause::Stale { .. } | Cause::Future { .. }), _)
            if args.at.is_none() =>
        {
            report
                .notes
                .push("that is as of now; --at gives the time at which it arrived".to_owned());
        }
        _ => {}
    }
    report.notes.extend(own.warnings(&settings).cloned());

    if args.json {
        print_json(&report)?
    } else {
        report.print()?
    }
    let passes = matches!(
        report.verdict,
        Verdict::Accepted { .. } | Verdict::Handshake { .. }
    );
    ensure!(passes, "{} would refuse this request", own.name);
    Ok(())
}

fn read(args: &Args, source: &str) -> Result<Capture> {
    let mut capture = match &args.request {
        Some(file) => Capture::parse(&input::read(file)?)
            .with_context(|| format!("cannot read {} as a request", file.display()))?,
        None => Capture::parse(b"Content-Type: application/json")?,
    };
    if let Some(file) = &args.body {
        capture.body = input::read(file)?;
    }
    let head = &mut capture.head;
    head.headers
        .extend(http::HeaderMap::from_iter(args.header.clone()));
    if let Some(url) = &args.url {
        head.uri = url.clone();
    } else if head.uri == "/" {
        head.uri = format!("/webhook/{source}").parse()?;
    }
    if let Some(authority) = head.uri.authority() {
        head.headers
            .entry(header::HOST)
            .or_insert(authority.as_str().parse()?);
    }
    Ok(capture)
}

/// What the body may have been before an editor or a clipboard had it.
fn before_saving(body: &[u8]) -> impl Iterator<Item = (Vec<u8>, &'static str)> {
    let text = str::from_utf8(body)
        .unwrap_or_default()
        .trim_start_matches('\u{feff}');
    let unix = text.replace("\r\n", "\n");
    let bodies = [
        (
            text.trim().to_owned(),
            "without the whitespace or byte-order mark around it",
        ),
        (
            format!("{}\n", unix.trim()),
            "with LF line ends, and one at its end",
        ),
        (unix.trim().to_owned(), "with LF line ends"),
        (
            format!("{}\r\n", unix.trim().replace('\n', "\r\n")),
            "with CRLF line ends, and one at its end",
        ),
        (minified(text), "without its indentation"),
    ];
    bodies
        .into_iter()
        .filter(|(text, _)| !text.trim().is_empty())
        .map(|(text, change)| (text.into_bytes(), change))
}

/// Drops the whitespace between JSON's tokens. A parser would also respell numbers and escapes.
fn minified(json: &str) -> String {
    let (mut in_string, mut escaped) = (false, false);
    let is_kept = |c: &char| {
        in_string ^= *c == '"' && !escaped;
        escaped = *c == '\\' && !escaped;
        in_string || !c.is_ascii_whitespace()
    };
    json.chars().filter(is_kept).collect()
}

impl Report {
    fn print(&self) -> io::Result<()> {
        let say = |text: String| writeln!(io::stdout(), "{}", printable(&text));
        match &self.verdict {
            Verdict::Accepted { events, fault } => {
                say("accepted".to_owned())?;
                let rows = events.iter().map(|event| {
                    [&event.id, &event.event_type, &event.dedup_key].map(String::clone)
                });
                print_table(["id", "type", "dedup key"], rows)?;
                fault
                    .iter()
                    .try_for_each(|fault| say(format!("a dead letter: {fault}")))?;
            }
            Verdict::Handshake { status } => say(format!("a handshake, answered {status}"))?,
            Verdict::Unusable { reason } => say(format!("verified, but unusable: {reason}"))?,
            Verdict::Unauthorized(cause) => say(format!("401: {cause}"))?,
        }
        self.notes
            .iter()
            .try_for_each(|note| say(format!("note: {note}")))
    }
}
