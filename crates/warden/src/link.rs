//! The runner's end of one warden.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::net::Shutdown;
use rustix::process::{Pid, Signal};
use tokio::io::Interest;

use crate::descendants;
use crate::nursery::Nursery;
use crate::wire::{Control, Moment, Order};

/// Freeing the memory of a large tool takes seconds. Past this, it is stuck in the kernel.
const CLOSE_WAIT_MAX: Duration = Duration::from_secs(30);

pub(crate) struct Link {
    control: Control,
    warden: Pid,
    nursery: Arc<Nursery>,
    /// As the warden knows it.
    deadline: Mutex<Option<Moment>>,
    /// How many cells it has been through.
    cells: AtomicU64,
    /// How many tools it has been sent, and how many it had when it last said that none was left.
    admitted: AtomicU64,
    empty_after: AtomicU64,
}

impl Link {
    pub async fn start(nursery: Arc<Nursery>) -> io::Result<Self> {
        // A task runs to its end, so that every warden has a link to release it.
        tokio::spawn(async move {
            let (control, warden) = nursery.fork().await?;
            let (deadline, cells, admitted, empty_after) = Default::default();
            Ok(Self { control, warden, nursery, deadline, cells, admitted, empty_after })
        })
        .await?
    }

    pub fn is_alive(&self) -> bool {
        self.control.is_open()
    }

    pub fn permit_until(&self, deadline: Moment) {
        let mut known = self.deadline.lock().unwrap_or_else(PoisonError::into_inner);
        // A warden that misses a renewal keeps its earlier deadline, which is the safe side.
        if *known != Some(deadline) && Order::PermitUntil(deadline).send(&self.control.0).is_ok() {
            *known = Some(deadline);
        }
    }

    pub async fn admit(&self, descriptors: [BorrowedFd<'_>; 4]) -> io::Result<()> {
        // Counted first: too high a count only costs each later cell a `Close`.
        self.admitted.fetch_add(1, SeqCst);
        self.control.send(Order::Admit(self.cells.load(SeqCst), descriptors)).await
    }

    pub fn note_empty(&self, admitted: u64) {
        self.empty_after.fetch_max(admitted, SeqCst);
    }

    /// Returns once nothing of the warden's cell lives.
    pub async fn close_cell(&self) -> io::Result<()> {
        self.cells.fetch_add(1, SeqCst);
        if self.empty_after.load(SeqCst) == self.admitted.load(SeqCst) {
            return Ok(());
        }
        let exchange = async {
            self.control.send(Order::Close).await?;
            let answer = || Ok(rustix::io::read(&self.control.0, &mut [0])?);
            match self.control.0.async_io(Interest::READABLE, answer).await? {
                0 => Err(io::ErrorKind::UnexpectedEof.into()),
                _ => Ok(()),
            }
        };
        tokio::time::timeout(CLOSE_WAIT_MAX, exchange).await?
    }

    /// Has the warden kill its cell and exit, as if the runner had died.
    pub fn dismiss(&self) {
        if self.is_alive() {
            let _ = rustix::net::shutdown(&self.control.0, Shutdown::Write);
        } else {
            self.kill_session();
        }
    }

    /// Does the work of a warden that is dead or stuck, as far as its tools can still be found.
    pub fn kill_session(&self) {
        let _ = rustix::process::kill_process(self.warden, Signal::KILL);
        descendants::kill_session(self.warden);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.nursery.clone().release(self.warden);
    }
}
