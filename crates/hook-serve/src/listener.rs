//! Accepts connections, and keeps idle and stalled ones from crowding out the rest.

use std::{
    convert::Infallible,
    io::ErrorKind,
    net::IpAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{body::Body, extract::Request, response::Response};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tower::Service;

use crate::{metrics, tls};

/// For a connection that has yet to bring a verified request.
const STRANGER_TIMEOUT: Duration = Duration::from_secs(10);
/// The same, while the listener is full.
const CROWDED_TIMEOUT: Duration = Duration::from_secs(1);
/// Longer than the 60 s for which load balancers keep a connection, so that they close first.
const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(75);
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
/// Also the most that a connection keeps as its buffer, while there are many.
const MAX_HEAD: usize = 16 << 10;
/// A few connections can each afford to read a usual body in one piece.
const ROOMY_BUFFER: usize = 32 << 10;
const FEW_CONNECTIONS: usize = 512;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(15);

/// Answers the requests of one connection.
pub(crate) trait Answers:
    Service<Request, Response = Response, Error = Infallible, Future: Send> + Clone + Send + Sync
{
}

impl<T> Answers for T where
    T: Service<Request, Response = Response, Error = Infallible, Future: Send>
        + Clone
        + Send
        + Sync
{
}

pub(crate) trait Services {
    fn for_peer(&self, peer: IpAddr) -> impl Answers + 'static;
}

struct Shared {
    tls: Option<tls::Acceptor>,
    slots: Arc<Semaphore>,
    max_connections: usize,
    stop: CancellationToken,
}

/// Serves until `stop`, and then lets the requests under way finish.
pub(crate) async fn serve(
    listener: TcpListener,
    tls: Option<tls::Acceptor>,
    services: impl Services,
    max_connections: u32,
    stop: CancellationToken,
) {
    let slots = Arc::new(Semaphore::new(max_connections as usize));
    let shared = Arc::new(Shared {
        tls,
        slots: slots.clone(),
        max_connections: max_connections as usize,
        stop: stop.clone(),
    });
    let connections = metrics::connections();
    let accept = async {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let (stream, peer) = match listener.accept().await {
                Ok(accepted) => accepted,
                // That client has gone, and the others must not wait for it.
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(error) => {
                    // Out of file descriptors, most likely. Closing connections will free some.
                    tracing::error!("cannot accept a connection: {error}");
                    sleep(WATCH_INTERVAL).await;
                    continue;
                }
            };
            let (shared, connections) = (shared.clone(), connections.clone());
            let service = services.for_peer(peer.ip());
            tokio::spawn(async move {
                connections.increment(1);
                let _ = stream.set_nodelay(true);
                match &shared.tls {
                    None => serve_connection(stream, service, &shared).await,
                    // Boxed, or a plain connection's task would carry room for it.
                    Some(tls) => Box::pin(serve_tls(tls, stream, service, &shared)).await,
                }
                connections.decrement(1);
                drop(slot);
            });
        }
    };
    stop.run_until_cancelled(accept).await;
    drop(listener);
    let _ = timeout(DRAIN_TIMEOUT, slots.acquire_many(max_connections)).await;
}

/// Watched on a slow tick, which is cheaper than a timer for each request.
#[derive(Default)]
struct Activity {
    in_request: AtomicBool,
    /// Requests answered with success.
    successes: AtomicU64,
    /// Requests answered at all.
    replies: AtomicU64,
}

async fn serve_tls(tls: &tls::Acceptor, stream: TcpStream, service: impl Answers, shared: &Shared) {
    if let Some(stream) = tls.accept(stream).await {
        serve_connection(stream, service, shared).await;
    }
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    service: impl Answers,
    shared: &Shared,
) {
    let activity = &Activity::default();
    let service = service_fn(|request: Request<Incoming>| {
        activity.in_request.store(true, Relaxed);
        let response = service.clone().call(request.map(Body::new));
        async move {
            let Ok(response) = response.await;
            activity.in_request.store(false, Relaxed);
            activity.replies.fetch_add(1, Relaxed);
            activity
                .successes
                .fetch_add(response.status().is_success().into(), Relaxed);
            Ok::<_, Infallible>(response)
        }
    });
    let are_few = shared.max_connections - shared.slots.available_permits() <= FEW_CONNECTIONS;
    // With `half_close`, a request that has arrived is stored even if its sender hangs up.
    let mut builder = http1::Builder::new();
    builder
        .half_close(true)
        .max_header_size(MAX_HEAD)
        .max_buf_size(if are_few { ROOMY_BUFFER } else { MAX_HEAD })
        // Cheaper for short replies. A long one must come in pieces, or the buffer keeps its size.
        .writev(false)
        .header_read_timeout(None);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));

    let (mut replies, mut idle_since, mut closing) = (0, Instant::now(), false);
    while timeout(WATCH_INTERVAL, &mut connection).await.is_err() {
        let proven = activity.successes.load(Relaxed) > 0;
        let crowded = shared.slots.available_permits() == 0;
        let replied = std::mem::replace(&mut replies, activity.replies.load(Relaxed)) != replies;
        let in_request = activity.in_request.load(Relaxed);
        // A body has its own deadlines, but they are too kind for a stranger while others wait.
        if replied || in_request && (proven || !crowded) {
            idle_since = Instant::now();
        }
        let patience = match (proven, crowded) {
            _ if in_request => STRANGER_TIMEOUT,
            (false, true) => CROWDED_TIMEOUT,
            _ if closing => CROWDED_TIMEOUT,
            (true, false) => KEEP_ALIVE_TIMEOUT,
            _ => STRANGER_TIMEOUT,
        };
        if idle_since.elapsed() >= patience {
            return;
        }
        // A stranger that keeps its slot busy with refused requests must give way too.
        if !closing && (shared.stop.is_cancelled() || crowded && !proven && replies > 0) {
            closing = true;
            connection.as_mut().graceful_shutdown();
        }
    }
}
