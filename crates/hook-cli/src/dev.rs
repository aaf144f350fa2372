//! `hook dev`: every role on loopback, around an embedded broker.
//!
//! The broker lives in memory. A clean stop saves all of it as a snapshot; until then a spool
//! keeps whatever was accepted, so after a crash those events go through the roles again.

use std::fs;

use anyhow::{Context, Result};
use hook_kafka::{Cluster, embedded::Snapshot};
use ipnet::IpNet;
use secrecy::ExposeSecret;

use crate::{
    commands::{send::reachable, topics},
    roles::{Process, Role},
    settings::{Loader, SECRET_KEY, Settings},
};

mod home;
mod secrets;
mod session;

use home::{Home, Saved};
use session::Session;
pub use session::join_running;

pub async fn run(mut settings: Settings, loader: &Loader, reset: bool) -> Result<()> {
    let home = Home::claim(&settings.data_dir)?;
    if reset {
        home.reset()?;
    }
    let saved = home.load()?;
    let has_own_token = settings.admin.base.token.is_some();
    home.add_secrets(&mut settings)?;
    settings.serve.listen = reachable(settings.serve.listen);
    settings.serve.tls = None;
    settings.admin.listen = reachable(settings.admin.listen);
    settings.admin.tls = None;
    settings.admin.base.index_dir = home.path.join("index");
    // The service under development is on this machine.
    let loopback = ["127.0.0.0/8", "::1/128"].map(|range| range.parse::<IpNet>().expect("a range"));
    settings.deliver.base.allow_networks.extend(loopback);
    settings.serve.spool_dir = home.spool(saved.generation);
    // The topics in the snapshot cannot change their shape.
    settings.kafka.partitions = saved.partitions.unwrap_or(settings.kafka.partitions);

    let cluster = Cluster::embedded(settings.kafka.clone())?;
    saved.broker.restore(&cluster).await?;
    for topic in topics::wanted(&settings) {
        cluster.ensure_topic(&topic)?;
    }
    let started = Process::start(Role::ALL, &settings, &cluster).await?;
    let (listen, ops) = (
        started.process.serve_address.expect("serve runs"),
        started.process.ops_address,
    );
    let admin = started.process.admin_address.expect("it has a token");
    let admin_token = settings
        .admin
        .base
        .token
        .as_ref()
        .expect("it was supplied")
        .expose_secret();
    // A fragment is never sent to a server. A token of the user's own is not ours to print.
    let sign_in = if has_own_token {
        String::new()
    } else {
        format!("#token={admin_token}")
    };
    let announce = |settings: &Settings| {
        let secrets = settings.sources.iter().flat_map(secrets::export);
        let key = settings.deliver.key_text.iter();
        let secrets = secrets.chain(key.map(|key| (SECRET_KEY.into(), key.expose_secret().into())));
        let session = Session {
            listen,
            admin,
            admin_token: admin_token.to_owned(),
            brokers: cluster.settings().brokers.clone(),
            topic_prefix: cluster.names().prefix().to_owned(),
            secrets: secrets.collect(),
        };
        session.announce(&home)
    };
    announce(&settings)?;
    println!(
        "hook dev is running.\n\n  \
         console   http://{admin}/{sign_in}\n  \
         webhooks  http://{listen}/webhook/<source>\n  \
         metrics   http://{ops}/metrics\n  \
         Kafka     {} (embedded; events are in {})\n  \
         secrets   {}\n\n\
         In a second terminal, try:\n\n  {hook} send github\n  {hook} tail\n",
        cluster.settings().brokers,
        settings.relay.output_topic,
        home.secrets_file().display(),
        hook = invocation(),
    );

    let reload = || {
        let mut settings = loader.load()?;
        home.add_secrets(&mut settings)?;
        announce(&settings)?;
        Ok(settings)
    };
    // If the spool has not drained, it must stay, and so must the snapshot that it follows.
    if started.run(reload).await? == 0 {
        let broker = Snapshot::take(&cluster)
            .context("cannot save the embedded broker; its events will be relayed again")?;
        home.save(&Saved {
            generation: saved.generation + 1,
            partitions: Some(settings.kafka.partitions),
            broker,
        })?;
        fs::remove_dir_all(&settings.serve.spool_dir)?;
    }
    Ok(())
}

/// How this program was called, since under `cargo run` there is no `hook` on the PATH.
fn invocation() -> String {
    std::env::args().next().unwrap_or("hook".to_owned())
}
