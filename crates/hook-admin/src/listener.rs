//! Accepts a bounded number of connections. One that shows no token soon gives its place up.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Router, serve::Listener};
use hook_serve::tls;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tower::Service;

use crate::{STOP_TIMEOUT, Shared};

/// Further ones wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 256;
const STRANGER_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the 60 s for which load balancers keep a connection, so that they close first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);

/// Whether a request of this connection has had a token.
#[derive(Clone, Default)]
pub(crate) struct Proof(Arc<AtomicBool>);

impl Proof {
    pub fn give(&self) {
        self.0.store(true, Relaxed);
    }
}

pub(crate) async fn accept(
    mut tcp: TcpListener,
    tls: Option<tls::Acceptor>,
    router: Router,
    shared: &Shared,
) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let (stream, _) = Listener::accept(&mut tcp).await;
        let (tls, router, stop) = (tls.clone(), router.clone(), shared.stop.clone());
        shared.tasks.spawn(async move {
            let _ = stream.set_nodelay(true);
            match tls {
                None => serve(stream, router, stop).await,
                Some(tls) => {
                    if let Some(stream) = tls.accept(stream).await {
                        serve(stream, router, stop).await;
                    }
                }
            }
            drop(slot);
        });
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    stop: CancellationToken,
) {
    let proof = Proof::default();
    let service = service_fn(|mut request: http::Request<Incoming>| {
        request.extensions_mut().insert(proof.clone());
        router.clone().call(request)
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    let outstayed = async {
        sleep(STRANGER_TIMEOUT).await;
        if proof.0.load(Relaxed) {
            std::future::pending().await
        }
    };
    tokio::select! {
        _ = &mut connection => return,
        () = stop.cancelled() => {}
        () = outstayed => {}
    }
    connection.as_mut().graceful_shutdown();
    let _ = timeout(STOP_TIMEOUT, connection).await;
}
