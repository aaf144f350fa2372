//! What the API takes and gives. The OpenAPI document is made from these types.

use std::collections::BTreeMap;

use hook_deliver::{
    Options, Origin, Pause,
    records::{Delivery, EndpointHealth, Status},
    replay::{Item, Progress, Replay, Selection},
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

/// One line of the live stream.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Streamed {
    /// The envelope's text, unchanged.
    pub envelope: String,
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

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeadLetterQuery {
    pub source: Option<String>,
    pub endpoint: Option<String>,
    /// Also those that a replay has since delivered, or is delivering.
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
    /// The latest status of that delivery.
    pub status: Option<Status>,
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
    /// Deliveries whose latest status is `failed`.
    pub failed: i64,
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
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Preview {
    pub total: usize,
    /// By endpoint; `core` stands for the topic.
    pub targets: BTreeMap<String, usize>,
    /// The oldest 100.
    pub sample: Vec<Item>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ReplayState {
    #[serde(flatten)]
    pub replay: Replay,
    pub progress: Progress,
    /// Nothing more will come of it.
    pub finished: bool,
}

/// The name of a unit variant, as in JSON.
pub fn name_of(variant: impl Serialize) -> String {
    let name = serde_json::to_value(variant).unwrap_or_default();
    name.as_str().unwrap_or_default().to_owned()
}
