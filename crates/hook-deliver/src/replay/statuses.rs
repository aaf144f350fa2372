//! Which deliveries have one status now, from their records in order.

use std::collections::{HashMap, HashSet};

use hook_kafka::Cluster;
use jiff::Timestamp;

use crate::{
    Error, Topics,
    records::{Delivery, Status},
    topics::scan,
};

/// By event and endpoint, the status of these events' deliveries that have changed since then.
pub fn statuses_since(
    cluster: &Cluster,
    topics: &Topics,
    since: Timestamp,
    event_ids: &HashSet<&str>,
) -> Result<HashMap<(String, String), Status>, Error> {
    use Status::{Completed, Failed, Filtered, Pending};
    let mut each = [Pending, Completed, Failed, Filtered].map(Statuses::new);
    scan(cluster, &topics.attempts, Some(since), |message| {
        let event_id = String::from_utf8_lossy(message.key().unwrap_or_default());
        if event_ids.contains(&*event_id)
            && let Ok(record) =
                serde_json::from_slice::<Delivery>(message.value().unwrap_or_default())
        {
            each.iter_mut()
                .for_each(|statuses| statuses.take_in(record.clone()));
        }
        Ok(())
    })?;
    let found = each.iter().flat_map(|statuses| {
        let keys = statuses.deliveries.keys();
        keys.filter(|(event_id, endpoint)| statuses.has(event_id, endpoint))
            .map(|key| (key.clone(), statuses.wanted))
    });
    Ok(found.collect())
}

pub(super) struct Statuses {
    wanted: Status,
    /// By event and endpoint. Only those that have the status, or may go back to it.
    deliveries: HashMap<(String, String), Standing>,
}

#[derive(Default)]
struct Standing {
    /// Whether it has the status, apart from the replays that have not ended.
    matches: bool,
    open_replays: Vec<String>,
}

impl Statuses {
    pub fn new(wanted: Status) -> Self {
        Self {
            wanted,
            deliveries: HashMap::new(),
        }
    }

    pub fn count(&self) -> usize {
        self.deliveries.len()
    }

    /// At least those that have the status at some endpoint.
    pub fn events(&self) -> HashSet<&str> {
        self.deliveries
            .keys()
            .map(|(event_id, _)| &**event_id)
            .collect()
    }

    pub fn take_in(&mut self, record: Delivery) {
        let key = (record.event_id, record.endpoint);
        let mut standing = self.deliveries.remove(&key).unwrap_or_default();
        (standing.open_replays).retain(|id| Some(id) != record.replay.as_ref());
        match (record.status, record.replay) {
            (Status::Pending | Status::Processing, Some(id)) => standing.open_replays.push(id),
            (Status::Processing, None) => standing.matches = self.wanted == Status::Pending,
            // The status from before that replay stands.
            (Status::Cancelled, _) if self.wanted != Status::Cancelled => {}
            (status, _) => standing.matches = status == self.wanted,
        }
        if standing.matches || !standing.open_replays.is_empty() {
            self.deliveries.insert(key, standing);
        }
    }

    pub fn has(&self, event_id: &str, endpoint: &str) -> bool {
        let standing = self
            .deliveries
            .get(&(event_id.to_owned(), endpoint.to_owned()));
        standing.is_some_and(|standing| {
            standing.open_replays.is_empty() || self.wanted == Status::Pending
        })
    }
}

#[cfg(test)]
mod tests {
    use Status::*;

    use super::*;

    fn status_after(history: &[(Option<&str>, Status)]) -> Vec<Status> {
        let has = |wanted: &Status| {
            let mut statuses = Statuses::new(*wanted);
            for (replay, status) in history {
                let record = serde_json::json!({
                    "version": 1, "event_id": "e", "endpoint": "a", "replay": replay,
                    "timestamp": crate::now(), "status": status, "attempts": 0,
                });
                statuses.take_in(serde_json::from_value(record).unwrap());
            }
            statuses.has("e", "a")
        };
        [Pending, Completed, Failed, Filtered]
            .into_iter()
            .filter(has)
            .collect()
    }

    #[test]
    fn a_cancelled_replay_leaves_the_status_from_before_it() {
        let (first, second) = (Some("1"), Some("2"));
        for before in [Pending, Completed, Failed, Filtered] {
            let history = [
                (None, before),
                (first, Processing),
                (first, Pending),
                (first, Cancelled),
            ];
            assert_eq!(status_after(&history[..3]), [Pending]);
            assert_eq!(status_after(&history), [before]);
        }
        let mended = [(None, Failed), (first, Completed), (second, Cancelled)];
        assert_eq!(status_after(&mended), [Completed]);
        let overlapping = [
            (None, Failed),
            (first, Pending),
            (second, Pending),
            (first, Cancelled),
        ];
        assert_eq!(status_after(&overlapping), [Pending]);
        assert_eq!(status_after(&[(first, Pending), (first, Cancelled)]), []);
    }
}
