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
/// A longer backlog is counted that much less often, so that its waiting costs no more.
const RUNS_COUNTED_PER_PASS: u64 = 10_000;
/// It is counted at once when the queues lack one in so many of its runs.
const SHORTFALL_ONE_IN: u64 = 10;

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

/// For messages that were confirmed and are gone: the broker lost its data, a queue was purged, or
/// a message was damaged beyond recognition. A queue that is shorter than its list of runs lacks
/// some, and those are the runs that stay oldest. Where priorities change the order, a run may get
/// a second message, and a lost one is found once the runs before it have started.
pub struct LostMessages {
    relay: Relay,
    /// The runs of each queue, as last counted.
    counts: Vec<(String, u64)>,
    passes_since_count: u64,
}

impl LostMessages {
    pub fn new(relay: Relay) -> Self {
        Self { relay, counts: Vec::new(), passes_since_count: 0 }
    }

    pub async fn send(&mut self) -> Result<(), LedgerError> {
        self.passes_since_count += 1;
        if self.is_count_good().await? {
            return Ok(());
        }
        let ledger = &self.relay.ledger;
        (self.counts, self.passes_since_count) = (ledger.runs.confirmed_counts().await?, 0);
        if self.counts.is_empty() {
            // Asking for a depth creates the queue, so that it is there before the first launch.
            self.counts.push((queue_name(&PoolName::default(), ledger.window.min), 0));
        }
        let mut suspects = Vec::new();
        for (queue, lacking) in self.shortfalls().await? {
            let limit = DISPATCHES_PER_PASS_MAX.min(lacking as usize);
            suspects.extend(ledger.runs.confirmed(queue, limit).await?);
        }
        self.relay.send_if_seen_before(suspects).await
    }

    async fn is_count_good(&self) -> Result<bool, LedgerError> {
        let runs: u64 = self.counts.iter().map(|(_, runs)| runs).sum();
        if runs <= self.passes_since_count * RUNS_COUNTED_PER_PASS {
            return Ok(false);
        }
        let lacking: u64 = self.shortfalls().await?.iter().map(|(_, lacking)| lacking).sum();
        Ok(lacking * SHORTFALL_ONE_IN < runs)
    }

    /// By how much each queue is shorter than its count.
    async fn shortfalls(&self) -> Result<Vec<(&str, u64)>, LedgerError> {
        let mut shortfalls = Vec::new();
        for (queue, runs) in &self.counts {
            let depth = self.relay.ledger.broker.depth(queue).await?;
            shortfalls.push((queue.as_str(), runs.saturating_sub(depth)));
        }
        Ok(shortfalls)
    }
}
