//! The runner's end of one warden.
//!
//! The warden is reaped only when its link is dropped, so until then its process id names nothing else.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;
use std::{env, io};

use rustix::io::Errno;
use rustix::net::{RecvFlags, Shutdown};
use rustix::process::{Pid, Signal};
use tokio::io::Interest;

use crate::descendants;
use crate::wire::{Moment, Order, POLICY_VARIABLE, PROCESS_NAME};

/// Freeing the memory of a large tool takes seconds. Past this, it is stuck in the kernel.
const CLOSE_WAIT_MAX: Duration = Duration::from_secs(30);

pub(crate) struct Link {
    control: tokio::net::UnixStream,
    warden: tokio::process::Child,
}

impl Link {
    pub fn start(policy_json: &str) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let control = tokio::net::UnixStream::from_std(ours)?;
        // The link in /proc still names this very program after an upgrade has replaced its file.
        let program =
            if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { env::current_exe()? };
        let warden = tokio::process::Command::new(program)
            .arg0(std::ffi::OsStr::from_bytes(PROCESS_NAME.to_bytes()))
            .env_clear()
            .envs(env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
            .env(POLICY_VARIABLE, policy_json)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()?;
        Ok(Self { control, warden })
    }

    pub fn is_alive(&self) -> bool {
        rustix::net::recv(&self.control, &mut [0], RecvFlags::PEEK) == Err(Errno::AGAIN)
    }

    pub fn permit_until(&self, deadline: Moment) {
        // A warden that misses a renewal keeps its earlier deadline, which is the safe side.
        let _ = Order::PermitUntil(deadline).send(&self.control);
    }

    pub async fn send(&self, order: Order<BorrowedFd<'_>>) -> io::Result<()> {
        self.control.async_io(Interest::WRITABLE, || order.send(&self.control)).await
    }

    /// Returns once nothing of the warden's cell lives.
    pub async fn close_cell(&self) -> io::Result<()> {
        let exchange = async {
            self.send(Order::Close).await?;
            let answer = || Ok(rustix::io::read(&self.control, &mut [0])?);
            match self.control.async_io(Interest::READABLE, answer).await? {
                0 => Err(io::ErrorKind::UnexpectedEof.into()),
                _ => Ok(()),
            }
        };
        tokio::time::timeout(CLOSE_WAIT_MAX, exchange).await?
    }

    /// Has the warden kill its cell and exit, as if the runner had died.
    pub fn dismiss(&self) {
        if self.is_alive() {
            let _ = rustix::net::shutdown(&self.control, Shutdown::Write);
        } else {
            self.kill_session();
        }
    }

    /// Does the work of a warden that is dead or stuck, as far as its tools can still be found.
    pub fn kill_session(&self) {
        if let Some(warden) = self.warden.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = rustix::process::kill_process(warden, Signal::KILL);
            descendants::kill_session(warden);
        }
    }
}
