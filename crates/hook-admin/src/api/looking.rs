//! The calls that answer from the index.

use std::sync::atomic::Ordering::Relaxed;

use axum::{
    Extension, Json,
    extract::{Path, State},
};
use jiff::Timestamp;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{Access, Answer, App, Asked};
use crate::{
    Error,
    index::{lists, search::search, story::story, summaries},
    model::{
        AdminState, Event, EventQuery, Kind, ListQuery, Overview, Page, Rejection, Source, Story,
    },
};

/// How the admin is, and how far the index has come
#[utoipa::path(get, path = "/status", responses((status = OK, body = AdminState)))]
pub async fn status(State(shared): App, Extension(access): Extension<Access>) -> Json<AdminState> {
    Json(AdminState {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        read_only: access == Access::ReadOnly,
        kafka_reachable: !shared.cluster.is_away(),
        brokers: shared.cluster.settings().brokers.clone(),
        topic_prefix: shared.cluster.names().prefix().to_owned(),
        index: *shared.index.state.lock(),
    })
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Period {
    /// From 1 to 720; by default 1.
    hours: Option<i64>,
}

/// Traffic, failures, lag and spool over time
#[utoipa::path(get, path = "/overview", params(Period), responses((status = OK, body = Overview)))]
pub async fn overview(State(shared): App, Asked(period): Asked<Period>) -> Answer<Overview> {
    let hours = Some(period.hours.unwrap_or(1)).filter(|hours| (1..=720).contains(hours));
    let hours = hours.ok_or_else(|| Error::Invalid("hours: must be from 1 to 720".to_owned()))?;
    let endpoints = shared.existing().await;
    let lag = shared.index.relay_lag.load(Relaxed);
    shared
        .look(move |index| summaries::overview(index, Timestamp::now(), hours, lag, &endpoints))
        .await
}

/// Search the events
#[utoipa::path(get, path = "/events", params(EventQuery), responses((status = OK, body = Page<Event>)))]
pub async fn events(State(shared): App, Asked(query): Asked<EventQuery>) -> Answer<Page<Event>> {
    shared.look(|index| search(index, query)).await
}

/// An event's whole story
#[utoipa::path(get, path = "/events/{id}", params(("id" = String, Path)), responses((status = OK, body = Story)))]
pub async fn event(State(shared): App, Path(id): Path<String>) -> Answer<Story> {
    shared.look(move |index| story(index, &id)).await
}

/// A sample of the refused requests, from every replica
#[utoipa::path(get, path = "/rejections", params(ListQuery), responses((status = OK, body = Page<Rejection>)))]
pub async fn rejections(
    State(shared): App,
    Asked(query): Asked<ListQuery>,
) -> Answer<Page<Rejection>> {
    shared
        .look(move |index| lists::rejections(index, &query))
        .await
}

/// Each source and type that has been seen
#[utoipa::path(get, path = "/catalog", responses((status = OK, body = Vec<Kind>)))]
pub async fn catalog(State(shared): App) -> Answer<Vec<Kind>> {
    shared.look(lists::catalog).await
}

/// The sources, and how to set each up
#[utoipa::path(get, path = "/sources", responses((status = OK, body = Vec<Source>)))]
pub async fn sources(State(shared): App) -> Json<Vec<Source>> {
    Json(shared.sources.lock().clone())
}
