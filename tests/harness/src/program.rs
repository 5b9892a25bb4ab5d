//! Botferry's programs, started as a user starts them: from their files, with settings in the
//! environment.

use std::ffi::OsStr;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::support::{answers_ok, clean_command, http_client, unique_name};
use crate::{Api, Directory, Process};

const LISTENING: &str = "listening on http://";

/// A program of the same build as the running test or benchmark, or else of the directory that
/// `BOTFERRY_TEST_PROGRAMS` names.
pub fn program(name: &str) -> Result<PathBuf> {
    let mut directory = env::current_exe()?;
    directory.pop();
    if directory.ends_with("deps") || directory.ends_with("examples") {
        directory.pop();
    }
    let path = env::var_os("BOTFERRY_TEST_PROGRAMS").map_or(directory, PathBuf::from).join(name);
    ensure!(path.exists(), "{} is not built: run the tests with `tests/run`", path.display());
    Ok(path)
}

/// `botferry`, embedded, working in `home` and with its store below it. Needs no service.
pub fn embedded_cli(home: &Path) -> Result<tokio::process::Command> {
    let mut command = clean_command(&program("botferry")?, home);
    command.env("BOTFERRY_HOME", home.join("store"));
    let mut command = tokio::process::Command::from(command);
    command.kill_on_drop(true);
    Ok(command)
}

/// A publisher or runner that is not started yet.
pub struct ServerBuilder {
    command: Command,
    token: String,
    home: PathBuf,
    directory: Directory,
}

impl ServerBuilder {
    pub(crate) fn new(name: &str, token: &str, directory: &Directory) -> Result<Self> {
        let home = directory.join(unique_name());
        fs::create_dir(&home)?;
        let mut command = clean_command(&program(name)?, &home);
        command.env("BOTFERRY_LISTEN", "127.0.0.1:0");
        Ok(Self { command, token: token.to_owned(), home, directory: directory.clone() })
    }

    pub(crate) fn with_own_scratch(self) -> Self {
        let scratch = self.home.join("scratch");
        self.env("BOTFERRY_SCRATCH", scratch)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// For a start that is meant to fail, or that needs flags.
    pub fn command(&mut self) -> &mut Command {
        &mut self.command
    }

    /// Returns once `/readyz` answers 200.
    pub async fn start(self) -> Result<Server> {
        let mut server = self.start_unready().await?;
        server.ready().await?;
        Ok(server)
    }

    /// Returns once it listens, ready or not.
    pub async fn start_unready(mut self) -> Result<Server> {
        let mut process = Process::spawn_logged(&mut self.command, &self.home.join("log"))?;
        let line = process.logged(LISTENING).await?;
        let (_, rest) = line.split_once(LISTENING).context("the line was found by this text")?;
        let is_address = |c: &char| c.is_ascii_digit() || matches!(c, '.' | ':');
        let url = format!("http://{}", rest.chars().take_while(is_address).collect::<String>());
        let scratch = self.command.get_envs().find(|(name, _)| *name == "BOTFERRY_SCRATCH");
        Ok(Server {
            process,
            api: Api::new(&url, &self.token),
            url,
            scratch: scratch.and_then(|(_, path)| path.map(PathBuf::from)),
            _directory: self.directory,
        })
    }
}

/// A running publisher or runner. Signals, the log and the exit status come from [`Process`].
pub struct Server {
    process: Process,
    url: String,
    api: Api,
    scratch: Option<PathBuf>,
    _directory: Directory,
}

impl Server {
    pub fn url(&self) -> &str {
        &self.url
    }

    /// A client with the cluster's admin token.
    pub fn api(&self) -> &Api {
        &self.api
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.as_deref().expect("only a runner has scratch")
    }

    /// Waits until `/readyz` answers 200.
    pub async fn ready(&mut self) -> Result<()> {
        let (client, url) = (http_client(), format!("{}/readyz", self.url));
        self.process.until(&url, |_| answers_ok(&client, &url)).await
    }
}

impl Deref for Server {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Server {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
