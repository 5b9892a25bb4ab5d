//! The run store in one SQLite file, which several processes can share.
//!
//! One connection writes and another reads, so a read never waits for a commit. Queries name their
//! index, and fail rather than scan without it.

/// The time in milliseconds. A write reads it once it holds the lock, however long that took.
macro_rules! now {
    () => {
        "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)"
    };
}

mod file;
mod records;
mod rows;
mod seats;
mod survey;
mod sweep;
mod writer;

use std::{
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use botferry_types::{Digest, RunId, RunKey, RunnerId, Tenant, error_chain};
use rusqlite::{Connection, Params, Row};

use self::{
    file::{STORE, store_error},
    rows::{counter, name},
    writer::Writer,
};
use super::{
    Dispatch, Lease, Leases, RunQuery, RunRow, RunStore, Segment, Written,
    rules::{LAPSED_LEASE_KEPT, millis, row_limit, segment_bytes},
};
use crate::{BlobState, StoreError, limits::signed};

pub struct SqliteRuns {
    reader: Arc<Mutex<Connection>>,
    writer: Writer,
}

impl SqliteRuns {
    /// Creates the file, its directory and its tables if they are missing, and otherwise writes
    /// nothing. Refuses a file of a newer format.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Self::open_file(path).map_err(|error| match error {
            StoreError::Unusable { reason, .. } => {
                StoreError::unusable(STORE, format!("{}: {reason}", path.display()))
            }
            StoreError::Unavailable { cause, .. } => {
                let cause = format!("{}: {}", path.display(), error_chain(&*cause));
                StoreError::unavailable(STORE, cause)
            }
        })
    }

    fn open_file(path: &Path) -> Result<Self, StoreError> {
        let unusable = |error| StoreError::unusable(STORE, error);
        let path = std::path::absolute(path).map_err(unusable)?;
        file::create_if_missing(&path).map_err(unusable)?;
        let mut reader = file::connect(&path).map_err(store_error)?;
        file::prepare(&mut reader)?;
        let writer = Writer::start(file::connect(&path).map_err(store_error)?).map_err(unusable)?;
        Ok(Self { reader: Arc::new(Mutex::new(reader)), writer })
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let reader = self.reader.clone();
        let read = move || work(&mut reader.lock().unwrap_or_else(PoisonError::into_inner));
        let done = tokio::task::spawn_blocking(read).await;
        done.map_err(|error| StoreError::unavailable(STORE, error))?
    }

    async fn select<T: Send + 'static>(
        &self,
        sql: impl AsRef<str> + Send + 'static,
        params: impl Params + Send + 'static,
        item: fn(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, StoreError> {
        let query = move |connection: &Connection| -> rusqlite::Result<_> {
            connection.prepare_cached(sql.as_ref())?.query_map(params, item)?.collect()
        };
        self.read(|connection| query(connection).map_err(store_error)).await
    }

    /// Runs a statement once for each set of parameters, in one commit. Counts the rows changed.
    async fn execute<P: Params + Clone + Send + 'static>(
        &self,
        sql: &'static str,
        each: Vec<P>,
    ) -> Result<usize, StoreError> {
        let work = move |connection: &Connection| {
            let mut statement = connection.prepare_cached(sql)?;
            each.iter().map(|params| statement.execute(params.clone())).sum()
        };
        self.writer.write(work).await
    }

    async fn write_run(&self, sql: &'static str, row: RunRow) -> Result<Written, StoreError> {
        Ok(Written::applied_if(self.writer.write(rows::statement(sql, row)?).await? == 1))
    }
}

/// `~` sorts after every character of an id.
fn end_of_ids(before: Option<&RunId>) -> String {
    before.map_or("~", RunId::as_str).to_owned()
}

#[async_trait]
impl RunStore for SqliteRuns {
    async fn prepare(&self) -> Result<(), StoreError> {
        self.read(file::prepare).await
    }

    async fn ping(&self) -> Result<(), StoreError> {
        self.select("SELECT 1 FROM runs LIMIT 1", (), |_| Ok(())).await.map(drop)
    }

