//! One pass over one tenant: it removes what has expired, and then the blobs that nothing needs.
//!
//! The order is what makes it safe beside live runs. Blobs' records are read first, so that any
//! later use defeats the mark. What moves out of a run's row is written before the row lets go of
//! it, so children and segments are read after their root. Any error ends the pass.

use std::collections::{HashMap, HashSet};

use botferry_engine::lifecycle::Run;
use botferry_ledger::{BLOB_GRACE, Expiry, Kind as _, Ledger, LedgerError, Reach};
use botferry_store::{BlobRecord, RecordRow, RecordWrite, RunRow, Written};
use botferry_types::{Digest, RunId, RunKey, Tenant, Timestamp};
use futures::{StreamExt as _, TryStreamExt as _, future::try_join_all, stream};

use super::{
    Removed,
    settings::{Retention, has_passed},
};
use crate::{audit::Audited, bots::StoredBot};

/// Rows are held whole, and one can have megabytes.
const ROWS_PER_PAGE: usize = 128;
const BLOB_RECORDS_PER_PAGE: usize = 5000;
const DELETIONS_AT_ONCE: usize = 16;

pub struct Pass<'a> {
    ledger: &'a Ledger,
    tenant: &'a Tenant,
    retention: &'a Retention,
    dry_run: bool,
    now: Timestamp,
    /// The size of each of the tenant's objects.
    objects: HashMap<Digest, u64>,
    /// Whether each root that has been met so far stays.
    roots: HashMap<RunId, bool>,
    reach: Reach<'a>,
    removed: &'a mut Removed,
}

impl<'a> Pass<'a> {
    pub fn new(
        ledger: &'a Ledger,
        tenant: &'a Tenant,
        objects: HashMap<Digest, u64>,
        retention: &'a Retention,
        dry_run: bool,
        removed: &'a mut Removed,
    ) -> Self {
        let reach = Reach::new(ledger, tenant, objects.keys().copied().collect());
        let (now, roots) = (Timestamp::now(), HashMap::new());
        Self { ledger, tenant, retention, dry_run, now, objects, roots, reach, removed }
    }

    pub async fn run(mut self) -> Result<(), LedgerError> {
        let mut idle = self.idle_blobs().await?;
        self.walk_runs().await?;
        self.walk_segments().await?;
        self.walk_records().await?;
        idle.retain(|record| !self.reach.holds(&record.digest));
        self.delete_blobs(idle).await
    }

    /// Also gives a record to each object without one, so that its grace period begins.
    async fn idle_blobs(&self) -> Result<Vec<BlobRecord>, LedgerError> {
        let (runs, tenant) = (&self.ledger.runs, self.tenant);
        let mut unrecorded: HashSet<Digest> = self.objects.keys().copied().collect();
        let (mut idle, mut after) = (Vec::new(), None);
        loop {
            let page =
                runs.blob_records_after(tenant, after.as_ref(), BLOB_RECORDS_PER_PAGE).await?;
            let Some(last) = page.last() else { break };
            after = Some(last.digest);
            for record in page {
                unrecorded.remove(&record.digest);
                idle.extend((record.age >= *BLOB_GRACE).then_some(record));
            }
        }
        if !self.dry_run {
            for batch in Vec::from_iter(unrecorded).chunks(ROWS_PER_PAGE) {
                try_join_all(batch.iter().map(|digest| runs.adopt_blob(tenant, digest))).await?;
            }
        }
        Ok(idle)
    }

    async fn walk_runs(&mut self) -> Result<(), LedgerError> {
        let mut after = None;
        loop {
            let page =
                self.ledger.runs.runs_after(self.tenant, after.as_ref(), ROWS_PER_PAGE).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after = Some(last.key.run_id.clone());
            let (roots, children): (Vec<_>, Vec<_>) =
                page.into_iter().partition(|row| row.key.run_id.is_root());
            let expiries = try_join_all(roots.iter().map(|row| self.expire_run(row))).await?;
            for (row, kept) in roots.into_iter().zip(expiries) {
                match &kept {
                    Some(run) => {
                        self.reach.add_workspace(run)?;
                        self.reach.add_text(&row.body);
                    }
                    None => self.removed.runs += 1,
                }
                if kept.is_some() || self.dry_run {
                    self.roots.insert(row.key.run_id, kept.is_some());
                }
            }
            for row in children {
                if self.root_stays(&row.key.run_id).await? {
                    self.reach.add_text(&row.body);
                }
            }
            self.reach.follow().await?;
        }
    }

