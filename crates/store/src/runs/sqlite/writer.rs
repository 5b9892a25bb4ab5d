//! The one thread that writes. Writes that arrive during a commit share the next one.
//!
//! A caller hears its result only after the commit, so nobody acts on a write that is not durable.

use std::{io, thread};

use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::{mpsc, oneshot};

use super::file::{STORE, store_error};
use crate::StoreError;

/// Bounds how long one commit keeps other processes from the lock.
const COMMIT_WRITES_MAX: usize = 256;

pub(super) struct Writer {
    // Fields drop in order: closing the queue ends the thread, which is then awaited.
    queue: mpsc::Sender<Box<dyn Job>>,
    _thread: JoinOnDrop,
}

/// A connection that closes folds the log into the file, which keeps the next opening quick.
struct JoinOnDrop(Option<thread::JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        // A panic of the thread has been printed already.
        let _ = self.0.take().map(thread::JoinHandle::join);
    }
}

trait Job: Send {
    fn run(&mut self, connection: &Connection);
    fn answer(self: Box<Self>, committed: &rusqlite::Result<()>);
}

struct Call<Work, T> {
    work: Work,
    result: Option<rusqlite::Result<T>>,
    caller: oneshot::Sender<Result<T, StoreError>>,
}

impl<T: Send, Work: Fn(&Connection) -> rusqlite::Result<T> + Send> Job for Call<Work, T> {
    fn run(&mut self, connection: &Connection) {
        self.result = Some((self.work)(connection));
    }

    fn answer(self: Box<Self>, committed: &rusqlite::Result<()>) {
        let reply = match (self.result, committed) {
            (Some(Err(error)), _) => Err(store_error(error)),
            (_, Err(error)) => Err(store_error(error)),
            (Some(Ok(value)), Ok(())) => Ok(value),
            (None, Ok(())) => Err(stopped()),
        };
        // The caller may have stopped waiting.
        let _ = self.caller.send(reply);
    }
}

impl Writer {
    pub(super) fn start(mut connection: Connection) -> io::Result<Self> {
        let (queue, mut waiting) = mpsc::channel::<Box<dyn Job>>(COMMIT_WRITES_MAX);
        let thread = thread::Builder::new().name("sqlite-writer".into()).spawn(move || {
            let mut jobs = Vec::new();
            while waiting.blocking_recv_many(&mut jobs, COMMIT_WRITES_MAX) > 0 {
                let committed = commit(&mut connection, &mut jobs);
                jobs.drain(..).for_each(|job| job.answer(&committed));
            }
        })?;
        Ok(Self { queue, _thread: JoinOnDrop(Some(thread)) })
    }

    /// Each statement of `work` applies whole or not at all. Its error fails no other caller.
    pub(super) async fn write<T: Send + 'static>(
        &self,
        work: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (caller, reply) = oneshot::channel();
        let call = Box::new(Call { work, result: None, caller });
        self.queue.send(call).await.map_err(|_| stopped())?;
        reply.await.map_err(|_| stopped())?
    }
}

fn commit(connection: &mut Connection, jobs: &mut [Box<dyn Job>]) -> rusqlite::Result<()> {
    // Taking the lock first lets SQLite wait for it. Upgrading a read would fail at once.
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for job in jobs {
        job.run(&transaction);
        // A full or failing disk rolls back the whole transaction, not just the statement.
        if transaction.is_autocommit() {
            let code = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_IOERR);
            let reason = "another write's failure rolled this one back".to_owned();
            return Err(rusqlite::Error::SqliteFailure(code, Some(reason)));
        }
    }
    transaction.commit()
}

fn stopped() -> StoreError {
    StoreError::unavailable(STORE, "the writing thread has stopped")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rollback_fails_every_write_of_its_commit_and_keeps_none() {
        let mut connection = Connection::open_in_memory().unwrap();
        connection.execute_batch("CREATE TABLE t (n UNIQUE)").unwrap();
        let call = |sql: &'static str| {
            let (caller, reply) = oneshot::channel();
            let work = move |connection: &Connection| connection.execute(sql, []);
            (Box::new(Call { work, result: None, caller }) as Box<dyn Job>, reply)
        };
        let statements = [
            "INSERT INTO t VALUES (1)",
            "INSERT OR ROLLBACK INTO t VALUES (1)",
            "INSERT INTO t VALUES (2)",
        ];
        let (mut jobs, replies): (Vec<_>, Vec<_>) = statements.into_iter().map(call).unzip();
        let committed = commit(&mut connection, &mut jobs);
        jobs.into_iter().for_each(|job| job.answer(&committed));
        assert!(replies.into_iter().all(|reply| reply.blocking_recv().unwrap().is_err()));
        assert_eq!(connection.query_row("SELECT count(*) FROM t", [], |row| row.get(0)), Ok(0));
    }
}
