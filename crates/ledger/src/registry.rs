//! The fleet's record, and the registry of its processes.

use std::collections::BTreeMap;

use botferry_engine::fleet::{Backlog, Census, Fleet, Process};
use botferry_queue_schema::parse_queue_name;
use botferry_store::{Leases, StoreError, Written};
use botferry_types::RunnerId;

use crate::{Ledger, LedgerError};

const COUNT_TRIES_MAX: usize = 2;

impl Ledger {
    /// Creates what the run store lacks. If its fleet writes a version that this build does not
    /// read, it is refused before anything is written.
    pub async fn prepare_runs(&self) -> Result<(), LedgerError> {
        if let Some(fleet) = self.stored_fleet().await? {
            fleet.check_window(self.window).map_err(LedgerError::OtherVersion)?;
        }
        Ok(self.runs.prepare().await?)
    }

    /// The first process to ask founds the fleet.
    pub async fn fleet(&self) -> Result<Fleet, LedgerError> {
        loop {
            match self.stored_fleet().await? {
                Some(fleet) => return Ok(fleet),
                None => drop(self.replace_fleet(&Fleet::new(self.window)).await?),
            }
        }
    }

    async fn stored_fleet(&self) -> Result<Option<Fleet>, LedgerError> {
        let parsed = self.runs.fleet().await?.map(|body| serde_json::from_str(&body));
        parsed.transpose().map_err(|error| LedgerError::unreadable("the fleet's record", error))
    }

    /// Refused unless `fleet` follows the stored revision.
    pub async fn replace_fleet(&self, fleet: &Fleet) -> Result<Written, LedgerError> {
        let body = serde_json::to_string(fleet).expect("plain data");
        Ok(self.runs.replace_fleet(fleet.revision, body).await?)
    }

    pub async fn census(&self, which: Leases) -> Result<Census, LedgerError> {
        // The fleet first: a process that is not listed yet will read this revision or a later one.
        let fleet = self.fleet().await?;
        let mut processes = Vec::new();
        for lease in self.runs.leases(which).await? {
            let member = serde_json::from_str(&lease.about).map_err(|error| {
                LedgerError::unreadable(format!("lease {}", lease.holder), error)
            })?;
            processes.push(Process { id: lease.holder, is_live: lease.is_live, member });
        }
        Ok(Census { fleet, processes })
    }

    /// The runners that have running runs.
    pub async fn owners(&self) -> Result<Vec<RunnerId>, LedgerError> {
        Ok(self.runs.owners().await?.into_iter().map(|(owner, _)| owner).collect())
    }

    /// Queued runs by pool and version.
    pub async fn backlog(&self) -> Result<Vec<Backlog>, LedgerError> {
        let (dispatched, kept_back) = tokio::try_join!(self.dispatched(), self.kept_back())?;
        let mut queues = BTreeMap::<_, (u64, u64)>::new();
        let dispatched = dispatched.into_iter().map(|(queue, runs)| (queue, runs, 0));
        for (queue, runs, kept) in
            dispatched.chain(kept_back.into_iter().map(|(queue, kept)| (queue, 0, kept)))
        {
            let unknown =
                || LedgerError::unreadable(format!("the name {queue:?}"), "it is no queue");
            let sums = queues.entry(parse_queue_name(&queue).ok_or_else(unknown)?).or_default();
            *sums = (sums.0 + runs, sums.1 + kept);
        }
        Ok(queues
            .into_iter()
            .map(|((pool, version), (runs, kept_back))| Backlog { pool, version, runs, kept_back })
            .collect())
    }

    /// Counts by queue. A run that is confirmed between the two reads is never missed, and is
    /// counted twice only if that happens in every try.
    async fn dispatched(&self) -> Result<Vec<(String, u64)>, StoreError> {
        let mut counts = Vec::new();
        for _ in 0..COUNT_TRIES_MAX {
            counts = self.runs.unconfirmed_counts().await?;
            let before = BTreeMap::from_iter(counts.clone());
            counts.extend(self.runs.confirmed_counts().await?);
            if before == BTreeMap::from_iter(self.runs.unconfirmed_counts().await?) {
                break;
            }
        }
        Ok(counts)
    }
}
