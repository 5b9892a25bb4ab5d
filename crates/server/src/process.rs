//! How a server starts and stops.

use std::process::ExitCode;

use anyhow::Context as _;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{LogFormat, LogSettings, start_logging, traces::Exporter};

/// Enough for 10,000 live runs or held replies. Tools inherit it, and some try to close every
/// descriptor that the limit allows.
const OPEN_FILES_WANTED: u64 = 65_536;

/// The usual soft limit of 1,024 would end at 200 live runs, or at six wide fan-outs.
fn allow_more_open_files() -> std::io::Result<()> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(OPEN_FILES_WANTED);
    let current = current.map(|current| current.max(wanted));
    Ok(setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
}

/// The body of a server's `main`.
pub fn run(
    program: &'static str,
    LogSettings { log_format }: LogSettings,
    server: impl Future<Output = anyhow::Result<()>>,
) -> ExitCode {
    start_logging("error,lapin=off,botferry=info", log_format);
    let outcome = Exporter::start(program).and_then(|_flushed_when_dropped| {
        allow_more_open_files().context("cannot raise the limit on open files")?;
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
