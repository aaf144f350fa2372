//! Creating, changing and deleting stored endpoints. Of two changes at once, the later one wins.

use std::time::Duration;

use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::{Catalog, Entry, Fact, Origin, Stored};
use crate::{
    Credentials, Endpoint, Error, Invalid, Options, Settings, guard::Guard, now, parse_url,
};

/// What is `None` stays as it is.
#[derive(Debug, Default)]
pub struct Change {
    pub options: Option<Options>,
    pub url: Option<SecretString>,
    pub headers: Option<Vec<(String, SecretString)>>,
}

/// The plain text of [`Stored::sealed`].
#[derive(Serialize, Deserialize)]
struct Plain {
    url: String,
    secret: String,
    previous: Option<(String, Timestamp)>,
    headers: Vec<(String, String)>,
}

fn purpose(name: &str) -> String {
    format!("endpoint/{name}")
}

impl Stored {
    pub(super) fn credentials(
        &self,
        name: &str,
        settings: &Settings,
    ) -> Result<Credentials, Error> {
        let key = settings.secret_key.as_ref().ok_or(Error::NoSecretKey)?;
        let plain = key.open::<Plain>(&purpose(name), &self.sealed);
        let plain = plain.ok_or_else(|| Error::Undecryptable(name.to_owned()))?;
        let headers = plain.headers.into_iter();
        Ok(Credentials {
            url: plain.url.into(),
            secret: plain.secret.into(),
            previous: plain.previous.map(|(secret, until)| (secret.into(), until)),
            headers: headers.map(|(name, value)| (name, value.into())).collect(),
        })
    }
}

impl Catalog {
    /// It gets every event that is received after this returns.
    pub fn create(
        &mut self,
        name: &str,
        options: Options,
        credentials: &Credentials,
    ) -> Result<Entry, Error> {
        self.catch_up()?;
        if self.get(name).is_ok() {
            return Err(Error::Exists(name.to_owned()));
        }
        // A deleted endpoint of this name may have been paused.
        if self.facts.pauses.get(name).is_some_and(|last| last.paused) {
            self.set_paused(name, false, "hook")?;
        }
        self.store(name, now(), options, credentials)
    }

    /// Pending deliveries follow the change.
    pub fn change(&mut self, name: &str, change: Change) -> Result<Entry, Error> {
        let stored = self.stored(name)?;
        let old = stored.credentials(name, &self.settings)?;
        // Headers cannot be read back, so they must not follow a URL to whoever set it.
        if let (Some(url), None) = (&change.url, &change.headers)
            && !old.headers.is_empty()
            && parse_url(url.expose_secret())?.origin()
                != parse_url(old.url.expose_secret())?.origin()
        {
            let reason =
                "the URL's scheme, host or port changes, so give them again or remove them";
            return Err(Invalid::new("headers", reason).into());
        }
        let credentials = Credentials {
            url: change.url.unwrap_or(old.url),
            headers: change.headers.unwrap_or(old.headers),
            ..old
        };
        let options = change.options.unwrap_or(stored.options);
        self.store(name, stored.created, options, &credentials)
    }

    /// For `overlap`, requests carry the signatures of both the old secret and the new.
    pub fn rotate(
        &mut self,
        name: &str,
        secret: SecretString,
        overlap: Duration,
    ) -> Result<Entry, Error> {
        let stored = self.stored(name)?;
        let old = stored.credentials(name, &self.settings)?;
        let until = now().checked_add(overlap).unwrap_or(Timestamp::MAX);
        let credentials = Credentials {
            secret,
            previous: Some((old.secret, until)),
            ..old
        };
        self.store(name, stored.created, stored.options, &credentials)
    }

    /// Its pending deliveries become dead letters.
    pub fn delete(&mut self, name: &str) -> Result<(), Error> {
        self.stored(name)?;
        self.write(name, Fact::Deleted)
    }

    fn stored(&mut self, name: &str) -> Result<Stored, Error> {
        self.catch_up()?;
        match (self.get(name)?.origin, self.facts.stored.get(name)) {
            (Origin::Stored, Some(Some((stored, _)))) => Ok(stored.clone()),
            _ => Err(Error::InSettingsFile(name.to_owned())),
        }
    }

    fn store(
        &mut self,
        name: &str,
        created: Timestamp,
        options: Options,
        credentials: &Credentials,
    ) -> Result<Entry, Error> {
        let key = self.settings.secret_key.as_ref();
        let key = key.ok_or(Error::NoSecretKey)?;
        self.settings.check(&options)?;
        Endpoint::new(name, options.clone(), Some(credentials), true)?;
        // Only an early hint. A name is checked each time that it is resolved.
        Guard::new(&self.settings.allow_networks)
            .check_literal(&parse_url(credentials.url.expose_secret())?)
            .map_err(|blocked| Invalid::new("url", blocked))?;

        let text = |secret: &SecretString| secret.expose_secret().to_owned();
        let plain = Plain {
            url: text(&credentials.url),
            secret: text(&credentials.secret),
            previous: (credentials.previous.as_ref()).map(|(secret, until)| (text(secret), *until)),
            headers: (credentials.headers.iter())
                .map(|(name, value)| (name.clone(), text(value)))
                .collect(),
        };
        let stored = Stored {
            created,
            options,
            sealed: key.seal(&purpose(name), &plain),
        };
        self.write(name, Fact::Endpoint(Box::new(stored)))?;
        self.get(name)
    }
}
