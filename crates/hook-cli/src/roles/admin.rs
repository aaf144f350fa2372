//! Starts the admin, on plain TCP or TLS.

use std::sync::Arc;

use anyhow::{Context, Result};
use hook_admin::Admin;
use hook_kafka::Cluster;
use hook_serve::tls;
use tokio::net::TcpListener;

use super::{Process, Role};
use crate::{
    commands::sources,
    ops::Probe,
    settings::{ADMIN_TOKEN, Mistakes, Settings},
};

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
        self.give_admin_sources(settings);
        let probed = admin.clone();
        self.probes.push(Probe {
            role: "admin",
            check: Box::new(move || probed.readiness()),
        });
        self.roles.spawn(async move {
            admin.run(tcp, acceptor).await;
            0
        });
        Ok(())
    }

    pub(super) fn give_admin_sources(&self, settings: &Settings) {
        if let Some(admin) = &self.admin {
            admin.set_sources(sources::for_admin(settings, self.serve_address));
            admin.set_definitions(settings.sources());
        }
    }
}
