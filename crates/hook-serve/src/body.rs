//! Reads request bodies under deadlines and a cap on the bytes in flight.
//!
//! A body pays for its bytes as they arrive, so a claimed length alone holds nothing. When the
//! pool runs dry, a few bodies at a time may finish regardless; otherwise many half-read ones
//! would wait for each other for ever.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout_at},
};

use crate::reply::Rejection;

/// Nearly all webhooks are smaller, and never wait for the pool.
const FREE_BYTES: usize = 64 << 10;
const POOL_BYTES: usize = 32 << 20;
const OVERDRAFTS: usize = 2;
/// More requests than this at once would only wait in longer queues, with more copies each.
const TURNS: usize = 2048;
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Budget {
    pool: Semaphore,
    overdrafts: Semaphore,
    inflations: Semaphore,
    turns: Semaphore,
}

/// A body's share of the budget, to be held until the body is stored.
#[derive(Default)]
pub(crate) struct Share<'a> {
    bytes: Option<SemaphorePermit<'a>>,
    overdraft: Option<SemaphorePermit<'a>>,
    inflation: Option<SemaphorePermit<'a>>,
    turn: Option<SemaphorePermit<'a>>,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            pool: Semaphore::new(POOL_BYTES),
            overdrafts: Semaphore::new(OVERDRAFTS),
            inflations: Semaphore::new(OVERDRAFTS),
            turns: Semaphore::new(TURNS),
        }
    }
}

impl Budget {
    /// Returns once the body has arrived and it is its turn to be handled.
    pub async fn read(&self, body: Body, max_size: usize) -> Result<(Bytes, Share<'_>), Rejection> {
        let (body, mut share) = self.collect(body, max_size).await?;
        share.turn = self.turns.acquire().await.ok();
        Ok((body, share))
    }

    async fn collect(
        &self,
        mut body: Body,
        max_size: usize,
    ) -> Result<(Bytes, Share<'_>), Rejection> {
        let claimed = body.size_hint().lower();
        if claimed > max_size as u64 {
            tokio::spawn(discard(body, max_size));
            return Err(Rejection::TooLarge);
        }
        let deadline = Instant::now() + BODY_TIMEOUT;
        let (mut chunks, mut size, mut share) = (Vec::new(), 0, Share::default());
        while !body.is_end_stream() {
            let next = timeout_at(deadline.min(Instant::now() + STALL_TIMEOUT), body.frame()).await;
            let Some(frame) = next.map_err(|_| Rejection::TooSlow)? else {
                break;
            };
            let Ok(chunk) = frame.map_err(|_| Rejection::TooSlow)?.into_data() else {
                continue;
            };
            if chunks.is_empty() && body.is_end_stream() && chunk.len() <= FREE_BYTES {
                return Ok((chunk, share));
            }
            size += chunk.len();
            if size > max_size {
                tokio::spawn(discard(body, max_size));
                return Err(Rejection::TooLarge);
            }
            if size > FREE_BYTES {
                let paid = timeout_at(deadline, self.pay(chunk.len(), &mut share)).await;
                paid.map_err(|_| Rejection::Overloaded)?;
            }
            if share.overdraft.is_some() {
                // Growing by steps would copy, and leave the steps with the allocator.
                chunks.reserve_exact((claimed as usize).saturating_sub(chunks.len()));
            }
            chunks.extend_from_slice(&chunk);
        }
        Ok((chunks.into(), share))
    }

    async fn pay<'a>(&'a self, bytes: usize, share: &mut Share<'a>) {
        if share.overdraft.is_some() {
            return;
        }
        tokio::select! {
            biased;
            Ok(permit) = self.pool.acquire_many(bytes as u32) => match &mut share.bytes {
                Some(held) => held.merge(permit),
                None => share.bytes = Some(permit),
            },
            Ok(permit) = self.overdrafts.acquire() => share.overdraft = Some(permit),
        }
    }

    /// A small gzip body can inflate to the largest size, so only a few inflate at a time.
    pub async fn admit_inflation<'a>(&'a self, share: &mut Share<'a>) {
        share.inflation = self.inflations.acquire().await.ok();
    }

    /// Lets the next body inflate early if the pool can take this one's result.
    pub fn settle_inflation<'a>(&'a self, share: &mut Share<'a>, size: usize) {
        if share.inflation.is_none() {
            return;
        }
        if let Ok(permit) = self
            .pool
            .try_acquire_many(size.saturating_sub(FREE_BYTES) as u32)
        {
            share.inflation = Some(permit);
        }
    }
}

/// Closing a socket with unread bytes resets it, and the sender would never see the reply.
pub(crate) async fn discard(mut body: Body, max_size: usize) {
    let deadline = Instant::now() + STALL_TIMEOUT;
    let mut size = 0;
    while size <= 2 * max_size
        && let Ok(Some(Ok(frame))) = timeout_at(deadline, body.frame()).await
    {
        size += frame.data_ref().map_or(0, Bytes::len);
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::{StreamExt, future::join_all, stream};

    use super::*;

    fn chunked(chunks: usize, chunk_size: usize, then_stall: bool) -> Body {
        let chunk = Bytes::from(vec![b'x'; chunk_size]);
        let data = stream::repeat(chunk).take(chunks).then(|chunk| async {
            tokio::task::yield_now().await;
            Ok::<_, Infallible>(chunk)
        });
        Body::from_stream(data.chain(stream::pending().take(usize::from(then_stall))))
    }

    #[tokio::test(start_paused = true)]
    async fn one_byte_over_the_limit_is_refused_with_or_without_a_length() {
        let budget = Budget::default();
        for body in [|| Body::from(vec![0; 100]), || chunked(10, 10, false)] {
            assert_eq!(budget.read(body(), 100).await.unwrap().0.len(), 100);
            assert_eq!(
                budget.read(body(), 99).await.err(),
                Some(Rejection::TooLarge)
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn half_a_body_times_out_and_gives_its_share_back() {
        let budget = Budget::default();
        assert_eq!(
            budget.read(chunked(4, 1 << 20, true), 25 << 20).await.err(),
            Some(Rejection::TooSlow)
        );
        assert_eq!(budget.pool.available_permits(), POOL_BYTES);
    }

    #[tokio::test(start_paused = true)]
    async fn large_bodies_that_exhaust_the_pool_all_finish() {
        let budget = Budget::default();
        let read = |_| async {
            budget
                .read(chunked(10, 1 << 20, false), 25 << 20)
                .await
                .map(|(body, _)| body.len())
        };
        assert!(
            join_all((0..30).map(read))
                .await
                .iter()
                .all(|size| *size == Ok(10 << 20))
        );
    }
}
