//! Surveys in SQLite.

use async_trait::async_trait;
use botferry_types::RunKey;
use rusqlite::Row;
use serde_json::json;

use super::{SqliteRuns, rows};
use crate::{Glance, Pending, StoreError, SurveyStore};

#[async_trait]
impl SurveyStore for SqliteRuns {
    async fn pending(&self, kinds: &[&str]) -> Result<Pending, StoreError> {
        let sql = concat!(
            "SELECT EXISTS (SELECT 1 FROM runs INDEXED BY unconfirmed WHERE confirmed = 0),
                    EXISTS (SELECT 1 FROM runs INDEXED BY confirmed WHERE confirmed = 1),
                    EXISTS (SELECT 1 FROM runs INDEXED BY by_owner WHERE owner IS NOT NULL),
                    EXISTS (SELECT 1 FROM runs INDEXED BY owing WHERE owes = 1),
                    EXISTS (SELECT 1 FROM runs INDEXED BY line WHERE line IS NOT NULL),
                    EXISTS (SELECT 1 FROM records INDEXED BY by_due
                            WHERE kind IN (SELECT value FROM json_each(?)) AND due <= ",
            now!(),
            ")"
        );
        let flags = |row: &Row| {
            let (unconfirmed, confirmed, owned, owing, in_line, due) = row.try_into()?;
            Ok(Pending { unconfirmed, confirmed, owned, owing, in_line, due })
        };
        Ok(self.select(sql, (json!(kinds).to_string(),), flags).await?[0])
    }

    async fn glance(&self, keys: &[RunKey]) -> Result<Vec<Glance>, StoreError> {
        let sql = "SELECT tenant, run_id, revision, status FROM json_each(?) AS asked
                   CROSS JOIN runs ON tenant = asked.value ->> 0 AND run_id = asked.value ->> 1";
        let pairs: Vec<_> = keys.iter().map(|key| (&key.tenant, &key.run_id)).collect();
        let glance = |row: &Row| {
            let (key, revision) = (rows::key(row)?, rows::counter(row, 2)?);
            Ok(Glance { key, revision, status: row.get(3)? })
        };
        self.select(sql, (json!(pairs).to_string(),), glance).await
    }
}
