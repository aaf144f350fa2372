//! Starts and stops `hook serve`.

use std::{io, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use axum::Router;
use hook_kafka::Cluster;
use jiff::Timestamp;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;

use crate::{
    Sources,
    gateway::Gateway,
    listener, metrics,
    spool::{self, Spool},
    store::Store,
    tls,
};

const BACKLOG: u32 = 4096;
/// What is left after this stays in the spool for the next start.
const FINAL_DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Settings {
    pub listen: SocketAddr,
    pub tls: Option<tls::Files>,
    pub max_connections: u32,
    pub spool_dir: PathBuf,
    pub spool_max: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {0} (serve.listen): {1}")]
    Listen(SocketAddr, io::Error),
    #[error("serve.tls_cert and serve.tls_key: {0}")]
    Tls(tls::Error),
    #[error(transparent)]
    Spool(#[from] spool::Error),
    #[error(transparent)]
    Kafka(#[from] hook_kafka::Error),
}

pub struct Server {
    listener: TcpListener,
    tls: Option<tls::Acceptor>,
    max_connections: u32,
    handle: Handle,
}

/// Steers a running server.
#[derive(Clone)]
pub struct Handle(Arc<Gateway<Store>>);

impl Server {
    /// Opens the spool and the port. Kafka need not be up.
    pub async fn bind(
        settings: &Settings,
        sources: Sources,
        cluster: &Arc<Cluster>,
    ) -> Result<Self, StartError> {
        metrics::describe();
        let tls = settings.tls.as_ref().map(tls::Acceptor::load);
        let tls = tls.transpose().map_err(StartError::Tls)?;
        // The embedded broker forgets everything, so there the spool keeps what has drained.
        let keep_drained = cluster.embedded_broker().is_some();
        let spool = Spool::open(&settings.spool_dir, settings.spool_max, keep_drained)?;
        let listener =
            listen(settings.listen).map_err(|error| StartError::Listen(settings.listen, error))?;
        let store = Store::open(cluster, spool).await?;
        store.prepare(&sources);
        let handle = Handle(Gateway::new(sources, store, Timestamp::now));
        Ok(Self {
            listener,
            tls,
            max_connections: settings.max_connections,
            handle,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.local_addr().expect("the listener is bound")
    }

    pub fn tls(&self) -> Option<tls::Acceptor> {
        self.tls.clone()
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Serves webhooks, and `other_routes` beside them, until `stop`. Returns how many records
    /// are then still waiting in the spool.
    pub async fn run(self, other_routes: Router, stop: CancellationToken) -> u64 {
        let gateway = self.handle.0;
        let routes = gateway.routes(other_routes);
        let serve = async {
            gateway.sink.wait_until_prepared().await;
            listener::serve(self.listener, self.tls, routes, self.max_connections, stop).await;
            gateway.sink.finish(FINAL_DRAIN_TIMEOUT).await
        };
        tokio::select! {
            waiting = serve => waiting,
            never = gateway.sink.publish(&gateway.feed) => match never {},
            () = gateway.sink.broken() => panic!("a task of the spool has died"),
        }
    }
}

impl Handle {
    /// Ready means able to store. That does not take Kafka.
    pub fn readiness(&self) -> Result<(), String> {
        self.0.sink.readiness()
    }

    pub fn is_enabled(&self, source: &str) -> bool {
        self.0
            .sources
            .load()
            .get(source)
            .is_some_and(|source| source.is_enabled())
    }

    /// Requests under way finish with the old sources.
    pub fn reload(&self, sources: Sources) {
        self.0.sink.prepare(&sources);
        self.0.sources.store(Arc::new(sources));
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
