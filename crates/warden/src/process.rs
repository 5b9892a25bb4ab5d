//! One running tool, as the runner sees it: its output, then how it ended.
//!
//! Output goes straight from the tool's pipes to the caller, so a caller that does not read holds the tool back.
//! The tool has ended when its main process has. What others write later is read and thrown away.

use std::io::{self, PipeReader};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rustix::buffer::spare_capacity;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest, Lines};
use tokio::net::unix::pipe;

use crate::SpawnError;
use crate::link::Link;
use crate::wire::{self, Reply, Request};

/// A pipe's usual capacity.
const CHUNK_BYTES_MAX: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
    Exited(Exit),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// Killed by the deadline, the end of its cell or the loss of its warden: not the tool's own result.
    Lapsed,
}

/// Dropping a process that still runs kills its group: at once, or when the grace of a `stop` is over.
pub struct Process {
    link: Arc<Link>,
    replies: Lines<BufReader<tokio::net::UnixStream>>,
    stdout: Stream,
    stderr: Stream,
    exit: Option<Exit>,
}

impl Process {
    pub(crate) fn new(
        link: Arc<Link>,
        socket: UnixStream,
        stdout: PipeReader,
        stderr: PipeReader,
    ) -> io::Result<Self> {
        let replies =
            BufReader::with_capacity(256, tokio::net::UnixStream::from_std(socket)?).lines();
        Ok(Self {
            link,
            replies,
            stdout: Stream::new(stdout)?,
            stderr: Stream::new(stderr)?,
            exit: None,
        })
    }

    pub(crate) async fn start(&mut self, request: &[u8]) -> Result<(), SpawnError> {
        // If the warden hangs up early, its reply or its silence says why.
        let _ = self.replies.get_mut().write_all(request).await;
        match next_reply(&mut self.replies, &self.link).await {
            Some(Reply::Started) => Ok(()),
            Some(Reply::Refused(error)) => Err(error),
            Some(Reply::Exited(..)) => Err(SpawnError::Lapsed),
            None => Err(SpawnError::warden("it has died")),
        }
    }

    /// The next piece of output. `Exited` comes last, and repeats if asked again. Cancel-safe.
    pub async fn next(&mut self) -> Output {
        loop {
            if let Some(exit) = self.exit {
                let rest = self.stdout.next_owed().map(Output::Stdout);
                return rest
                    .or_else(|| self.stderr.next_owed().map(Output::Stderr))
                    .unwrap_or(Output::Exited(exit));
            }
            tokio::select! {
                chunk = self.stdout.next() => return Output::Stdout(chunk),
                chunk = self.stderr.next() => return Output::Stderr(chunk),
                reply = next_reply(&mut self.replies, &self.link) => {
                    self.exit = Some(if let Some(Reply::Exited(exit, _)) = reply { exit } else { Exit::Lapsed });
                    self.stdout.owe_what_is_waiting();
                    self.stderr.owe_what_is_waiting();
                }
            }
        }
    }

    /// Sends SIGTERM to the tool's group, and SIGKILL after `grace`. Does nothing once the tool has ended.
    pub fn stop(&mut self, grace: Duration) {
        if let Ok(request) = wire::line(&Request::Stop { grace }) {
            let _ = rustix::net::send(self.replies.get_ref().get_ref(), &request, wire::NO_SIGPIPE);
        }
    }
}

/// `None` when the warden is lost, after killing the tools that it left.
async fn next_reply(
    replies: &mut Lines<BufReader<tokio::net::UnixStream>>,
    link: &Link,
) -> Option<Reply> {
    let reply =
        replies.next_line().await.ok().flatten().and_then(|line| serde_json::from_str(&line).ok());
    match reply {
        Some(Reply::Exited(_, Some(admitted))) => link.note_empty(admitted),
        Some(_) => {}
        None => link.kill_session(),
    }
    reply
}

struct Stream {
    /// `None` once it has nothing more for the caller.
    pipe: Option<pipe::Receiver>,
    /// What the pipe held when the tool ended, less what has been delivered since.
    owed_bytes: usize,
}

impl Stream {
    fn new(reader: PipeReader) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&reader, true)?;
        Ok(Self {
            pipe: Some(pipe::Receiver::from_owned_fd_unchecked(reader.into())?),
            owed_bytes: 0,
        })
    }

    /// Never resolves after the end of the stream.
    async fn next(&mut self) -> Bytes {
        while let Some(pipe) = &self.pipe {
            // Waiting for readiness spends no budget, and an endless writer must not keep the thread.
            tokio::task::coop::consume_budget().await;
            let ready = pipe.ready(Interest::READABLE).await;
            match ready.and_then(|_| pipe.try_io(|| read(pipe, waiting_bytes(pipe).max(1)))) {
                Ok(chunk) if !chunk.is_empty() => return chunk,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => self.pipe = None,
            }
        }
        std::future::pending().await
    }

    fn owe_what_is_waiting(&mut self) {
        self.owed_bytes = self.pipe.as_ref().map_or(0, waiting_bytes);
    }

    fn next_owed(&mut self) -> Option<Bytes> {
        let pipe = self.pipe.as_ref().filter(|_| self.owed_bytes > 0);
        let chunk = pipe
            .and_then(|pipe| read(pipe, self.owed_bytes).ok())
            .filter(|chunk| !chunk.is_empty());
        match &chunk {
            Some(chunk) => self.owed_bytes = self.owed_bytes.saturating_sub(chunk.len()),
            None => self.discard_the_rest(),
        }
        chunk
    }

    /// Keeps the pipe open and empty for as long as some process holds its other end.
    fn discard_the_rest(&mut self) {
        let Some(mut pipe) = self.pipe.take() else { return };
        let has_writers = rustix::io::read(&pipe, &mut [0]) != Ok(0);
        if has_writers && let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await });
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.discard_the_rest();
    }
}

fn waiting_bytes(pipe: &pipe::Receiver) -> usize {
    rustix::io::ioctl_fionread(pipe).map_or(0, |bytes| bytes as usize)
}

/// Allocates only what is asked for: callers keep many small chunks.
fn read(pipe: &pipe::Receiver, bytes: usize) -> io::Result<Bytes> {
    let mut chunk = Vec::with_capacity(bytes.min(CHUNK_BYTES_MAX));
    rustix::io::read(pipe, spare_capacity(&mut chunk))?;
    Ok(chunk.into())
}
