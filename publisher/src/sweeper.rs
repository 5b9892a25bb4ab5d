//! Takes runs from runners whose lease is gone, and makes the writes that ended runs still owe.
//!
//! Every change is a compare-and-set or has a derived id, so every replica may sweep at once.

use std::{collections::HashMap, sync::Arc, time::Instant};

use botferry_engine::lifecycle::{Command, State};
use botferry_ledger::{LedgerError, Record};
use botferry_types::{RunKey, RunnerId};
use futures::future::join_all;

use crate::{ApiError, Publisher};

const DEBTS_PER_PASS_MAX: usize = 100_000;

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
        tracing::info!(run = %record.run().key(), %runner, "the run's owner is gone");
        self.advance(record, &Command::OwnerLost { runner }).await
    }

    /// A refusal only means that another writer has seen to the run.
    async fn advance(&self, record: &mut Record, command: &Command) -> Result<(), LedgerError> {
        match self.ledger.apply(record, command).await {
            Ok(()) => self.outbox.send(record.run(), Vec::new()),
            Err(LedgerError::Refused(_)) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

pub struct Sweeper {
    publisher: Arc<Publisher>,
    /// When each delayed retry is due, counted from when this process first saw it. A restart can
    /// lengthen a backoff, and never shortens one.
    due: HashMap<RunKey, Instant>,
}

impl Sweeper {
    pub fn new(publisher: Arc<Publisher>) -> Self {
        Self { publisher, due: HashMap::new() }
    }

    pub async fn recover_abandoned(&self) -> Result<(), LedgerError> {
        let Publisher { ledger, .. } = &*self.publisher;
        let mut outcome = Ok(());
        for runner in ledger.runs.owners().await? {
            if ledger.runs.lease_is_live(&runner).await? {
                continue;
            }
            let recover = async |key: RunKey| {
                self.publisher.recover(&mut ledger.load(&key).await?, runner.clone()).await
            };
            let owned = ledger.runs.owned_by(&runner).await?;
            let recoveries: Vec<_> = owned.into_iter().map(|(key, _)| recover(key)).collect();
            outcome = join_all(recoveries).await.into_iter().fold(outcome, Result::and);
        }
        outcome
    }

    pub async fn pay_debts(&mut self) -> Result<(), LedgerError> {
        let owing = self.publisher.ledger.runs.owing(DEBTS_PER_PASS_MAX).await?;
        let mut due_before = std::mem::take(&mut self.due);
        for key in owing {
            self.due.extend(due_before.remove_entry(&key));
            if self.due.get(&key).is_some_and(|due| *due > Instant::now()) {
                continue;
            }
            let paid = match self.publisher.ledger.load(&key).await {
                Ok(mut record) => self.pay(&mut record).await,
                Err(error) => Err(error.into()),
            };
            if let Err(error) = paid {
                tracing::warn!(run = %key, %error, "what the run owes has to wait");
            }
        }
        Ok(())
    }

    pub async fn pay(&mut self, record: &mut Record) -> Result<(), ApiError> {
        let (publisher, run) = (&self.publisher, record.run());
        if let State::Delayed { wait } = run.state {
            if *self.due.entry(run.key()).or_insert(Instant::now() + wait) <= Instant::now() {
                publisher.advance(record, &Command::BackoffPassed).await?;
            }
            return Ok(());
        }
        publisher.ledger.project(run, |_| true).await?;
        publisher.start_owed_retry(run).await?;
        let settled = publisher.ledger.runs.settle(&run.key(), run.revision).await;
        Ok(settled.map_err(LedgerError::from)?)
    }
}
