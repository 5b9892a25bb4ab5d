//! Decide, save, act: the only writes of a run.

use backon::BackoffBuilder as _;
use botferry_engine::lifecycle::{Child, Command, Refusal, Run, decide};
use botferry_store::{RunRow, Written};
use botferry_types::{RunKey, Tenant, Timestamp, error_chain};
use futures::future::try_join_all;

use crate::{
    Ledger, LedgerError,
    error::{backoff, report_outage},
    lines::notices,
    row,
};

/// A root run as last read or written.
#[derive(Debug)]
pub struct Record {
    run: Run,
    /// Whether this process has seen the children's rows brought up to this revision.
    projected: bool,
    is_own_write: bool,
    /// In the line that the run waits in.
    pub(crate) position: Option<String>,
}

impl Record {
    pub fn run(&self) -> &Run {
        &self.run
    }

    /// Whether this revision was written through this record, and not read.
    pub fn is_own_write(&self) -> bool {
        self.is_own_write
    }

    pub fn into_run(self) -> Run {
        self.run
    }
}

impl Ledger {
    /// Refused if the run's id, its idempotency key or one of its seats is taken.
    pub async fn create(&self, run: &Run) -> Result<Written, LedgerError> {
        let written = self.runs.insert(self.row_of(run).await?).await?;
        if written == Written::Applied {
            notices(None, run).for_each(|notice| self.broker.announce(notice));
        }
        Ok(written)
    }

    /// Whether a run with this one's id or idempotency key is stored.
    pub async fn has(&self, run: &Run) -> Result<bool, LedgerError> {
        let stored = match row::of_run(run, None).idempotency_key {
            Some(key) => self.runs.get_by_idempotency_key(&run.tenant, &key).await?,
            None => self.runs.get(&run.key()).await?,
        };
        Ok(stored.is_some())
    }

    pub async fn load(&self, key: &RunKey) -> Result<Record, LedgerError> {
        let stored = self.runs.get(key).await?.filter(|_| key.run_id.is_root());
        let stored = stored.ok_or_else(|| LedgerError::NoSuchRun(key.run_id.clone()))?;
        let run = self.parse_run(&stored)?;
        let position = stored.line.map(|line| line.position);
        Ok(Record { run, projected: false, is_own_write: false, position })
    }

    /// The row is a root's.
    pub fn parse_run(&self, stored: &RunRow) -> Result<Run, LedgerError> {
        row::to_run(stored, self.window.max)
    }

    pub async fn load_by_idempotency_key(
        &self,
        tenant: &Tenant,
        idempotency_key: &str,
    ) -> Result<Option<Run>, LedgerError> {
        let stored = self.runs.get_by_idempotency_key(tenant, idempotency_key).await?;
        stored.map(|stored| self.parse_run(&stored)).transpose()
    }

    /// Commits the command, deciding again whenever another writer got there first. After an
    /// outage, calling it again with the same record and command is safe.
    pub async fn apply(&self, record: &mut Record, command: &Command) -> Result<(), LedgerError> {
        while let Some(mut next) = decide(&record.run, command, Timestamp::now())? {
            if !record.projected {
                self.project(&record.run, |_| true).await?;
            }
            self.move_full_tail_to_a_segment(&record.run, &mut next).await?;
            let row = self.row_of(&next).await?;
            let position = row.line.as_ref().map(|line| line.position.clone());
            if self.runs.replace(row).await? == Written::Applied {
                record.position = position;
                let before = std::mem::replace(&mut record.run, next);
                record.is_own_write = true;
                record.projected = self.follow_up(&before, &record.run).await;
                break;
            }
            *record = self.load(&record.run.key()).await?;
            let takes_a_seat =
                matches!(command, Command::Resume(_) | Command::TakeKey | Command::TakePlace(_));
            if takes_a_seat && record.run.revision + 1 == next.revision {
                return Err(Refusal::SeatTaken.into());
            }
        }
        Ok(())
    }

    /// Like [`Self::apply`], but it waits out outages, so that the outcome is always known.
    pub async fn apply_patiently(
        &self,
        record: &mut Record,
        command: &Command,
    ) -> Result<(), LedgerError> {
        let mut delays = backoff().build();
        loop {
            match (self.apply(record, command).await, delays.next()) {
                (Err(error), Some(delay)) if error.is_outage() => {
                    report_outage(&error, delay);
                    tokio::time::sleep(delay).await;
                }
                (outcome, _) => return outcome,
            }
        }
    }

    /// Returns whether the children's rows are up to date. If not, the next writer sees to it.
    async fn follow_up(&self, before: &Run, run: &Run) -> bool {
        let changed = |child: &Child| {
            run.status() != before.status()
                || child.end.is_some()
                || child.first_event > before.journal.last
        };
        let projected = self.project(run, changed).await;
        if let Err(error) = &projected {
            tracing::warn!(
                run_id = %run.run_id,
                tenant = %run.tenant,
                error = error_chain(error),
                "child records will lag"
            );
        }
        notices(Some(before), run).for_each(|notice| self.broker.announce(notice));
        if run.status().is_settled() {
            self.broker.announce(run.key().to_string());
        }
        if projected.is_ok() && row::owes_projections(run) && !run.awaits_publisher() {
            // If this fails, a sweeper projects once more.
            let _ = self.runs.settle(&run.key(), run.revision).await;
        }
        projected.is_ok()
    }

    /// Writes the rows through which children are listed, and found once they have left the root.
    pub async fn project(
        &self,
        run: &Run,
        chosen: impl Fn(&Child) -> bool,
    ) -> Result<(), LedgerError> {
        let children = run.children.iter().filter(|child| chosen(child));
        let writes: Vec<_> =
            children.map(|child| self.runs.project(row::of_child(run, child))).collect();
        try_join_all(writes).await?;
        Ok(())
    }
}
