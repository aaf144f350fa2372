//! The `data_url` form of a large envelope, and the route that serves it.
//!
//! A link says where in Kafka the envelope is, so any replica can serve it. It names the input
//! record and, once the delivery is stored, the copy in the state topic, which outlives core.

use std::{borrow::Cow, convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Path, State},
    response::{IntoResponse, Response},
    routing::get,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures_util::stream;
use hook_kafka::{Cluster, Error, Partition, Reader};
use http::{StatusCode, header};
use jiff::Timestamp;
use relay_core::{json::Json, keys::sha256_hex};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::{Options, SecretKey, Settings, attempt::Body, records::to_json};

const PURPOSE: &str = "data_url";
/// Each holds a Kafka client and a whole envelope.
const MAX_FETCHES: usize = 4;
const PIECE: usize = 16 << 10;
const QUEUE_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub partition: Partition,
    pub offset: i64,
    /// Otherwise the record lies at this offset or soon after.
    pub exact: bool,
}

#[derive(Serialize, Deserialize)]
struct Link {
    expires: Timestamp,
    event_id: String,
    sha256: String,
    places: Vec<Place>,
}

/// An envelope, split into what a link replaces and the rest.
struct Parts<'a> {
    head: Vec<(Cow<'a, str>, Json<'a>)>,
    content: Cow<'a, [u8]>,
    content_type: &'static str,
}

impl<'a> Parts<'a> {
    fn of(envelope: &'a [u8]) -> Option<Self> {
        let (mut head, mut data, mut original) = (Vec::new(), None, None);
        Json::parse_with(str::from_utf8(envelope).ok()?, |name, value| match &*name {
            "data" => data = Some(value),
            "body_base64" => original = value.text(),
            _ => head.push((name, value)),
        })
        .ok()?;
        let (content, content_type) = match original {
            Some(text) => (
                BASE64_STANDARD.decode(&*text).ok()?.into(),
                "application/octet-stream",
            ),
            None => (data?.raw().as_bytes().into(), "application/json"),
        };
        Some(Self {
            head,
            content,
            content_type,
        })
    }
}

impl Options {
    pub(crate) fn needs_link(&self, body: &Body) -> bool {
        (self.max_payload).is_some_and(|max| body.bytes.len() as u64 > max)
    }
}

/// The envelope with a link in place of its data, if it is too large for the endpoint.
pub(crate) fn shorten(
    settings: &Settings,
    options: &Options,
    body: &Body,
    now: Timestamp,
) -> Option<Bytes> {
    if !options.needs_link(body) || body.places.is_empty() {
        return None;
    }
    let (key, base) = (settings.secret_key.as_ref()?, settings.public_url.as_ref()?);
    let parts = Parts::of(&body.bytes)?;
    let link = Link {
        expires: now.checked_add(settings.link_lifetime).ok()?,
        event_id: body.event_id.clone(),
        sha256: sha256_hex(&parts.content),
        places: body.places.clone(),
    };
    let mut short = vec![b'{'];
    for (name, value) in &parts.head {
        short.extend([&to_json(name), &b":"[..], value.raw().as_bytes(), b","].concat());
    }
    let url = json!(format!("{base}/data/{}", key.seal(PURPOSE, &link)));
    let (size, sha256) = (parts.content.len(), link.sha256);
    short.extend(
        format!(r#""data_size":{size},"data_sha256":"{sha256}","data_url":{url},"data":null}}"#)
            .bytes(),
    );
    Some(short.into())
}

struct Links {
    key: SecretKey,
    cluster: Arc<Cluster>,
    fetches: Arc<Semaphore>,
}

/// `GET /data/<token>`, for the ingress listener.
pub fn routes(settings: &Settings, cluster: &Arc<Cluster>) -> Router {
    let Some(key) = settings.secret_key.clone() else {
        return Router::new();
    };
    let links = Links {
        key,
        cluster: cluster.clone(),
        fetches: Arc::new(Semaphore::new(MAX_FETCHES)),
    };
    Router::new()
        .route("/data/{token}", get(serve))
        .with_state(Arc::new(links))
}

async fn serve(State(links): State<Arc<Links>>, Path(token): Path<String>) -> Response {
    let refuse = |status: StatusCode, code, message| {
        let body = json!({"error": code, "message": message}).to_string();
        (status, [(header::CONTENT_TYPE, "application/json")], body).into_response()
    };
    let unavailable = || {
        let status = StatusCode::SERVICE_UNAVAILABLE;
        let refusal = refuse(status, "unavailable", "the data cannot be read now");
        ([(header::RETRY_AFTER, "5")], refusal).into_response()
    };
    let link = links.key.open::<Link>(PURPOSE, &token);
    let Some(link) = link.filter(|link| Timestamp::now() < link.expires) else {
        let message = "the link is wrong or has expired";
        return refuse(StatusCode::FORBIDDEN, "forbidden", message);
    };
    let turn = links.fetches.clone().acquire_owned();
    let Ok(turn) = tokio::time::timeout(QUEUE_WAIT, turn).await else {
        return unavailable();
    };
    let fetched = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        let mut found = link.places.iter().map(|at| link.find(&links.cluster, at));
        found.find_map(Result::transpose).transpose()
    });
    match fetched.await.map_err(Error::task).flatten() {
        Ok(Some((content_type, content))) => {
            let headers = [
                (header::CONTENT_TYPE, content_type),
                (header::CACHE_CONTROL, "no-store"),
                (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            ];
            let length = [(header::CONTENT_LENGTH, content.len())];
            (headers, length, in_pieces(content.into())).into_response()
        }
        Ok(None) => refuse(StatusCode::GONE, "gone", "the event is no longer stored"),
        Err(error) => {
            tracing::error!("cannot serve a data_url: {error}");
            unavailable()
        }
    }
}

/// The listener copies each piece into a buffer that the connection keeps.
fn in_pieces(content: Bytes) -> axum::body::Body {
    let starts = (0..content.len()).step_by(PIECE);
    let piece = move |start: usize| content.slice(start..content.len().min(start + PIECE));
    axum::body::Body::from_stream(stream::iter(starts.map(piece).map(Ok::<_, Infallible>)))
}

impl Link {
    fn find(
        &self,
        cluster: &Cluster,
        place: &Place,
    ) -> Result<Option<(&'static str, Vec<u8>)>, Error> {
        let partitions = std::slice::from_ref(&place.partition);
        if place.exact && cluster.start_offsets(partitions)?[0] > place.offset {
            return Ok(None);
        }
        let mut found = None;
        let is_wanted = |parts: &Parts<'_>| {
            let id = parts.head.iter().find(|(name, _)| name == "id");
            id.and_then(|(_, id)| id.text()).as_deref() == Some(&self.event_id)
                && sha256_hex(&parts.content) == self.sha256
        };
        let read = Reader::read_from(
            cluster,
            partitions,
            &[place.offset],
            || false,
            |message| {
                let parts = message.value().and_then(Parts::of).filter(is_wanted);
                found = parts.map(|parts| (parts.content_type, parts.content.into_owned()));
                if found.is_some() || place.exact {
                    Err(Error::Stopped)
                } else {
                    Ok(())
                }
            },
        );
        match read {
            Ok(()) | Err(Error::Stopped) => Ok(found),
            Err(error) => Err(error),
        }
    }
}
