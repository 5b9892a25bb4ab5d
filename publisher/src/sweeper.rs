//! Takes runs from runners whose lease is gone, and makes the writes that ended runs still owe.
//!
//! Every change is a compare-and-set or has a derived id, so every replica may sweep at once.

use std::{collections::HashMap, sync::Arc, time::Instant};

use botferry_engine::{
    fleet::Fleet,
    lifecycle::{Command, State},
};
use botferry_ledger::{LedgerError, Record};
use botferry_types::{RunKey, RunnerId};
use futures::{StreamExt as _, future::join_all, stream};

use crate::{ApiError, Publisher};

const DEBTS_PER_PASS_MAX: usize = 100_000;
const PAYMENTS_AT_ONCE: usize = 64;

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

    /// A refusal only means that another writer has seen to the run.
    async fn advance(&self, record: &mut Record, command: &Command) -> Result<(), LedgerError> {
        match self.ledger.apply(record, command).await {
            Ok(()) => {
                self.setbacks.count(command, record);
                self.outbox.send(record.run(), Vec::new());
            }
            Err(LedgerError::Refused(_)) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

/// When a run that still owes something is worth another look.
#[derive(Clone, Copy)]
enum Due {
    /// A backoff, counted from when this process first saw it. A restart can lengthen one, and
    /// never shortens one.
    At(Instant),
    /// A hold, as of this revision of the fleet.
    After(u64),
}

pub struct Sweeper {
    publisher: Arc<Publisher>,
    due: HashMap<RunKey, Due>,
}

impl Sweeper {
    pub fn new(publisher: Arc<Publisher>) -> Self {
        Self { publisher, due: HashMap::new() }
    }

    pub async fn recover_abandoned(&self) -> Result<(), LedgerError> {
        let Publisher { ledger, .. } = &*self.publisher;
        let mut outcome = Ok(());
        for (runner, _) in ledger.runs.owners().await? {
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
        self.pay_all(owing).await
    }

    /// Forgets what it knew of any other run.
    pub async fn pay_all(&mut self, owing: Vec<RunKey>) -> Result<(), LedgerError> {
        if owing.is_empty() {
            self.due.clear();
            return Ok(());
        }
        let (this, fleet) = (&*self, &self.publisher.ledger.fleet().await?);
        let payments = stream::iter(owing).map(|key| async move {
            let due = this.due.get(&key).copied();
            let next = this.pay(&key, due, fleet).await.unwrap_or_else(|error| {
                tracing::warn!(
                    run_id = %key.run_id,
                    tenant = %key.tenant,
                    %error,
                    "what the run owes has to wait"
                );
                due
            });
            Some((key, next?))
        });
        let still_owing: Vec<_> = payments.buffer_unordered(PAYMENTS_AT_ONCE).collect().await;
        self.due = still_owing.into_iter().flatten().collect();
        Ok(())
    }

    async fn pay(
        &self,
        key: &RunKey,
        due: Option<Due>,
        fleet: &Fleet,
    ) -> Result<Option<Due>, ApiError> {
        match due {
            Some(Due::At(time)) if time > Instant::now() => return Ok(due),
            Some(Due::After(revision)) if revision == fleet.revision => return Ok(due),
            _ => {}
        }
        let publisher = &self.publisher;
        let mut record = publisher.ledger.load(key).await?;
        let run = record.run();
        publisher.ledger.project(run, |_| true).await?;
        publisher.record_callbacks(run).await?;
        let command = match run.state {
            State::Delayed { wait } if due.is_none() => {
                return Ok(Some(Due::At(Instant::now() + wait)));
            }
            State::Delayed { .. } => Command::BackoffPassed,
            State::Held => {
                match fleet.hold_on_code(&run.tenant, &run.launch.bot, &run.code.snapshot) {
                    Some(_) => return Ok(Some(Due::After(fleet.revision))),
                    None => Command::Release,
                }
            }
            _ => {
                publisher.start_owed_retry(run).await?;
                publisher.ledger.runs.settle(key, run.revision).await.map_err(LedgerError::from)?;
                return Ok(None);
            }
        };
        publisher.advance(&mut record, &command).await?;
        Ok(None)
    }
}