    async fn insert(&self, row: RunRow) -> Result<Written, StoreError> {
        self.write_run(rows::INSERT, row).await
    }

    async fn replace(&self, row: RunRow) -> Result<Written, StoreError> {
        self.write_run(rows::REPLACE, row).await
    }

    async fn project(&self, row: RunRow) -> Result<(), StoreError> {
        self.write_run(rows::PROJECT, row).await.map(drop)
    }

    async fn get(&self, key: &RunKey) -> Result<Option<RunRow>, StoreError> {
        let params = (key.tenant.to_string(), key.run_id.to_string());
        Ok(self.select(rows::GET, params, rows::run).await?.pop())
    }

    async fn get_by_idempotency_key(
        &self,
        tenant: &Tenant,
        idempotency_key: &str,
    ) -> Result<Option<RunRow>, StoreError> {
        let params = (tenant.to_string(), idempotency_key.to_owned());
        Ok(self.select(rows::GET_BY_IDEMPOTENCY_KEY, params, rows::run).await?.pop())
    }

    async fn list(
        &self,
        tenant: &Tenant,
        query: &RunQuery,
    ) -> Result<Vec<(RunId, String)>, StoreError> {
        let source = match (query.tags.is_empty(), &query.bot, &query.status) {
            (false, ..) => {
                "run_tags AS own CROSS JOIN runs USING (tenant, run_id) WHERE own.tag = ?6 ->> 0
                 AND bot = coalesce(?1, bot) AND status = coalesce(?2, status)
                 AND NOT EXISTS (SELECT value FROM json_each(?6)
                                 EXCEPT SELECT value FROM json_each(runs.tags)) AND"
            }
            (_, None, None) => "runs WHERE",
            (_, None, Some(_)) => "runs INDEXED BY by_status WHERE status = ?2 AND",
            (_, Some(_), None) => "runs INDEXED BY by_bot WHERE bot = ?1 AND",
            (_, Some(_), Some(_)) => {
                "runs INDEXED BY by_bot_and_status WHERE bot = ?1 AND status = ?2 AND"
            }
        };
        let sql = format!(
            "SELECT run_id, summary FROM {source} tenant = ?3 AND run_id < ?4 AND ?6 IS NOT NULL
             ORDER BY run_id DESC LIMIT ?5"
        );
        let (bot, status) = (query.bot.clone(), query.status.clone());
        let (end, tags) = (end_of_ids(query.before.as_ref()), rows::tag_list(&query.tags));
        let params = (bot, status, tenant.to_string(), end, row_limit(query.limit), tags);
        self.select(sql, params, |row| Ok((name(row, 0)?, row.get(1)?))).await
    }

    async fn audit_rows(
        &self,
        tenant: &Tenant,
        bot: Option<&str>,
        before: Option<&RunId>,
        limit: usize,
    ) -> Result<Vec<String>, StoreError> {
        let source = match bot {
            Some(_) => "runs INDEXED BY by_bot WHERE bot = ?1 AND",
            None => "runs WHERE",
        };
        let sql = format!(
            "SELECT audit FROM {source} tenant = ?2 AND run_id < ?3 AND audit IS NOT NULL
             ORDER BY run_id DESC LIMIT ?4"
        );
        let params =
            (bot.map(String::from), tenant.to_string(), end_of_ids(before), row_limit(limit));
        self.select(sql, params, |row| row.get(0)).await
    }

    async fn put_segment(&self, key: &RunKey, segment: Segment) -> Result<(), StoreError> {
        segment_bytes(STORE, &segment)?;
        let sql = "INSERT INTO segments (tenant, run_id, first, last, body) VALUES (?, ?, ?, ?, ?)
                   ON CONFLICT DO NOTHING";
        let (first, last) = (signed(STORE, segment.first)?, signed(STORE, segment.last)?);
        let params = (key.tenant.to_string(), key.run_id.to_string(), first, last, segment.body);
        self.execute(sql, vec![params]).await.map(drop)
    }

