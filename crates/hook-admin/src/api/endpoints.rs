//! The calls that manage endpoints.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{Path, State},
};
use hook_deliver::{
    Catalog, Change, Credentials, Entry, Options, duration, generate_secret, records::Attempt,
};
use http::StatusCode;
use secrecy::{ExposeSecret, SecretString};

use super::{Answer, App, Given, overlay};
use crate::{
    Error, Shared,
    index::summaries::{Vitals, vitals},
    model::{Endpoint, EndpointChange, Rotation},
    work::letters::Existing,
};

/// Who asked, in the records of pauses and replays.
pub const ACTOR: &str = "admin";
const CATALOG_WAIT: Duration = Duration::from_secs(10);

impl Shared {
    /// Runs `work` on a catalog that holds every change made so far.
    pub(super) async fn with_catalog<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Catalog) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let done = self.blocking(|shared| {
            let mut slot = shared
                .catalog
                .try_lock_for(CATALOG_WAIT)
                .ok_or(Error::Busy("calls waiting for Kafka"))?;
            let mut catalog = match slot.take() {
                Some(catalog) => catalog,
                None => Catalog::open(&shared.cluster, shared.deliver.clone())?,
            };
            catalog.catch_up()?;
            *shared.endpoints.lock() = Existing::of(&catalog);
            work(slot.insert(catalog))
        });
        done.await
    }

    pub(super) async fn existing(self: &Arc<Self>) -> Existing {
        self.briefly(self.with_catalog(|_| Ok(()))).await;
        self.endpoints.lock().clone()
    }

    async fn describe(self: &Arc<Self>, entries: Vec<Entry>) -> Vec<Endpoint> {
        // A new secret must be shown even if the index cannot be read.
        let Json(mut vitals) = self.look(vitals).await.unwrap_or(Json(Vitals::default()));
        let describe = |entry: Entry| {
            let (endpoint, name) = (&entry.endpoint, entry.endpoint.name());
            Endpoint {
                name: name.to_owned(),
                host: endpoint.host(),
                origin: entry.origin,
                paused: entry.is_paused(),
                pause: entry.pause.clone(),
                key_version: endpoint.key_version().map(str::to_owned),
                options: endpoint.options().clone(),
                health: vitals.health.remove(name).unwrap_or_default(),
                failed: vitals.failed.remove(name).unwrap_or_default(),
                latest: vitals.latest.remove(name),
                secret: None,
            }
        };
        entries.into_iter().map(describe).collect()
    }

    /// Acts on one endpoint, and describes it as it is afterwards.
    async fn act(
        self: &Arc<Self>,
        name: String,
        work: impl FnOnce(&mut Catalog, &str) -> Result<Option<SecretString>, Error> + Send + 'static,
    ) -> Answer<Endpoint> {
        let done =
            self.with_catalog(move |catalog| Ok((work(catalog, &name)?, catalog.get(&name)?)));
        let (secret, entry) = done.await?;
        let secret = secret.map(|secret| secret.expose_secret().to_owned());
        Ok(Json(Endpoint {
            secret,
            ..self.describe(vec![entry]).await.remove(0)
        }))
    }
}

fn hidden(headers: BTreeMap<String, String>) -> Vec<(String, SecretString)> {
    headers
        .into_iter()
        .map(|(name, value)| (name, value.into()))
        .collect()
}

/// The endpoints, with their health
#[utoipa::path(get, path = "/endpoints", operation_id = "endpoints", responses((status = OK, body = Vec<Endpoint>)))]
pub async fn list(State(shared): App) -> Answer<Vec<Endpoint>> {
    let entries = shared.with_catalog(|catalog| Ok(catalog.entries())).await?;
    Ok(Json(shared.describe(entries).await))
}

/// One endpoint
#[utoipa::path(get, path = "/endpoints/{name}", operation_id = "endpoint", params(("name" = String, Path)), responses((status = OK, body = Endpoint)))]
pub async fn show(State(shared): App, Path(name): Path<String>) -> Answer<Endpoint> {
    shared.act(name, |_, _| Ok(None)).await
}

