//! How a server starts, listens and stops.

use std::{net::SocketAddr, process::ExitCode};

use anyhow::Context as _;
use axum::{Router, serve::ListenerExt as _};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

use crate::{LogFormat, LogSettings, start_logging, traces::Exporter};

/// The body of a server's `main`.
pub fn run(
    program: &'static str,
    LogSettings { log_format }: LogSettings,
    server: impl Future<Output = anyhow::Result<()>>,
) -> ExitCode {
    start_logging("error,lapin=off,botferry=info", log_format);
    let outcome = Exporter::start(program).and_then(|_flushed_when_dropped| {
        let runtime = tokio::runtime::Runtime::new()?;
        let outcome = runtime.block_on(server);
        runtime.shutdown_background();
        outcome
    });
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    match log_format {
        LogFormat::Text => eprintln!("error: {error:#}"),
        LogFormat::Json => tracing::error!("{error:#}"),
    }
    ExitCode::from(2)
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
    let service = router.into_make_service_with_connect_info::<SocketAddr>();
    let server = axum::serve(listener, service).with_graceful_shutdown(stop.cancelled_owned());
    Ok((url, async { Ok(server.await?) }))
}
