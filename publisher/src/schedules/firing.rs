//! Turns times that have come into occurrences, and occurrences into runs.
//!
//! Every write is a compare-and-set, and every time is the store's, so all replicas may do this at once.
//!
//! A publisher that dies in a transaction leaves its records locked for a minute. So no pass waits
//! long for one schedule, and no transaction changes an occurrence: its claim would stall the batch.

use std::{collections::HashMap, sync::Arc, time::Duration};

use botferry_engine::lifecycle::Trigger;
use botferry_ledger::{Kept, Kind as _, LedgerError};
use botferry_store::Written;
use botferry_types::{RunId, Tenant, Timestamp, error_chain};
use futures::{StreamExt as _, stream};
use tokio::{
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    occurrence::{Occurrence, OccurrenceRun, OccurrenceStatus},
    schedule::Schedule,
};
use crate::{ApiError, Caller, Publisher, access::Role};

const TICKS_PER_PASS_MAX: usize = 1000;
const TICKS_AT_ONCE: usize = 32;
/// A pass goes on without a tick that takes longer.
const TICK_WAIT_MAX: Duration = Duration::from_millis(250);
const FIRINGS_AT_ONCE: usize = 256;
/// Of one occurrence. Each may wait for a git host.
const LAUNCHES_AT_ONCE: usize = 16;
/// Then a backfill joins the end of what is due, so that many of them cannot keep every place.
const FIRINGS_IN_TURN_MAX: usize = 50;
/// How long other publishers leave an occurrence to the one that fires it. This only saves work:
/// the idempotency keys keep it from firing twice.
pub const CLAIM_TIME: Duration = Duration::from_secs(10);

pub struct Timekeeper {
    publisher: Arc<Publisher>,
    /// Those under way, by schedule. Each ends within the store's time limit.
    ticks: HashMap<(Tenant, String), AbortHandle>,
    /// Tasks of their own, so that a slow launch or a long backfill delays no other schedule.
    firings: JoinSet<()>,
}

impl Timekeeper {
    pub fn new(publisher: Arc<Publisher>) -> Self {
        Self { publisher, ticks: HashMap::new(), firings: JoinSet::new() }
    }

    pub async fn fire_due(&mut self) -> Result<(), LedgerError> {
        let ledger = &self.publisher.ledger;
        let now = ledger.runs.clock().await?;
        self.ticks.retain(|_, tick| !tick.is_finished());
        let limit = self.ticks.len() + TICKS_PER_PASS_MAX;
        let mut schedules = ledger.due::<Schedule>(now, limit).await?;
        let key = |kept: &Kept<Schedule>| (kept.tenant.clone(), kept.name.clone());
        schedules.retain(|kept| !self.ticks.contains_key(&key(kept)));
        let ticks = stream::iter(schedules).for_each_concurrent(TICKS_AT_ONCE, |schedule| {
            let (publisher, key) = (self.publisher.clone(), key(&schedule));
            let tick = tokio::spawn(async move {
                if let Err(error) = publisher.tick(&schedule, now).await {
                    let Kept { tenant, name, .. } = schedule;
                    tracing::warn!(%tenant, schedule = name, %error, "a schedule has to wait");
                }
            });
            self.ticks.insert(key, tick.abort_handle());
            async { drop(timeout(TICK_WAIT_MAX, tick).await) }
        });
        ticks.await;

        while self.firings.try_join_next().is_some() {}
        let due = ledger.due::<Occurrence>(now, FIRINGS_AT_ONCE).await?;
        for occurrence in due.into_iter().take(FIRINGS_AT_ONCE - self.firings.len()) {
            let publisher = self.publisher.clone();
            self.firings.spawn(async move {
                let tenant = occurrence.tenant.clone();
                if let Err(error) = publisher.fire_in_turn(occurrence).await {
                    let error = error_chain(&error);
                    tracing::warn!(%tenant, error, "an occurrence has to wait");
                }
            });
        }
        Ok(())
    }
}

impl Publisher {
    async fn tick(&self, kept: &Kept<Schedule>, now: Timestamp) -> Result<(), ApiError> {
        let Kept { tenant, name, value: schedule, .. } = kept;
        let (timetable, next) = (schedule.timetable()?, schedule.next.expect("it is due"));
        let verdicts = timetable.judge(next, now, schedule.missed, schedule.grace).into_iter();
        let mut occurrences: Vec<_> =
            verdicts.map(|verdict| Occurrence::judged(name, schedule, verdict, now)).collect();
        Occurrence::line_up(&mut occurrences, now);
        let moved_on = Schedule { next: timetable.after(now).next(), ..schedule.clone() };
        let mut writes = vec![kept.replace(&moved_on)];
        writes.extend(occurrences.iter().map(|one| one.create(tenant, &one.name())));
        // If it is refused, another publisher has done the same, or the schedule was changed.
        let _ = self.ledger.commit(writes).await?;
        Ok(())
    }

