//! One firing of a schedule, and what each answer to its launches means. No I/O.

use std::time::Duration;

use botferry_engine::{Reason, lifecycle::Overlap};
use botferry_ledger::{Expiry, Kind};
use botferry_types::{RunId, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{schedule::Schedule, timetable::Verdict};
use crate::{ApiError, launch::new_run_id, request::LaunchRequest};

const RETRY_DELAY_MAX: Duration = Duration::from_secs(60);
/// With the delay above, about a day.
const TRIES_MAX: u32 = 1440;
/// Else a full queue would gather a day of a schedule's times, each of them tried every minute.
const LAG_TIMES_MAX: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "OccurrenceCause")]
pub enum Cause {
    Schedule,
    CatchUp,
    Trigger,
    Backfill,
}

/// An occurrence has the first of these that any of its runs has.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum OccurrenceStatus {
    Pending,
    Refused,
    Launched,
    /// An earlier run had not ended.
    Skipped,
    /// The schedule was paused or removed first.
    Dropped,
    Missed,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OccurrenceRun {
    /// `main`, or an item of the launch's `repos`: its address, and its ref after a space.
    pub part: String,
    pub status: OccurrenceStatus,
    pub run_id: Option<RunId>,
    /// Why there is no run, or none yet.
    pub reason: Option<Reason>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Occurrence {
    pub id: String,
    pub schedule: String,
    pub term: String,
    pub cause: Cause,
    pub scheduled_for: Timestamp,
    pub missed_through: Option<Timestamp>,
    pub created_at: Timestamp,
    pub runs: Vec<OccurrenceRun>,
    pub tries: u32,
    /// None once it is decided, and while it waits for the one before it.
    pub due: Option<Timestamp>,
    /// The record that waits for this one, so that times that were recorded together fire in order.
    pub follower: Option<String>,
}

impl Kind for Occurrence {
    const KIND: &'static str = "occurrence";

    fn due(&self) -> Option<Timestamp> {
        self.due
    }

    fn expiry(&self) -> Option<Expiry> {
        (!self.is_pending()).then_some(Expiry::After(self.created_at))
    }
}

impl Occurrence {
    pub fn new(
        name: &str,
        schedule: &Schedule,
        cause: Cause,
        scheduled_for: Timestamp,
        now: Timestamp,
    ) -> Self {
        let pending = |part| OccurrenceRun {
            part,
            status: OccurrenceStatus::Pending,
            run_id: None,
            reason: None,
        };
        Self {
            id: new_run_id().to_string(),
            schedule: name.into(),
            term: schedule.term.clone(),
            cause,
            scheduled_for,
            missed_through: None,
            created_at: now,
            runs: schedule.launch.parts().into_iter().map(pending).collect(),
            tries: 0,
            due: None,
            follower: None,
        }
    }

    pub fn judged(name: &str, schedule: &Schedule, verdict: Verdict, now: Timestamp) -> Self {
        let new = |cause, time| Self::new(name, schedule, cause, time, now);
        match verdict {
            Verdict::Fire(time) => new(Cause::Schedule, time),
            Verdict::CatchUp(time) => new(Cause::CatchUp, time),
            Verdict::Missed { from, through } => {
                let mut missed = new(Cause::Schedule, from);
                missed.missed_through = (through > from).then_some(through);
                for run in &mut missed.runs {
                    run.status = OccurrenceStatus::Missed;
                    let message = format!("no publisher looked at the schedule until {now}");
                    run.reason = Some(Reason::new("missed", message));
                }
                missed
            }
        }
    }

    /// Makes the first that is pending due, and each further one follow the one before it.
    pub fn line_up(occurrences: &mut [Self], now: Timestamp) {
        let mut pending: Vec<_> = occurrences.iter_mut().filter(|one| one.is_pending()).collect();
        let mut follower = None;
        for occurrence in pending.iter_mut().rev() {
            occurrence.follower = follower.replace(occurrence.name());
        }
        if let Some(first) = pending.first_mut() {
            first.due = Some(now);
        }
    }

    pub fn name(&self) -> String {
        format!("{}/{}", self.schedule, self.id)
    }

    pub fn key_of(&self, run: &OccurrenceRun) -> String {
        format!("schedule\n{}\n{}", self.id, run.part)
    }

    /// The run that speaks for the whole.
    pub fn foremost(&self) -> &OccurrenceRun {
        self.runs.iter().min_by_key(|run| run.status).expect("a schedule has a part")
    }

    pub fn is_pending(&self) -> bool {
        self.foremost().status == OccurrenceStatus::Pending
    }

    /// Only a regular time that has had to wait can fall behind.
    pub fn lag(&self, schedule: &Schedule) -> Result<Lag, ApiError> {
        if self.cause != Cause::Schedule || self.tries == 0 {
            return Ok(Lag(0));
        }
        let timetable = schedule.timetable()?;
        let later = timetable.after(self.scheduled_for).take(LAG_TIMES_MAX);
        Ok(Lag(later.take_while(|time| Some(*time) < schedule.next).count()))
    }

    /// After a try at all its runs: it is decided, or due again.
    pub fn end_try(&mut self, now: Timestamp) {
        let delay = Duration::from_secs(2u64.saturating_pow(self.tries)).min(RETRY_DELAY_MAX);
        self.tries += 1;
        for run in &mut self.runs {
            if run.status == OccurrenceStatus::Pending && self.tries >= TRIES_MAX {
                run.status = OccurrenceStatus::Refused;
            }
        }
        self.due = self.is_pending().then(|| now.plus(delay));
    }
}

/// How many later times of its schedule have come while an occurrence waited.
#[derive(Clone, Copy)]
pub struct Lag(usize);

impl Lag {
    pub fn spare_newer_runs(self, launch: &mut LaunchRequest) {
        let replacing = launch.concurrency.as_mut().filter(|key| key.policy == Overlap::Replace);
        if let Some(key) = replacing.filter(|_| self.0 > 0) {
            key.policy = Overlap::Skip;
        }
    }

    /// Makes a full queue final once the occurrence is too far behind.
    pub fn judge(self, refusal: ApiError) -> ApiError {
        if refusal.error_code != "queue_full" || self.0 < LAG_TIMES_MAX {
            return refusal;
        }
        ApiError::new("overtaken", format!("{refusal}, and {LAG_TIMES_MAX} later times have come"))
    }
}

impl OccurrenceRun {
    pub fn answered(&self, answer: Result<RunId, ApiError>) -> Self {
        let status = match &answer {
            Ok(_) => OccurrenceStatus::Launched,
            Err(refusal) => match (&*refusal.error_code, refusal.status().as_u16()) {
                ("concurrency_key_busy", _) => OccurrenceStatus::Skipped,
                ("schedule_stopped", _) => OccurrenceStatus::Dropped,
                ("repo_unreachable", _) | (_, 429 | 503) => OccurrenceStatus::Pending,
                _ => OccurrenceStatus::Refused,
            },
        };
        let reason = answer.as_ref().err().map(|no| Reason::new(&no.error_code, &no.error));
        Self { part: self.part.clone(), status, run_id: answer.ok(), reason }
    }
}

#[cfg(test)]
mod tests {
    use super::{OccurrenceStatus::*, *};
    use crate::schedules::ScheduleRequest;

    #[test]
    fn a_passing_refusal_is_tried_again_for_a_day_and_spoils_no_other_run() {
        let mut now = Timestamp::default();
        let (cron, launch) = (Some("@daily".into()), Some(Default::default()));
        let schedule = Schedule::new(&ScheduleRequest { cron, launch, ..Default::default() }, now);
        let mut occurrence = Occurrence::new("s", &schedule.unwrap(), Cause::Schedule, now, now);
        let run = occurrence.runs[0].clone();
        let refused = |code| run.answered(Err(ApiError::new(code, "no")));
        let codes = ["queue_full", "may_have_started", "bot_not_found", "concurrency_key_busy"];
        assert_eq!(codes.map(|code| refused(code).status), [Pending, Pending, Refused, Skipped]);

        occurrence.runs = vec![run.answered(Ok(new_run_id())), refused("service_unavailable")];
        occurrence.end_try(now);
        while let Some(due) = occurrence.due {
            now = due;
            occurrence.end_try(now);
        }
        assert_eq!(now.since(Timestamp::default()).as_secs().div_ceil(3600), 24);
        assert_eq!([0, 1].map(|part| occurrence.runs[part].status), [Launched, Refused]);
        assert_eq!(occurrence.foremost().reason.as_ref().unwrap().code, "service_unavailable");
    }
}
