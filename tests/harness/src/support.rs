//! Waiting, ports, directories and names.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::{Deref, Range};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt, fs};

use anyhow::{Context, Result};
use tempfile::TempDir;

/// How long anything is waited for. Only a test that is about to fail waits it out.
pub const PATIENCE: Duration = Duration::from_secs(120);

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Below the ports of outgoing connections, which could take one while its service is down.
const PORTS: Range<u16> = 10_000..32_000;

/// Asks `probe` again and again until it has a value, for at most [`PATIENCE`].
pub async fn until<T, F: Future<Output = Option<T>>>(
    what: &str,
    mut probe: impl FnMut() -> F,
) -> Result<T> {
    let poll = async {
        loop {
            if let Some(value) = probe().await {
                return value;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    let outcome = tokio::time::timeout(PATIENCE, poll).await;
    outcome.ok().with_context(|| format!("waited {PATIENCE:?} for {what}"))
}

/// A free TCP port on loopback. Holding its UDP twin keeps every other harness from choosing it.
pub struct Port {
    pub number: u16,
    _reservation: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let first = PORTS.start + (uuid::Uuid::now_v7().as_u128() % PORTS.len() as u128) as u16;
        let mut candidates = (first..PORTS.end).chain(PORTS.start..first);
        let port = candidates.find_map(|number| {
            let _reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _reservation })
        });
        port.context("no port is free on loopback")
    }
}

/// Prints `127.0.0.1:PORT`.
impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "127.0.0.1:{}", self.number)
    }
}

/// A temporary directory that goes with its last clone, read-only trees included.
#[derive(Clone)]
pub struct Directory(Arc<Removal>);

struct Removal(TempDir);

impl Directory {
    pub fn new() -> Result<Self> {
        Ok(Self(Arc::new(Removal(TempDir::with_prefix("botferry-")?))))
    }
}

impl Deref for Directory {
    type Target = Path;

    fn deref(&self) -> &Path {
        self.0.0.path()
    }
}

impl Drop for Removal {
    fn drop(&mut self) {
        // `TempDir` tries again after this.
        if fs::remove_dir_all(&self.0).is_err() {
            let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(self.0.path()).output();
        }
    }
}

/// Valid as the name of a virtual host, a database and a bucket.
pub(crate) fn unique_name() -> String {
    format!("test-{}", uuid::Uuid::now_v7().simple())
}

pub(crate) fn test_setting(name: &str) -> Result<String> {
    env::var(name)
        .ok()
        .with_context(|| format!("{name} is not set: run the tests with `tests/run`"))
}

/// A command that sees none of the developer's settings or credentials.
pub(crate) fn clean_command(program: &Path, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().current_dir(home);
    command.env("PATH", env::var_os("PATH").unwrap_or_default()).env("LANG", "C.UTF-8");
    command.env("HOME", home).env("TMPDIR", home).env("NO_COLOR", "1");
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

pub(crate) fn http_client() -> reqwest::Client {
    // Loopback needs no proxy, and no certificates, which are slow to load.
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE);
    builder.build().expect("the settings are valid")
}

pub(crate) async fn answers_ok(client: &reqwest::Client, url: &str) -> Option<()> {
    client.get(url).send().await.ok()?.status().is_success().then_some(())
}
