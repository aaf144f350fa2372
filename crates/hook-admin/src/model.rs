//! What the API takes and gives. The OpenAPI document is made from these types.

use std::collections::BTreeMap;

use hook_deliver::{
    Options, Origin, Pause,
    records::{Delivery, EndpointHealth, Status},
    replay::{Item, Progress, Replay, Selection, State},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub error: String,
    pub message: String,
}

/// Newest first. A page may be short, or empty, and still have a `next`.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `cursor` of the next page.
    pub next: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventStatus {
    /// Stored, and waiting for the relay or held by a cooldown.
    Received,
    Duplicate,
    Coalesced,
    /// In core, with no delivery.
    Relayed,
    Pending,
    Delivered,
    /// At one endpoint or more.
    Failed,
}

/// One copy of an event, as it was received.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub id: String,
    pub source: String,
    #[serde(rename = "type")]
    pub event_type: String,
    pub timestamp: Timestamp,
    pub dedup_key: String,
    /// The cooldown key, less its prefix.
    pub entity: Option<String>,
    pub status: EventStatus,
    /// The newer event that a coalesced one gave way to.
    pub replaced_by: Option<String>,
    /// How many copies arrived in this millisecond.
    pub copies: i64,
    pub in_core: bool,
    /// The latest status at each endpoint.
    pub endpoints: BTreeMap<String, Status>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventQuery {
    /// An event id, a dedup key, an entity, a cooldown key or the provider's own id, in full.
    pub q: Option<String>,
    pub source: Option<String>,
    /// A glob.
    #[serde(rename = "type")]
    pub event_type: Option<String>,
    pub status: Option<EventStatus>,
    pub since: Option<Timestamp>,
    /// Itself left out.
    pub until: Option<Timestamp>,
    pub cursor: Option<String>,
    /// From 1 to 500; by default 50.
    pub limit: Option<usize>,
}

/// All that is known of an event.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Story {
    /// The copy that counts: the one that was relayed, or else the first.
    pub event: Event,
    /// Oldest first; the latest 500.
    pub copies: Vec<Event>,
    /// Every change of every delivery, oldest first; the latest 1,000.
    pub deliveries: Vec<Delivery>,
    /// The replays that wrote it to core again.
    pub core_replays: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StreamQuery {
    pub source: Option<String>,
    /// `core`, `dlq` or a source's name, for its every record. Without it, the events of core.
    pub topic: Option<String>,
    /// How many of the latest to give first: at most 100, and by default none.
    pub last: Option<u32>,
    /// Give all that the topic holds first.
    pub from_beginning: Option<bool>,
    /// `false` ends the stream at the end of the topic.
    pub follow: Option<bool>,
}

/// One line of the live stream.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Streamed {
    /// The envelope's text, unchanged. With `topic`, it may be any record's.
    pub envelope: String,
    /// If the record is one, its header.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub dead_letter: Option<relay_core::dead_letter::DeadLetter>,
}

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    pub source: Option<String>,
    pub cursor: Option<String>,
    /// From 1 to 500; by default 50.
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Rejection {
    pub timestamp: Timestamp,
    pub replica: String,
    pub source: String,
    pub status: u16,
    pub cause: String,
    pub reason: String,
    pub client: Option<String>,
    /// How many like it were passed over since the last one listed.
    pub similar: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeadLetterQuery {
    /// A letter's id, or an event's.
    pub id: Option<String>,
    pub source: Option<String>,
    pub endpoint: Option<String>,
    /// Also those whose `state` is not `open`.
    pub all: Option<bool>,
    pub since: Option<Timestamp>,
    pub cursor: Option<String>,
    /// From 1 to 500; by default 50.
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct DeadLetter {
    /// `<partition>:<offset>` in the dead letter topic.
    pub id: String,
    /// Its record's header: `timestamp`, `reason`, `kind` and the fields of that kind.
    #[schema(value_type = Object)]
    pub letter: relay_core::dead_letter::DeadLetter,
    pub source: Option<String>,
    #[serde(rename = "type")]
    pub event_type: Option<String>,
    /// Of the event, if it holds one.
    pub dedup_key: Option<String>,
    /// The latest status of that delivery.
    pub status: Option<Status>,
    pub state: LetterState,
}

/// What has become of a dead letter since. Only an open one asks for anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum LetterState {
    Open,
    Replaying,
    Delivered,
    /// The endpoint's filter left its replay out.
    Filtered,
    /// A later letter has taken its place.
    FailedAgain,
    /// Its endpoint was deleted, or is not in these settings.
    NoEndpoint,
    Ingested,
}

/// Which unusable requests to ingest again. Each must meet every condition.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct IngestRequest {
    /// Of dead letters; with none, all.
    pub ids: Vec<String>,
    pub source: Option<String>,
    pub since: Option<Timestamp>,
    /// Pass over those that were ingested before.
    pub only_open: bool,
    /// Store nothing.
    pub dry_run: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Ingested {
    /// The dead letter's.
    pub id: String,
    /// The ids of the events that it gave.
    pub events: Vec<String>,
    /// Why it, or part of it, gave none.
    pub error: Option<String>,
}

/// A source and type that has been seen.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Kind {
    pub source: String,
    #[serde(rename = "type")]
    pub event_type: String,
    /// Copies received within the retention, to the hour.
    pub count: i64,
    pub last_seen: Timestamp,
    /// The id of the latest such event.
    pub example: String,
}

