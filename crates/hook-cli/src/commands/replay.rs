//! `hook replay`

use std::{
    collections::BTreeSet,
    io::{self, Write},
    ops::ControlFlow,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, ensure};
use clap::ArgGroup;
use hook_deliver::{
    Catalog, Pause,
    records::Status,
    replay::{self, Item, Progress, Redirect, Replay, Selection, Watch},
};
use hook_kafka::Cluster;
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use relay_core::keys::EventId;
use serde_json::json;
use tokio::runtime::Handle;

use crate::{
    api::{self, Api, Refusal},
    dev,
    settings::{Settings, parse_duration},
    terminal::{print_json, print_table, printable},
};

mod remote;

const WHY_NOTHING: &str = "without --endpoint or --status, only failed deliveries are selected";

#[derive(clap::Args)]
#[command(group(ArgGroup::new("what").required(true).multiple(true)))]
pub struct Args {
    /// Only these events
    #[arg(
        long = "id",
        value_name = "EVENT_ID",
        value_delimiter = ',',
        group = "what"
    )]
    ids: Vec<String>,
    /// Only this source's events
    #[arg(long, group = "what")]
    source: Option<String>,
    /// Only events whose type matches this glob
    #[arg(long = "type", value_name = "GLOB", group = "what")]
    event_type: Option<String>,
    /// Only events received from then on: a time with its zone, a date, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = time, group = "what")]
    since: Option<Timestamp>,
    /// Only events received before then
    #[arg(long, value_name = "TIME", value_parser = time, group = "what")]
    until: Option<Timestamp>,
    /// Send to these endpoints. Without it, each failed delivery goes to its own endpoint
    #[arg(
        long = "endpoint",
        value_name = "NAME",
        value_delimiter = ',',
        group = "what"
    )]
    endpoints: Vec<String>,
    /// Only deliveries whose latest status is this
    #[arg(long, value_parser = ["failed", "completed", "pending", "filtered"], group = "what")]
    status: Option<String>,
    /// Send to this address, signed with the one endpoint's secret
    #[arg(long, value_name = "URL", requires = "endpoints")]
    to: Option<String>,
    /// Write the events to core again, for Kafka consumers, and send them to no endpoint
    #[arg(long, conflicts_with = "to")]
    into_core: bool,
    /// Show what would be sent, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Wait until every delivery has ended, and fail unless all were completed
    #[arg(long, conflicts_with_all = ["dry_run", "into_core"])]
    wait: bool,
    /// Who asks for it, for the record [default: $USER]
    #[arg(long, value_name = "NAME", conflicts_with = "admin_url")]
    by: Option<String>,
    /// List earlier replays
    #[arg(long, group = "what", conflicts_with = "cancel")]
    list: bool,
    /// End the deliveries of this replay that have not been made
    #[arg(long, value_name = "REPLAY_ID", group = "what")]
    cancel: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: api::Flags,
}

/// A date means its start in UTC.
pub fn time(text: &str) -> Result<Timestamp, String> {
    let age = || {
        Timestamp::now()
            .checked_sub(parse_duration(text).ok()?)
            .ok()
    };
    let date = || format!("{text}T00:00:00Z").parse().ok();
    let time = text.parse().ok().or_else(date).or_else(age);
    time.ok_or_else(|| "expected such as 2027-01-02T12:00:00Z, 2027-01-02 or 2h".to_owned())
}

impl Args {
    fn selection(&self) -> Result<Selection> {
        if let Some(id) = self.ids.iter().find(|id| id.parse::<EventId>().is_err()) {
            let hint = format!(
                "{id:?} is no event id; if it is the provider's, `hook events {id}` finds the event"
            );
            return Err(Refusal::not_found(&hint).into());
        }
        let status = self
            .status
            .as_deref()
            .map(|name| serde_json::from_value::<Status>(name.into()));
        Ok(Selection {
            ids: self.ids.clone(),
            source: self.source.clone(),
            event_type: self.event_type.clone(),
            since: self.since,
            until: self.until,
            endpoints: self.endpoints.clone(),
            status: status.transpose()?,
            into_core: self.into_core,
        })
    }
}

