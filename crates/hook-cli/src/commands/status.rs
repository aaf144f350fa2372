//! `hook status` and `hook rejections`

use anyhow::Result;
use hook_admin::model::{ListQuery, Overview, Rejection};
use serde_json::json;

use crate::{
    api::{self, Api},
    settings::Settings,
    terminal::{print_json, print_rows, print_table},
};

#[derive(clap::Args)]
pub struct Args {
    /// How far back to count
    #[arg(long, default_value_t = 1)]
    hours: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: api::Flags,
}

pub async fn run(args: Args, settings: Settings) -> Result<()> {
    let api = Api::find(&args.admin, settings).await?;
    let state = api.state().await?;
    let overview: Overview = api.get(&["overview"], &[("hours", args.hours)]).await?;
    if args.json {
        return Ok(print_json(&json!({"status": state, "overview": overview}))?);
    }
    let counts = Overview::COUNTS.map(|name| {
        let total: i64 = overview.series.get(name).into_iter().flatten().sum();
        [
            format!("{} in {}h", name.replace('_', " "), args.hours),
            total.to_string(),
        ]
    });
    let now = [
        ("failed deliveries", overview.failed.to_string()),
        (
            "failed at deleted endpoints",
            overview.failed_without_endpoint.to_string(),
        ),
        ("relay lag", overview.relay_lag.to_string()),
        ("spooled", overview.spool.to_string()),
        ("left to index", state.index.behind.to_string()),
        ("Kafka reachable", state.kafka_reachable.to_string()),
    ];
    let now = now.map(|(name, value)| [name.to_owned(), value]);
    Ok(print_table(
        ["figure", "value"],
        counts.into_iter().chain(now),
    )?)
}

#[derive(clap::Args)]
pub struct RejectionArgs {
    /// Only this source's
    #[arg(long)]
    source: Option<String>,
    /// How many of the latest to list
    #[arg(long, short = 'n', default_value_t = 50, value_name = "COUNT")]
    last: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    admin: api::Flags,
}

pub async fn rejections(args: RejectionArgs, settings: Settings) -> Result<()> {
    let api = Api::find(&args.admin, settings).await?;
    let page = |cursor, limit| ListQuery {
        source: args.source.clone(),
        cursor,
        limit,
    };
    let rejections: Vec<Rejection> = api.latest("rejections", args.last, page).await?;
    let header = ["time", "source", "reply", "requests", "from", "reason"];
    Ok(print_rows(&rejections, args.json, header, |rejection| {
        [
            format!("{:.0}", rejection.timestamp),
            rejection.source.clone(),
            rejection.status.to_string(),
            (rejection.similar + 1).to_string(),
            rejection.client.clone().unwrap_or_default(),
            rejection.reason.clone(),
        ]
    })?)
}
