//! Passes concurrency keys on, and cancels the runs that a launch replaces.
//!
//! A run owes this work when it joins a key's line and when it ends. So whichever of two racing
//! writes comes second is followed by a look at the key, and no line is ever polled.

use botferry_engine::lifecycle::{Command, Overlap, Run, RunSummary, State, Wait};
use botferry_ledger::{LedgerError, Line};
use botferry_types::{RunId, RunKey, Tenant};

use crate::Publisher;

const RIVALS_AT_ONCE: usize = 256;

impl Publisher {
    pub(super) async fn key_holder(
        &self,
        tenant: &Tenant,
        key: &str,
    ) -> Result<Option<RunId>, LedgerError> {
        Ok(self.ledger.runs.key_holder(tenant, key).await?)
    }

    /// Adds to the reason of a run that waits for a key which run has it.
    pub(crate) async fn name_key_holder(
        &self,
        tenant: &Tenant,
        run: &mut RunSummary,
    ) -> Result<(), LedgerError> {
        let reason = run.reason.as_mut().filter(|reason| reason.code == "concurrency_key");
        if let Some((reason, concurrency)) = reason.zip(run.concurrency.as_ref())
            && let Some(holder) = self.key_holder(tenant, &concurrency.key).await?
        {
            reason.message += &format!(", which run {holder} has");
        }
        Ok(())
    }

    /// Leaves the run's key with a holder, or with nobody waiting.
    pub(crate) async fn tend_key(&self, run: &Run) -> Result<(), LedgerError> {
        let Some(key) = run.concurrency_key() else { return Ok(()) };
        while self.key_holder(&run.tenant, key).await?.is_none()
            && let Some(head) = self.ledger.head_of(Line::Key(&run.tenant, key)).await?
        {
            let mut head = self.ledger.load(&head).await?;
            // Taking the key drops what it owed.
            self.settle_rivalry(head.run(), key).await?;
            self.advance(&mut head, &Command::TakeKey).await?;
        }
        // Last, so that it meets whichever run has got the key.
        self.settle_rivalry(run, key).await
    }

    /// Of a waiting run and each other run with its key, cancels the older if the newer replaces.
    async fn settle_rivalry(&self, run: &Run, key: &str) -> Result<(), LedgerError> {
        if run.state != State::Waiting(Wait::Key) || !run.yields_to_newer() {
            return Ok(());
        }
        let (line, mut after) = (Line::Key(&run.tenant, key), None::<String>);
        loop {
            let rivals = self.ledger.line(line, after.as_deref(), RIVALS_AT_ONCE).await?;
            let duels: Vec<_> = rivals.iter().map(|(_, rival)| self.duel(run, rival)).collect();
            futures::future::try_join_all(duels).await?;
            let Some((last, _)) = rivals.last() else { break };
            after = Some(last.clone());
        }
        // The holder last, since runs move from the line to the key.
        match self.key_holder(&run.tenant, key).await? {
            Some(holder) => self.duel(run, &RunKey::new(&run.tenant, &holder)).await,
            None => Ok(()),
        }
    }

    async fn duel(&self, run: &Run, rival: &RunKey) -> Result<(), LedgerError> {
        if rival.run_id < run.run_id && run.overlap() == Overlap::Replace {
            self.replace(rival, &run.run_id).await
        } else if rival.run_id > run.run_id
            && self.ledger.load(rival).await?.run().overlap() == Overlap::Replace
        {
            self.replace(&run.key(), &rival.run_id).await
        } else {
            Ok(())
        }
    }

    async fn replace(&self, replaced: &RunKey, by: &RunId) -> Result<(), LedgerError> {
        let mut record = self.ledger.load(replaced).await?;
        self.advance(&mut record, &Command::Replace { by: by.clone() }).await?;
        self.recover_if_abandoned(&mut record).await
    }
}
