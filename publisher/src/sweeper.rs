//! Takes runs from runners whose lease is gone, makes the writes that runs still owe, and moves on
//! those whose wait is over.
//!
//! Every change is a compare-and-set or has a derived id, so every replica may sweep at once. A run
//! that only waits is in no list that a pass reads whole.

use std::{collections::HashSet, sync::atomic::Ordering};

use botferry_engine::{
    fleet::Fleet,
    lifecycle::{Command, State},
};
use botferry_ledger::{LedgerError, Line, Record};
use botferry_store::Leases;
use botferry_types::{RunKey, RunnerId};
use futures::{StreamExt as _, future::join_all, stream};

use crate::{ApiError, Publisher};

const RUNS_PER_PASS_MAX: usize = 10_000;
const RUNS_AT_ONCE: usize = 64;

/// What to do with each run of a list.
#[derive(Clone, Copy)]
pub(crate) enum Chore<'a> {
    Pay,
    /// Only if the run has ended and owes no retry, so that no other run comes of it.
    PassKeyOn,
    Wake,
    Release(&'a Fleet),
}

impl Publisher {
    pub(crate) async fn recover_if_abandoned(
        &self,
        record: &mut Record,
    ) -> Result<(), LedgerError> {
        match record.run().owner().cloned() {
            Some(runner) if !self.ledger.runs.lease_is_live(&runner).await? => {
                self.recover(record, runner).await
            }
            _ => Ok(()),
        }
    }

    async fn recover(&self, record: &mut Record, runner: RunnerId) -> Result<(), LedgerError> {
        let key = record.run().key();
        tracing::info!(
            run_id = %key.run_id,
            tenant = %key.tenant,
            %runner,
            "the run's owner is gone"
        );
        self.advance(record, &Command::OwnerLost { runner }).await
    }

    /// A refusal only means that another writer has seen to the run, or has taken the seat.
    pub(crate) async fn advance(
        &self,
        record: &mut Record,
        command: &Command,
    ) -> Result<(), LedgerError> {
        match self.ledger.apply(record, command).await {
            Ok(()) => {
                self.setbacks.count(command, record);
                // An embedded command would execute the run, which may be another command's.
                if record.is_own_write() && self.is_member.load(Ordering::Relaxed) {
                    self.outbox.send(record.run(), Vec::new());
                }
            }
            Err(LedgerError::Refused(_)) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub(crate) async fn recover_abandoned(&self) -> Result<(), LedgerError> {
        let (ledger, mut outcome) = (&self.ledger, Ok(()));
        let (owners, live) = (ledger.runs.owners().await?, ledger.runs.leases(Leases::Live).await?);
        let live: HashSet<_> = live.into_iter().map(|lease| lease.holder).collect();
        for (runner, _) in owners {
            // A read can acquit a runner, and only a write can convict it.
            if live.contains(&runner) || ledger.runs.lease_is_live(&runner).await? {
                continue;
            }
            let recover = async |key: RunKey| {
                self.recover(&mut ledger.load(&key).await?, runner.clone()).await
            };
            let owned = ledger.runs.owned_by(&runner).await?;
            let recoveries: Vec<_> = owned.into_iter().map(|(key, _)| recover(key)).collect();
            outcome = join_all(recoveries).await.into_iter().fold(outcome, Result::and);
        }
        outcome
    }

    pub(crate) async fn sweep_debts(&self, chore: Chore<'_>) -> Result<(), LedgerError> {
        self.sweep(self.ledger.runs.owing(RUNS_PER_PASS_MAX).await?, chore).await;
        Ok(())
    }

    pub(crate) async fn wake_overdue(&self, line: Line<'_>) -> Result<(), LedgerError> {
        self.sweep(self.ledger.overdue(line, RUNS_PER_PASS_MAX).await?, Chore::Wake).await;
        Ok(())
    }

    /// Looks at each held run once for each revision of the fleet. `seen` is the last such revision.
    pub(crate) async fn release_held(&self, seen: &mut u64) -> Result<(), LedgerError> {
        if self.ledger.head_of(Line::Held).await?.is_none() {
            return Ok(());
        }
        let (fleet, mut after, mut is_whole) = (self.ledger.fleet().await?, None::<String>, true);
        if fleet.revision == *seen {
            return Ok(());
        }
        loop {
            let held = self.ledger.line(Line::Held, after.as_deref(), RUNS_PER_PASS_MAX).await?;
            let Some((last, _)) = held.last() else { break };
            after = Some(last.clone());
            let keys = held.into_iter().map(|(_, key)| key).collect();
            is_whole &= self.sweep(keys, Chore::Release(&fleet)).await;
        }
        if is_whole {
            *seen = fleet.revision;
        }
        Ok(())
    }

    /// Returns whether it got to all of them. One that fails holds up no other.
    pub(crate) async fn sweep(&self, keys: Vec<RunKey>, chore: Chore<'_>) -> bool {
        let visits = stream::iter(keys).map(|key| async move {
            let report = |error: &ApiError| {
                let (run_id, tenant) = (&key.run_id, &key.tenant);
                tracing::warn!(%run_id, %tenant, %error, "what the run needs has to wait");
            };
            self.visit(&key, chore).await.inspect_err(report).is_ok()
        });
        let visited: Vec<bool> = visits.buffer_unordered(RUNS_AT_ONCE).collect().await;
        !visited.contains(&false)
    }

    async fn visit(&self, key: &RunKey, chore: Chore<'_>) -> Result<(), ApiError> {
        let record = &mut self.ledger.load(key).await?;
        match chore {
            Chore::PassKeyOn if record.run().end().is_none_or(|end| end.retried_as.is_some()) => {}
            Chore::Pay | Chore::PassKeyOn => self.pay(record).await?,
            Chore::Wake => self.wake_if_overdue(record).await?,
            Chore::Release(fleet) => self.release_unless_barred(record, fleet).await?,
        }
        Ok(())
    }

    pub(crate) async fn wake_if_overdue(&self, record: &mut Record) -> Result<(), LedgerError> {
        if !self.ledger.is_overdue(record).await? {
            return Ok(());
        }
        let command = match record.run().state {
            State::Delayed { .. } => Command::BackoffPassed,
            _ => Command::PauseTimedOut { dispatch: record.run().dispatch },
        };
        self.advance(record, &command).await
    }

    async fn release_unless_barred(
        &self,
        record: &mut Record,
        fleet: &Fleet,
    ) -> Result<(), LedgerError> {
        match fleet.bar_on(record.run()) {
            Some(_) => Ok(()),
            None => self.advance(record, &Command::Release).await,
        }
    }

    pub(crate) async fn pay(&self, record: &mut Record) -> Result<(), ApiError> {
        // Its hold may have been released while a runner was holding it.
        if record.run().state == State::Held {
            self.release_unless_barred(record, &self.ledger.fleet().await?).await?;
        }
        let run = record.run();
        self.ledger.project(run, |_| true).await?;
        self.record_callbacks(run).await?;
        // Before the key is passed on, so that the retry can have it.
        self.start_owed_retry(run).await?;
        self.tend_key(run).await?;
        Ok(self.ledger.runs.settle(&run.key(), run.revision).await?)
    }
}