/// A source, as the admin's own settings have it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Source {
    pub name: String,
    pub enabled: bool,
    pub url: String,
    /// Holds its secret.
    pub variable: String,
    /// How to set it up, as pairs of a label and a text.
    pub help: Vec<[String; 2]>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct IndexState {
    /// It has not yet read what the topics held when it started.
    pub catching_up: bool,
    /// Offsets read since then.
    pub read: i64,
    /// Offsets left to read, when last measured.
    pub behind: i64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AdminState {
    pub version: String,
    /// Of the token that asked.
    pub read_only: bool,
    pub kafka_reachable: bool,
    /// Which installation it serves: `KAFKA_BROKERS` and `kafka.topic_prefix`.
    pub brokers: String,
    pub topic_prefix: String,
    pub index: IndexState,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Overview {
    pub start: Timestamp,
    pub step_seconds: i64,
    /// 60 values each. `received`, `duplicate`, `coalesced`, `delivered`, `attempts_failed`,
    /// `dead_letters` and `rejected` are counts; `relay_lag` and `spool` are peaks, in records.
    pub series: BTreeMap<String, Vec<i64>>,
    /// Records that the relay has yet to read.
    pub relay_lag: i64,
    /// Records in the spools, as far as the replicas could tell Kafka.
    pub spool: i64,
    /// Deliveries whose latest status is `failed`, at endpoints that exist.
    pub failed: i64,
    /// The same at those that were deleted, or are not in the admin's settings.
    pub failed_without_endpoint: i64,
}

impl Overview {
    pub const COUNTS: [&str; 7] = [
        "received",
        "duplicate",
        "coalesced",
        "delivered",
        "attempts_failed",
        "dead_letters",
        "rejected",
    ];
    pub const PEAKS: [&str; 2] = ["relay_lag", "spool"];
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Endpoint {
    pub name: String,
    /// Scheme, host and port. Null if `HOOK_SECRET_KEY` cannot decrypt it.
    pub host: Option<String>,
    pub origin: Origin,
    pub paused: bool,
    pub pause: Option<Pause>,
    /// A fingerprint of the signing secret.
    pub key_version: Option<String>,
    pub options: Options,
    pub health: EndpointHealth,
    /// Deliveries whose latest status is `failed`.
    pub failed: i64,
    /// The record of its latest attempt.
    pub latest: Option<Delivery>,
    /// Only when it was just made, and never again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

/// What is left out keeps its value, or gets its default.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EndpointChange {
    /// Required for a new endpoint.
    pub url: Option<String>,
    /// Replaces every extra header. If there are any, a URL with another origin needs it.
    pub headers: Option<BTreeMap<String, String>>,
    #[schema(value_type = Options)]
    pub options: Map<String, Value>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rotation {
    /// How long the old secret signs too, such as `1h`; by default 24 hours.
    pub overlap: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplayRequest {
    /// An event must meet every condition.
    #[schema(value_type = Selection)]
    pub selection: Map<String, Value>,
    /// Another URL for this replay alone. It needs exactly one endpoint.
    pub to: Option<String>,
    /// Who asks, for the record; by default `admin`. It is not authenticated.
    pub by: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Preview {
    pub total: usize,
    /// By endpoint; `core` stands for the topic.
    pub targets: BTreeMap<String, usize>,
    /// Oldest first.
    pub sample: Vec<Item>,
    /// Of the targets that are paused.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ReplayState {
    #[serde(flatten)]
    pub replay: Replay,
    pub progress: Progress,
    /// Nothing more will come of it.
    pub finished: bool,
    /// Only at its start: of the targets that are paused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl ReplayState {
    pub fn new(replay: Replay, progress: Progress) -> Self {
        Self {
            finished: replay.state == State::Cancelled || replay.is_done(progress),
            warnings: Vec::new(),
            replay,
            progress,
        }
    }
}

/// The name of a unit variant, as in JSON.
pub fn name_of(variant: impl Serialize) -> String {
    let name = serde_json::to_value(variant).unwrap_or_default();
    name.as_str().unwrap_or_default().to_owned()
}
