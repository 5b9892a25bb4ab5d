//! Serves HTTP. `axum::serve` sets no timer, so there a silent peer keeps its connection for ever.

use std::{pin::pin, time::Duration};

use anyhow::Context as _;
use axum::{Router, extract::ConnectInfo, http::Request, serve::Listener};
use hyper::{
    body::Incoming,
    server::conn::http1,
    service::{Service as _, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// From a connection's start, or its last reply, to the end of the next request's headers. Proxies
/// and clients keep an idle connection for 60 to 90 s, and must be the ones to close it.
const HEADERS_TIME_MAX: Duration = Duration::from_secs(120);

/// Binds now, and gives a future that serves until `stop` and then finishes its requests.
pub async fn serve(
    listen: &str,
    router: Router,
    stop: CancellationToken,
) -> anyhow::Result<(String, impl Future<Output = anyhow::Result<()>> + use<>)> {
    let listener = TcpListener::bind(listen)
        .await
        .with_context(|| format!("BOTFERRY_LISTEN: cannot listen on {listen:?}"))?;
    let url = format!("http://{}", listener.local_addr()?);
    tracing::info!("listening on {url}");
    Ok((url, async {
        accept(listener, router, HEADERS_TIME_MAX, stop).await;
        Ok(())
    }))
}

async fn accept(
    mut listener: TcpListener,
    router: Router,
    headers_time_max: Duration,
    stop: CancellationToken,
) {
    // This builds the routes once, and not for each request.
    let routes = TowerToHyperService::new(router.with_state::<()>(()));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(headers_time_max);
    let connections = TaskTracker::new();
    // axum's `accept` waits out a lack of descriptors.
    while let Some((stream, peer)) = stop.run_until_cancelled(Listener::accept(&mut listener)).await
    {
        let _ = stream.set_nodelay(true);
        let (routes, stop) = (routes.clone(), stop.child_token());
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            routes.call(request)
        });
        let connection = http.serve_connection(TokioIo::new(stream), service);
        connections.spawn(async move {
            let mut connection = pin!(connection);
            tokio::select! {
                _ = connection.as_mut() => return,
                () = stop.cancelled() => connection.as_mut().graceful_shutdown(),
            }
            let _ = connection.await;
        });
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt as _, AsyncWriteExt as _},
        net::TcpStream,
    };

    use super::*;

    #[tokio::test]
    async fn a_silent_peer_loses_its_connection_and_a_slow_reply_does_not() {
        const LIMIT: Duration = Duration::from_millis(200);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let router = Router::new().fallback(async || {
            tokio::time::sleep(2 * LIMIT).await;
            "late"
        });
        tokio::spawn(accept(listener, router, LIMIT, CancellationToken::new()));
        for request in ["", "GET / HTTP/1.1\r\nhost: a", "GET / HTTP/1.1\r\nhost: a\r\n\r\n"] {
            let (mut peer, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
            peer.write_all(request.as_bytes()).await.unwrap();
            let closed = tokio::time::timeout(100 * LIMIT, peer.read_to_string(&mut reply)).await;
            assert!(closed.is_ok(), "{request:?}");
            assert_eq!(reply.ends_with("late"), request.ends_with('\n'), "{request:?}: {reply}");
        }
    }
}