/// Create an endpoint. The reply holds its signing secret
#[utoipa::path(
    post, path = "/endpoints/{name}", params(("name" = String, Path)), request_body = EndpointChange,
    responses((status = OK, body = Endpoint))
)]
pub async fn create(
    State(shared): App,
    Path(name): Path<String>,
    Given(given): Given<EndpointChange>,
) -> Answer<Endpoint> {
    let options = overlay(&Options::default(), given.options)?;
    let credentials = Credentials {
        url: given.url.unwrap_or_default().into(),
        secret: generate_secret(),
        previous: None,
        headers: hidden(given.headers.unwrap_or_default()),
    };
    let create = |catalog: &mut Catalog, name: &str| {
        catalog.create(name, options, &credentials)?;
        Ok(Some({ credentials }.secret))
    };
    shared.act(name, create).await
}

/// Change a stored endpoint. Its pending deliveries follow
#[utoipa::path(
    patch, path = "/endpoints/{name}", params(("name" = String, Path)), request_body = EndpointChange,
    responses((status = OK, body = Endpoint))
)]
pub async fn change(
    State(shared): App,
    Path(name): Path<String>,
    Given(given): Given<EndpointChange>,
) -> Answer<Endpoint> {
    let change = |catalog: &mut Catalog, name: &str| {
        let change = Change {
            options: Some(overlay(
                catalog.get(name)?.endpoint.options(),
                given.options,
            )?),
            url: given.url.map(Into::into),
            headers: given.headers.map(hidden),
        };
        Ok(catalog.change(name, change).map(|_| None)?)
    };
    shared.act(name, change).await
}

/// Delete a stored endpoint. Its pending deliveries become dead letters
#[utoipa::path(delete, path = "/endpoints/{name}", params(("name" = String, Path)), responses((status = NO_CONTENT)))]
pub async fn delete(State(shared): App, Path(name): Path<String>) -> Result<StatusCode, Error> {
    shared
        .with_catalog(move |catalog| Ok(catalog.delete(&name)?))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Pause an endpoint. Its deliveries wait
#[utoipa::path(post, path = "/endpoints/{name}/pause", params(("name" = String, Path)), responses((status = OK, body = Endpoint)))]
pub async fn pause(State(shared): App, Path(name): Path<String>) -> Answer<Endpoint> {
    shared
        .act(name, |catalog, name| {
            Ok(catalog.pause(name, ACTOR).map(|()| None)?)
        })
        .await
}

/// Resume an endpoint, and close its breaker
#[utoipa::path(post, path = "/endpoints/{name}/resume", params(("name" = String, Path)), responses((status = OK, body = Endpoint)))]
pub async fn resume(State(shared): App, Path(name): Path<String>) -> Answer<Endpoint> {
    shared
        .act(name, |catalog, name| {
            Ok(catalog.resume(name, ACTOR).map(|()| None)?)
        })
        .await
}

/// Give a stored endpoint a new signing secret, which the reply holds
#[utoipa::path(
    post, path = "/endpoints/{name}/rotate", params(("name" = String, Path)), request_body = Rotation,
    responses((status = OK, body = Endpoint))
)]
pub async fn rotate(
    State(shared): App,
    Path(name): Path<String>,
    Given(given): Given<Rotation>,
) -> Answer<Endpoint> {
    let overlap = duration::parse_or_iso(given.overlap.as_deref().unwrap_or("24h"))
        .map_err(|mistake| Error::Invalid(format!("overlap: {mistake}")))?;
    let rotate = move |catalog: &mut Catalog, name: &str| {
        let secret = generate_secret();
        catalog.rotate(name, secret.clone(), overlap)?;
        Ok(Some(secret))
    };
    shared.act(name, rotate).await
}

/// Send one signed `hook:test` event from the admin. Nothing is stored
#[utoipa::path(post, path = "/endpoints/{name}/test", params(("name" = String, Path)), responses((status = OK, body = Attempt)))]
pub async fn test(State(shared): App, Path(name): Path<String>) -> Answer<Attempt> {
    let entry = shared
        .with_catalog(move |catalog| Ok(catalog.get(&name)?))
        .await?;
    Ok(Json(shared.sender.test(&entry.endpoint).await?))
}
