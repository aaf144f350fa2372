//! `hook tail`

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::{Result, bail};
use hook_admin::model::Streamed;
use hook_kafka::{Cluster, Error, Message, Reader, Start};
use http::Method;
use jiff::Timestamp;
use relay_core::{dead_letter::DeadLetter, envelope::StoredEnvelope, json::Json};
use tokio::runtime::Handle;

use crate::{
    api::{self, Api},
    dev,
    settings::Settings,
    terminal::{printable, printable_json},
};

mod forward;

use forward::Forward;

/// How far back a filter looks in each partition for the latest events that pass it.
const FILTERED_LOOKBACK: i64 = 2000;

#[derive(clap::Args)]
pub struct Args {
    /// Only this source's events
    #[arg(long)]
    source: Option<String>,
    /// The topic: core, dlq, a source's name, or a full name
    #[arg(long, default_value = "core")]
    topic: String,
    /// How many of the latest events to show first
    #[arg(long, short = 'n', default_value_t = 10, value_name = "COUNT")]
    last: u32,
    /// Show every event that the topic holds
    #[arg(long, conflicts_with = "last")]
    from_beginning: bool,
    /// Stop at the end of the topic
    #[arg(long)]
    no_follow: bool,
    /// Print each whole envelope on one line
    #[arg(long)]
    json: bool,
    /// Also post each new event to this URL, once, signed with FORWARD_SECRET as an endpoint's would be
    #[arg(long, value_name = "URL", conflicts_with_all = ["last", "from_beginning", "no_follow"])]
    forward: Option<String>,
    /// Follow core's new events through this admin, instead of reading Kafka
    #[arg(long, value_name = "URL", conflicts_with_all = ["topic", "last", "from_beginning", "no_follow"])]
    admin_url: Option<url::Url>,
}

pub fn run(args: &Args, mut settings: Settings) -> Result<()> {
    let forward = args
        .forward
        .as_ref()
        .map(|url| Forward::new(url, &settings))
        .transpose()?;
    let show = |value: &[u8], letter| {
        if let Some((_, line)) = line_of(args, value, letter) {
            writeln!(io::stdout(), "{line}")?;
            forward.iter().for_each(|forward| forward.post(value));
        }
        Ok(())
    };
    if args.admin_url.is_some() {
        let flags = api::Flags {
            admin_url: args.admin_url.clone(),
        };
        return follow_admin(&Api::find(&flags, settings)?, args, show);
    }
    dev::join_running(&mut settings);
    let cluster = Cluster::connect(settings.kafka)?;
    let prefixed = cluster.names().prefixed(&args.topic);
    let partitions = match cluster.partitions_of(&prefixed) {
        Err(Error::NoSuchTopic(_)) if cluster.list_topics()?.contains_key(&args.topic) => {
            cluster.partitions_of(&args.topic)
        }
        found => found,
    }?;
    // Each event may be followed by a transaction's marker, which takes an offset too.
    let lookback = match (args.from_beginning, &args.source) {
        _ if forward.is_some() => 0,
        (true, _) => i64::MAX,
        (false, Some(_)) if args.last > 0 => FILTERED_LOOKBACK.max(2 * i64::from(args.last)),
        (false, _) => 2 * i64::from(args.last),
    };
    let bounds = cluster
        .start_offsets(&partitions)?
        .into_iter()
        .zip(cluster.end_offsets(&partitions)?);
    let spans: Vec<_> = partitions
        .iter()
        .zip(bounds)
        .map(|(partition, (start, end))| (partition, start.max(end - lookback), end))
        .collect();
    let reader = Reader::open(
        &cluster,
        spans
            .iter()
            .map(|(partition, start, _)| (*partition, Start::At(*start))),
    )?;

    let print = |line: &str| writeln!(io::stdout(), "{line}");
    let (mut latest, mut printed) = (Vec::new(), Ok(()));
    let unread = spans
        .iter()
        .filter(|(_, start, end)| start < end)
        .map(|(partition, _, end)| (*partition, *end));
    let read = reader.read_until(
        unread.collect(),
        || false,
        |message| {
            match line_of(
                args,
                message.value().unwrap_or_default(),
                letter_of(message),
            ) {
                Some((_, line)) if args.from_beginning => printed = print(&line),
                line => latest.extend(line),
            }
            printed.as_ref().map_or(Err(Error::Stopped), |()| Ok(()))
        },
    );
    printed?;
    read?;
    latest.sort_by_key(|(time, _)| *time);
    latest[latest.len().saturating_sub(args.last as usize)..]
        .iter()
        .try_for_each(|(_, line)| print(line))?;

    if args.no_follow {
        return Ok(());
    }
    eprintln!("following {}; Ctrl-C stops", partitions[0].topic);
    cluster.monitor();
    loop {
        if let Some(message) = reader.poll(Duration::from_secs(1))? {
            show(message.value().unwrap_or_default(), letter_of(&message))?;
        }
    }
}

fn follow_admin(
    api: &Api,
    args: &Args,
    show: impl Fn(&[u8], Option<DeadLetter>) -> Result<()>,
) -> Result<()> {
    let (runtime, query) = (Handle::current(), [("source", &args.source)]);
    let mut stream = runtime.block_on(api.open(Method::GET, &["stream"], &query))?;
    eprintln!("following core; Ctrl-C stops");
    let mut line = Vec::new();
    while let Some(chunk) = runtime.block_on(stream.chunk())? {
        for part in chunk.split_inclusive(|byte| *byte == b'\n') {
            line.extend_from_slice(part);
            if line.pop_if(|byte| *byte == b'\n').is_some() && !line.is_empty() {
                let Streamed { envelope } = serde_json::from_slice(&std::mem::take(&mut line))?;
                show(envelope.as_bytes(), None)?;
            }
        }
    }
    bail!("the admin has ended the stream")
}

fn letter_of(message: &Message<'_>) -> Option<DeadLetter> {
    DeadLetter::of(&message.to_record())
}

fn line_of(args: &Args, value: &[u8], letter: Option<DeadLetter>) -> Option<(Timestamp, String)> {
    let envelope = StoredEnvelope::parse(value)
        .ok()
        .filter(|_| letter.is_none());
    if let Some(wanted) = &args.source {
        envelope
            .as_ref()
            .filter(|envelope| envelope.source.eq_ignore_ascii_case(wanted))?;
    }
    let text = String::from_utf8_lossy(value);
    let time = envelope
        .as_ref()
        .map(|envelope| envelope.timestamp)
        .or(letter.as_ref().map(|letter| letter.timestamp));
    let line = match (args.json, envelope, letter) {
        (true, _, Some(letter)) => {
            printable_json(&serde_json::json!({"dead_letter": letter, "value": text}).to_string())
        }
        // In JSON a raw line break can only be whitespace.
        (true, _, None) if Json::parse(&text).is_ok() => {
            printable_json(&text.replace(['\r', '\n'], " "))
        }
        (true, _, None) => printable_json(&serde_json::json!({"value": text}).to_string()),
        (false, Some(event), _) => printable(&format!(
            "{:.3}  {}  {}  {}",
            event.timestamp, event.id, event.source, event.event_type
        )),
        (false, _, Some(letter)) => printable(&format!(
            "{:.3}  dead letter: {}",
            letter.timestamp, letter.reason
        )),
        (false, None, None) => printable(&text[..text.floor_char_boundary(400)]),
    };
    Some((time.unwrap_or_default(), line))
}
