//! Reads request bodies under deadlines and a cap on the bytes in flight.
//!
//! A body pays for its bytes as they arrive, so a claimed length alone holds nothing. When the
//! pool runs dry, a few bodies at a time may finish regardless; otherwise many half-read ones
//! would wait for each other for ever. While anyone waits, those who hold a share must keep up a
//! pace or give it up. The largest bodies have a pool of their own, and so hold up no others.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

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
/// Bodies that claim more than this, or no length, draw on the large pool.
pub(crate) const LARGE_BYTES: usize = 1 << 20;
const POOL_BYTES: usize = 32 << 20;
const PACE_BYTES: usize = 256 << 10;
const PACE_INTERVAL: Duration = Duration::from_secs(1);
const OVERDRAFTS: usize = 2;
/// More requests than this at once would only wait in longer queues, with more copies each.
const TURNS: usize = 2048;
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

struct Pool {
    bytes: Semaphore,
    overdrafts: Semaphore,
    waiting: AtomicUsize,
}

pub(crate) struct Budget {
    medium: Pool,
    large: Pool,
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
            medium: Pool::new(),
            large: Pool::new(),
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
        let is_medium = body
            .size_hint()
            .upper()
            .is_some_and(|size| size <= LARGE_BYTES as u64);
        let pool = if is_medium { &self.medium } else { &self.large };
        let mut pace = Pace::starting(Instant::now());
        let (mut chunks, mut size, mut share) = (Vec::new(), 0, Share::default());
        while !body.is_end_stream() {
            let next = timeout_at(pace.next_check, body.frame()).await;
            if next.is_err() || size > 0 && Instant::now() >= pace.next_check {
                pace.check(size, size > FREE_BYTES && pool.waiting.load(Relaxed) > 0)?;
            }
            let frame = match next {
                Ok(Some(frame)) => frame,
                Ok(None) => break,
                Err(_) => continue,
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
                let asked = Instant::now();
                let paid = timeout_at(pace.deadline, pool.pay(chunk.len(), &mut share)).await;
                paid.map_err(|_| Rejection::Overloaded)?;
                // The wait was ours, and is not held against the sender.
                pace.next_check += asked.elapsed();
            }
            if share.overdraft.is_some() || claimed <= FREE_BYTES as u64 {
                // Growing by steps would copy, and leave the steps with the allocator.
                chunks.reserve_exact((claimed as usize).saturating_sub(chunks.len()));
            }
            chunks.extend_from_slice(&chunk);
        }
        Ok((chunks.into(), share))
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
            .large
            .bytes
            .try_acquire_many(size.saturating_sub(FREE_BYTES) as u32)
        {
            share.inflation = Some(permit);
        }
    }
}

impl Pool {
    fn new() -> Self {
        Self {
            bytes: Semaphore::new(POOL_BYTES),
            overdrafts: Semaphore::new(OVERDRAFTS),
            waiting: AtomicUsize::new(0),
        }
    }

    async fn pay<'a>(&'a self, bytes: usize, share: &mut Share<'a>) {
        struct Waiting<'a>(&'a AtomicUsize);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }

        if share.overdraft.is_some() {
            return;
        }
        self.waiting.fetch_add(1, Relaxed);
        let _waiting = Waiting(&self.waiting);
        tokio::select! {
            biased;
            Ok(permit) = self.bytes.acquire_many(bytes as u32) => match &mut share.bytes {
                Some(held) => held.merge(permit),
                None => share.bytes = Some(permit),
            },
            Ok(permit) = self.overdrafts.acquire() => share.overdraft = Some(permit),
        }
    }
}

/// How a body has been coming along.
struct Pace {
    deadline: Instant,
    next_check: Instant,
    checked_size: usize,
    silent_for: Duration,
}

impl Pace {
    fn starting(now: Instant) -> Self {
        Self {
            deadline: now + BODY_TIMEOUT,
            next_check: now + PACE_INTERVAL,
            checked_size: 0,
            silent_for: Duration::ZERO,
        }
    }

    fn check(&mut self, size: usize, is_in_the_way: bool) -> Result<(), Rejection> {
        let (now, arrived) = (
            Instant::now(),
            size - std::mem::replace(&mut self.checked_size, size),
        );
        self.silent_for = if arrived == 0 {
            self.silent_for + PACE_INTERVAL
        } else {
            Duration::ZERO
        };
        self.next_check = now + PACE_INTERVAL;
        if now >= self.deadline
            || self.silent_for >= STALL_TIMEOUT
            || is_in_the_way && arrived < PACE_BYTES
        {
            return Err(Rejection::TooSlow);
        }
        Ok(())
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
        assert_eq!(budget.large.bytes.available_permits(), POOL_BYTES);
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

    #[tokio::test(start_paused = true)]
    async fn stalled_bodies_give_way_to_one_that_waits() {
        let (budget, started) = (Budget::default(), Instant::now());
        let stalled = join_all(
            [24, 24, 24].map(|chunks| budget.read(chunked(chunks, 1 << 20, true), 25 << 20)),
        );
        let later = async {
            tokio::time::sleep(PACE_INTERVAL / 2).await;
            budget
                .read(Body::from(vec![0; LARGE_BYTES]), 25 << 20)
                .await
                .unwrap();
            let medium_done = started.elapsed();
            budget
                .read(chunked(2, 1 << 20, false), 25 << 20)
                .await
                .unwrap();
            (medium_done, started.elapsed())
        };
        let (_, done) = tokio::join!(stalled, later);
        assert_eq!(done, (PACE_INTERVAL / 2, 2 * PACE_INTERVAL));
    }
}
