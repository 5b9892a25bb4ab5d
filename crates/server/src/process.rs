//! How a server starts, listens and stops.

use std::{io::IsTerminal as _, process::ExitCode};

use anyhow::Context as _;
use axum::{Router, serve::ListenerExt as _};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

/// Logs go to stderr. `BOTFERRY_LOG` takes a filter such as `botferry=debug`.
pub fn start_logging(default_filter: &str) {
    let filter = EnvFilter::try_from_env("BOTFERRY_LOG").unwrap_or_else(|_| default_filter.into());
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(colour)
        .with_target(false)
        .init();
}

/// The body of a server's `main`.
pub fn run(server: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    start_logging("error,lapin=off,botferry=info");
    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(server);
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// Cancelled by the first SIGTERM or SIGINT.
pub fn termination() -> std::io::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let token = CancellationToken::new();
    let guard = token.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        drop(guard);
    });
    Ok(token)
}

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
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    let server = axum::serve(listener, router).with_graceful_shutdown(stop.cancelled_owned());
    Ok((url, async { Ok(server.await?) }))
}
