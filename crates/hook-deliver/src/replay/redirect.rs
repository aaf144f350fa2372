//! A corrected address for one replay.

use relay_core::signatures::Key;
use url::Url;

use crate::{Endpoint, Error, Invalid, SecretKey, Settings, guard::Guard, now, parse_url};

const PURPOSE: &str = "redirect";

pub struct Redirect {
    url: Url,
    guarded: bool,
}

impl Redirect {
    /// From the operator's own shell, so it may name any address.
    pub fn trusted(url: &str) -> Result<Self, Invalid> {
        Ok(Self {
            url: parse_url(url)?,
            guarded: false,
        })
    }

    /// From the API. It must pass the private-address guard, and on another host it gets none of
    /// the endpoint's extra headers.
    pub fn guarded(url: &str) -> Result<Self, Invalid> {
        Ok(Self {
            url: parse_url(url)?,
            guarded: true,
        })
    }

    pub fn host(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub(super) fn seal(&self, endpoint: &Endpoint, settings: &Settings) -> Result<String, Error> {
        if self.guarded {
            let checked = Guard::new(&settings.allow_networks).check_literal(&self.url);
            checked.map_err(|blocked| Invalid::new("to", blocked))?;
        }
        let key = keys(endpoint, settings).next().ok_or(Error::NoSecretKey)?;
        Ok(key.seal(PURPOSE, &(self.url.as_str(), self.guarded)))
    }
}

/// Without `HOOK_SECRET_KEY`, the endpoint's own secret is what both sides know.
fn keys(endpoint: &Endpoint, settings: &Settings) -> impl Iterator<Item = SecretKey> {
    let signers = endpoint.target.iter().map(|target| &target.signer);
    let own: Vec<&Key> = signers.flat_map(|signer| signer.keys(now())).collect();
    let own: Vec<_> = own.into_iter().map(SecretKey::derived_from).collect();
    settings.secret_key.clone().into_iter().chain(own)
}

impl Endpoint {
    /// The same endpoint at a sealed address. It has no target if that cannot be opened.
    pub(crate) fn redirected(&self, sealed: &str, settings: &Settings) -> Self {
        let opened = keys(self, settings).find_map(|key| key.open(PURPOSE, sealed));
        let mut endpoint = self.clone();
        endpoint.target = (endpoint.target.take()).and_then(|mut target| {
            let (url, guarded): (String, bool) = opened?;
            let url = parse_url(&url).ok()?;
            if guarded && url.origin() != target.url.origin() {
                target.headers.clear();
            }
            (target.url, target.guarded) = (url, guarded);
            Some(target)
        });
        endpoint
    }
}
