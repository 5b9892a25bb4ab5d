//! Opens the database file, which other processes may be using or creating at the same moment.

use std::{
    io,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use backon::{BlockingRetryable, ConstantBuilder};
use rusqlite::{Connection, Error, ErrorCode, OpenFlags, TransactionBehavior};
use tempfile::NamedTempFile;

use crate::{
    StoreError,
    files::{create_private_directory, sync_directory},
    runs::rules::check_format,
};

pub(super) const STORE: &str = "SQLite";

/// Each takes the file from the format before it to its own.
const MIGRATIONS: [&str; 4] = [
    include_str!("format-1.sql"),
    include_str!("format-2.sql"),
    include_str!("format-3.sql"),
    include_str!("format-4.sql"),
];
const FORMAT: i32 = MIGRATIONS.len() as i32;

/// SQLite's own waits grow to 100 ms, in which a busy neighbour takes the lock again and again.
const BUSY_PAUSE: Duration = Duration::from_millis(1);
/// About 10 s. A lock is held for one commit, so a longer wait means that its holder is frozen.
const BUSY_PAUSES_MAX: u16 = 10_000;
/// Above the number of statements in this driver, so that each is compiled once.
const CACHED_STATEMENTS_MAX: usize = 96;

/// Creates an empty file if there is none. SQLite gives its side files the same private mode.
pub(super) fn create_if_missing(path: &Path) -> io::Result<()> {
    let Some(directory) = path.parent().filter(|_| !path.exists()) else { return Ok(()) };
    create_private_directory(directory)?;
    // Closed before it has its name: closing a file drops all of this process's locks on it.
    let empty = NamedTempFile::new_in(directory)?.into_temp_path();
    match empty.persist_noclobber(path).map_err(io::Error::from) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => sync_directory(directory),
    }
}

pub(super) fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut connection = Connection::open_with_flags(path, flags)?;
    connection.busy_handler(Some(|pauses| {
        thread::sleep(BUSY_PAUSE);
        pauses < BUSY_PAUSES_MAX.into()
    }))?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS_MAX);
    connection.pragma_update(None, "synchronous", "FULL")?;
    Ok(connection)
}

/// Brings an empty file or an older store to this format, and writes nothing to any other.
pub(super) fn prepare(connection: &mut Connection) -> Result<(), StoreError> {
    let format = match stored_format(connection).map_err(store_error)? {
        None | Some(1..FORMAT) => migrate(connection).map_err(store_error)?,
        Some(format) => format,
    };
    if format == 0 {
        return Err(StoreError::unusable(STORE, "the file is another program's database"));
    }
    check_format(STORE, format, FORMAT)
}

/// None for a database without tables.
fn stored_format(connection: &Connection) -> rusqlite::Result<Option<i32>> {
    let sql = "SELECT iif(EXISTS (SELECT 1 FROM sqlite_schema), user_version, NULL)
               FROM pragma_user_version";
    connection.query_row(sql, [], |row| row.get(0))
}

fn migrate(connection: &mut Connection) -> rusqlite::Result<i32> {
    // The switch upgrades a read lock, and SQLite does not wait for that: it could deadlock.
    let pauses = ConstantBuilder::new().with_delay(BUSY_PAUSE).with_jitter().without_max_times();
    let deadline = Instant::now() + BUSY_PAUSE * BUSY_PAUSES_MAX.into();
    let is_busy = |error: &Error| error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy);
    (|| connection.pragma_update(None, "journal_mode", "WAL"))
        .retry(pauses)
        .sleep(thread::sleep)
        .when(|error| is_busy(error) && Instant::now() < deadline)
        .call()?;

    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let done = match stored_format(&transaction)? {
        None => 0,
        Some(format @ 1..FORMAT) => format as usize,
        Some(format) => return Ok(format),
    };
    MIGRATIONS[done..].iter().try_for_each(|step| transaction.execute_batch(step))?;
    transaction.pragma_update(None, "user_version", FORMAT)?;
    transaction.commit()?;
    Ok(FORMAT)
}

pub(super) fn store_error(error: impl std::borrow::Borrow<Error>) -> StoreError {
    let error = error.borrow();
    match error.sqlite_error_code() {
        Some(
            ErrorCode::DatabaseBusy
            | ErrorCode::DatabaseLocked
            | ErrorCode::FileLockingProtocolFailed
            | ErrorCode::DiskFull
            | ErrorCode::OutOfMemory
            | ErrorCode::SystemIoFailure,
        ) => StoreError::unavailable(STORE, error.to_string()),
        _ => StoreError::unusable(STORE, error),
    }
}
