//! `hook dlq`

use std::{
    io::{self, Write},
    sync::Arc,
};

use anyhow::{Result, ensure};
use hook_admin::{
    model::{DeadLetter, DeadLetterQuery, IngestRequest, Ingested, LetterState, name_of},
    work::{ingest, letters},
};
use hook_deliver::Topics;
use hook_kafka::Cluster;
use http::Method;
use jiff::Timestamp;
use relay_core::dead_letter::{self, Kind};
use serde::Serialize;
use serde_json::json;

use super::{events, replay::time};
use crate::{
    api::{self, Api, Refusal, wait},
    settings::{Mistakes, Settings},
    terminal::{print_json, print_rows, printable},
};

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
    way: api::Choice,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the latest dead letters (the default)
    List,
    /// Show a dead letter whole
    Show {
        /// Its id in the list, or an event id. With an admin, the provider's id of a failed delivery will do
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
    id: String,
    #[serde(flatten)]
    letter: dead_letter::DeadLetter,
    state: LetterState,
}

impl Listed {
    fn row(&self) -> [String; 6] {
        let (kind, subject) = match &self.letter.kind {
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
        [
            self.id.clone(),
            format!("{:.0}", self.letter.timestamp),
            kind.to_owned(),
            subject,
            name_of(self.state).replace('_', " "),
            self.letter.reason.clone(),
        ]
    }
}

enum Letters {
    Admin(Api),
    Kafka(Arc<Cluster>, Box<Settings>),
}

impl Letters {
    fn latest(&self, query: DeadLetterQuery, count: usize) -> Result<Vec<Listed>> {
        let found: Vec<DeadLetter> = match self {
            Self::Admin(api) => {
                let page = |cursor, limit| DeadLetterQuery {
                    cursor,
                    limit,
                    ..query.clone()
                };
                wait(api.latest("dead-letters", count, page))?
            }
            Self::Kafka(cluster, settings) => {
                let deliver = Arc::new(settings.deliver.base.clone());
                letters::latest(cluster, &deliver, &query, count)?
            }
        };
        let listed = |DeadLetter {
                          id, letter, state, ..
                      }| Listed { id, letter, state };
        Ok(found.into_iter().map(listed).collect())
    }

    fn body(&self, id: &str) -> Result<Vec<u8>> {
        match self {
            Self::Admin(api) => {
                let reply = wait(api.open(Method::GET, &["dead-letters", id, "body"], &()))?;
                Ok(wait(reply.bytes())?.into())
            }
            Self::Kafka(cluster, _) => Ok(letters::body(cluster, id).map_err(Refusal::from)?),
        }
    }

    fn ingest(&self, request: &IngestRequest) -> Result<Vec<Ingested>> {
        match self {
            Self::Admin(api) => wait(api.send(Method::POST, &["dead-letters", "ingest"], request)),
            Self::Kafka(cluster, settings) => {
                let topics = Topics::new(&settings.deliver.base, &settings.kafka);
                Ok(ingest::ingest(
                    cluster,
                    &topics,
                    &settings.sources(),
                    request,
                )?)
            }
        }
    }
}

pub fn run(args: Args, mut settings: Settings) -> Result<()> {
    // The mended definition is in these settings, perhaps before any admin has loaded it.
    let ingests = matches!(args.action, Some(Action::Ingest { .. }));
    if ingests && args.endpoint.is_some() {
        return Err(Mistakes(vec![
            "--endpoint selects failed deliveries, which `hook replay` sends again".to_owned(),
        ])
        .into());
    }
    let letters = match args.way.admin(&mut settings, ingests)? {
        Some(api) => Letters::Admin(api),
        None => Letters::Kafka(
            Cluster::connect(settings.kafka.clone())?,
            Box::new(settings),
        ),
    };
    let query = |id| DeadLetterQuery {
        id,
        source: args.source.clone(),
        endpoint: args.endpoint.clone(),
        since: args.since,
        all: Some(true),
        ..DeadLetterQuery::default()
    };
    match args.action.unwrap_or(Action::List) {
        Action::List => list(
            letters.latest(query(None), args.last.saturating_add(1))?,
            args.last,
            args.json,
        ),
        Action::Show { id, raw } => {
            let mut found = letters.latest(query(Some(id.clone())), usize::MAX)?;
            if let ([], Letters::Admin(api)) = (&found[..], &letters)
                && let Ok(event_id) = wait(events::resolve(api, &id))
            {
                found = letters.latest(query(Some(event_id)), usize::MAX)?;
            }
            let missing = format!("there is no dead letter {id:?}; `hook dlq` lists them");
            ensure!(!found.is_empty(), Refusal::not_found(&missing));
            if raw {
                return Ok(io::stdout().write_all(&letters.body(&found[0].id)?)?);
            }
            show(&letters, &found, args.json)
        }
        Action::Ingest { ids, dry_run } => {
            let request = IngestRequest {
                ids,
                source: args.source,
                since: args.since,
                only_open: false,
                dry_run,
            };
            report(&letters.ingest(&request)?, args.json)
        }
    }
}

fn list(found: Vec<Listed>, count: usize, as_json: bool) -> Result<()> {
    let (older, latest) = found.split_at(found.len().saturating_sub(count));
    if !older.is_empty() {
        eprintln!("the latest {count}; --last shows more");
    } else if latest.is_empty() && !as_json {
        eprintln!("no dead letters");
        return Ok(());
    }
    let header = ["id", "time", "kind", "what", "now", "reason"];
    Ok(print_rows(latest, as_json, header, Listed::row)?)
}

fn show(letters: &Letters, found: &[Listed], as_json: bool) -> Result<()> {
    let mut whole = Vec::new();
    for listed in found {
        let value = letters.body(&listed.id)?;
        let value = String::from_utf8_lossy(&value);
        if as_json {
            whole.push(json!({"dead_letter": listed, "value": value}));
            continue;
        }
        for line in serde_json::to_string_pretty(listed)?
            .lines()
            .chain(value.lines())
        {
            writeln!(io::stdout(), "{}", printable(line))?;
        }
    }
    if as_json {
        print_json(&whole)?;
    }
    Ok(())
}

fn report(results: &[Ingested], as_json: bool) -> Result<()> {
    print_rows(results, as_json, ["id", "events", "error"], |result| {
        [
            result.id.clone(),
            result.events.join(" "),
            result.error.clone().unwrap_or_default(),
        ]
    })?;
    let failed = results
        .iter()
        .filter(|result| result.error.is_some())
        .count();
    ensure!(
        failed == 0,
        "{failed} of {} could not be ingested",
        results.len()
    );
    Ok(())
}
