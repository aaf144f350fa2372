//! Chooses what to run.

use anyhow::Result;
use hook_kafka::Cluster;
use hook_serve::Registry;
use tokio::task::block_in_place;

use crate::{
    args::{Args, Command},
    dev, logging,
    roles::{Process, Role},
    settings::Loader,
};

mod check;
mod completions;
pub mod dlq;
pub mod endpoints;
pub mod events;
mod health;
pub mod init;
mod input;
mod permissions;
pub mod replay;
pub mod send;
pub mod sources;
pub mod status;
pub mod tail;
pub mod topics;
pub mod verify;

pub async fn run(args: Args, registry: Registry) -> Result<()> {
    if let Command::Init = args.command {
        return init::run(&registry, args.config.as_deref());
    }
    let loader = Loader {
        registry,
        file: args.config,
        overrides: args.command.overrides(),
    };
    let settings = loader.load()?;
    logging::start(&settings.log);
    let roles: &[Role] = match args.command {
        Command::Run(_) => Role::ALL,
        Command::Serve(_) => &[Role::Serve],
        Command::Relay(_) => &[Role::Relay],
        Command::Deliver => &[Role::Deliver],
        Command::Admin => &[Role::Admin],
        Command::Status(args) => return status::run(args, settings).await,
        Command::Events(args) => return events::run(args, settings).await,
        Command::Rejections(args) => return status::rejections(args, settings).await,
        Command::Endpoints(args) => return endpoints::run(args, settings).await,
        Command::Completions { shell } => return completions::run(shell),
        Command::Dlq(args) => return block_in_place(|| dlq::run(args, settings)),
        Command::Replay(args) => return block_in_place(|| replay::run(args, settings)),
        Command::Dev { reset, .. } => return dev::run(settings, &loader, reset).await,
        Command::Send(args) => return send::run(args, settings).await,
        Command::Verify(args) => return verify::run(&args, settings),
        Command::Sources(args) => return sources::run(&args, settings),
        Command::Tail(args) => return block_in_place(|| tail::run(&args, settings)),
        Command::Init => unreachable!("it needs no settings"),
        Command::Health => return health::run(&settings).await,
        Command::Topics { json } => return topics::run(&settings, json),
        Command::Check { role, json } => return check::run(&settings, &role, json),
    };
    let cluster = Cluster::connect(settings.kafka.clone())?;
    let process = Process::start(roles, &settings, &cluster).await?;
    process.run(|| Ok(loader.load()?)).await.map(drop)
}
