//! The command line.

use std::{net::SocketAddr, path::PathBuf};

use clap::{Parser, Subcommand};

use crate::{
    commands::{dlq, endpoints, events, replay, send, sources, status, tail, verify},
    roles::Role,
};

/// A webhook gateway on Apache Kafka. Try `hook dev`.
#[derive(Parser)]
#[command(name = "hook", version)]
pub struct Args {
    /// The settings file [default: hook.toml, if it exists]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run everything on loopback, with an embedded broker and generated secrets
    Dev {
        /// Forget what earlier runs accepted
        #[arg(long)]
        reset: bool,
        #[command(flatten)]
        serve: ServeFlags,
    },
    /// Write a commented hook.toml and .env, unless they exist
    Init,
    /// Run every role in one process
    Run(ServeFlags),
    /// Receive webhooks and store them in their source's topic
    Serve(ServeFlags),
    /// Relay each event once into the core topic
    Relay(RelayFlags),
    /// Deliver the events of core to HTTP endpoints
    Deliver,
    /// Index the topics, and serve the console and the API
    Admin,
    /// Sign and post an event, as its provider would
    Send(send::Args),
    /// Check a captured request, and say why it fails
    Verify(verify::Args),
    /// List the sources, or say what to enter at one's provider
    Sources(sources::Args),
    /// Show the latest events, and follow new ones
    Tail(tail::Args),
    /// Ask the process at ops_listen whether it is ready
    Health,
    /// Show traffic, failures, lag and spool
    Status(status::Args),
    /// Search the events, or tell one's story
    Events(events::Args),
    /// List the requests that were refused, and why
    Rejections(status::RejectionArgs),
    /// List, create, change, pause and test endpoints
    Endpoints(endpoints::Args),
    /// List and show dead letters, and ingest unusable requests again
    Dlq(dlq::Args),
    /// Send stored events to endpoints again
    Replay(replay::Args),
    /// Print a script that completes hook's commands in a shell
    Completions {
        /// The shell that will load it
        shell: clap_complete::Shell,
    },
    /// Create the topics that are missing
    Topics {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Check the settings, Kafka and the spool, and show what is in effect
    Check {
        /// Check only the topics and permissions of these roles [default: all]
        #[arg(long, value_name = "A,B", value_delimiter = ',')]
        role: Vec<Role>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub struct ServeFlags {
    /// Where to receive webhooks (serve.listen)
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
}

#[derive(clap::Args)]
pub struct RelayFlags {
    /// Read these topics, instead of every source topic (relay.topics)
    #[arg(long, value_name = "A,B", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    topics: Vec<String>,
    /// Write to this topic, instead of core (relay.output_topic)
    #[arg(long, value_name = "TOPIC", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    output_topic: Option<String>,
}

impl Command {
    /// The settings that flags give, as (key, flag, value).
    pub fn overrides(&self) -> Vec<(&'static str, &'static str, String)> {
        let given = match self {
            Self::Dev { serve, .. } | Self::Run(serve) | Self::Serve(serve) => {
                vec![(
                    "serve.listen",
                    "--listen",
                    serve.listen.map(|address| address.to_string()),
                )]
            }
            Self::Relay(RelayFlags {
                topics,
                output_topic,
            }) => vec![
                (
                    "relay.topics",
                    "--topics",
                    (!topics.is_empty()).then(|| topics.join(",")),
                ),
                ("relay.output_topic", "--output-topic", output_topic.clone()),
            ],
            _ => Vec::new(),
        };
        given
            .into_iter()
            .filter_map(|(key, flag, value)| Some((key, flag, value?)))
            .collect()
    }
}
