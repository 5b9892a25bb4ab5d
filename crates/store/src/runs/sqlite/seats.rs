//! Seats and lines in SQLite.

use std::ops::Range;

use async_trait::async_trait;
use botferry_types::{RunId, RunKey, Tenant, Timestamp};

use super::{SqliteRuns, rows};
use crate::{Room, SeatStore, StoreError, runs::rules::row_limit};

#[async_trait]
impl SeatStore for SqliteRuns {
    async fn key_holder(&self, tenant: &Tenant, key: &str) -> Result<Option<RunId>, StoreError> {
        let sql = "SELECT run_id FROM runs INDEXED BY key_seat WHERE tenant = ? AND key_seat = ?";
        let params = (tenant.to_string(), key.to_owned());
        Ok(self.select(sql, params, |row| rows::name(row, 0)).await?.pop())
    }

    async fn seats_taken(&self, tenant: &Tenant, room: Room) -> Result<Vec<u32>, StoreError> {
        let seat = room.field();
        let sql = format!(
            "SELECT {seat} FROM runs INDEXED BY {seat} WHERE tenant = ? AND {seat} IS NOT NULL"
        );
        self.select(sql, (tenant.to_string(),), |row| row.get(0)).await
    }

    async fn unseated(&self, tenant: &Tenant, room: Room, status: &str) -> Result<u64, StoreError> {
        let sql = format!(
            "SELECT count(*) FROM runs INDEXED BY by_status
             WHERE tenant = ? AND status = ? AND {} IS NULL AND audit IS NOT NULL",
            room.field()
        );
        let params = (tenant.to_string(), status.to_owned());
        Ok(self.select(sql, params, |row| rows::counter(row, 0)).await?[0])
    }

    async fn in_line(
        &self,
        positions: Range<String>,
        limit: usize,
    ) -> Result<Vec<(String, RunKey)>, StoreError> {
        let sql = "SELECT tenant, run_id, line FROM runs INDEXED BY line
                   WHERE line >= ? AND line < ? ORDER BY line LIMIT ?";
        let params = (positions.start, positions.end, row_limit(limit));
        self.select(sql, params, |row| Ok((row.get(2)?, rows::key(row)?))).await
    }

    async fn line_counts(
        &self,
        positions: Range<String>,
    ) -> Result<Vec<(String, u64)>, StoreError> {
        let sql = "SELECT line_queue, count(*) FROM runs INDEXED BY line
                   WHERE line >= ? AND line < ? GROUP BY line_queue";
        self.select(sql, (positions.start, positions.end), rows::count).await
    }

    async fn clock(&self) -> Result<Timestamp, StoreError> {
        // Whoever shares the file shares the host.
        Ok(Timestamp::now())
    }
}
