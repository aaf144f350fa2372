//! `hook dlq`

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use anyhow::{Result, ensure};
use bytes::Bytes;
use hook_deliver::{scan, write};
use hook_kafka::{Cluster, Error, Writer};
use jiff::Timestamp;
use relay_core::{
    dead_letter::{DeadLetter, Kind},
    record::Record,
};
use serde::Serialize;
use serde_json::json;

use super::replay::time;
use crate::{
    api::{self, Api},
    dev,
    settings::Settings,
    terminal::{print_json, print_table, printable},
};

mod remote;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only this source's
    #[arg(long, global = true)]
    source: Option<String>,
    /// Only the failed deliveries to this endpoint
    #[arg(long, global = true, value_name = "NAME")]
    endpoint: Option<String>,
    /// Only those from then on: a time with its zone, a date, or an age such as 2h
    #[arg(long, global = true, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// How many of the latest to list
    #[arg(
        long,
        short = 'n',
        global = true,
        default_value_t = 100,
        value_name = "COUNT"
    )]
    last: usize,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    admin: api::Flags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the latest dead letters (the default)
    List,
    /// Show a dead letter whole
    Show {
        /// Its id in the list, or an event id
        id: String,
        /// Print only what failed, byte for byte
        #[arg(long, conflicts_with = "json")]
        raw: bool,
    },
    /// Ingest unusable requests again, once the cause is mended
    Ingest {
        /// Their ids in the list [default: all]
        ids: Vec<String>,
        /// Show what would happen, and store nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Serialize)]
struct Listed {
    /// `<partition>:<offset>`
    id: String,
    #[serde(flatten)]
    letter: DeadLetter,
}

impl Listed {
    fn is_named(&self, id: &str) -> bool {
        self.id == id
            || matches!(&self.letter.kind, Kind::FailedDelivery { event_id, .. } if event_id == id)
    }

    fn into_row(self) -> [String; 5] {
        let (kind, subject) = match self.letter.kind {
            Kind::UnusableRequest { source, .. } => ("unusable", format!("request from {source}")),
            Kind::NotAnEnvelope {
                topic,
                partition,
                offset,
                ..
            } => ("no envelope", format!("{topic}/{partition} at {offset}")),
            Kind::FailedDelivery {
                event_id,
                endpoint,
                failure,
                ..
            } => (failure.as_str(), format!("{event_id} to {endpoint}")),
        };
        let time = format!("{:.0}", self.letter.timestamp);
        [self.id, time, kind.to_owned(), subject, self.letter.reason]
    }
}

impl Args {
    fn selects(&self, letter: &DeadLetter, record: &Record) -> bool {
        let (source, endpoint) = match &letter.kind {
            Kind::UnusableRequest { source, .. } => (Some(source.as_bytes()), None),
            Kind::FailedDelivery { endpoint, .. } => (record.header("ce_source"), Some(endpoint)),
            Kind::NotAnEnvelope { .. } => (None, None),
        };
        let is_source =
            |name: &String| source.is_some_and(|s| s.eq_ignore_ascii_case(name.as_bytes()));
        self.source.as_ref().is_none_or(is_source)
            && (self.endpoint.is_none() || self.endpoint.as_ref() == endpoint)
            && self.since.is_none_or(|since| letter.timestamp >= since)
    }

    fn for_each(
        &self,
        cluster: &Cluster,
        mut on_letter: impl FnMut(Listed, Record) -> Result<(), Error>,
    ) -> Result<()> {
        let mut unknown = 0;
        scan(
            cluster,
            &cluster.settings().dlq_topic(),
            self.since,
            |message| {
                let (record, id) = (
                    message.to_record(),
                    format!("{}:{}", message.partition(), message.offset()),
                );
                match DeadLetter::of(&record) {
                    Some(letter) if self.selects(&letter, &record) => {
                        on_letter(Listed { id, letter }, record)?
                    }
                    Some(_) => {}
                    None => unknown += 1,
                }
                Ok(())
            },
        )?;
        if unknown > 0 {
            eprintln!(
                "warning: {unknown} records are in an unknown format; see `hook tail --topic dlq`"
            );
        }
        Ok(())
    }
}

pub fn run(args: Args, mut settings: Settings) -> Result<()> {
    if args.admin.admin_url.is_some() {
        let api = Api::find(&args.admin, settings)?;
        return tokio::runtime::Handle::current().block_on(remote::run(&api, &args));
    }
    dev::join_running(&mut settings);
    let cluster = Cluster::connect(settings.kafka.clone())?;
    match &args.action {
        None | Some(Action::List) => list(&args, &cluster),
        Some(Action::Show { id, raw }) => show(&args, &cluster, id, *raw),
        Some(Action::Ingest { ids, dry_run }) => ingest(&args, &cluster, &settings, ids, *dry_run),
    }
}

fn list(args: &Args, cluster: &Cluster) -> Result<()> {
    let (mut latest, mut total) = (BTreeMap::new(), 0);
    args.for_each(cluster, |listed, _| {
        total += 1;
        latest.insert((listed.letter.timestamp, total), listed);
        if latest.len() > args.last {
            latest.pop_first();
        }
        Ok(())
    })?;
    if total > latest.len() {
        eprintln!("the latest {} of {total}; --last shows more", latest.len());
    }
    print_list(latest.into_values().collect(), args.json)
}

fn print_list(latest: Vec<Listed>, as_json: bool) -> Result<()> {
    if as_json {
        print_json(&latest)?;
    } else if latest.is_empty() {
        eprintln!("no dead letters");
    } else {
        let rows = latest.into_iter().map(Listed::into_row);
        print_table(["id", "time", "kind", "what", "reason"], rows)?;
    }
    Ok(())
}

fn show(args: &Args, cluster: &Cluster, id: &str, raw: bool) -> Result<()> {
    let mut found = Vec::new();
    args.for_each(cluster, |listed, record| {
        if listed.is_named(id) {
            found.push((listed, record.value.unwrap_or_default()));
        }
        Ok(())
    })?;
    print_whole(args, &found, id, raw)
}

fn print_whole(args: &Args, found: &[(Listed, Bytes)], id: &str, raw: bool) -> Result<()> {
    ensure!(
        !found.is_empty(),
        api::Refusal::not_found(&format!(
            "there is no dead letter {id:?}; `hook dlq` lists them"
        ))
    );
    if raw {
        return Ok(io::stdout().write_all(&found[0].1)?);
    }
    let texts = (found.iter()).map(|(listed, value)| (listed, String::from_utf8_lossy(value)));
    if args.json {
        let whole = texts.map(|(listed, value)| json!({"dead_letter": listed, "value": value}));
        return Ok(print_json(&Vec::from_iter(whole))?);
    }
    for (listed, value) in texts {
        let head = serde_json::to_string_pretty(listed)?;
        for line in head.lines().chain(value.lines()) {
            writeln!(io::stdout(), "{}", printable(line))?;
        }
    }
    Ok(())
}

/// A dead letter stays where it is. Ingesting it twice makes copies, which the relay drops.
fn ingest(
    args: &Args,
    cluster: &Cluster,
    settings: &Settings,
    ids: &[String],
    dry_run: bool,
) -> Result<()> {
    let (sources, writer) = (settings.sources(), Writer::new(cluster)?);
    let mut results = BTreeMap::new();
    args.for_each(cluster, |listed, record| {
        let is_request = matches!(listed.letter.kind, Kind::UnusableRequest { .. });
        if !(ids.contains(&listed.id) || ids.is_empty() && is_request) {
            return Ok(());
        }
        let result = match hook_serve::reingest(&sources, &record) {
            Ok((source, intake)) => {
                let topic = settings.kafka.source_topic(source);
                let (events, records): (Vec<_>, Vec<_>) = intake.events.into_iter().unzip();
                if !dry_run {
                    cluster.ensure_topic(&topic)?;
                    write(&writer, &topic, &records)?;
                }
                let unusable = intake.dead_letters.len();
                let error =
                    (unusable > 0).then(|| format!("{unusable} members are still unusable"));
                (events.iter().map(ToString::to_string).collect(), error)
            }
            Err(error) => (Vec::new(), Some(error.to_string())),
        };
        results.insert(listed.id, result);
        Ok(())
    })?;
    for id in ids {
        let unknown = || (Vec::new(), Some("there is no such dead letter".to_owned()));
        results.entry(id.clone()).or_insert_with(unknown);
    }

    if args.json {
        let whole = (results.iter())
            .map(|(id, (events, error))| json!({"id": id, "events": events, "error": error}));
        print_json(&Vec::from_iter(whole))?;
    } else {
        let rows = (results.iter()).map(|(id, (events, error))| {
            [
                id.clone(),
                events.join(" "),
                error.clone().unwrap_or_default(),
            ]
        });
        print_table(["id", "events", "error"], rows)?;
    }
    let failed = results
        .values()
        .filter(|(_, error)| error.is_some())
        .count();
    ensure!(
        failed == 0,
        "{failed} of {} could not be ingested",
        results.len()
    );
    Ok(())
}
