//! Compares the runs that name this runner with those that it is executing.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use botferry_engine::lifecycle::Command;
use botferry_ledger::LedgerError;
use botferry_types::{RunKey, RunnerId, error_chain};
use tokio_util::sync::CancellationToken;

use crate::Runner;

/// A cancellation or a pause reaches a tool within this time and one query.
const BUSY_INTERVAL: Duration = Duration::from_millis(250);
/// An idle runner looks only for claims that it has lost track of.
const IDLE_INTERVAL: Duration = Duration::from_secs(5);

type Attempts = BTreeMap<(RunKey, u64), CancellationToken>;

/// The dispatches that this process is working on, each with the token that interrupts it.
#[derive(Clone, Default)]
pub struct Active(Arc<Mutex<Attempts>>);

pub struct ActiveEntry {
    active: Active,
    id: (RunKey, u64),
    interrupt: CancellationToken,
}

impl Active {
    /// `None` if the dispatch is being worked on already.
    pub fn enter(
        &self,
        key: &RunKey,
        dispatch: u64,
        interrupt: CancellationToken,
    ) -> Option<ActiveEntry> {
        let id = (key.clone(), dispatch);
        match self.attempts().entry(id.clone()) {
            Entry::Occupied(_) => return None,
            Entry::Vacant(vacancy) => vacancy.insert(interrupt.clone()),
        };
        Some(ActiveEntry { active: self.clone(), id, interrupt })
    }

    fn has_run(&self, key: &RunKey) -> bool {
        of_run(&self.attempts(), key).next().is_some()
    }

    fn attempts(&self) -> MutexGuard<'_, Attempts> {
        self.0.lock().expect("no holder panics")
    }
}

fn of_run<'a>(attempts: &'a Attempts, key: &RunKey) -> impl Iterator<Item = &'a CancellationToken> {
    attempts.range((key.clone(), 0)..=(key.clone(), u64::MAX)).map(|(_, interrupt)| interrupt)
}

impl ActiveEntry {
    pub fn interrupt(&self) -> &CancellationToken {
        &self.interrupt
    }
}

impl Drop for ActiveEntry {
    fn drop(&mut self) {
        self.active.attempts().remove(&self.id);
    }
}

impl Runner {
    pub(crate) async fn watch_owned_runs<Never>(&self) -> Never {
        let mut looked_at = Instant::now();
        loop {
            tokio::time::sleep(BUSY_INTERVAL).await;
            if self.active.attempts().is_empty() && looked_at.elapsed() < IDLE_INTERVAL {
                continue;
            }
            looked_at = Instant::now();
            let tenure = self.membership.permit_when(|_| true).await.tenure;
            if let Err(error) = self.compare(&tenure.runner).await {
                tracing::debug!(error = error_chain(&error), "cannot look at the owned runs");
            }
        }
    }

    async fn compare(&self, runner: &RunnerId) -> Result<(), LedgerError> {
        // A pause that the store reports was not asked of an attempt that began after the question.
        let asked_about = self.active.attempts().clone();
        for (key, has_request) in self.ledger.runs.owned_by(runner).await? {
            if has_request {
                of_run(&asked_about, &key).for_each(CancellationToken::cancel);
            }
            if self.active.has_run(&key) {
                continue;
            }
            // Nearly always it has just ended. Read after its attempt left, the record is final.
            let mut record = self.ledger.load(&key).await?;
            if record.run().owner() == Some(runner) && !self.active.has_run(&key) {
                tracing::warn!(
                    run_id = %key.run_id,
                    tenant = %key.tenant,
                    "releasing a run that nothing here is executing"
                );
                self.ledger
                    .apply(&mut record, &Command::OwnerLost { runner: runner.clone() })
                    .await?;
                self.ring(&record).await;
            }
        }
        Ok(())
    }
}
