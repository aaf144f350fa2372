//! Starts the admin, on plain TCP or TLS.

use std::{io, net::SocketAddr, sync::Arc};

use anyhow::{Context, Result};
use axum::serve::Listener;
use hook_admin::Admin;
use hook_kafka::Cluster;
use hook_serve::tls;
use tokio::{net::TcpListener, task::JoinSet};

use super::{Process, Role};
use crate::{
    commands::sources,
    ops::Probe,
    settings::{ADMIN_TOKEN, Mistakes, Settings},
};

const MAX_HANDSHAKES: usize = 256;

/// The roles that can start. Only beside others may the admin be left out.
pub(super) fn startable(roles: &[Role], settings: &Settings) -> Result<Vec<Role>, Mistakes> {
    let mut roles = roles.to_vec();
    if settings.admin.base.token.is_none() && roles.contains(&Role::Admin) {
        let remedy = format!("set {ADMIN_TOKEN}, such as to the output of `openssl rand -hex 32`");
        roles.retain(|role| *role != Role::Admin);
        if roles.is_empty() {
            return Err(Mistakes(vec![format!("the admin needs a token; {remedy}")]));
        }
        tracing::warn!("the console and the API are off; to turn them on, {remedy}");
    }
    Ok(roles)
}

impl Process {
    pub(super) async fn start_admin(
        &mut self,
        settings: &Settings,
        cluster: &Arc<Cluster>,
    ) -> Result<()> {
        let own = &settings.admin;
        let acceptor = own.tls.as_ref().map(tls::Acceptor::load).transpose();
        let acceptor = acceptor.context("admin.tls_cert and admin.tls_key")?;
        let deliver = Arc::new(settings.deliver.checked()?);
        let admin = Admin::new(own.base.clone(), deliver, cluster, self.stop.clone())?;
        admin.set_sources(sources::for_admin(settings, self.serve_address));
        let tcp = TcpListener::bind(own.listen).await;
        let tcp = tcp.with_context(|| format!("cannot listen on {} (admin.listen)", own.listen))?;
        let address = tcp.local_addr()?;
        tracing::info!(%address, "serving the console and the API");
        if acceptor.is_none() && !address.ip().is_loopback() {
            tracing::warn!(
                "the admin token crosses the network as plain text; set admin.tls_cert, or put a proxy in front"
            );
        }
        self.certificates.extend(acceptor.clone());
        (self.admin_address, self.admin) = (Some(address), Some(admin.clone()));
        let probed = admin.clone();
        self.probes.push(Probe {
            role: "admin",
            check: Box::new(move || probed.readiness()),
        });
        self.roles.spawn(async move {
            match acceptor {
                None => admin.run(tcp).await,
                Some(acceptor) => {
                    admin
                        .run(Secured {
                            tcp,
                            acceptor,
                            handshakes: JoinSet::new(),
                        })
                        .await
                }
            }
            0
        });
        Ok(())
    }
}

/// Shakes hands side by side, so that a slow client holds up no other.
struct Secured {
    tcp: TcpListener,
    acceptor: tls::Acceptor,
    handshakes: JoinSet<Option<(tls::Stream, SocketAddr)>>,
}

impl Listener for Secured {
    type Io = tls::Stream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (tls::Stream, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = Listener::accept(&mut self.tcp), if self.handshakes.len() < MAX_HANDSHAKES => {
                    let acceptor = self.acceptor.clone();
                    self.handshakes.spawn(async move { Some((acceptor.accept(stream).await?, peer)) });
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = ended {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
