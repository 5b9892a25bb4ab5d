//! Between a run and its columns.

use std::{error::Error, str::FromStr};

use botferry_types::RunKey;
use rusqlite::{
    Connection, Row, params,
    types::{FromSql, FromSqlError, FromSqlResult, ValueRef},
};

use super::file::STORE;
use crate::{
    Dispatch, InLine, Outbox, RunRow, Seats, StoreError, limits::signed, runs::rules::row_bytes,
};

/// The columns in the order that [`statement`] binds them and [`run`] reads them.
macro_rules! columns {
    () => {
        "tenant, run_id, revision, status, bot, idempotency_key, queue, dispatch, owner, \
         has_request, owes, summary, body, tags, audit, key_seat, running_seat, queued_seat, \
         line, line_queue, confirmed"
    };
}

macro_rules! values {
    () => {
        "(?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, \
         ?16, ?17, ?18, ?19, ?20, iif(?7 IS NULL, NULL, 0))"
    };
}

macro_rules! insert {
    () => {
        concat!("INSERT INTO runs (", columns!(), ") VALUES ", values!())
    };
}

macro_rules! set {
    () => {
        concat!("SET (", columns!(), ") = ", values!())
    };
}

pub(super) const INSERT: &str = concat!(insert!(), " ON CONFLICT DO NOTHING");
pub(super) const REPLACE: &str = concat!(
    "UPDATE OR IGNORE runs ",
    set!(),
    " WHERE tenant = ?1 AND run_id = ?2 AND revision = ?3 - 1"
);
pub(super) const PROJECT: &str =
    concat!(insert!(), " ON CONFLICT (tenant, run_id) DO UPDATE ", set!(), " WHERE revision < ?3");
pub(super) const GET: &str =
    concat!("SELECT ", columns!(), " FROM runs WHERE tenant = ? AND run_id = ?");
pub(super) const AFTER: &str = concat!(
    "SELECT ",
    columns!(),
    " FROM runs WHERE tenant = ? AND run_id > ? ORDER BY run_id LIMIT ?"
);
pub(super) const GET_BY_IDEMPOTENCY_KEY: &str =
    concat!("SELECT ", columns!(), " FROM runs WHERE tenant = ? AND idempotency_key = ?");

/// Checks a row now, and returns the work that writes it and counts the rows changed.
pub(super) fn statement(
    sql: &'static str,
    row: RunRow,
) -> Result<impl Fn(&Connection) -> rusqlite::Result<usize>, StoreError> {
    row_bytes(STORE, &row)?;
    let revision = signed(STORE, row.revision)?;
    let dispatch = row.outbox.as_ref().map(|outbox| signed(STORE, outbox.dispatch)).transpose()?;
    let tags = tag_list(&row.tags);
    Ok(move |connection: &Connection| {
        connection.prepare_cached(sql)?.execute(params![
            row.key.tenant.as_str(),
            row.key.run_id.as_str(),
            revision,
            row.status,
            row.bot,
            row.idempotency_key,
            row.outbox.as_ref().map(|outbox| outbox.queue.as_str()),
            dispatch,
            row.owner.as_ref().map(|owner| owner.as_str()),
            row.has_request,
            row.owes,
            row.summary,
            row.body,
            tags,
            row.audit,
            row.seats.key,
            row.seats.running,
            row.seats.queued,
            row.line.as_ref().map(|line| line.position.as_str()),
            row.line.as_ref().map(|line| line.queue.as_str()),
        ])
    })
}

pub(super) fn run(row: &Row) -> rusqlite::Result<RunRow> {
    let outbox = match row.get(6)? {
        Some(queue) => Some(Outbox { queue, dispatch: counter(row, 7)? }),
        None => None,
    };
    let line = match row.get(18)? {
        Some(position) => Some(InLine { position, queue: row.get(19)? }),
        None => None,
    };
    Ok(RunRow {
        key: key(row)?,
        revision: counter(row, 2)?,
        status: row.get(3)?,
        bot: row.get(4)?,
        idempotency_key: row.get(5)?,
        outbox,
        owner: row.get::<_, Option<_>>(8)?.map(|Parsed(owner)| owner),
        has_request: row.get(9)?,
        owes: row.get(10)?,
        summary: row.get(11)?,
        body: row.get(12)?,
        tags: row.get(13).map(|Tags(tags)| tags)?,
        audit: row.get(14)?,
        seats: Seats { key: row.get(15)?, running: row.get(16)?, queued: row.get(17)? },
        line,
    })
}

/// From a row that starts with the tenant and the run id.
pub(super) fn key(row: &Row) -> rusqlite::Result<RunKey> {
    Ok(RunKey { tenant: name(row, 0)?, run_id: name(row, 1)? })
}

pub(super) fn dispatch(row: &Row) -> rusqlite::Result<Dispatch> {
    Ok(Dispatch { key: key(row)?, dispatch: counter(row, 2)? })
}

/// From a row that holds a name and a number.
pub(super) fn count<T>(row: &Row) -> rusqlite::Result<(T, u64)>
where
    T: FromStr<Err: Error + Send + Sync + 'static>,
{
    Ok((name(row, 0)?, counter(row, 1)?))
}

pub(super) fn counter(row: &Row, column: usize) -> rusqlite::Result<u64> {
    let stored = row.get(column)?;
    u64::try_from(stored).map_err(|_| rusqlite::Error::IntegralValueOutOfRange(column, stored))
}

pub(super) fn name<T>(row: &Row, column: usize) -> rusqlite::Result<T>
where
    T: FromStr<Err: Error + Send + Sync + 'static>,
{
    row.get(column).map(|Parsed(name)| name)
}

pub(super) fn tag_list(tags: &[String]) -> String {
    serde_json::to_string(tags).expect("texts are plain data")
}

struct Tags(Vec<String>);

impl FromSql for Tags {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

struct Parsed<T>(T);

impl<T: FromStr<Err: Error + Send + Sync + 'static>> FromSql for Parsed<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str()?.parse().map(Self).map_err(FromSqlError::other)
    }
}
