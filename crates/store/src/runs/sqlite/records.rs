//! Control records in SQLite.

use async_trait::async_trait;
use botferry_types::{Tenant, Timestamp};
use rusqlite::{Connection, Row, params};

use super::{
    SqliteRuns,
    file::STORE,
    rows::{counter, name},
};
use crate::{
    RecordKey, RecordRange, RecordRow, RecordStore, RecordWrite, StoreError, Written,
    limits::signed, runs::rules::row_limit,
};

pub(super) const SELECT: &str = "SELECT tenant, kind, name, revision, due, body FROM records";

pub(super) fn record(row: &Row) -> rusqlite::Result<RecordRow> {
    Ok(RecordRow {
        key: RecordKey { tenant: name(row, 0)?, kind: row.get(1)?, name: row.get(2)? },
        revision: counter(row, 3)?,
        due: row.get::<_, Option<i64>>(4)?.map(Timestamp::from_millis),
        body: row.get(5)?,
    })
}

/// Returns whether the write's condition held.
fn apply(connection: &Connection, write: &RecordWrite, revision: i64) -> rusqlite::Result<bool> {
    let changed = match write {
        RecordWrite::Create(row) | RecordWrite::Replace(row) => {
            let RecordRow { key, due, body, .. } = row;
            let sql = if matches!(write, RecordWrite::Create(_)) {
                "INSERT INTO records (tenant, kind, name, revision, due, body)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO NOTHING"
            } else {
                "UPDATE records SET (revision, due, body) = (?4, ?5, ?6)
                 WHERE (tenant, kind, name, revision) = (?1, ?2, ?3, ?4 - 1)"
            };
            let due = due.map(Timestamp::as_millis);
            let values = params![key.tenant.as_str(), key.kind, key.name, revision, due, body];
            connection.prepare_cached(sql)?.execute(values)?
        }
        RecordWrite::Remove(key, _) => {
            let sql = "DELETE FROM records WHERE (tenant, kind, name, revision) = (?, ?, ?, ?)";
            let values = params![key.tenant.as_str(), key.kind, key.name, revision];
            connection.prepare_cached(sql)?.execute(values)?
        }
    };
    Ok(changed == 1)
}

#[async_trait]
impl RecordStore for SqliteRuns {
    async fn commit(&self, writes: Vec<RecordWrite>) -> Result<Written, StoreError> {
        let checked = |write: RecordWrite| {
            write.check(STORE)?;
            let revision = match &write {
                RecordWrite::Create(row) | RecordWrite::Replace(row) => row.revision,
                RecordWrite::Remove(_, revision) => *revision,
            };
            Ok((signed(STORE, revision)?, write))
        };
        let writes: Vec<_> = writes.into_iter().map(checked).collect::<Result<_, StoreError>>()?;
        let work = move |connection: &Connection| {
            connection.execute_batch("SAVEPOINT records")?;
            let mut outcomes = writes.iter().map(|(at, write)| apply(connection, write, *at));
            let held = outcomes.find(|held| !matches!(held, Ok(true))).unwrap_or(Ok(true));
            connection.execute_batch(match held {
                Ok(true) => "RELEASE records",
                _ => "ROLLBACK TO records; RELEASE records",
            })?;
            held
        };
        Ok(Written::applied_if(self.writer.write(work).await?))
    }

    async fn record(&self, key: &RecordKey) -> Result<Option<RecordRow>, StoreError> {
        let sql = format!("{SELECT} WHERE (tenant, kind, name) = (?, ?, ?)");
        let params = (key.tenant.to_string(), key.kind.clone(), key.name.clone());
        Ok(self.select(sql, params, record).await?.pop())
    }

    async fn records(
        &self,
        tenant: &Tenant,
        kind: &str,
        range: &RecordRange,
    ) -> Result<Vec<RecordRow>, StoreError> {
        let order = if range.descending { "DESC" } else { "ASC" };
        let sql = format!(
            "{SELECT} WHERE tenant = ? AND kind = ? AND name >= ? AND name < ?
             ORDER BY name {order} LIMIT ?"
        );
        let (from, below) = range.bounds();
        let params = (tenant.to_string(), kind.to_owned(), from, below, row_limit(range.limit));
        self.select(sql, params, record).await
    }

    async fn count_records(
        &self,
        tenant: &Tenant,
        kind: &str,
        prefix: &str,
    ) -> Result<u64, StoreError> {
        let sql =
            "SELECT count(*) FROM records WHERE tenant = ? AND kind = ? AND name >= ? AND name < ?";
        let (from, below) = RecordRange::starting_with(prefix).bounds();
        let params = (tenant.to_string(), kind.to_owned(), from, below);
        Ok(self.select(sql, params, |row| row.get::<_, i64>(0)).await?[0].unsigned_abs())
    }

    async fn due_records(
        &self,
        kind: &str,
        now: Timestamp,
        limit: usize,
    ) -> Result<Vec<RecordRow>, StoreError> {
        let sql =
            format!("{SELECT} INDEXED BY by_due WHERE kind = ? AND due <= ? ORDER BY due LIMIT ?");
        self.select(sql, (kind.to_owned(), now.as_millis(), row_limit(limit)), record).await
    }
}
