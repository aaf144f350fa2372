//! `hook tail`

use std::{
    io::{self, Write},
    ops::ControlFlow,
};

use anyhow::{Result, ensure};
use hook_admin::{
    model::{StreamQuery, Streamed},
    work::tail::{MAX_LAST, Tail},
};
use hook_kafka::{Cluster, Error};
use http::Method;
use relay_core::{envelope::StoredEnvelope, json::Json};
use serde_json::json;

use crate::{
    api::{self, Api, wait},
    settings::Settings,
    terminal::{printable, printable_json},
};

mod forward;

use forward::Forward;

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
    #[command(flatten)]
    way: api::Choice,
}

struct Output<'a> {
    args: &'a Args,
    forward: Option<Forward>,
    has_shown_any: bool,
    has_shown_past: bool,
}

impl Output<'_> {
    /// What is left to ask for.
    fn query(&self) -> StreamQuery {
        let wants_past = self.forward.is_none() && !self.has_shown_past;
        StreamQuery {
            source: self.args.source.clone(),
            topic: Some(self.args.topic.clone()),
            last: wants_past.then_some(self.args.last),
            from_beginning: Some(wants_past && self.args.from_beginning),
            follow: Some(!self.args.no_follow),
        }
    }

    fn show(&mut self, line: Option<Streamed>) -> io::Result<()> {
        if let Some(line) = line {
            self.has_shown_any = true;
            writeln!(io::stdout(), "{}", text_of(&line, self.args.json))?;
            self.forward
                .iter()
                .for_each(|forward| forward.post(line.envelope.as_bytes()));
        } else if !std::mem::replace(&mut self.has_shown_past, true) && !self.args.no_follow {
            eprintln!("following {}; Ctrl-C stops", self.args.topic);
        }
        Ok(())
    }
}

pub fn run(args: &Args, mut settings: Settings) -> Result<()> {
    let forward = args
        .forward
        .as_ref()
        .map(|url| Forward::new(url, &settings));
    let mut output = Output {
        args,
        forward: forward.transpose()?,
        has_shown_any: false,
        has_shown_past: false,
    };
    let is_beyond_the_api = args.last > MAX_LAST || args.topic.contains('.');
    if let Some(api) = args.way.admin(&mut settings, is_beyond_the_api)? {
        // Part of the past cannot be continued, and a closed output is not the admin's fault.
        let is_cut_short = |output: &Output| output.has_shown_any && !output.has_shown_past;
        match ask_admin(&api, &mut output) {
            Err(error) if !error.is::<io::Error>() && !is_cut_short(&output) => {
                args.way.do_without(error)?
            }
            ended => return ended,
        }
    }
    read_kafka(settings, &mut output)
}

fn read_kafka(settings: Settings, output: &mut Output) -> Result<()> {
    let (cluster, name) = (Cluster::connect(settings.kafka)?, &output.args.topic);
    let tail = match Tail::open(&cluster, &cluster.names().prefixed(name), output.query()) {
        Err(Error::NoSuchTopic(_)) if cluster.list_topics()?.contains_key(name) => {
            Tail::open(&cluster, name, output.query())
        }
        opened => opened,
    }?;
    cluster.monitor();
    let mut shown = Ok(());
    tail.run(
        || false,
        |line| {
            shown = output.show(line);
            if shown.is_ok() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        },
    )?;
    Ok(shown?)
}

fn ask_admin(api: &Api, output: &mut Output) -> Result<()> {
    let mut stream = wait(api.open(Method::GET, &["stream"], &output.query()))?;
    let mut line = Vec::new();
    while let Some(chunk) = wait(stream.chunk())? {
        for part in chunk.split_inclusive(|byte| *byte == b'\n') {
            line.extend_from_slice(part);
            if line.pop_if(|byte| *byte == b'\n').is_some() {
                let record = (!line.is_empty()).then(|| serde_json::from_slice(&line));
                output.show(record.transpose()?)?;
                line.clear();
            }
        }
    }
    ensure!(
        output.args.no_follow && output.has_shown_past,
        "the admin has ended the stream, so some events may not be shown"
    );
    Ok(())
}

fn text_of(line: &Streamed, as_json: bool) -> String {
    let text = &line.envelope;
    if as_json {
        return printable_json(&match &line.dead_letter {
            Some(letter) => json!({"dead_letter": letter, "value": text}).to_string(),
            // In JSON a raw line break can only be whitespace.
            None if Json::parse(text).is_ok() => text.replace(['\r', '\n'], " "),
            None => json!({"value": text}).to_string(),
        });
    }
    printable(
        &match (&line.dead_letter, StoredEnvelope::parse(text.as_bytes())) {
            (Some(letter), _) => format!("{:.3}  dead letter: {}", letter.timestamp, letter.reason),
            (None, Ok(event)) => format!(
                "{:.3}  {}  {}  {}",
                event.timestamp, event.id, event.source, event.event_type
            ),
            (None, Err(_)) => text[..text.floor_char_boundary(400)].to_owned(),
        },
    )
}
