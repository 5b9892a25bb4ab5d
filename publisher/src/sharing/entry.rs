//! Lets a launched or resumed run in, or refuses it: for its pool, its key or a full queue.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use botferry_engine::{
    fleet::Fleet,
    lifecycle::{Command, Entry, Overlap, Refusal, Resumption, Run},
};
use botferry_ledger::{LedgerError, Line, Record};
use botferry_store::Room;
use botferry_types::{PoolName, Tenant};

use crate::{ApiError, Publisher};

/// A run that has lost this many seats to other publishers gets a fresh list.
const STALE_AFTER_LOSSES: u32 = 3;
/// A full queue counts as full for this long per seat, so that a caller who ignores 429 cannot keep
/// the store counting. It comes to 0.2 s for 10,000.
const FULL_FOR_PER_SEAT: Duration = Duration::from_micros(20);

/// Seats that were free when last counted, so that a launch seldom has to count them.
#[derive(Default)]
pub struct QueueSeats(Mutex<HashMap<Tenant, Arc<tokio::sync::Mutex<Option<Count>>>>>);

struct Count {
    at: Instant,
    limit: u32,
    was_full: bool,
    /// Shuffled, so that publishers seldom try the same one.
    untried: Vec<u32>,
}

fn check_pool(fleet: &Fleet, tenant: &Tenant, pool: &PoolName) -> Result<(), ApiError> {
    fleet.bar_on_pool(tenant, pool).map_or(Ok(()), |bar| {
        Err(ApiError::new("pool_forbidden", bar).hint("`botferry limits show` lists its pools"))
    })
}

impl Publisher {
    /// The pool of a launch that names this one, or none.
    pub(crate) async fn pool_for(
        &self,
        tenant: &Tenant,
        named: Option<PoolName>,
    ) -> Result<PoolName, ApiError> {
        let fleet = self.permit(self.ledger.window.min).await?;
        let pool = named.unwrap_or_else(|| fleet.limits.of(tenant).default_pool());
        check_pool(&fleet, tenant, &pool).map(|()| pool)
    }

    /// Spares a launch that would pay a model the trip to a runner, which holds it to the same cap.
    pub(crate) async fn check_daily_cap(&self, tenant: &Tenant) -> Result<(), ApiError> {
        let limits = self.current_fleet().await?.limits.of(tenant);
        let Some(&cap) = limits.daily_cost_usd.get() else { return Ok(()) };
        self.daily_costs.bar(&self.ledger, tenant, cap).await?.map_or(Ok(()), |why| {
            Err(ApiError::new("daily_cap_reached", why).hint(
                "wait for the next day, or have the platform's admin raise it with `botferry limits set`",
            ))
        })
    }

    /// Gives a new run the seats to try for. `losses` counts the tries that another run won.
    pub(crate) async fn seat(
        &self,
        fleet: &Fleet,
        run: &mut Run,
        losses: u32,
    ) -> Result<(), ApiError> {
        let has_key = self.may_take_key(run).await?;
        // An automatic retry has been promised, so it is never refused.
        let entry = self.entry_for(fleet, run, losses, run.invocation.retry > 0).await?;
        run.enter(entry, has_key);
        Ok(())
    }

    /// Whether a run that the store refused was refused only for one of its seats.
    pub(crate) async fn lost_a_seat(&self, run: &Run) -> Result<bool, LedgerError> {
        Ok((run.seating.has_key || run.seating.queued.is_some()) && !self.ledger.has(run).await?)
    }

    /// Resumes a paused run, which has kept its key and needs its other seats again.
    pub(crate) async fn resume_seated(
        &self,
        fleet: &Fleet,
        record: &mut Record,
        resumption: Resumption,
    ) -> Result<(), ApiError> {
        let mut losses = 0;
        loop {
            let entry = self.entry_for(fleet, record.run(), losses, false).await?;
            let command = Command::Resume(Resumption { entry, ..resumption.clone() }.into());
            match self.ledger.apply(record, &command).await {
                Err(LedgerError::Refused(Refusal::SeatTaken)) => losses += 1,
                outcome => return Ok(outcome?),
            }
        }
    }

    async fn may_take_key(&self, run: &Run) -> Result<bool, ApiError> {
        let Some(key) = run.concurrency_key() else { return Ok(false) };
        // The line first, since runs move from there to the key.
        let head = self.ledger.head_of(Line::Key(&run.tenant, key)).await?;
        let passes_the_line = run.invocation.retry > 0 && !run.yields_to_newer();
        let ahead = head.filter(|_| !passes_the_line).map(|head| head.run_id);
        match self.key_holder(&run.tenant, key).await?.or(ahead) {
            Some(other) if run.overlap() == Overlap::Skip => {
                let message = format!("run {other} has the concurrency key `{key}`");
                Err(ApiError::new("concurrency_key_busy", message)
                    .hint("wait for that run or cancel it, or launch with the policy `queue`")
                    .detail("run_id", other))
            }
            other => Ok(other.is_none()),
        }
    }

    async fn entry_for(
        &self,
        fleet: &Fleet,
        run: &Run,
        losses: u32,
        is_promised: bool,
    ) -> Result<Entry, ApiError> {
        let (tenant, limits) = (&run.tenant, fleet.limits.of(&run.tenant));
        if !is_promised {
            check_pool(fleet, tenant, &run.launch.pool)?;
        }
        let mut entry = Entry { queued: None, is_limited: limits.running.get().is_some() };
        if let Some(&limit) = limits.queued.get() {
            entry.queued = self.queue_seat(tenant, limit, losses).await?;
            if entry.queued.is_none() && !is_promised {
                let message = format!("tenant {tenant} is at its limit of {limit} queued runs");
                return Err(ApiError::new("queue_full", message)
                    .hint("try again once some have started, or cancel some"));
            }
        }
        Ok(entry)
    }

    async fn queue_seat(
        &self,
        tenant: &Tenant,
        limit: u32,
        losses: u32,
    ) -> Result<Option<u32>, LedgerError> {
        let asked_at = Instant::now();
        let shared = {
            let mut tenants = self.queue_seats.0.lock().expect("no holder panics");
            tenants.entry(tenant.clone()).or_default().clone()
        };
        let mut last = shared.lock().await;
        if let Some(count) = last.as_mut().filter(|count| count.limit == limit) {
            if count.was_full && count.at + FULL_FOR_PER_SEAT * limit >= asked_at {
                return Ok(None);
            }
            if !count.untried.is_empty() && (losses < STALE_AFTER_LOSSES || count.at >= asked_at) {
                return Ok(count.untried.pop());
            }
        }
        let at = Instant::now();
        let mut untried = self.ledger.vacancies(tenant, Room::Queued, limit).await?;
        fastrand::shuffle(&mut untried);
        Ok(last.insert(Count { at, limit, was_full: untried.is_empty(), untried }).untried.pop())
    }
}
