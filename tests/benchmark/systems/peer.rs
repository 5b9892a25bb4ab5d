//! Celery and Temporal, through the Python programs in `peers/`.
//!
//! A peer's driver is the caller: it launches, times and checks with the peer's own client, and
//! answers each request with a line of JSON. No clock runs while a request is on its way.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use botferry_harness::{Cluster, Directory, PATIENCE, Process};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use super::{SERVER, System, database_and_broker};
use crate::bots::Bot;
use crate::processes::Meter;

const SOURCES: &str = "tests/benchmark/peers";
const WORKER_READY: &str = "the worker is ready";

const TEMPORAL_OPTIONS: [&str; 9] = [
    "server",
    "start-dev",
    "--headless",
    "--ip=127.0.0.1",
    "--log-level=error",
    "--db-filename=temporal.db",
    "--sqlite-pragma=journal_mode=WAL",
    "--sqlite-pragma=synchronous=FULL",
    "--sqlite-pragma=cache_size=-65536",
];

const TEMPORAL_SETTINGS: [&str; 12] = [
    "frontend.rps=1000000",
    "frontend.namespaceRPS=1000000",
    "frontend.persistenceMaxQPS=1000000",
    "history.rps=1000000",
    "history.persistenceMaxQPS=1000000",
    "history.transferProcessorMaxPollRPS=1000000",
    "matching.rps=1000000",
    "matching.persistenceMaxQPS=1000000",
    // With one worker, further partitions only add forwarding.
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
    "system.enableActivityEagerExecution=true",
    "system.enableEagerWorkflowStart=true",
];

/// Where the peers are installed.
#[derive(clap::Args)]
pub struct Peers {
    #[arg(long, hide = true, env = "BOTFERRY_TEST_PYTHON")]
    python: PathBuf,
    #[arg(long, hide = true, env = "BOTFERRY_TEST_TEMPORAL")]
    temporal: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TemporalStart {
    /// A worker polls for the run, and every step is an ordinary activity.
    Plain,
    /// The last step is a local activity, which commits with the run's end.
    Queued,
    /// Like `Queued`, but the caller is the worker, and gets the run back with the launch's reply.
    Eager,
}

pub struct Peer {
    driver: Child,
    answers: Lines<BufReader<ChildStdout>>,
    unstarted: Vec<Command>,
    workers: Vec<Process>,
    services: Vec<(&'static str, Option<u32>)>,
    _server: Option<Process>,
    home: Directory,
}

impl Peers {
    /// On the services that Botferry uses, with a virtual host and a database of its own.
    pub async fn celery(
        &self,
        workers: usize,
        pool: &str,
        concurrency: usize,
        prefetch: usize,
    ) -> Result<Peer> {
        let cluster = Cluster::shared().await?;
        let script = script("celery_peer.py")?;
        let program = |role: &str| {
            let mut command = clean(Command::new(&self.python), &cluster.directory);
            command.env("AMQP_URL", &cluster.amqp_url).env("MONGO_URL", &cluster.mongo_url);
            command.arg(&script).args(role.split_whitespace());
            command
        };
        let worker = format!(
            "worker --pool={pool} --concurrency={concurrency} --prefetch-multiplier={prefetch}"
        );
        let workers = (0..workers).map(|_| program(&worker));
        let peer = Peer::start(program("driver"), workers.collect(), &cluster.directory).await?;
        Ok(Peer { services: database_and_broker(&cluster).into(), ..peer })
    }

