//! The process from which wardens are forked, and the runner's end of it.
//!
//! Loading the binary anew would cost each warden milliseconds and two megabytes. Forks share both.
//! The nursery reaps a warden only when told to, so until then its process id names nothing else.

use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::process::Stdio;
use std::sync::Arc;
use std::{env, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitOptions, waitpid};
use rustix::stdio::{dup2_stdin, stdin as control};
use tokio::io::AsyncReadExt;
use tokio::runtime::Handle;

use crate::wire::{Control, NO_SIGPIPE, Order, POLICY_VARIABLE, PROCESS_NAME};
use crate::{Policy, serve, sys};

/// A warden is released just before it exits, and no further order may come.
const REAPING_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// The nursery exits once this is dropped. Its wardens live on.
pub(crate) struct Nursery(Control);

impl Nursery {
    pub fn start(policy_json: &str) -> io::Result<Self> {
        let (ours, theirs) = Control::pair()?;
        // The link in /proc still names this very program after an upgrade has replaced its file.
        let program =
            if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { env::current_exe()? };
        tokio::process::Command::new(program)
            .arg0(std::ffi::OsStr::from_bytes(PROCESS_NAME.to_bytes()))
            .env_clear()
            .envs(env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
            .env(POLICY_VARIABLE, policy_json)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()?;
        Ok(Self(ours))
    }

    pub fn is_alive(&self) -> bool {
        self.0.is_open()
    }

    /// A new warden's control socket and process id.
    pub async fn fork(&self) -> io::Result<(Control, Pid)> {
        let (mut ours, theirs) = Control::pair()?;
        self.0.send(Order::Fork(theirs.as_fd())).await?;
        drop(theirs);
        let id = ours.0.read_i32().await?;
        let refusal = || io::Error::from_raw_os_error(-id);
        Ok((ours, Pid::from_raw(id.max(0)).ok_or_else(refusal)?))
    }

    pub fn release(self: Arc<Self>, warden: Pid) {
        // A burst can fill the socket, and a warden that is never released stays a zombie.
        if Order::Release(warden).send(&self.0.0).is_err()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(async move { self.0.send(Order::Release(warden)).await });
        }
    }
}

/// Becomes a nursery, and never returns, if this process was started as one. Call it first in `main`.
pub fn serve_if_warden() {
    let Ok(policy_json) = env::var(POLICY_VARIABLE) else { return };
    let Err(error) = fork_wardens(&policy_json);
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    let dismissed = [UnexpectedEof, ConnectionReset, BrokenPipe].contains(&error.kind());
    if !dismissed {
        eprintln!("the warden of a runner's tools failed: {error}");
    }
    std::process::exit(i32::from(!dismissed));
}

/// Returns in the nursery and in each warden, with what ended it.
fn fork_wardens(policy_json: &str) -> io::Result<Infallible> {
    let policy: Policy = serde_json::from_str(policy_json)?;
    rustix::process::setsid()?;
    env::set_current_dir("/")?;
    sys::close_inherited_descriptors()?;
    #[cfg(target_os = "linux")]
    rustix::thread::set_name(PROCESS_NAME)?;
    let mut released = Vec::<Pid>::new();
    loop {
        released.retain(|&warden| matches!(waitpid(Some(warden), WaitOptions::NOHANG), Ok(None)));
        let patience = (!released.is_empty()).then_some(&REAPING_INTERVAL);
        let mut orders = [PollFd::from_borrowed_fd(control(), PollFlags::IN)];
        if retry_on_intr(|| poll(&mut orders, patience))? == 0 {
            continue;
        }
        match Order::receive(control())? {
            Order::Fork(socket) => match sys::fork() {
                Ok(None) => {
                    dup2_stdin(socket)?;
                    return serve::watch_cells(policy);
                }
                Ok(Some(warden)) => answer(socket, warden.as_raw_pid()),
                Err(errno) => answer(socket, -errno.raw_os_error()),
            },
            Order::Release(warden) => released.push(warden),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

/// The warden's id, or the negated reason why there is none. The warden is silent until it has an order.
fn answer(socket: OwnedFd, id: i32) {
    let _ = rustix::net::send(socket, &id.to_be_bytes(), NO_SIGPIPE);
}
