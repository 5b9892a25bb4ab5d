//! A short-lived server on loopback. Every tool of the host can dial it, so it must know its callers.

use std::io;

use axum::{Router, serve::ListenerExt as _};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

/// Once it is dropped, it takes no further request.
pub struct Loopback {
    pub url: String,
    _server: AbortOnDropHandle<()>,
}

impl Loopback {
    pub async fn serve(router: Router) -> io::Result<Self> {
        let listener = TcpListener::bind(("127.0.0.1", 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let listener = listener.tap_io(|socket| _ = socket.set_nodelay(true));
        let server = tokio::spawn(async move { _ = axum::serve(listener, router).await });
        Ok(Self { url, _server: AbortOnDropHandle::new(server) })
    }
}
