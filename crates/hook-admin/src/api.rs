//! The JSON API. A route is added together with its part of the OpenAPI document, and every one
//! is behind the token.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{FromRequest, FromRequestParts, Query, Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{any, get},
};
use http::{HeaderValue, Method, StatusCode, header, request::Parts};
use relay_core::keys::sha256_hex;
use rusqlite::Connection;
use secrecy::{ExposeSecret, SecretString};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use subtle::ConstantTimeEq;
use utoipa::{
    OpenApi,
    openapi::{
        Content, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    Error, Shared,
    listener::Proof,
    model::{EventStatus, Problem},
};

mod bodies;
mod endpoints;
mod letters;
mod looking;
mod replays;

const BASE: &str = "/api/v1";
/// How long an answer from the index waits for news from Kafka.
const NEWS_WAIT: Duration = Duration::from_secs(2);

type App = State<Arc<Shared>>;
type Answer<T> = Result<Json<T>, Error>;

#[derive(OpenApi)]
#[openapi(
    info(title = "hook admin", description = "Search events, manage endpoints and replay."),
    components(schemas(Problem, EventStatus)),
    security(("token" = []))
)]
struct Document;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Full,
    ReadOnly,
}

pub(crate) fn router(shared: &Arc<Shared>) -> Router {
    let routes = OpenApiRouter::new()
        .routes(routes!(looking::status))
        .routes(routes!(looking::overview))
        .routes(routes!(looking::events))
        .routes(routes!(looking::event))
        .routes(routes!(looking::rejections))
        .routes(routes!(letters::list))
        .routes(routes!(letters::body))
        .routes(routes!(letters::ingest))
        .routes(routes!(looking::catalog))
        .routes(routes!(looking::sources))
        .routes(routes!(bodies::envelope))
        .routes(routes!(bodies::stream))
        .routes(routes!(endpoints::list))
        .routes(routes!(
            endpoints::show,
            endpoints::create,
            endpoints::change,
            endpoints::delete
        ))
        .routes(routes!(endpoints::pause))
        .routes(routes!(endpoints::resume))
        .routes(routes!(endpoints::rotate))
        .routes(routes!(endpoints::test))
        .routes(routes!(replays::list, replays::start))
        .routes(routes!(replays::preview))
        .routes(routes!(replays::show))
        .routes(routes!(replays::cancel));
    let (router, document) = OpenApiRouter::with_openapi(Document::openapi())
        .nest(BASE, routes)
        .split_for_parts();
    let document = Json(complete(document));
    let no_such_call = async || Error::NotFound(format!("no such call; see {BASE}/openapi.json"));
    router
        .route(&format!("{BASE}/openapi.json"), get(async move || document))
        .route("/api/{*rest}", any(no_such_call))
        .route_layer(middleware::from_fn_with_state(shared.clone(), authorize))
        .with_state(shared.clone())
}

/// Adds what every operation shares.
fn complete(mut document: utoipa::openapi::OpenApi) -> utoipa::openapi::OpenApi {
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", bearer);
    let problem = ResponseBuilder::new()
        .description("An error")
        .content(
            "application/json",
            Content::new(Some(Ref::from_schema_name("Problem"))),
        )
        .build();
    for path in document.paths.paths.values_mut() {
        let operations = [
            &mut path.get,
            &mut path.post,
            &mut path.patch,
            &mut path.delete,
        ];
        for operation in operations.into_iter().flatten() {
            operation
                .responses
                .responses
                .insert("default".to_owned(), problem.clone().into());
        }
    }
    document
}

async fn authorize(
    State(shared): App,
    mut request: Request,
    next: Next,
) -> Result<Response, Error> {
    let credentials = request.headers().get(header::AUTHORIZATION);
    let (_, given) = credentials
        .and_then(|value| value.to_str().ok()?.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .ok_or(Error::Unauthorized)?;
    // Hashes, so that not even the length shows in the time.
    let digest = |text: &str| sha256_hex(text.trim().as_bytes()).into_bytes();
    let is = |token: &Option<SecretString>| {
        token
            .as_ref()
            .is_some_and(|token| digest(token.expose_secret()).ct_eq(&digest(given)).into())
    };
    let access = match (is(&shared.settings.token), is(&shared.settings.read_token)) {
        (true, _) => Access::Full,
        (false, true) => Access::ReadOnly,
        (false, false) => return Err(Error::Unauthorized),
    };
    request.extensions().get().into_iter().for_each(Proof::give);
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    let acts = method != Method::GET && path.strip_prefix(BASE) != Some("/replays/preview");
    if acts && access == Access::ReadOnly {
        return Err(Error::ReadOnly);
    }
    request.extensions_mut().insert(access);
    let response = next.run(request).await;
    if acts && response.status().is_success() {
        tracing::info!(%method, path, "acted for the admin token");
    }
    Ok(response)
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (status, code) = self.classify();
        let problem = Problem {
            error: code.to_owned(),
            message: self.to_string(),
        };
        let mut response = (status, Json(problem)).into_response();
        match status {
            StatusCode::INTERNAL_SERVER_ERROR => tracing::error!("{self}"),
            StatusCode::UNAUTHORIZED => {
                let bearer = HeaderValue::from_static("Bearer");
                response
                    .headers_mut()
                    .insert(header::WWW_AUTHENTICATE, bearer);
            }
            _ => {}
        }
        response
    }
}

/// The query or the JSON body. A mistake in it is answered like any other error.
struct Asked<T>(T);
struct Given<T>(T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Asked<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        let query = Query::try_from_uri(&parts.uri);
        Ok(Self(
            query
                .map_err(|mistake| Error::Invalid(mistake.body_text()))?
                .0,
        ))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Given<T> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self, Error> {
        let body = Json::from_request(request, state).await;
        Ok(Self(
            body.map_err(|mistake| Error::Invalid(mistake.body_text()))?
                .0,
        ))
    }
}

/// `base` with these fields changed. Stored formats pass over unknown fields, but here a misspelt
/// condition would widen a replay.
fn overlay<T: Serialize + DeserializeOwned>(
    base: &T,
    changes: Map<String, Value>,
) -> Result<T, Error> {
    let mut fields = serde_json::to_value(base).expect("it is a plain struct");
    let mut changed = serde_json::from_value(fields.clone());
    for (name, value) in changes {
        let field = fields.get_mut(&name);
        *field.ok_or_else(|| Error::Invalid(format!("there is no field {name:?}")))? = value;
        changed = serde_json::from_value(fields.clone());
        if let Err(mistake) = &changed {
            return Err(Error::Invalid(format!("{name}: {mistake}")));
        }
    }
    changed.map_err(|mistake| Error::Invalid(mistake.to_string()))
}

impl Shared {
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let shared = self.clone();
        let done = self.tasks.spawn_blocking(move || work(&shared)).await;
        done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }

    /// Gives `news` a short time, and none while Kafka is away.
    async fn briefly(&self, news: impl Future) {
        if !self.cluster.is_away() {
            let _ = tokio::time::timeout(NEWS_WAIT, news).await;
        }
    }

    async fn look<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&Connection) -> Result<T, Error> + Send + 'static,
    ) -> Answer<T> {
        self.blocking(|shared| shared.index.read(read))
            .await
            .map(Json)
    }
}