    /// The server opens ports of its own choice, so it gets a network that has only loopback.
    pub async fn temporal(&self, start: TemporalStart) -> Result<Peer> {
        let home = Directory::new()?;
        let mut command = clean(Command::new("unshare"), &home);
        command.args(["--map-root-user", "--net", "sh", "-c", "ip link set lo up && exec \"$@\""]);
        command.arg("sh").arg(&self.temporal).args(TEMPORAL_OPTIONS);
        command.args(TEMPORAL_SETTINGS.map(|setting| format!("--dynamic-config-value={setting}")));
        command.env("TEMPORAL_VERSION_CHECK_DISABLED", "1").env("GOGC", "400");
        let mut server = Process::spawn_logged(&mut command, &home.join("server.log"))?;
        server.logged("Metrics:").await?;

        let script = script("temporal_peer.py")?;
        let program = |role: &str| {
            let mut command = clean(Command::new("nsenter"), &home);
            command.arg(format!("--target={}", server.id()));
            command.args(["--user", "--net", "--preserve-credentials"]);
            command.arg(&self.python).arg(&script).arg(role);
            command
        };
        let (driver, workers) = match start {
            TemporalStart::Plain => (program("plain-driver"), vec![program("worker")]),
            TemporalStart::Queued => (program("driver"), vec![program("worker")]),
            TemporalStart::Eager => (program("eager-driver"), Vec::new()),
        };
        let peer = Peer::start(driver, workers, &home).await?;
        Ok(Peer { services: vec![(SERVER, Some(server.id()))], _server: Some(server), ..peer })
    }
}

fn script(name: &str) -> Result<PathBuf> {
    Ok(env::current_dir()?.join(SOURCES).join(name))
}

/// Keeps the developer's own settings for Celery, Temporal and proxies out.
fn clean(mut command: Command, home: &Directory) -> Command {
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default());
    command.env_clear().current_dir(&**home).env("HOME", &**home).env("PATH", path);
    command.env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

impl Peer {
    async fn start(driver: Command, unstarted: Vec<Command>, home: &Directory) -> Result<Self> {
        let mut driver = tokio::process::Command::from(driver);
        let mut driver =
            driver.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let mut peer = Self {
            answers: BufReader::new(driver.stdout.take().context("no output")?).lines(),
            driver,
            unstarted,
            workers: Vec::new(),
            services: Vec::new(),
            _server: None,
            home: home.clone(),
        };
        // It speaks first, once it has loaded.
        peer.answer::<()>().await?;
        Ok(peer)
    }

    async fn ask<T: DeserializeOwned>(&mut self, request: Value) -> Result<T> {
        let input = self.driver.stdin.as_mut().context("no input")?;
        input.write_all(format!("{request}\n").as_bytes()).await?;
        self.answer().await.with_context(|| {
            let logs: String = self.workers.iter().map(Process::log).collect();
            format!("no answer to {request}. The workers said: {logs:.4000}")
        })
    }

    async fn answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        let line = tokio::time::timeout(PATIENCE, self.answers.next_line()).await??;
        Ok(serde_json::from_str(&line.context("the driver ended")?)?)
    }
}

impl System for Peer {
    fn services(&self) -> Vec<(&'static str, Option<u32>)> {
        self.services.clone()
    }

    fn caller(&self) -> u32 {
        self.driver.id().expect("the driver is never waited for")
    }

    async fn launch(&mut self, bot: &Bot, runs: usize) -> Result<f64> {
        self.ask(json!(["launch", bot.steps(), runs])).await
    }

    async fn start_workers(&mut self) -> Result<Vec<Meter>> {
        for (index, mut command) in self.unstarted.drain(..).enumerate() {
            let log = self.home.join(format!("worker{index}.log"));
            self.workers.push(Process::spawn_logged(&mut command, &log)?);
        }
        // Loading Python is not a cost of the runs.
        let ready = self.workers.iter_mut().map(async |worker| {
            worker.logged(WORKER_READY).await?;
            anyhow::Ok(Meter::from_now(worker.id()))
        });
        futures::future::try_join_all(ready).await
    }

    async fn wait(&mut self) -> Result<()> {
        self.ask(json!(["wait"])).await
    }

    async fn check(&mut self, bot: &Bot) -> Result<Duration> {
        Ok(Duration::try_from_secs_f64(self.ask(json!(["check", bot.steps()])).await?)?)
    }

    async fn time(&mut self, bot: &Bot) -> Result<Duration> {
        Ok(Duration::try_from_secs_f64(self.ask(json!(["time", bot.steps()])).await?)?)
    }
}
