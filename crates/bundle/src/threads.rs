//! Shares the work on one large layer among a few threads.

use std::{num::NonZero, panic, sync::LazyLock, thread};

/// One launch should not take over a large host.
pub(crate) const THREADS_MAX: usize = 4;
/// Content of this size takes about a millisecond, which is worth sharing.
pub(crate) const SHARED_BYTES_MIN: usize = 512 << 10;

/// Asking costs several reads in `/proc` and `/sys`.
pub(crate) static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get).min(THREADS_MAX));

/// Passes the thread's panic on.
pub(crate) fn join<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
}

/// Works on each share in a thread of its own, the first in the caller's. Keeps their order.
pub(crate) fn in_parallel<S: Send, T: Send>(
    mut shares: impl Iterator<Item = S>,
    work: impl Fn(S) -> T + Sync,
) -> Vec<T> {
    let own = shares.next();
    thread::scope(|scope| {
        let others: Vec<_> = shares.map(|share| scope.spawn(|| work(share))).collect();
        own.map(&work).into_iter().chain(others.into_iter().map(join)).collect()
    })
}
