//! One real service on loopback, which a test may kill, freeze and restart.
//!
//! A service keeps its ports for life, so its URL stays valid across restarts.

mod mongo;
mod rabbit;
mod s3;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempPath;

pub use self::mongo::MongoSet;
pub use self::s3::AWS_ENV;
use crate::support::{Port, answers_ok, clean_command, http_client, test_setting};
use crate::{Directory, Process};

/// Where a service keeps what it stores, within its directory.
const DATA: &str = "data";
const LOG: &str = "log";

/// What a restart does with all that the service has stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    Keep,
    Wipe,
}

pub struct Service {
    // Fields drop in order: processes end before their directory goes.
    process: Process,
    launch: Launch,
    /// What it insists on making outside its directory.
    _strays: Vec<TempPath>,
}

/// All that it takes to start a service again.
struct Launch {
    command: Command,
    url: String,
    readiness: Readiness,
    _helper: Option<Process>,
    ports: Vec<Port>,
    directory: Directory,
}

enum Readiness {
    /// Its first port accepts connections.
    Listening,
    Answers(String),
    /// It is the primary of a replica set of one, which is formed if need be.
    SolePrimary,
}

impl Service {
    async fn start(mut launch: Launch) -> Result<Self> {
        // A suite opens more queues and collections than the usual soft limit allows files.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        Ok(Self { process: launch.run().await?, launch, _strays: Vec::new() })
    }

    /// Without a path: no virtual host, database or bucket.
    pub fn url(&self) -> &str {
        &self.launch.url
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    pub fn freeze(&mut self) {
        self.process.freeze();
    }

    pub fn thaw(&mut self) {
        self.process.thaw();
    }

    /// Kills it if it still runs, and returns when it is ready again.
    pub async fn restart(&mut self, data: Data) -> Result<()> {
        self.kill();
        if data == Data::Wipe {
            fs::remove_dir_all(self.launch.directory.join(DATA))?;
        }
        self.process = self.launch.run().await?;
        Ok(())
    }
}

impl Launch {
    async fn run(&mut self) -> Result<Process> {
        fs::create_dir_all(self.directory.join(DATA))?;
        let mut process = Process::spawn_logged(&mut self.command, &self.directory.join(LOG))?;
        let (what, port) = (format!("{} to be ready", self.url), &self.ports[0]);
        process.until(&what, |_| accepts(port)).await?;
        match &self.readiness {
            Readiness::Listening => {}
            Readiness::Answers(url) => {
                let client = http_client();
                process.until(&what, |_| answers_ok(&client, url)).await?;
            }
            Readiness::SolePrimary => mongo::form_set(&[port], &[port.to_string()]).await?,
        }
        Ok(process)
    }
}

async fn accepts(port: &Port) -> Option<()> {
    tokio::net::TcpStream::connect(port.to_string()).await.ok().map(drop)
}

/// Where `tests/install` put the services.
fn tools() -> Result<PathBuf> {
    Ok(test_setting("BOTFERRY_TEST_TOOLS")?.into())
}

fn tool(path: &str, directory: &Directory) -> Result<Command> {
    Ok(clean_command(&tools()?.join(path), directory))
}
