//! Sees to it that every queued run has a message.
//!
//! A dispatch is sent again only if it looks wrong in two passes in a row. That spares those still
//! on their way, without comparing any two hosts' clocks. Every replica may do this at once: a
//! second message for one dispatch claims nothing.

use std::{collections::HashSet, sync::Arc};

use botferry_ledger::{Ledger, LedgerError};
use botferry_queue_schema::queue_name;
use botferry_store::Dispatch;
use botferry_types::{PoolName, error_chain};
use futures::{StreamExt as _, stream};

use crate::outbox::Outbox;

const DISPATCHES_PER_PASS_MAX: usize = 10_000;
const SENDS_AT_ONCE: usize = 256;

pub struct Relay {
    ledger: Ledger,
    outbox: Arc<Outbox>,
    /// What looked wrong in the last pass. A relay serves one kind of pass.
    suspects: HashSet<Dispatch>,
}

impl Relay {
    pub fn new(ledger: Ledger, outbox: Arc<Outbox>) -> Self {
        Self { ledger, outbox, suspects: HashSet::new() }
    }

    /// For publishes that failed, and for publishers that died before theirs.
    pub async fn send_unconfirmed(&mut self) -> Result<(), LedgerError> {
        let unconfirmed = self.ledger.runs.unconfirmed(DISPATCHES_PER_PASS_MAX).await?;
        self.send_if_seen_before(unconfirmed).await
    }

    /// For messages that were confirmed and are gone: the broker lost its data, a queue was purged,
    /// or a message was damaged beyond recognition. A queue that is shorter than its list of runs
    /// lacks some, and those are the runs that stay oldest. Where priorities change the order, a run
    /// may get a second message, and a lost one is found once the runs before it have started.
    pub async fn send_lost(&mut self) -> Result<(), LedgerError> {
        let mut counts = self.ledger.runs.confirmed_counts().await?;
        if counts.is_empty() {
            // Asking for a depth creates the queue, so that it is there before the first launch.
            counts.push((queue_name(&PoolName::default(), self.ledger.window.min), 0));
        }
        let mut suspects = Vec::new();
        for (queue, runs) in counts {
            let lacking = runs.saturating_sub(self.ledger.broker.depth(&queue).await?);
            if lacking > 0 {
                let limit = DISPATCHES_PER_PASS_MAX.min(lacking as usize);
                suspects.extend(self.ledger.runs.confirmed(&queue, limit).await?);
            }
        }
        self.send_if_seen_before(suspects).await
    }

    async fn send_if_seen_before(&mut self, suspects: Vec<Dispatch>) -> Result<(), LedgerError> {
        let (dispatches, new): (Vec<_>, Vec<_>) =
            suspects.into_iter().partition(|suspect| self.suspects.contains(suspect));
        self.suspects = new.into_iter().collect();
        if dispatches.is_empty() {
            return Ok(());
        }
        self.ledger.broker.ping().await?;
        let sends = stream::iter(dispatches).map(|dispatch| self.outbox.send_again(dispatch));
        let mut sends = sends.buffer_unordered(SENDS_AT_ONCE);
        let mut sent = Vec::new();
        while let Some(outcome) = sends.next().await {
            match outcome {
                Ok(dispatch) => sent.extend(dispatch),
                Err(error) if error.is_outage() => return Err(error),
                Err(error) => tracing::error!(error = error_chain(&error), "cannot dispatch a run"),
            }
        }
        tracing::info!(runs = sent.len(), "dispatched from the store");
        Ok(self.ledger.runs.confirm(&sent).await?)
    }
}
