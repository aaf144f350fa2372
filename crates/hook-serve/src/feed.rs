//! Tells the admin of rejections and of the spool, through Kafka. It is best effort: reports wait
//! in a short queue in memory, go one at a time, and are dropped if they cannot be written.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use hook_kafka::{Cluster, Error, Writer};
use jiff::Timestamp;
use parking_lot::Mutex;
use relay_core::report::{Report, Subject, VERSION};
use tokio::{sync::Notify, time::sleep};

use crate::spool::Spool;

/// Past this, the oldest report is dropped.
const CAPACITY: usize = 1024;
const MAX_REASON: usize = 512;
const SPOOL_INTERVAL: Duration = Duration::from_secs(5);
/// After a failure, which a missing permission would repeat for ever.
const PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Feed {
    queue: Mutex<VecDeque<(Timestamp, Subject)>>,
    offered: Notify,
}

impl Feed {
    /// Never waits.
    pub fn offer(&self, mut subject: Subject) {
        if let Subject::Rejection { reason, .. } = &mut subject {
            reason.truncate(reason.floor_char_boundary(MAX_REASON));
        }
        let mut queue = self.queue.lock();
        if queue.len() == CAPACITY {
            queue.pop_front();
        }
        queue.push_back((Timestamp::now(), subject));
        self.offered.notify_one();
    }

    pub async fn publish(
        &self,
        cluster: &Arc<Cluster>,
        writer: &Writer,
        spool: &Spool,
    ) -> Infallible {
        tokio::select! {
            never = self.watch(spool) => never,
            never = self.write(cluster, writer) => never,
        }
    }

    async fn watch(&self, spool: &Spool) -> Infallible {
        let mut before = 0;
        loop {
            sleep(SPOOL_INTERVAL).await;
            let usage = spool.usage();
            let records = usage.waiting + usage.refused;
            if records > 0 || before > 0 {
                self.offer(Subject::Spool { records });
            }
            before = records;
        }
    }

    async fn write(&self, cluster: &Arc<Cluster>, writer: &Writer) -> Infallible {
        let topic = cluster.settings().reports_topic();
        let replica = format!("{:08x}", uuid::Uuid::new_v4().as_fields().0);
        let (mut is_prepared, mut has_warned) = (false, false);
        loop {
            while cluster.is_away() {
                sleep(Duration::from_secs(1)).await;
            }
            let next = self.queue.lock().pop_front();
            let Some((timestamp, subject)) = next else {
                self.offered.notified().await;
                continue;
            };
            let report = Report {
                version: VERSION,
                timestamp,
                replica: replica.clone(),
                subject,
            };
            let written = async {
                if !is_prepared {
                    let (cluster, topic) = (cluster.clone(), topic.clone());
                    let prepared =
                        tokio::task::spawn_blocking(move || cluster.ensure_topic(&topic));
                    prepared.await.map_err(Error::task)??;
                }
                let sent = writer.send(&topic.name, &report.to_record());
                sent.map_err(Error::task)?.await.map_err(Error::task)
            };
            let written = written.await;
            is_prepared = written.is_ok();
            if let Err(error) = written {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(
                        topic = topic.name,
                        "the admin will miss some rejections: {error}"
                    );
                }
                sleep(PAUSE).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_drops_its_oldest() {
        let feed = Feed::default();
        (0..5000).for_each(|records| feed.offer(Subject::Spool { records }));
        let queue = feed.queue.lock();
        assert_eq!(queue.len(), CAPACITY);
        assert_eq!(queue.back().unwrap().1, Subject::Spool { records: 4999 });
    }
}