    async fn segment_reaching(
        &self,
        key: &RunKey,
        sequence: u64,
    ) -> Result<Option<Segment>, StoreError> {
        let Ok(sequence) = i64::try_from(sequence) else { return Ok(None) };
        let sql = "SELECT first, last, body FROM segments
                   WHERE tenant = ? AND run_id = ? AND last >= ? ORDER BY last, first LIMIT 1";
        let params = (key.tenant.to_string(), key.run_id.to_string(), sequence);
        let segment = |row: &Row| {
            Ok(Segment { first: counter(row, 0)?, last: counter(row, 1)?, body: row.get(2)? })
        };
        Ok(self.select(sql, params, segment).await?.pop())
    }

    async fn confirm(&self, dispatches: &[Dispatch]) -> Result<(), StoreError> {
        let sql = "UPDATE runs SET confirmed = 1 WHERE tenant = ? AND run_id = ? AND dispatch = ?";
        let params = |Dispatch { key, dispatch }: &Dispatch| {
            Ok((key.tenant.to_string(), key.run_id.to_string(), signed(STORE, *dispatch)?))
        };
        self.execute(sql, dispatches.iter().map(params).collect::<Result<_, _>>()?).await.map(drop)
    }

    async fn unconfirmed(&self, limit: usize) -> Result<Vec<Dispatch>, StoreError> {
        let sql = "SELECT tenant, run_id, dispatch FROM runs INDEXED BY unconfirmed
                   WHERE confirmed = 0 ORDER BY run_id LIMIT ?";
        self.select(sql, (row_limit(limit),), rows::dispatch).await
    }

    async fn unconfirmed_counts(&self) -> Result<Vec<(String, u64)>, StoreError> {
        let sql = "SELECT queue, count(*) FROM runs INDEXED BY unconfirmed
                   WHERE confirmed = 0 GROUP BY queue";
        self.select(sql, (), rows::count).await
    }

    async fn confirmed_counts(&self) -> Result<Vec<(String, u64)>, StoreError> {
        let sql = "SELECT queue, count(*) FROM runs INDEXED BY confirmed
                   WHERE confirmed = 1 GROUP BY queue";
        self.select(sql, (), rows::count).await
    }

    async fn confirmed(&self, queue: &str, limit: usize) -> Result<Vec<Dispatch>, StoreError> {
        let sql = "SELECT tenant, run_id, dispatch FROM runs INDEXED BY confirmed
                   WHERE confirmed = 1 AND queue = ? ORDER BY run_id LIMIT ?";
        self.select(sql, (queue.to_owned(), row_limit(limit)), rows::dispatch).await
    }

    async fn owing(&self, limit: usize) -> Result<Vec<RunKey>, StoreError> {
        let sql = "SELECT tenant, run_id FROM runs INDEXED BY owing
                   WHERE owes = 1 ORDER BY run_id LIMIT ?";
        self.select(sql, (row_limit(limit),), rows::key).await
    }

    async fn settle(&self, key: &RunKey, revision: u64) -> Result<(), StoreError> {
        let sql = "UPDATE runs SET owes = 0 WHERE tenant = ? AND run_id = ? AND revision = ?";
        let params = (key.tenant.to_string(), key.run_id.to_string(), signed(STORE, revision)?);
        self.execute(sql, vec![params]).await.map(drop)
    }

    async fn owned_by(&self, owner: &RunnerId) -> Result<Vec<(RunKey, bool)>, StoreError> {
        let sql =
            "SELECT tenant, run_id, has_request FROM runs INDEXED BY by_owner WHERE owner = ?";
        self.select(sql, (owner.to_string(),), |row| Ok((rows::key(row)?, row.get(2)?))).await
    }

    async fn owners(&self) -> Result<Vec<(RunnerId, u64)>, StoreError> {
        let sql = "SELECT owner, count(*) FROM runs INDEXED BY by_owner
                   WHERE owner IS NOT NULL GROUP BY owner";
        self.select(sql, (), rows::count).await
    }

