//! What a runner and its wardens say to each other. Both ends are the same binary, and nothing is stored.
//!
//! Each warden has one control socket for [`Order`]s, which have a fixed size and are sent whole. Each tool has
//! a socket of its own, with one JSON value a line, so a runner that stops in mid-sentence holds up nothing else.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::Pid;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use tokio::io::Interest;

use crate::{CellSpec, Command, Exit, SpawnError};

/// Holds the resolved policy, and marks a process as a warden.
pub(crate) const POLICY_VARIABLE: &str = "BOTFERRY_WARDEN_POLICY";

/// Without the product's name, so that killing the runner by name spares those who clean up after it.
pub(crate) const PROCESS_NAME: &std::ffi::CStr = c"tool-warden";

/// Nanoseconds on the host's monotonic clock, which unlike an `Instant` mean the same in every process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(u64);

impl Moment {
    pub const NEVER: Self = Self(u64::MAX);

    pub fn now() -> Self {
        Self(0).after(clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default())
    }

    /// A freeze between the two clock readings makes the result early, never late.
    pub fn at(instant: Instant) -> Self {
        Self::now().after(instant.saturating_duration_since(Instant::now()))
    }

    pub fn after(self, wait: Duration) -> Self {
        Self(self.0.saturating_add(wait.as_nanos().try_into().unwrap_or(u64::MAX)))
    }

    pub fn remaining(self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(Self::now().0))
    }

    pub fn has_passed(self) -> bool {
        self <= Self::now()
    }
}

pub(crate) enum Order<Fd> {
    PermitUntil(Moment),
    /// The number of the tool's cell; its socket, then its three standard streams.
    Admit(u64, [Fd; 4]),
    /// Answered with one byte, once nothing of the cell lives.
    Close,
    /// To the nursery: a new warden's control socket.
    Fork(Fd),
    /// To the nursery: this warden may be reaped.
    Release(Pid),
}

/// A lost warden must not kill a runner that has SIGPIPE at its default.
pub(crate) const NO_SIGPIPE: SendFlags = SendFlags::from_bits_retain(libc::MSG_NOSIGNAL as u32);

const ORDER_BYTES: usize = 9;
const ANCILLARY_BYTES: usize = rustix::cmsg_space!(ScmRights(4));

impl Order<BorrowedFd<'_>> {
    pub fn send(&self, control: impl AsFd) -> io::Result<()> {
        let (kind, number, fds): (u8, u64, &[BorrowedFd]) = match self {
            Self::PermitUntil(moment) => (b'p', moment.0, &[]),
            Self::Admit(cell, fds) => (b'a', *cell, fds),
            Self::Close => (b'c', 0, &[]),
            Self::Fork(fd) => (b'f', 0, std::slice::from_ref(fd)),
            Self::Release(warden) => (b'r', warden.as_raw_pid() as u64, &[]),
        };
        let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() {
            ancillary.push(SendAncillaryMessage::ScmRights(fds));
        }
        let (kind, number) = ([kind], number.to_ne_bytes());
        let parts = [IoSlice::new(&kind), IoSlice::new(&number)];
        match rustix::net::sendmsg(control, &parts, &mut ancillary, NO_SIGPIPE)? {
            ORDER_BYTES => Ok(()),
            _ => Err(io::ErrorKind::WriteZero.into()),
        }
    }
}

impl Order<OwnedFd> {
    /// Fails with `WouldBlock` when no order waits, and with `UnexpectedEof` when the runner is gone.
    pub fn receive(control: impl AsFd) -> io::Result<Self> {
        let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let (mut kind, mut number) = ([0], [0; 8]);
        let mut parts = [IoSliceMut::new(&mut kind), IoSliceMut::new(&mut number)];
        let received =
            rustix::net::recvmsg(control, &mut parts, &mut ancillary, RecvFlags::DONTWAIT)?;
        let fds: Vec<OwnedFd> = match ancillary.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(fds)) => fds.collect(),
            _ => vec![],
        };
        fds.iter().try_for_each(|fd| fcntl_setfd(fd, FdFlags::CLOEXEC))?;
        let number = u64::from_ne_bytes(number);
        match (received.bytes, &kind) {
            (ORDER_BYTES, b"p") => Ok(Self::PermitUntil(Moment(number))),
            (ORDER_BYTES, b"a") => Ok(Self::Admit(number, fds.try_into().or(Err(Errno::MFILE))?)),
            (ORDER_BYTES, b"c") => Ok(Self::Close),
            (ORDER_BYTES, b"f") => Ok(Self::Fork(fds.into_iter().next().ok_or(Errno::MFILE)?)),
            (ORDER_BYTES, b"r") => {
                Ok(Self::Release(Pid::from_raw(number as i32).ok_or(Errno::SRCH)?))
            }
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}

/// The runner's end of a control socket.
pub(crate) struct Control(pub tokio::net::UnixStream);

impl Control {
    pub fn pair() -> io::Result<(Self, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        Ok((Self(tokio::net::UnixStream::from_std(ours)?), theirs))
    }

    pub fn is_open(&self) -> bool {
        rustix::net::recv(&self.0, &mut [0], RecvFlags::PEEK) == Err(Errno::AGAIN)
    }

    pub async fn send(&self, order: Order<BorrowedFd<'_>>) -> io::Result<()> {
        self.0.async_io(Interest::WRITABLE, || order.send(&self.0)).await
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Start { cell: CellSpec, command: Command },
    Stop { grace: Duration },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Started,
    Refused(SpawnError),
    /// With the number of tools that the warden has ever admitted, if nothing of them is left.
    Exited(Exit, Option<u64>),
}

pub(crate) fn line(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}
