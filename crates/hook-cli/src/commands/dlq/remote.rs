//! `hook dlq --admin-url`

use anyhow::{Result, bail};
use hook_admin::model::{DeadLetter, DeadLetterQuery};
use http::Method;

use super::{Action, Args, Listed, print_list, print_whole};
use crate::api::Api;

async fn latest(api: &Api, args: &Args, count: usize) -> Result<Vec<Listed>> {
    let page = |cursor, limit| DeadLetterQuery {
        source: args.source.clone(),
        endpoint: args.endpoint.clone(),
        since: args.since,
        all: Some(true),
        cursor,
        limit,
    };
    let letters = api.latest("dead-letters", count, page).await?.into_iter();
    Ok(letters
        .map(|DeadLetter { id, letter, .. }| Listed { id, letter })
        .collect())
}

pub async fn run(api: &Api, args: &Args) -> Result<()> {
    match &args.action {
        None | Some(Action::List) => print_list(latest(api, args, args.last).await?, args.json),
        Some(Action::Show { id, raw }) => {
            let mut found = Vec::new();
            for listed in latest(api, args, usize::MAX).await? {
                if listed.is_named(id) {
                    let body = api
                        .open(Method::GET, &["dead-letters", &listed.id, "body"], &())
                        .await?;
                    found.push((listed, body.bytes().await?));
                }
            }
            print_whole(args, &found, id, *raw)
        }
        Some(Action::Ingest { .. }) => {
            bail!(
                "ingesting needs Kafka and the sources' definitions, so run it with serve's settings"
            )
        }
    }
}
