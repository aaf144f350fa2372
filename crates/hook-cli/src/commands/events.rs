//! `hook events`

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use anyhow::Result;
use hook_admin::model::{Event, EventQuery, Kind, Story, name_of};
use hook_deliver::records::{Attempt, Delivery, Outcome};
use http::Method;
use jiff::Timestamp;
use relay_core::keys::EventId;

use super::replay::time;
use crate::{
    api::{self, Api, Refusal},
    settings::{Mistakes, Settings},
    terminal::{print_json, print_rows, print_table},
};

const NO_MATCH: &str = "no event matches; `hook rejections` shows requests that were refused";
/// How many of the latest matches `show` looks at to tell whether a name means one event.
const CANDIDATES: usize = 500;
const REPLY_BYTES: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// An event id, a dedup key, an entity or the provider's own id
    query: Option<String>,
    /// Only this source's events
    #[arg(long)]
    source: Option<String>,
    /// Only events whose type matches this glob
    #[arg(long = "type", value_name = "GLOB")]
    event_type: Option<String>,
    /// Only events with this status
    #[arg(long, value_parser = ["received", "duplicate", "coalesced", "relayed", "pending", "delivered", "failed"])]
    status: Option<String>,
    /// Only events received from then on: a time with its zone, a date, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Only events received before then
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// How many of the latest to list
    #[arg(long, short = 'n', default_value_t = 50, value_name = "COUNT")]
    last: usize,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    admin: api::Flags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Tell an event's whole story
    Show {
        /// The event's id, or the provider's own
        id: String,
        /// Print only its envelope, byte for byte
        #[arg(long, conflicts_with = "json")]
        raw: bool,
    },
    /// List each source and type that has been seen
    Catalog,
}

pub async fn run(args: Args, settings: Settings) -> Result<()> {
    let api = Api::find(&args.admin, settings).await?;
    match &args.action {
        None => search(&api, args).await,
        Some(Action::Show { id, raw: true }) => {
            let id = &resolve(&api, id).await?;
            let envelope = api
                .open(Method::GET, &["events", id, "envelope"], &())
                .await?;
            Ok(io::stdout().write_all(&envelope.bytes().await?)?)
        }
        Some(Action::Show { id, .. }) => {
            let id = &resolve(&api, id).await?;
            let story = api.get(&["events", id], &()).await?;
            Ok(if args.json {
                print_json(&story)
            } else {
                tell(&story)
            }?)
        }
        Some(Action::Catalog) => {
            let kinds: Vec<Kind> = api.get(&["catalog"], &()).await?;
            let header = ["source", "type", "count", "last seen", "example"];
            Ok(print_rows(&kinds, args.json, header, |kind| {
                [
                    &kind.source,
                    &kind.event_type,
                    &kind.count.to_string(),
                    &format!("{:.0}", kind.last_seen),
                    &kind.example,
                ]
                .map(String::clone)
            })?)
        }
    }
}

/// The id of the one event that a search for `name` finds.
pub async fn resolve(api: &Api, name: &str) -> Result<String> {
    let page = |cursor, limit| EventQuery {
        q: Some(name.to_owned()),
        cursor,
        limit,
        ..EventQuery::default()
    };
    let found: Vec<Event> = api.latest("events", CANDIDATES, page).await?;
    let mut ids = BTreeSet::from_iter(found.into_iter().map(|event| event.id));
    if ids.contains(name) || ids.is_empty() && name.parse::<EventId>().is_ok() {
        return Ok(name.to_owned());
    }
    if ids.len() > 1 {
        let hint = format!("several events match {name:?}; `hook events` with it lists their ids");
        return Err(Mistakes(vec![hint]).into());
    }
    Ok(ids
        .pop_first()
        .ok_or_else(|| Refusal::not_found(NO_MATCH))?)
}

/// The start of what an endpoint said in refusing, to follow a summary. It is not yet escaped.
pub fn reply_of(attempt: &Attempt) -> String {
    let reply = attempt.reply.as_deref().unwrap_or_default().trim();
    if reply.is_empty() || attempt.outcome == Outcome::Success {
        return String::new();
    }
    let (start, rest) = reply.split_at(reply.floor_char_boundary(REPLY_BYTES));
    format!(": {start}{}", if rest.is_empty() { "" } else { "…" })
}

async fn search(api: &Api, args: Args) -> Result<()> {
    let query = EventQuery {
        q: args.query,
        source: args.source,
        event_type: args.event_type,
        status: args
            .status
            .map(|name| serde_json::from_value(name.into()))
            .transpose()?,
        since: args.since,
        until: args.until,
        ..EventQuery::default()
    };
    let page = |cursor, limit| EventQuery {
        cursor,
        limit,
        ..query.clone()
    };
    let events: Vec<Event> = api.latest("events", args.last, page).await?;
    let header = ["received", "event", "status", "type", "dedup key"];
    print_rows(&events, args.json, header, |event| {
        [
            format!("{:.3}", event.timestamp),
            event.id.clone(),
            name_of(event.status),
            event.event_type.clone(),
            event.dedup_key.clone(),
        ]
    })?;
    if events.is_empty() && query.q.is_some() {
        return Err(Refusal::not_found(NO_MATCH).into());
    }
    Ok(())
}

fn tell(story: &Story) -> io::Result<()> {
    let copies = story.copies.iter().map(|copy| {
        let fate = match (copy.in_core, &copy.replaced_by) {
            (true, _) => "relayed".to_owned(),
            (false, Some(newer)) => format!("coalesced into {newer}"),
            (false, None) => name_of(copy.status),
        };
        let what = format!("{} ({}) received", copy.event_type, copy.dedup_key);
        (copy.timestamp, what, fate, String::new())
    });
    let deliveries = story.deliveries.iter().map(|delivery| {
        let Delivery {
            endpoint,
            attempt,
            reason,
            next_due,
            replay,
            ..
        } = delivery;
        let notes = [
            attempt.as_ref().map(|attempt| {
                format!(
                    "attempt {}: {}{}",
                    attempt.number,
                    attempt.summary(),
                    reply_of(attempt)
                )
            }),
            reason.clone().filter(|_| attempt.is_none()),
            next_due.map(|due| match due > delivery.timestamp {
                true => format!("next due {due:.0}"),
                false => "waits while the endpoint is paused, failing or busy".to_owned(),
            }),
            replay.clone(),
        ];
        let notes = Vec::from_iter(notes.into_iter().flatten()).join("; ");
        (
            delivery.timestamp,
            format!("to {endpoint}"),
            name_of(delivery.status),
            notes,
        )
    });
    let mut steps = Vec::from_iter(copies.chain(deliveries));
    steps.sort_by_key(|(time, ..)| *time);
    let steps = steps
        .into_iter()
        .map(|(time, what, fate, notes)| [format!("{time:.3}"), what, fate, notes]);
    let again = story
        .core_replays
        .iter()
        .map(|id| ["", "to core", "replayed", id].map(str::to_owned));
    print_table(["time", "what", "status", "notes"], steps.chain(again))
}