    async fn open_lease(&self, runner: &RunnerId, term: Duration) -> Result<(), StoreError> {
        let prune = concat!("DELETE FROM leases WHERE expires_at < ", now!(), " - ?");
        let open = concat!(
            "INSERT INTO leases VALUES (?, ",
            now!(),
            " + ?, 0, NULL) ON CONFLICT DO NOTHING"
        );
        let runner = runner.clone();
        let work = move |connection: &Connection| {
            connection.execute(prune, (millis(LAPSED_LEASE_KEPT),))?;
            connection.execute(open, (runner.as_str(), millis(term))).map(drop)
        };
        self.writer.write(work).await
    }

    async fn renew_lease(&self, runner: &RunnerId, term: Duration) -> Result<Written, StoreError> {
        let sql = concat!(
            "UPDATE leases SET expires_at = ",
            now!(),
            " + ? WHERE runner = ? AND NOT ended AND expires_at > ",
            now!()
        );
        let renewed = self.execute(sql, vec![(millis(term), runner.to_string())]).await?;
        Ok(Written::applied_if(renewed == 1))
    }

    async fn close_lease(&self, runner: &RunnerId) -> Result<(), StoreError> {
        let sql = "UPDATE leases SET ended = 1 WHERE runner = ?";
        self.execute(sql, vec![(runner.to_string(),)]).await.map(drop)
    }

    async fn lease_is_live(&self, runner: &RunnerId) -> Result<bool, StoreError> {
        // A lapse is written down. A plain read could miss a renewal that is still committing, and
        // the clock may be set back: either would bring a lapsed lease back.
        let judge = concat!(
            "UPDATE leases SET ended = 1 WHERE runner = ? AND NOT ended AND expires_at <= ",
            now!()
        );
        let runner = runner.clone();
        let work = move |connection: &Connection| {
            connection.prepare_cached(judge)?.execute((runner.as_str(),))?;
            let live = "SELECT 1 FROM leases WHERE runner = ? AND NOT ended";
            connection.prepare_cached(live)?.exists((runner.as_str(),))
        };
        self.writer.write(work).await
    }

    async fn describe_lease(&self, runner: &RunnerId, about: String) -> Result<(), StoreError> {
        let sql = "UPDATE leases SET about = ? WHERE runner = ?";
        self.execute(sql, vec![(about, runner.to_string())]).await.map(drop)
    }

    async fn leases(&self, which: Leases) -> Result<Vec<Lease>, StoreError> {
        let sql = concat!(
            "SELECT runner, NOT ended AND expires_at > ",
            now!(),
            " AS is_live, about FROM leases WHERE about IS NOT NULL AND (is_live OR ?)"
        );
        let lease = |row: &Row| {
            Ok(Lease { holder: name(row, 0)?, is_live: row.get(1)?, about: row.get(2)? })
        };
        self.select(sql, (which == Leases::All,), lease).await
    }

    async fn fleet(&self) -> Result<Option<String>, StoreError> {
        Ok(self.select("SELECT body FROM fleet", (), |row| row.get(0)).await?.pop())
    }

    async fn replace_fleet(&self, revision: u64, body: String) -> Result<Written, StoreError> {
        let sql = match revision {
            1 => "INSERT INTO fleet VALUES (1, ?1, ?2) ON CONFLICT DO NOTHING",
            _ => "UPDATE fleet SET revision = ?1, body = ?2 WHERE revision = ?1 - 1",
        };
        let changed = self.execute(sql, vec![(signed(STORE, revision)?, body)]).await?;
        Ok(Written::applied_if(changed == 1))
    }

    async fn touch_blobs(&self, tenant: &Tenant, digests: &[Digest]) -> Result<(), StoreError> {
        let sql = concat!("INSERT OR REPLACE INTO blobs VALUES (?, ?, ", now!(), ", NULL)");
        let each = digests.iter().map(|digest| (tenant.to_string(), digest.to_string()));
        self.execute(sql, each.collect()).await.map(drop)
    }

    async fn forget_blob(&self, tenant: &Tenant, digest: &Digest) -> Result<(), StoreError> {
        let sql = "DELETE FROM blobs WHERE tenant = ? AND digest = ? AND state IS NOT ?";
        let params = (tenant.to_string(), digest.to_string(), BlobState::Marked.name());
        self.execute(sql, vec![params]).await.map(drop)
    }
}
