//! Changes the fleet, and says what queued runs wait for.
//!
//! A change returns only once every process that it binds has acknowledged it or lost its lease.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use botferry_engine::{
    fleet::{Census, Fleet, FleetRefusal, Member, RolloutStatus},
    lifecycle::{RunSummary, Status},
};
use botferry_ledger::LedgerError;
use botferry_store::{Leases, RecordWrite, Written};
use botferry_types::Tenant;
use tokio::time::Instant;

use crate::{ApiError, Publisher};

/// Outlasts the default lease of a frozen process several times over.
const ACKNOWLEDGMENT_TIME_MAX: Duration = Duration::from_secs(90);
const ACKNOWLEDGMENT_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Covers the taking of a new lease after an outage of the run store.
const PERMIT_WAIT_MAX: Duration = Duration::from_secs(3);
const CENSUS_AGE_MAX: Duration = Duration::from_secs(1);

/// The last census of live processes, and when it was taken.
pub type RecentCensus = tokio::sync::Mutex<Option<(Instant, Arc<Census>)>>;

impl Publisher {
    /// The fleet, as leave to write a run of this version: keep it until the write has settled. An
    /// embedded command has no rollout to take part in, and so needs no lease.
    pub(crate) async fn permit(&self, version: u32) -> Result<Arc<Fleet>, ApiError> {
        let membership = &self.membership;
        if !self.is_member.load(Ordering::Relaxed) {
            let fleet = self.current_fleet().await?;
            fleet.check_writable(version)?;
            return Ok(fleet);
        }
        let permit = tokio::time::timeout(PERMIT_WAIT_MAX, membership.permit_when(|_| true)).await;
        let permit = permit.map_err(|_| {
            ApiError::new("service_unavailable", "the publisher holds no lease in the run store")
                .hint("try again in a moment")
        })?;
        permit.fleet.admits(&membership.identity)?;
        if permit.fleet.check_writable(version).is_err() {
            // `rollout finalize` may have returned a moment ago.
            self.ledger.fleet().await?.check_writable(version)?;
        }
        Ok(permit.fleet)
    }

    /// As this process has acknowledged it. Only one without a lease has to read it.
    pub(crate) async fn current_fleet(&self) -> Result<Arc<Fleet>, LedgerError> {
        match self.membership.permit() {
            Some(permit) => Ok(permit.fleet),
            None => Ok(self.ledger.fleet().await?.into()),
        }
    }

    pub(crate) async fn rollout_status(&self) -> Result<RolloutStatus, LedgerError> {
        let (census, backlog, owners) = tokio::try_join!(
            self.ledger.census(Leases::All),
            self.ledger.backlog(),
            self.ledger.owners()
        )?;
        Ok(census.status(backlog, &owners))
    }

    pub(crate) async fn promote(&self, epoch: u64, audit: RecordWrite) -> Result<(), ApiError> {
        let (backlog, owners) = tokio::try_join!(self.ledger.backlog(), self.ledger.owners())?;
        let revision =
            self.change_fleet(audit, |census| census.promote(epoch, &backlog, &owners)).await?;
        // Those above the mark too, since they stamp it on messages.
        self.await_acknowledgments(revision, |_| true).await
    }

    /// Returns the revision that has the change. The audit row goes first, so no change lacks one.
    pub(crate) async fn change_fleet(
        &self,
        audit: RecordWrite,
        decide: impl Fn(&Census) -> Result<Fleet, FleetRefusal>,
    ) -> Result<u64, ApiError> {
        let mut audit = Some(audit);
        loop {
            let census = self.ledger.census(Leases::Live).await?;
            let next = decide(&census)?;
            if let Some(row) = audit.take_if(|_| next != census.fleet) {
                self.ledger.commit(vec![row]).await?;
            }
            if next == census.fleet || self.ledger.replace_fleet(&next).await? == Written::Applied {
                tracing::info!(
                    next.mark,
                    next.write_version,
                    holds = next.holds.len(),
                    "the fleet is set"
                );
                *self.recent_census.lock().await = None;
                return Ok(next.revision);
            }
        }
    }

    pub(crate) async fn await_acknowledgments(
        &self,
        revision: u64,
        is_bound: impl Fn(&Member) -> bool,
    ) -> Result<(), ApiError> {
        let deadline = Instant::now() + ACKNOWLEDGMENT_TIME_MAX;
        loop {
            let mut processes = self.ledger.census(Leases::Live).await?.processes.into_iter();
            let behind =
                processes.find(|p| is_bound(&p.member) && p.member.acknowledged < revision);
            let Some(behind) = behind else { return Ok(()) };
            if Instant::now() >= deadline {
                let message =
                    format!("the change is made, but {} has not acknowledged it", behind.id);
                return Err(ApiError::new("service_unavailable", message)
                    .hint("ask again to go on waiting"));
            }
            tokio::time::sleep(ACKNOWLEDGMENT_POLL_INTERVAL).await;
        }
    }

    pub(crate) async fn census(&self) -> Result<Arc<Census>, LedgerError> {
        let mut recent = self.recent_census.lock().await;
        if let Some((_, census)) = recent.as_ref().filter(|(at, _)| at.elapsed() < CENSUS_AGE_MAX) {
            return Ok(census.clone());
        }
        let census = Arc::new(self.ledger.census(Leases::Live).await?);
        *recent = Some((Instant::now(), census.clone()));
        Ok(census)
    }

    /// Gives a queued run, as its reason, whatever keeps it from starting.
    pub(crate) async fn explain(
        &self,
        tenant: &Tenant,
        run: &mut RunSummary,
    ) -> Result<(), LedgerError> {
        if run.status == Status::Queued {
            run.reason = self.census().await?.waiting_for(tenant, run);
        }
        Ok(())
    }
}