    /// Gives the run if it stays.
    async fn expire_run(&self, row: &RunRow) -> Result<Option<Run>, LedgerError> {
        let run = self.ledger.parse_run(row)?;
        let ended_at = run.end().map(|end| end.at).filter(|_| !row.owes);
        if !ended_at.is_some_and(|at| has_passed(self.retention.retention, at, self.now)) {
            return Ok(Some(run));
        }
        if self.dry_run {
            return Ok(None);
        }
        // Refused if an earlier pass got this far.
        let copy = Audited(run.audit_row()).create(self.tenant, run.run_id.as_str());
        self.ledger.commit(vec![copy]).await?;
        let written = self.ledger.runs.remove_run(&row.key, row.revision).await?;
        Ok((written == Written::Refused).then_some(run))
    }

    /// If the root is gone, its children and segments go now. So a pass that dies after it has
    /// removed a root leaves nothing for good, and no run is ever seen with a part missing.
    async fn root_stays(&mut self, run_id: &RunId) -> Result<bool, LedgerError> {
        let root = RunKey::new(self.tenant, &run_id.root());
        if let Some(stays) = self.roots.get(&root.run_id) {
            return Ok(*stays);
        }
        let stays = self.ledger.runs.get(&root).await?.is_some();
        if !stays && !self.dry_run {
            self.ledger.runs.remove_remains(&root).await?;
        }
        self.roots.insert(root.run_id, stays);
        Ok(stays)
    }

    async fn walk_segments(&mut self) -> Result<(), LedgerError> {
        let mut after = None;
        loop {
            let page = self.ledger.runs.segments_after(self.tenant, after.as_ref(), ROWS_PER_PAGE);
            let mut page = page.await?;
            for (run_id, segment) in &page {
                if self.root_stays(run_id).await? {
                    self.reach.add_text(&segment.body);
                }
            }
            self.reach.follow().await?;
            after = page.pop();
            if after.is_none() {
                return Ok(());
            }
        }
    }

    async fn walk_records(&mut self) -> Result<(), LedgerError> {
        let (ledger, mut after) = (self.ledger, None);
        loop {
            let page =
                ledger.runs.records_after(self.tenant, after.as_ref(), ROWS_PER_PAGE).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after = Some(last.key.clone());
            let (mut kept, mut expired) = (Vec::new(), Vec::new());
            for row in page {
                if self.has_expired(&row).await? { expired.push(row) } else { kept.push(row) }
            }
            let removal = |row: &RecordRow| RecordWrite::Remove(row.key.clone(), row.revision);
            // One of them has changed, so they all wait for the next pass.
            if !self.dry_run
                && !expired.is_empty()
                && ledger.commit(expired.iter().map(removal).collect()).await? == Written::Refused
            {
                kept.append(&mut expired);
            }
            let audit_rows = expired.iter().filter(|row| row.key.kind == Audited::KIND).count();
            self.removed.audit_rows += audit_rows;
            self.removed.records += expired.len() - audit_rows;
            for row in kept {
                if row.key.kind == StoredBot::KIND {
                    self.reach.add_leaves(&row.body);
                } else {
                    self.reach.add_text(&row.body);
                }
            }
            self.reach.follow().await?;
        }
    }

    async fn has_expired(&mut self, row: &RecordRow) -> Result<bool, LedgerError> {
        let Retention { retention, audit_retention, .. } = *self.retention;
        let period = if row.key.kind == Audited::KIND { audit_retention } else { retention };
        Ok(match period.and_then(|_| Expiry::of(row)) {
            Some(Expiry::After(since)) => has_passed(period, since, self.now),
            Some(Expiry::WithRun(run_id)) => !self.root_stays(&run_id).await?,
            None => false,
        })
    }

    async fn delete_blobs(self, garbage: Vec<BlobRecord>) -> Result<(), LedgerError> {
        let Self { ledger, tenant, dry_run, objects, removed, .. } = self;
        let deletions = stream::iter(garbage).map(|record| async move {
            let is_deleted = dry_run || ledger.collect(tenant, &record).await?;
            Ok::<_, LedgerError>(is_deleted.then_some(record.digest))
        });
        let mut deletions = deletions.buffer_unordered(DELETIONS_AT_ONCE);
        while let Some(deleted) = deletions.try_next().await? {
            if let Some(bytes) = deleted.and_then(|digest| objects.get(&digest)) {
                removed.blobs += 1;
                removed.blob_bytes += bytes;
            }
        }
        Ok(())
    }
}
