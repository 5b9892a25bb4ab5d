//! Walks and removals in SQLite. Each is a range of a primary key.

use async_trait::async_trait;
use botferry_types::{Digest, RunId, RunKey, Tenant};
use rusqlite::Row;

use super::{
    SqliteRuns,
    file::STORE,
    records,
    rows::{self, counter, name},
};
use crate::{
    BlobRecord, BlobState, RecordKey, RecordRow, RunRow, Segment, StoreError, SweepStore, Written,
    limits::signed,
    runs::rules::{age, row_limit},
};

const BLOBS: &str = concat!("SELECT digest, state, used_at, ", now!(), " - used_at FROM blobs");

fn blob_record(row: &Row) -> rusqlite::Result<BlobRecord> {
    let stored: Option<String> = row.get(1)?;
    let mut states = [BlobState::Stored, BlobState::Marked].into_iter();
    let state = states.find(|state| state.name() == stored.as_deref());
    Ok(BlobRecord {
        digest: name(row, 0)?,
        state: state.unwrap_or(BlobState::Doubtful),
        stamp: row.get(2)?,
        age: age(row.get(3)?),
    })
}

/// The empty text comes before every name.
fn start(after: Option<&impl ToString>) -> String {
    after.map(ToString::to_string).unwrap_or_default()
}

#[async_trait]
impl SweepStore for SqliteRuns {
    async fn tenants(&self) -> Result<Vec<Tenant>, StoreError> {
        let sql = "SELECT tenant FROM runs UNION SELECT tenant FROM segments
                   UNION SELECT tenant FROM records UNION SELECT tenant FROM blobs ORDER BY 1";
        self.select(sql, (), |row| name(row, 0)).await
    }

    async fn runs_after(
        &self,
        tenant: &Tenant,
        after: Option<&RunId>,
        limit: usize,
    ) -> Result<Vec<RunRow>, StoreError> {
        let params = (tenant.to_string(), start(after), row_limit(limit));
        self.select(rows::AFTER, params, rows::run).await
    }

    async fn segments_after(
        &self,
        tenant: &Tenant,
        after: Option<&(RunId, Segment)>,
        limit: usize,
    ) -> Result<Vec<(RunId, Segment)>, StoreError> {
        let sql = "SELECT run_id, first, last, body FROM segments
                   WHERE tenant = ? AND (run_id, last, first) > (?, ?, ?)
                   ORDER BY run_id, last, first LIMIT ?";
        let (last, first) = after.map_or((0, 0), |(_, segment)| (segment.last, segment.first));
        let (last, first) = (signed(STORE, last)?, signed(STORE, first)?);
        let run_id = start(after.map(|(run_id, _)| run_id));
        let segment = |row: &Row| {
            let (first, last) = (counter(row, 1)?, counter(row, 2)?);
            Ok((name(row, 0)?, Segment { first, last, body: row.get(3)? }))
        };
        self.select(sql, (tenant.to_string(), run_id, last, first, row_limit(limit)), segment).await
    }

    async fn records_after(
        &self,
        tenant: &Tenant,
        after: Option<&RecordKey>,
        limit: usize,
    ) -> Result<Vec<RecordRow>, StoreError> {
        let sql = format!(
            "{} WHERE tenant = ? AND (kind, name) > (?, ?) ORDER BY kind, name LIMIT ?",
            records::SELECT
        );
        let (kind, name) = (start(after.map(|key| &key.kind)), start(after.map(|key| &key.name)));
        self.select(sql, (tenant.to_string(), kind, name, row_limit(limit)), records::record).await
    }

    async fn blob_records_after(
        &self,
        tenant: &Tenant,
        after: Option<&Digest>,
        limit: usize,
    ) -> Result<Vec<BlobRecord>, StoreError> {
        let sql = format!("{BLOBS} WHERE tenant = ? AND digest > ? ORDER BY digest LIMIT ?");
        self.select(sql, (tenant.to_string(), start(after), row_limit(limit)), blob_record).await
    }

    async fn blob_records(
        &self,
        tenant: &Tenant,
        digests: &[Digest],
    ) -> Result<Vec<BlobRecord>, StoreError> {
        let sql =
            format!("{BLOBS} WHERE tenant = ? AND digest IN (SELECT value FROM json_each(?))");
        let digests = serde_json::to_string(digests).expect("digests are plain data");
        self.select(sql, (tenant.to_string(), digests), blob_record).await
    }

    async fn adopt_blob(&self, tenant: &Tenant, digest: &Digest) -> Result<(), StoreError> {
        let sql =
            concat!("INSERT INTO blobs VALUES (?, ?, ", now!(), ", ?) ON CONFLICT DO NOTHING");
        let params = (tenant.to_string(), digest.to_string(), BlobState::Doubtful.name());
        self.execute(sql, vec![params]).await.map(drop)
    }

    async fn restamp_blob(
        &self,
        tenant: &Tenant,
        seen: &BlobRecord,
        state: BlobState,
    ) -> Result<Written, StoreError> {
        let sql = concat!(
            "UPDATE blobs SET state = ?, used_at = ",
            now!(),
            " WHERE tenant = ? AND digest = ? AND state IS ? AND used_at = ?"
        );
        let (tenant, digest) = (tenant.to_string(), seen.digest.to_string());
        let params = (state.name(), tenant, digest, seen.state.name(), seen.stamp);
        Ok(Written::applied_if(self.execute(sql, vec![params]).await? == 1))
    }

    async fn remove_marked_blob(&self, tenant: &Tenant, digest: &Digest) -> Result<(), StoreError> {
        let sql = "DELETE FROM blobs WHERE tenant = ? AND digest = ? AND state = ?";
        let params = (tenant.to_string(), digest.to_string(), BlobState::Marked.name());
        self.execute(sql, vec![params]).await.map(drop)
    }

    async fn remove_run(&self, key: &RunKey, revision: u64) -> Result<Written, StoreError> {
        let sql = "DELETE FROM runs WHERE tenant = ? AND run_id = ? AND revision = ? AND NOT owes";
        let params = (key.tenant.to_string(), key.run_id.to_string(), signed(STORE, revision)?);
        Ok(Written::applied_if(self.execute(sql, vec![params]).await? == 1))
    }

    async fn remove_remains(&self, root: &RunKey) -> Result<(), StoreError> {
        let params = (root.tenant.to_string(), root.run_id.to_string());
        // A backtick follows the `_` that a child's id has after its root's.
        let children =
            "DELETE FROM runs WHERE tenant = ?1 AND run_id > ?2 || '_' AND run_id < ?2 || '`'";
        self.execute(children, vec![params.clone()]).await?;
        let segments = "DELETE FROM segments WHERE tenant = ? AND run_id = ?";
        self.execute(segments, vec![params]).await.map(drop)
    }
}
