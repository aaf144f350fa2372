//! `hook sources`

use std::{
    io::{self, Write},
    net::SocketAddr,
    time::Duration,
};

use anyhow::{Context, Result};
use hook_serve::{
    About,
    setup_tokens::{self, SetupToken},
};
use serde::Serialize;

use super::send::reachable;
use crate::{
    dev,
    settings::{Settings, SourceSettings},
    terminal::{print_json, print_table, printable},
};

#[cfg(test)]
mod manual;

#[derive(clap::Args)]
pub struct Args {
    /// Say what to enter at this source's provider
    source: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Listing<'a> {
    name: &'a str,
    provider: &'a str,
    enabled: bool,
    url: String,
    variable: String,
}

#[derive(Serialize)]
struct Details<'a> {
    #[serde(flatten)]
    listing: Listing<'a>,
    #[serde(flatten)]
    about: About,
    verify_token_variable: Option<String>,
    tolerance: String,
    warnings: Vec<&'a String>,
    setup_tokens: Vec<SetupToken>,
}

pub fn run(args: &Args, mut settings: Settings) -> Result<()> {
    dev::join_running(&mut settings);
    let Some(name) = &args.source else {
        let listings: Vec<_> = settings
            .sources
            .iter()
            .map(|source| listing(&settings, source, settings.serve.listen))
            .collect();
        if args.json {
            return Ok(print_json(&listings)?);
        }
        let rows = listings.into_iter().map(|row| {
            [
                row.name.to_owned(),
                yes_or_no(row.enabled),
                row.url,
                row.variable,
            ]
        });
        return Ok(print_table(["source", "enabled", "url", "variable"], rows)?);
    };
    let source = settings.source(name)?;
    let directory = settings.setup_dir();
    let details = Details {
        setup_tokens: setup_tokens::read(&directory, &source.name)
            .with_context(|| format!("cannot read {}", directory.display()))?,
        ..details(&settings, source, settings.serve.listen)
    };
    if args.json {
        print_json(&details)?
    } else {
        details.print()?
    }
    Ok(())
}

/// `listen` is where `serve` listens, if it does so in this process.
pub fn for_admin(
    settings: &Settings,
    listen: Option<SocketAddr>,
) -> Vec<hook_admin::model::Source> {
    let describe = |source| {
        let details = details(settings, source, listen.unwrap_or(settings.serve.listen));
        hook_admin::model::Source {
            help: details.lines(),
            name: details.listing.name.to_owned(),
            enabled: details.listing.enabled,
            url: details.listing.url,
            variable: details.listing.variable,
        }
    };
    settings.sources.iter().map(describe).collect()
}

fn details<'a>(
    settings: &'a Settings,
    source: &'a SourceSettings,
    listen: SocketAddr,
) -> Details<'a> {
    Details {
        listing: listing(settings, source, listen),
        about: source.handler.about(),
        verify_token_variable: source.verify_token_variable(),
        tolerance: window(hook_serve::Source::from(source).tolerance),
        warnings: source.warnings(settings).collect(),
        setup_tokens: Vec::new(),
    }
}

fn listing<'a>(settings: &Settings, source: &'a SourceSettings, listen: SocketAddr) -> Listing<'a> {
    let scheme = if settings.serve.tls.is_some() {
        "https"
    } else {
        "http"
    };
    let base = settings
        .public_url
        .clone()
        .unwrap_or_else(|| format!("{scheme}://{}", reachable(listen)));
    Listing {
        name: &source.name,
        provider: source.handler.source_name(),
        enabled: source.is_enabled(),
        url: format!("{base}/webhook/{}", source.name),
        variable: source.variable(),
    }
}

fn yes_or_no(answer: bool) -> String {
    if answer { "yes" } else { "no" }.to_owned()
}

fn window(tolerance: Option<Duration>) -> String {
    match tolerance {
        None => String::new(),
        Some(Duration::MAX) => "off".to_owned(),
        Some(tolerance) => humantime::format_duration(tolerance).to_string(),
    }
}

impl Details<'_> {
    fn lines(&self) -> Vec<[String; 2]> {
        let Self { listing, about, .. } = self;
        let lines = [
            (
                "provider",
                if about.title.is_empty() {
                    listing.provider
                } else {
                    &about.title
                },
            ),
            ("enabled", &yes_or_no(listing.enabled)),
            ("URL to enter", &listing.url),
            ("variable", &listing.variable),
            ("set it to", &about.secret),
            (
                "verify token",
                self.verify_token_variable.as_deref().unwrap_or_default(),
            ),
            ("set-up", &about.setup),
            ("verified by", &about.scheme),
            ("tolerance", &self.tolerance),
            ("event type", &about.event_type),
            ("event id", &about.event_id),
            (
                "confirmed",
                about.confirmed.map_or("", |confirmed| confirmed.meaning()),
            ),
        ];
        let warnings = self
            .warnings
            .iter()
            .map(|warning| ("warning", warning.as_str()));
        let lines = lines
            .into_iter()
            .chain(warnings)
            .filter(|(_, text)| !text.is_empty());
        lines
            .map(|(label, text)| [label, text].map(str::to_owned))
            .collect()
    }

    fn print(&self) -> io::Result<()> {
        for [label, text] in &self.lines() {
            writeln!(io::stdout(), "{label:14}{}", printable(text))?;
        }
        if self.setup_tokens.is_empty() {
            return Ok(());
        }
        writeln!(
            io::stdout(),
            "\nAnyone can post a set-up token, so use only one that the provider accepts."
        )?;
        let rows = self.setup_tokens.iter().map(
            |SetupToken {
                 token,
                 received,
                 client,
             }| {
                [
                    format!("{received:.0}"),
                    client.map(|client| client.to_string()).unwrap_or_default(),
                    token.clone(),
                ]
            },
        );
        print_table(["received", "from", "token"], rows)
    }
}
