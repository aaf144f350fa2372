//! `hook endpoints`

use std::io::{self, Write};

use anyhow::{Result, ensure};
use hook_admin::model::{Endpoint, EndpointChange, Rotation, name_of};
use hook_deliver::records::{Attempt, BreakerState, Outcome};
use http::{HeaderName, HeaderValue, Method};
use serde_json::{Map, Value};

use super::{events::reply_of, input::header};
use crate::{
    api::{self, Api},
    settings::Settings,
    terminal::{print_json, print_rows, printable},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    admin: api::Flags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the endpoints with their health (the default)
    List,
    /// Show an endpoint whole, as JSON
    Show(Named),
    /// Create an endpoint, and print its signing secret
    Create(Change),
    /// Change a stored endpoint. What is not given stays
    Change(Change),
    /// Make its deliveries wait
    Pause(Named),
    /// Let its deliveries go on, and close its breaker
    Resume(Named),
    /// Send it one signed test event
    Test(Named),
    /// Give it a new signing secret, and print that
    Rotate {
        #[command(flatten)]
        named: Named,
        /// How long the old secret signs too
        #[arg(long, default_value = "24h", value_name = "DURATION")]
        overlap: String,
    },
    /// Delete it. Its pending deliveries become dead letters
    Delete(Named),
}

#[derive(clap::Args)]
struct Named {
    /// The endpoint's name
    name: String,
}

#[derive(clap::Args)]
struct Change {
    #[command(flatten)]
    named: Named,
    /// Where events are posted
    #[arg(long)]
    url: Option<String>,
    /// source:type globs [default: all events]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    events: Option<Vec<String>>,
    /// A CEL expression over the envelope
    #[arg(long)]
    filter: Option<String>,
    /// The waits between attempts, such as 1m,5m
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    retry: Option<Vec<String>>,
    /// An extra header. Together they replace the old ones
    #[arg(long, short = 'H', value_name = "NAME: VALUE", value_parser = header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// Remove the extra headers
    #[arg(long, conflicts_with = "header")]
    no_headers: bool,
    /// Any other option, such as timeout=10s, ordered=true or filter=null
    #[arg(long, value_name = "KEY=VALUE", value_parser = option)]
    set: Vec<(String, Value)>,
}

fn option(text: &str) -> Result<(String, Value), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((
        key.to_owned(),
        serde_json::from_str(value).unwrap_or_else(|_| value.into()),
    ))
}

impl Change {
    async fn send(self, api: &Api, method: Method) -> Result<Endpoint> {
        let named = [
            ("events", self.events.map(Value::from)),
            ("filter", self.filter.map(Value::from)),
            ("retry", self.retry.map(Value::from)),
        ];
        let named = named
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)));
        let headers = (self.header.iter()).map(|(name, value)| {
            (
                name.to_string(),
                String::from_utf8_lossy(value.as_bytes()).into(),
            )
        });
        let change = EndpointChange {
            url: self.url,
            headers: (self.no_headers || !self.header.is_empty()).then(|| headers.collect()),
            options: Map::from_iter(named.chain(self.set)),
        };
        api.send(method, &["endpoints", &self.named.name], &change)
            .await
    }
}

pub async fn run(args: Args, settings: Settings) -> Result<()> {
    let api = Api::find(&args.admin, settings).await?;
    let endpoint: Endpoint = match args.action.unwrap_or(Action::List) {
        Action::List => return list(&api.get::<Vec<_>>(&["endpoints"], &()).await?, args.json),
        Action::Show(Named { name }) => {
            return Ok(print_json(
                &api.get::<Endpoint>(&["endpoints", &name], &()).await?,
            )?);
        }
        Action::Test(Named { name }) => return test(&api, &name, args.json).await,
        Action::Delete(Named { name }) => {
            return api
                .open(Method::DELETE, &["endpoints", &name], &())
                .await
                .map(drop);
        }
        Action::Create(change) => change.send(&api, Method::POST).await?,
        Action::Change(change) => change.send(&api, Method::PATCH).await?,
        Action::Pause(Named { name }) => {
            api.send(Method::POST, &["endpoints", &name, "pause"], &())
                .await?
        }
        Action::Resume(Named { name }) => {
            api.send(Method::POST, &["endpoints", &name, "resume"], &())
                .await?
        }
        Action::Rotate { named, overlap } => {
            let rotation = Rotation {
                overlap: Some(overlap),
            };
            api.send(
                Method::POST,
                &["endpoints", &named.name, "rotate"],
                &rotation,
            )
            .await?
        }
    };
    match &endpoint.secret {
        _ if args.json => Ok(print_json(&endpoint)?),
        Some(secret) => {
            eprintln!(
                "the signing secret of {}, which is shown only now:",
                printable(&endpoint.name)
            );
            Ok(writeln!(io::stdout(), "{}", printable(secret))?)
        }
        None => list(&[endpoint], false),
    }
}

fn list(endpoints: &[Endpoint], as_json: bool) -> Result<()> {
    let header = [
        "endpoint",
        "state",
        "pending",
        "failed",
        "last attempt",
        "host",
        "events",
    ];
    Ok(print_rows(endpoints, as_json, header, |endpoint| {
        let latest = endpoint
            .latest
            .as_ref()
            .and_then(|latest| latest.attempt.as_ref());
        [
            endpoint.name.clone(),
            match endpoint.health.breaker {
                _ if endpoint.paused => "paused".to_owned(),
                BreakerState::Closed => "active".to_owned(),
                breaker => format!("breaker {}", name_of(breaker)),
            },
            endpoint.health.pending.to_string(),
            endpoint.failed.to_string(),
            latest.map(Attempt::summary).unwrap_or_default(),
            endpoint
                .host
                .clone()
                .unwrap_or("(cannot be decrypted)".to_owned()),
            match &endpoint.options.events[..] {
                [] => "(all)".to_owned(),
                globs => globs.join(","),
            },
        ]
    })?)
}

async fn test(api: &Api, name: &str, as_json: bool) -> Result<()> {
    let attempt: Attempt = api
        .send(Method::POST, &["endpoints", name, "test"], &())
        .await?;
    if as_json {
        print_json(&attempt)?;
    } else {
        writeln!(
            io::stdout(),
            "{} in {} ms{}",
            printable(&attempt.summary()),
            attempt.duration_ms,
            printable(&reply_of(&attempt))
        )?;
    }
    ensure!(
        attempt.outcome == Outcome::Success,
        "the test event was not delivered"
    );
    Ok(())
}
