//! `hook replay`

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::{Result, ensure};
use clap::ArgGroup;
use hook_admin::{
    model::{Preview, ReplayState, name_of},
    work::replay::why_nothing,
};
use hook_deliver::replay::{Progress, Replay, Selection, State};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use relay_core::keys::EventId;
use serde_json::json;

use crate::{
    api,
    settings::{Settings, parse_duration},
    terminal::{print_json, print_rows, printable},
};

mod direct;
mod remote;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("what").required(true).multiple(true)))]
pub struct Args {
    /// Only these events. With an admin, the provider's id will do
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
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// List earlier replays, with their progress
    #[arg(long, group = "what", conflicts_with = "cancel")]
    list: bool,
    /// End the deliveries of this replay that have not been made
    #[arg(long, value_name = "REPLAY_ID", group = "what")]
    cancel: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    way: api::Choice,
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

/// The admin, or Kafka.
trait Replays {
    /// Oldest first.
    fn list(&self) -> Result<Vec<ReplayState>>;
    fn cancel(&self, id: &str) -> Result<ReplayState>;
    /// The id of the event that has this other name.
    fn resolve(&self, name: &str) -> Result<String>;
    fn preview(&self, selection: Selection, to: Option<&str>) -> Result<Preview>;
    fn start(&mut self, selection: Selection, to: Option<&str>, by: &str) -> Result<ReplayState>;
    /// Waits for the started replay to come further. Meanwhile it may tell how many are queued.
    fn advance(&mut self, state: ReplayState, on_queued: &dyn Fn(u64)) -> Result<ReplayState>;
}

impl Args {
    fn selection(&self, replays: &dyn Replays) -> Result<Selection> {
        let id_of = |name: &String| match name.parse::<EventId>() {
            Ok(_) => Ok(name.clone()),
            Err(_) => replays.resolve(name),
        };
        let status = self
            .status
            .as_deref()
            .map(|name| serde_json::from_value(name.into()));
        Ok(Selection {
            ids: self.ids.iter().map(id_of).collect::<Result<_>>()?,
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
    // The admin lets `--to` name no private address, and the operator's own shell does.
    let mut replays: Box<dyn Replays> = match args.way.admin(&mut settings, args.to.is_some())? {
        Some(api) => Box::new(api),
        None => Box::new(direct::Direct::connect(settings, args.wait)?),
    };
    if let Some(id) = &args.cancel {
        return print_replays(&[replays.cancel(id)?], args.json);
    } else if args.list {
        return print_replays(&replays.list()?, args.json);
    }

    let (selection, to) = (args.selection(&*replays)?, args.to.as_deref());
    let searching = ProgressBar::new_spinner().with_message("reading the topics");
    searching.enable_steady_tick(Duration::from_millis(100));
    if args.dry_run {
        let why_nothing = why_nothing(&selection);
        let preview = replays.preview(selection, to)?;
        drop(searching);
        return print_preview(&preview, why_nothing, args.json);
    }
    let user = args.by.or_else(|| std::env::var("USER").ok());
    let mut state = replays.start(selection, to, user.as_deref().unwrap_or("the command line"))?;
    drop(searching);
    warn(&state.warnings);
    if !args.into_core {
        eprintln!(
            "started; to cancel: hook replay --cancel {}",
            state.replay.id
        );
    }
    let queueing = bar("queueing", state.replay.total);
    while state.replay.state == State::Queueing {
        state = replays.advance(state, &|queued| queueing.set_position(queued))?;
    }
    drop(queueing);
    if args.wait {
        let delivering = bar("delivering", state.replay.queued);
        while state.progress.settled() < state.replay.queued {
            delivering.set_position(state.progress.settled());
            state = replays.advance(state, &drop)?;
        }
    }
    conclude(
        &state.replay,
        args.wait.then_some(state.progress),
        args.json,
    )
}

fn warn(warnings: &[String]) {
    for warning in warnings {
        eprintln!("warning: {}", printable(warning));
    }
}

/// Drawn only on a terminal.
fn bar(what: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}");
    let bar = ProgressBar::new(total).with_message(what);
    bar.with_style(style.expect("the template is valid"))
}

fn in_words(progress: Progress) -> String {
    let Progress {
        completed,
        failed,
        cancelled,
    } = progress;
    format!("{completed} completed, {failed} failed, {cancelled} cancelled")
}

fn conclude(replay: &Replay, progress: Option<Progress>, as_json: bool) -> Result<()> {
    let Replay {
        id, queued, total, ..
    } = replay;
    if as_json {
        print_json(&json!({"replay": replay, "progress": progress}))?;
    } else {
        let ended = progress.map(|progress| format!(": {}", in_words(progress)));
        writeln!(
            io::stdout(),
            "{id} queued {queued} of {total}{}",
            ended.unwrap_or_default()
        )?;
    }
    let done = progress.map_or(*queued, |progress| progress.completed);
    let has_failures = progress.is_some_and(|progress| progress.failed > 0);
    let hint = if has_failures {
        "; `hook dlq` says why"
    } else {
        ""
    };
    ensure!(done == *total, "{} did not go through{hint}", total - done);
    Ok(())
}

fn print_preview(preview: &Preview, why_nothing: &str, as_json: bool) -> Result<()> {
    warn(&preview.warnings);
    print_rows(
        &preview.sample,
        as_json,
        ["received", "event", "type", "to"],
        |item| {
            [
                format!("{:.3}", item.timestamp),
                item.event_id.clone(),
                format!("{}:{}", item.source, item.event_type),
                item.endpoint.clone().unwrap_or("(core)".to_owned()),
            ]
        },
    )?;
    match preview.total {
        _ if as_json => {}
        0 => eprintln!("nothing would be replayed; {why_nothing}"),
        total => eprintln!("{total} would be replayed"),
    }
    Ok(())
}

fn print_replays(replays: &[ReplayState], as_json: bool) -> Result<()> {
    let header = ["time", "replay", "by", "state", "queued", "progress", "to"];
    Ok(print_rows(replays, as_json, header, |state| {
        let replay = &state.replay;
        let (progress, to) = match replay.selection.into_core {
            true => (String::new(), "(core)".to_owned()),
            false => (
                in_words(state.progress),
                replay.selection.endpoints.join(","),
            ),
        };
        [
            format!("{:.0}", replay.timestamp),
            replay.id.clone(),
            replay.requested_by.clone(),
            match replay.state {
                State::Queued if state.finished => "finished".to_owned(),
                other => name_of(other),
            },
            format!("{}/{}", replay.queued, replay.total),
            progress,
            replay.to_host.clone().unwrap_or(to),
        ]
    })?)
}