pub fn run(args: Args, mut settings: Settings) -> Result<()> {
    if args.admin.admin_url.is_some() {
        return Handle::current().block_on(remote::run(&Api::find(&args.admin, settings)?, &args));
    }
    dev::join_running(&mut settings);
    let delivery = Arc::new(settings.deliver.checked()?);
    let redirect = args.to.as_deref().map(Redirect::trusted).transpose()?;
    let cluster = Cluster::connect(settings.kafka)?;
    let mut catalog = Catalog::open(&cluster, delivery)?;
    if let Some(id) = &args.cancel {
        return print_replays(&[replay::cancel(&mut catalog, id, None)?], args.json);
    } else if args.list {
        return print_replays(&replay::list(&cluster, catalog.topics())?, args.json);
    }

    let selection = args.selection()?;
    let searching = ProgressBar::new_spinner().with_message("reading the topics");
    searching.enable_steady_tick(Duration::from_millis(100));
    let mut plan = replay::plan(&catalog, selection)?;
    drop(searching);
    if redirect.is_none() {
        warn_of_pauses(&catalog, &plan.items)?;
    }
    if args.dry_run {
        return print_plan(&plan.items, plan.items.len(), args.json);
    }
    ensure!(
        !plan.items.is_empty(),
        Refusal::not_found(&format!(
            "nothing matches, so nothing was replayed; {WHY_NOTHING}"
        ))
    );

    let user = args.by.or_else(|| std::env::var("USER").ok());
    let user = user.unwrap_or("the command line".to_owned());
    let mut replay = Replay::start(&mut catalog, &mut plan, redirect.as_ref(), &user)?;
    if !args.into_core {
        eprintln!("started; to cancel: hook replay --cancel {}", replay.id);
    }
    let watch = args.wait.then(|| Watch::open(&cluster, catalog.topics()));
    let watch = watch.transpose()?;
    let queueing = bar("queueing", replay.total);
    replay.queue(&mut catalog, &plan, |queued| {
        queueing.set_position(queued);
        ControlFlow::Continue(())
    })?;
    drop(queueing);
    let progress = watch.map(|watch| follow(watch, &replay)).transpose()?;
    conclude(&replay, progress, args.json)
}

fn conclude(replay: &Replay, progress: Option<Progress>, as_json: bool) -> Result<()> {
    if as_json {
        print_json(&json!({"replay": replay, "progress": progress}))?;
    } else {
        let ended = progress.map(
            |Progress {
                 completed,
                 failed,
                 cancelled,
             }| {
                format!(": {completed} completed, {failed} failed, {cancelled} cancelled")
            },
        );
        let Replay {
            id, queued, total, ..
        } = replay;
        writeln!(
            io::stdout(),
            "{id} queued {queued} of {total}{}",
            ended.unwrap_or_default()
        )?;
    }
    let done = progress.map_or(replay.queued, |progress| progress.completed);
    ensure!(
        done == replay.total,
        "{} did not go through",
        replay.total - done
    );
    Ok(())
}

fn warn_of_pauses(catalog: &Catalog, items: &[Item]) -> Result<()> {
    for name in BTreeSet::from_iter(items.iter().filter_map(|item| item.endpoint.as_deref())) {
        warn_if_paused(name, catalog.get(name)?.pause);
    }
    Ok(())
}

fn warn_if_paused(name: &str, pause: Option<Pause>) {
    if let Some(notice) = pause.and_then(|pause| pause.notice(name)) {
        eprintln!("warning: {}", printable(&notice));
    }
}

/// Drawn only on a terminal.
fn bar(what: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}");
    let bar = ProgressBar::new(total).with_message(what);
    bar.with_style(style.expect("the template is valid"))
}

fn follow(mut watch: Watch, replay: &Replay) -> Result<Progress> {
    let delivering = bar("delivering", replay.queued);
    while watch.progress.settled() < replay.queued {
        delivering.set_position(watch.progress.settled());
        watch.poll(replay, Duration::from_secs(1))?;
    }
    Ok(watch.progress)
}

fn print_plan(items: &[Item], total: usize, as_json: bool) -> Result<()> {
    if as_json {
        return Ok(print_json(&items)?);
    }
    let rows = items.iter().map(|item| {
        [
            format!("{:.3}", item.timestamp),
            item.event_id.clone(),
            format!("{}:{}", item.source, item.event_type),
            item.endpoint.clone().unwrap_or("(core)".to_owned()),
        ]
    });
    print_table(["received", "event", "type", "to"], rows)?;
    match total {
        0 => eprintln!("nothing would be replayed; {WHY_NOTHING}"),
        total => eprintln!("{total} would be replayed"),
    }
    Ok(())
}

fn print_replays(replays: &[Replay], as_json: bool) -> Result<()> {
    if as_json {
        return Ok(print_json(&replays)?);
    }
    let rows = replays.iter().map(|replay| {
        [
            format!("{:.0}", replay.timestamp),
            replay.id.clone(),
            replay.requested_by.clone(),
            format!("{:?}", replay.state).to_lowercase(),
            format!("{}/{}", replay.queued, replay.total),
            replay.to_host.clone().unwrap_or_default(),
        ]
    });
    Ok(print_table(
        ["time", "replay", "by", "state", "queued", "to"],
        rows,
    )?)
}
