//! Somewhere to run bots: an embedded store, or a cluster of its own on the shared services.

use std::{
    fs,
    os::unix::fs::PermissionsExt as _,
    path::{Path, PathBuf},
};

use botferry_harness::{Api, Cluster, Directory, PATIENCE, Server, embedded_cli};
use serde_json::Value;
use tokio::process::Command;

use crate::id;

pub struct Site {
    runner: Option<Server>,
    remote: Option<(Server, Cluster)>,
    env: Vec<(String, String)>,
    /// Where commands work. It holds the catalog, as `catalog`.
    pub directory: Directory,
}

/// What a command left behind.
#[derive(Debug)]
pub struct Printed {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Printed {
    pub async fn by(command: &mut Command) -> Self {
        let ended = tokio::time::timeout(PATIENCE, command.output()).await;
        let output = ended.expect("the command hangs").unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn exited(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{:.4000}\n{:.4000}", self.stdout, self.stderr);
        self
    }

    /// Stdout, which must be one JSON document.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// Makes the directories above it too. Content that starts with `#!` becomes executable.
pub fn write_file(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, &content).unwrap();
    if content.as_ref().starts_with(b"#!") {
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
}

impl Site {
    pub fn embedded() -> Self {
        let directory = Directory::new().unwrap();
        fs::create_dir(directory.join("catalog")).unwrap();
        Self { runner: None, remote: None, env: Vec::new(), directory }
    }

    /// A publisher and a runner.
    pub async fn cluster() -> Self {
        let cluster = Cluster::shared().await.unwrap();
        let (publisher, runner) =
            tokio::try_join!(cluster.start_publisher(), cluster.start_runner()).unwrap();
        Self { runner: Some(runner), ..Self::of(cluster, publisher) }
    }

    pub async fn without_runner() -> Self {
        let cluster = Cluster::shared().await.unwrap();
        let publisher = cluster.start_publisher().await.unwrap();
        Self::of(cluster, publisher)
    }

    pub fn of(cluster: Cluster, publisher: Server) -> Self {
        let directory = cluster.directory.clone();
        Self { runner: None, remote: Some((publisher, cluster)), env: Vec::new(), directory }
    }

    /// Variables for what executes runs from now on: embedded commands, and new runners.
    pub fn with_env(mut self, env: impl IntoIterator<Item = (&'static str, String)>) -> Self {
        self.env.extend(env.into_iter().map(|(name, value)| (name.to_owned(), value)));
        self
    }

    pub fn settings(&self) -> &Cluster {
        &self.remote.as_ref().expect("the site is a cluster").1
    }

    pub fn publisher(&self) -> &Server {
        &self.remote.as_ref().expect("the site is a cluster").0
    }

    pub fn api(&self) -> &Api {
        self.publisher().api()
    }

    /// Kills the runner, if there is one.
    pub fn stop_runner(&mut self) {
        self.runner = None;
    }

    /// Later runs go to a runner with empty scratch. Embedded, each command is a new runner.
    pub async fn new_runner(&mut self) {
        self.stop_runner();
        if let Some((_, cluster)) = &self.remote {
            let mut runner = cluster.runner().unwrap();
            runner.command().envs(self.env.clone());
            self.runner = Some(runner.start().await.unwrap());
        }
    }

    /// The directories of attempts that scratch still holds.
    pub fn attempts_in_scratch(&self) -> Vec<PathBuf> {
        let scratch = match &self.runner {
            Some(runner) => runner.scratch().to_owned(),
            None => self.directory.join("store/scratch"),
        };
        fs::read_dir(scratch.join("runs")).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    pub fn in_catalog(&self, path: &str) -> PathBuf {
        self.directory.join("catalog").join(path)
    }

    /// Writes a file of the catalog.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        write_file(&self.in_catalog(path), content);
    }

    /// Writes a file where commands work, outside the catalog.
    pub fn write_local(&self, path: &str, content: impl AsRef<[u8]>) {
        write_file(&self.directory.join(path), content);
    }

    /// `botferry` with these arguments, which are separated by spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut command = match &self.remote {
            Some((publisher, cluster)) => cluster.remote_cli(publisher).unwrap(),
            None => {
                let mut command = embedded_cli(&self.directory).unwrap();
                command.env("BOTFERRY_CATALOG", self.in_catalog("")).envs(self.env.clone());
                command
            }
        };
        command.args(words.split_whitespace());
        command
    }

    /// Runs a command that must exit with `status`.
    pub async fn text(&self, status: i32, words: &str) -> Printed {
        let printed = Printed::by(&mut self.command(words)).await;
        assert_eq!(
            printed.status,
            Some(status),
            "botferry {words}: {:.6000}",
            format!("{printed:#?}")
        );
        printed
    }

    /// The same, with `--json`.
    pub async fn json(&self, status: i32, words: &str) -> Value {
        self.text(status, &format!("{words} --json")).await.json()
    }

    /// Runs a command that must be refused with this code, and returns the message.
    pub async fn refused(&self, code: &str, words: &str) -> String {
        let refusal = self.json(2, words).await;
        assert_eq!(refusal["error_code"], code, "botferry {words}: {refusal:#}");
        refusal["error"].as_str().unwrap().to_owned()
    }

    /// The first child that a run started.
    pub async fn child_of(&self, run: &Value) -> Value {
        let journal = self.json(0, &format!("runs events {}", id(run))).await;
        let mut events = journal["events"].as_array().unwrap().iter();
        let child_id = events.find_map(|event| event["data"]["child_run_id"].as_str());
        self.json(0, &format!("runs show {}", child_id.expect("the run has a child"))).await
    }

    pub async fn run_count(&self) -> usize {
        self.json(0, "runs list --limit 1000").await["runs"].as_array().unwrap().len()
    }
}
