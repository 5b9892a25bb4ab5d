//! What `tests/run` and `tests/cluster` become once everything is built.
//!
//! A signal drops the work in progress, which stops every process and removes every directory.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use botferry_harness::{Cluster, Directory, Process, Services, program};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

const INTERRUPTED: u8 = 130;
const WATCH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Parser)]
enum Task {
    /// Run a command with RabbitMQ, MongoDB and S3 in its environment.
    WithServices {
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Run the services, a publisher and a runner until interrupted.
    Cluster { catalog: PathBuf },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let task = Task::parse();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let work = async {
        match task {
            Task::WithServices { command } => with_services(&command).await,
            Task::Cluster { catalog } => cluster(&catalog).await,
        }
    };
    tokio::select! {
        outcome = work => return outcome,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
    }
    Ok(INTERRUPTED.into())
}

async fn with_services(words: &[OsString]) -> Result<ExitCode> {
    let services = Services::start().await?;
    // A test that is killed cannot remove its own temporary files.
    let temporary = Directory::new()?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(services.env()).env("TMPDIR", &*temporary);
    // A developer's own session must not reach the tests' S3, nor sign requests to it.
    command.env_remove("AWS_SESSION_TOKEN").env_remove("AWS_PROFILE");
    let mut process = Process::spawn(&mut command)?;
    loop {
        if let Some(status) = process.exit_status() {
            return Ok(status.code().map_or(ExitCode::FAILURE, |code| (code as u8).into()));
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

async fn cluster(catalog: &Path) -> Result<ExitCode> {
    let catalog =
        catalog.canonicalize().with_context(|| format!("no catalog at {}", catalog.display()))?;
    eprintln!("Starting RabbitMQ, MongoDB, S3, a publisher and a runner");
    let services = Services::start().await?;
    let cluster = Cluster { catalog, ..Cluster::new(&services).await? };
    let (mut publisher, mut runner) =
        tokio::try_join!(cluster.start_publisher(), cluster.start_runner())?;

    eprintln!("The cluster is up until Ctrl-C. Its logs: {}/*/log", cluster.directory.display());
    eprintln!("In another terminal, set these and use {}:", program("botferry")?.display());
    println!("export BOTFERRY_URL={} BOTFERRY_TOKEN={}", publisher.url(), cluster.admin_token);
    loop {
        for server in [&mut publisher, &mut runner] {
            if let Some(status) = server.exit_status() {
                bail!("a server ended ({status}):\n{}", server.log());
            }
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}