    /// Fires an occurrence and its followers, until one has to wait or another publisher has it.
    async fn fire_in_turn(&self, mut due: Kept<Occurrence>) -> Result<(), LedgerError> {
        for _ in 0..FIRINGS_IN_TURN_MAX {
            if !self.claim(&mut due).await? {
                return Ok(());
            }
            match self.fire(&mut due).await? {
                Some(follower) => due = follower,
                None => break,
            }
        }
        Ok(())
    }

    /// False if another publisher has it.
    async fn claim(&self, due: &mut Kept<Occurrence>) -> Result<bool, LedgerError> {
        due.value.due = Some(self.ledger.runs.clock().await?.plus(CLAIM_TIME));
        Ok(self.ledger.save(due).await? == Written::Applied)
    }

    /// Renews the claim meanwhile. Otherwise a slow host would have each try overtaken by the next.
    async fn launch_parts(&self, claimed: &mut Kept<Occurrence>, schedule: Option<&Schedule>) {
        let (tenant, occurrence) = (&claimed.tenant.clone(), &claimed.value.clone());
        let has_ended = CancellationToken::new();
        let launches = async {
            let answers = stream::iter(0..occurrence.runs.len()).map(|index| async move {
                let run = &occurrence.runs[index];
                match run.status {
                    OccurrenceStatus::Pending => (
                        index,
                        run.answered(self.launch_part(tenant, schedule, occurrence, run).await),
                    ),
                    _ => (index, run.clone()),
                }
            });
            let answers: Vec<_> = answers.buffer_unordered(LAUNCHES_AT_ONCE).collect().await;
            has_ended.cancel();
            answers
        };
        let renewals = async {
            while has_ended.run_until_cancelled(sleep(CLAIM_TIME / 2)).await.is_some()
                && matches!(self.claim(claimed).await, Ok(true))
            {}
        };
        for (index, run) in tokio::join!(launches, renewals).0 {
            claimed.value.runs[index] = run;
        }
    }

    /// Tries the runs of a claimed occurrence. Returns its follower, if that has become due.
    pub(super) async fn fire(
        &self,
        claimed: &mut Kept<Occurrence>,
    ) -> Result<Option<Kept<Occurrence>>, LedgerError> {
        let Kept { tenant, value: occurrence, .. } = claimed;
        let schedule = self.ledger.record::<Schedule>(tenant, &occurrence.schedule).await?;
        let schedule = schedule.map(|kept| kept.value).filter(|now| now.term == occurrence.term);
        self.launch_parts(claimed, schedule.as_ref()).await;
        let Kept { tenant, value: occurrence, .. } = claimed;
        let now = self.ledger.runs.clock().await?;
        occurrence.end_try(now);

        // The follower first: after a crash between the two, this occurrence is claimed again.
        let follower = match occurrence.follower.as_ref().filter(|_| !occurrence.is_pending()) {
            Some(name) => self.make_due(tenant, name, now).await?,
            None => None,
        };
        // If it is refused, the claim has run out, and another publisher has the last word.
        let _ = self.ledger.save(claimed).await?;
        Ok(follower)
    }

    /// Gives the follower, unless another publisher has made it due before.
    async fn make_due(
        &self,
        tenant: &Tenant,
        name: &str,
        now: Timestamp,
    ) -> Result<Option<Kept<Occurrence>>, LedgerError> {
        let follower = self.ledger.record::<Occurrence>(tenant, name).await?;
        let waiting = follower.filter(|kept| kept.value.is_pending() && kept.value.due.is_none());
        let Some(mut follower) = waiting else { return Ok(None) };
        follower.value.due = Some(now);
        let written = self.ledger.save(&mut follower).await?;
        Ok((written == Written::Applied).then_some(follower))
    }

    async fn launch_part(
        &self,
        tenant: &Tenant,
        schedule: Option<&Schedule>,
        occurrence: &Occurrence,
        run: &OccurrenceRun,
    ) -> Result<RunId, ApiError> {
        let (name, key) = (&occurrence.schedule, occurrence.key_of(run));
        let Some(schedule) = schedule else {
            // A publisher may have made the run, and died before it could say so.
            let made = self.ledger.load_by_idempotency_key(tenant, &key).await?;
            return made.map(|run| run.run_id).ok_or_else(|| {
                ApiError::new("schedule_stopped", "the schedule was paused or removed first")
            });
        };
        let mut caller = Caller::new(tenant.clone(), format!("schedule:{name}"), Role::Launch);
        caller.trigger =
            Trigger::Schedule { schedule_id: name.clone(), occurrence: occurrence.id.clone() };
        let mut request =
            schedule.launch_at(name, &run.part, occurrence.scheduled_for, occurrence.cause)?;
        let lag = occurrence.lag(schedule)?;
        lag.spare_newer_runs(&mut request);
        let launched = self.launch_stored(&caller, request, key).await;
        Ok(launched.map_err(|refusal| lag.judge(refusal))?.run_id)
    }
}
