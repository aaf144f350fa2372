//! What delivery tells the world, as JSON. Readers ignore fields that they do not know.

use std::collections::BTreeMap;

use hook_kafka::{Cluster, Partition};
use jiff::Timestamp;
pub use relay_core::dead_letter::Failure;
use relay_core::{
    envelope::{Envelope, Headers},
    keys::dedup_key,
    payload::Payload,
    record::Record,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Error, Topics, new_id, topics::scan};

pub const VERSION: u32 = 1;
/// The source of the events that hook itself makes.
pub const OWN_SOURCE: &str = "hook";

pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("strings and numbers serialize")
}

/// A change in the delivery of one event to one endpoint. The last one is its present state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    pub version: u32,
    pub event_id: String,
    pub endpoint: String,
    /// A replay is a delivery of its own, with its own attempt numbers.
    pub replay: Option<String>,
    pub timestamp: Timestamp,
    pub status: Status,
    /// How many attempts have begun.
    pub attempts: u32,
    /// The earliest time of the next attempt, while it is pending.
    pub next_due: Option<Timestamp>,
    #[schema(value_type = Option<String>)]
    pub failure: Option<Failure>,
    /// Why it failed or was filtered out, in words.
    pub reason: Option<String>,
    /// The attempt that brought the change, if one did.
    pub attempt: Option<Attempt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Pending,
    Processing,
    Completed,
    Failed,
    /// The endpoint's filter left the event out.
    Filtered,
    /// Its replay was cancelled.
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Attempt {
    /// `att_…`
    pub id: String,
    /// From 1.
    pub number: u32,
    pub timestamp: Timestamp,
    pub duration_ms: u64,
    /// Of the request's body. Like `key_version`, unknown if the attempt was interrupted.
    pub payload_sha256: Option<String>,
    /// A fingerprint of the current signing secret.
    pub key_version: Option<String>,
    pub outcome: Outcome,
    pub http_status: Option<u16>,
    /// The start of the reply's body: a stranger's text.
    pub reply: Option<String>,
    /// Why there was no reply.
    pub error: Option<String>,
}

impl Attempt {
    /// Such as `HTTP 503` or `timeout: no reply within 30s`.
    pub fn summary(&self) -> String {
        match (self.http_status, &self.error) {
            (Some(status), _) => format!("HTTP {status}"),
            (None, Some(error)) => format!("{}: {error}", self.outcome.as_str()),
            (None, None) => self.outcome.as_str().to_owned(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Success,
    /// No reply in time, or 408.
    Timeout,
    Dns,
    Tls,
    Connection,
    /// 429
    Throttled,
    /// Any other status below 500, redirects too.
    Client,
    Server,
    /// The private-address guard refused to connect.
    Blocked,
    /// The process stopped or lost the partition before the reply.
    Interrupted,
}

impl Outcome {
    pub const ALL: [Self; 10] = [
        Self::Success,
        Self::Timeout,
        Self::Dns,
        Self::Tls,
        Self::Connection,
        Self::Throttled,
        Self::Client,
        Self::Server,
        Self::Blocked,
        Self::Interrupted,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Timeout => "timeout",
            Self::Dns => "dns",
            Self::Tls => "tls",
            Self::Connection => "connection",
            Self::Throttled => "throttled",
            Self::Client => "client",
            Self::Server => "server",
            Self::Blocked => "blocked",
            Self::Interrupted => "interrupted",
        }
    }

    pub fn is_retried(self) -> bool {
        !matches!(self, Self::Success | Self::Client | Self::Blocked)
    }
}

/// The `data` of an alert event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "alert", rename_all = "snake_case")]
pub enum Alert {
    DeliveryFailed {
        endpoint: String,
        event_id: String,
        failure: Failure,
        attempts: u32,
        reason: String,
    },
    BreakerOpened {
        endpoint: String,
    },
    /// It answered 410.
    EndpointPaused {
        endpoint: String,
    },
}

impl Alert {
    pub fn event_type(&self) -> &'static str {
        match self {
            Self::DeliveryFailed { .. } => "delivery.failed",
            Self::BreakerOpened { .. } => "breaker.opened",
            Self::EndpointPaused { .. } => "endpoint.paused",
        }
    }

    pub fn to_record(&self, now: Timestamp) -> Record {
        own_event(self.event_type(), self, now)
    }
}

pub(crate) fn own_event(event_type: &str, data: &impl Serialize, now: Timestamp) -> Record {
    let data = to_json(data);
    let envelope = Envelope {
        source: OWN_SOURCE,
        event_type: event_type.to_owned(),
        timestamp: now,
        dedup_key: dedup_key(OWN_SOURCE, &new_id("own")),
        cooldown_key: None,
        headers: &Headers::default(),
        context: None,
        payload: &Payload::from_json(&data[..]).expect("it was just serialized"),
    };
    envelope.into_record(data.len()).1
}

/// Ordered from best to worst.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum BreakerState {
    #[default]
    Closed,
    /// A probe succeeded, and concurrency is rising again.
    Ramping,
    Open,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct EndpointHealth {
    pub pending: u64,
    pub breaker: BreakerState,
}

/// The endpoints as the owner of one input partition sees them, written when that changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    pub version: u32,
    pub timestamp: Timestamp,
    pub partition: Partition,
    /// Those with nothing pending and a closed breaker are left out.
    pub endpoints: BTreeMap<String, EndpointHealth>,
}

impl Health {
    /// Sums the latest record of each partition, and takes the worst breaker.
    pub fn total<'a>(
        latest: impl IntoIterator<Item = &'a Self>,
    ) -> BTreeMap<String, EndpointHealth> {
        let mut totals = BTreeMap::<_, EndpointHealth>::new();
        for (name, part) in latest.into_iter().flat_map(|health| &health.endpoints) {
            let total = totals.entry(name.clone()).or_default();
            total.pending += part.pending;
            total.breaker = total.breaker.max(part.breaker);
        }
        totals
    }

    /// [`Health::total`] of what the topic holds now.
    pub fn read(
        cluster: &Cluster,
        topics: &Topics,
    ) -> Result<BTreeMap<String, EndpointHealth>, Error> {
        let mut latest = BTreeMap::new();
        scan(cluster, &topics.health, None, |message| {
            let health = serde_json::from_slice::<Self>(message.value().unwrap_or_default());
            latest.extend(health.map(|health| (health.partition.clone(), health)));
            Ok(())
        })?;
        Ok(Self::total(latest.values()))
    }
}
