//! `hook tail --forward`

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use hook_deliver::{Credentials, Endpoint, Options, Sender, generate_secret};
use relay_core::envelope::StoredEnvelope;
use secrecy::ExposeSecret;

use crate::{api::wait, settings::Settings, terminal::printable};

/// Posts as delivery would, but once.
pub struct Forward {
    sender: Sender,
    endpoint: Endpoint,
}

impl Forward {
    pub fn new(url: &str, settings: &Settings) -> Result<Self> {
        let secret = settings.admin.forward_secret.clone().unwrap_or_else(|| {
            let secret = generate_secret();
            eprintln!(
                "signing with {}; set FORWARD_SECRET to choose it",
                secret.expose_secret()
            );
            secret
        });
        let credentials = Credentials {
            url: url.into(),
            secret,
            previous: None,
            headers: Vec::new(),
        };
        Ok(Self {
            sender: Sender::new(Arc::new(settings.deliver.base.clone())),
            endpoint: Endpoint::trusted("forward", Options::default(), &credentials)?,
        })
    }

    /// Blocks, and says how it went.
    pub fn post(&self, envelope: &[u8]) {
        let Ok(event) = StoredEnvelope::parse(envelope) else {
            return;
        };
        let sent = self
            .sender
            .once(&self.endpoint, &event.id, Bytes::copy_from_slice(envelope));
        let outcome =
            wait(sent).map_or_else(|error| error.to_string(), |attempt| attempt.summary());
        eprintln!(
            "{}",
            printable(&format!("forwarded {}: {outcome}", event.id))
        );
    }
}
