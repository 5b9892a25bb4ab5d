//! The processes of one attempt. A cell takes a warden at its first tool and keeps that one to the end.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::net::unix::pipe;
use tokio::sync::{Mutex, OnceCell};

use crate::link::Link;
use crate::wire::{self, Request};
use crate::{CellSpec, Process, Wardens};

/// Arguments and environment together. Above what any kernel accepts, so it only spares the warden's memory.
pub const COMMAND_BYTES_MAX: usize = 8 << 20;

/// Has no `Debug`, because the environment holds secrets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Command {
    /// The first is the program: a path, or a name to look up in the `PATH` of `env`.
    pub argv: Vec<String>,
    /// The whole environment. Of two values for one name, the later counts.
    pub env: Vec<(String, String)>,
    /// Absolute.
    pub cwd: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum SpawnError {
    #[error("`{program}` was not found")]
    NotFound { program: String },
    #[error("`{program}` cannot be executed: {reason}")]
    NotExecutable { program: String, reason: String },
    #[error("the command's arguments and environment are longer than the system allows")]
    ArgumentsTooLong,
    #[error("cannot start in `{}`: {reason}", cwd.display())]
    Directory { cwd: PathBuf, reason: String },
    #[error("the command is invalid: {reason}")]
    Invalid { reason: String },
    /// The deadline has passed, or has already cost this cell a process.
    #[error("the runner's lease has lapsed")]
    Lapsed,
    /// The host failed, not the command: the warden died, or processes, descriptors or confinement were refused.
    #[error("the warden of this run's tools failed: {reason}")]
    Warden { reason: String },
}

impl SpawnError {
    pub(crate) fn warden(cause: impl ToString) -> Self {
        Self::Warden { reason: cause.to_string() }
    }

    pub(crate) fn invalid(cause: impl ToString) -> Self {
        Self::Invalid { reason: cause.to_string() }
    }
}

/// Dropping a cell kills its processes too, but does not wait for them.
pub struct Cell {
    wardens: Wardens,
    spec: CellSpec,
    link: OnceCell<Arc<Link>>,
    /// One start at a time, which leaves room on the control socket for renewals.
    starting: Mutex<()>,
}

impl Cell {
    pub(crate) fn new(wardens: Wardens, spec: CellSpec) -> Self {
        Self { wardens, spec, link: OnceCell::new(), starting: Mutex::new(()) }
    }

    /// Starts a tool in a process group of its own, with empty input. Cancelling this kills the tool.
    pub async fn spawn(&self, command: Command) -> Result<Process, SpawnError> {
        self.start(command, || Ok(File::open("/dev/null")?.into())).await
    }

    /// As `spawn`, but the tool reads what is sent, until the sender is dropped.
    pub async fn spawn_with_input(
        &self,
        command: Command,
    ) -> Result<(Process, pipe::Sender), SpawnError> {
        let (sender, receiver) = pipe::pipe().map_err(SpawnError::warden)?;
        Ok((self.start(command, || receiver.into_blocking_fd()).await?, sender))
    }

    async fn start(
        &self,
        command: Command,
        stdin: impl FnOnce() -> io::Result<OwnedFd>,
    ) -> Result<Process, SpawnError> {
        let texts =
            command.argv.iter().chain(command.env.iter().flat_map(|(name, value)| [name, value]));
        if texts.map(|text| text.len() + 1).sum::<usize>() > COMMAND_BYTES_MAX {
            return Err(SpawnError::ArgumentsTooLong);
        }
        let request = wire::line(&Request::Start { cell: self.spec.clone(), command })
            .map_err(SpawnError::invalid)?;
        let _turn = self.starting.lock().await;
        let stdin = stdin().map_err(SpawnError::warden)?;
        let (mut process, rest) = self.admit(stdin, &request).await.map_err(SpawnError::warden)?;
        process.start(rest).await?;
        Ok(process)
    }

    /// What fits of the request goes ahead, so that the warden wakes once. The rest is returned.
    async fn admit<'a>(
        &self,
        stdin: OwnedFd,
        request: &'a [u8],
    ) -> io::Result<(Process, &'a [u8])> {
        let link = self.link.get_or_try_init(|| self.wardens.take()).await?;
        let (socket, their_socket) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let sent = (&socket).write(request)?;
        let (stdout, their_stdout) = io::pipe()?;
        let (stderr, their_stderr) = io::pipe()?;
        let theirs =
            [their_socket.as_fd(), stdin.as_fd(), their_stdout.as_fd(), their_stderr.as_fd()];
        link.admit(theirs).await?;
        Ok((Process::new(link.clone(), socket, stdout, stderr)?, &request[sent..]))
    }

    /// Kills every process of the cell, and returns once none lives. Tools still running end as `Lapsed`.
    ///
    /// False if a process that left its group may have escaped: the warden was lost, or this is not Linux.
    pub async fn close(mut self) -> bool {
        let Some(link) = self.link.get().cloned() else { return true };
        let closed = link.close_cell().await;
        self.link.take();
        match &closed {
            Ok(()) => self.wardens.put_back(link),
            Err(error) => {
                tracing::warn!(%error, "a warden was lost; killing what is left of its session");
                self.wardens.forget(&link);
                link.kill_session();
            }
        }
        closed.is_ok() && cfg!(target_os = "linux")
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        if let Some(link) = self.link.take() {
            self.wardens.forget(&link);
            link.dismiss();
        }
    }
}
