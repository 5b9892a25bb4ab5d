//! A schedule's record, the request that sets it, and the launches that it stands for.

use std::time::Duration;

use botferry_engine::lifecycle::{Concurrency, Overlap};
use botferry_ledger::Kind;
use botferry_types::{Digest, Name, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    occurrence::Cause,
    timetable::{MissedPolicy, Timetable},
};
use crate::{
    ApiError,
    launch::new_run_id,
    request::{LaunchRequest, duration},
};

pub const TIME_ZONE_DEFAULT: &str = "UTC";
/// Outlasts a restart of every publisher.
const GRACE_DEFAULT: Duration = Duration::from_secs(300);
/// Publishers look once a second, so a shorter grace would miss times on a healthy fleet.
const GRACE_MIN: Duration = Duration::from_secs(2);

/// What an occurrence does while an earlier run of its schedule has not ended.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum OverlapPolicy {
    /// Make no run
    #[default]
    Skip,
    /// Wait for the earlier run
    Queue,
    /// Cancel the earlier run
    Replace,
    /// Run beside it
    Allow,
}

/// A new schedule needs `name`, `cron` and `launch`. An update keeps whatever it leaves out.
#[derive(Default, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct ScheduleRequest {
    #[arg(required = true)]
    pub name: Option<Name>,
    /// Minute, hour, day, month and weekday, such as "30 2 * * MON-FRI"
    #[arg(long)]
    pub cron: Option<String>,
    /// Such as Europe/Paris [default: UTC]
    #[arg(long, value_name = "ZONE")]
    pub time_zone: Option<String>,
    /// What to do while an earlier run has not ended [default: skip]
    #[arg(long)]
    pub overlap: Option<OverlapPolicy>,
    /// What becomes of times that passed while no publisher ran [default: latest]
    #[arg(long)]
    pub missed: Option<MissedPolicy>,
    /// How late a time may be seen before it counts as missed [default: 5m]
    #[arg(long, value_name = "DURATION")]
    pub grace: Option<String>,
    /// The bot's var that gets the scheduled time. Empty for none
    #[arg(long, value_name = "VAR")]
    pub time_var: Option<String>,
    #[arg(skip)]
    pub launch: Option<LaunchRequest>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    pub cron: String,
    pub time_zone: String,
    pub overlap: OverlapPolicy,
    pub missed: MissedPolicy,
    pub grace: Duration,
    pub time_var: Option<String>,
    pub launch: LaunchRequest,
    pub paused: bool,
    /// The first time that has no occurrence yet. None while paused, and after the last time.
    pub next: Option<Timestamp>,
    /// New at each pause. An occurrence of another term is dropped.
    pub term: String,
    pub created_at: Timestamp,
}

impl Kind for Schedule {
    const KIND: &'static str = "schedule";

    fn due(&self) -> Option<Timestamp> {
        self.next
    }
}

impl Schedule {
    pub fn new(request: &ScheduleRequest, now: Timestamp) -> Result<Self, ApiError> {
        if request.cron.is_none() || request.launch.is_none() {
            return Err(ApiError::invalid("a new schedule needs `cron` and `launch`"));
        }
        let blank = Self {
            cron: String::new(),
            time_zone: TIME_ZONE_DEFAULT.into(),
            overlap: OverlapPolicy::default(),
            missed: MissedPolicy::default(),
            grace: GRACE_DEFAULT,
            time_var: None,
            launch: LaunchRequest::default(),
            paused: false,
            next: None,
            term: new_run_id().to_string(),
            created_at: now,
        };
        blank.amended(request, now)
    }

    pub fn amended(&self, request: &ScheduleRequest, now: Timestamp) -> Result<Self, ApiError> {
        let grace = request.grace.as_ref().map(|text| duration("grace", text)).transpose()?;
        let time_var = request.time_var.as_ref().or(self.time_var.as_ref());
        let mut amended = Self {
            cron: request.cron.as_ref().unwrap_or(&self.cron).clone(),
            time_zone: request.time_zone.as_ref().unwrap_or(&self.time_zone).clone(),
            overlap: request.overlap.unwrap_or(self.overlap),
            missed: request.missed.unwrap_or(self.missed),
            grace: grace.unwrap_or(self.grace),
            time_var: time_var.filter(|var| !var.is_empty()).cloned(),
            launch: request.launch.as_ref().unwrap_or(&self.launch).clone(),
            term: self.term.clone(),
            ..*self
        };
        amended.launch.check_repos()?;
        if amended.grace < GRACE_MIN {
            let least = humantime::format_duration(GRACE_MIN);
            return Err(ApiError::invalid(format!("`grace` is at least {least}")));
        }
        if amended.launch.concurrency.is_some() && amended.overlap != OverlapPolicy::Allow {
            return Err(ApiError::invalid("`overlap` and the launch's concurrency key conflict")
                .hint("set `overlap` to `allow`, and the key alone decides"));
        }
        if (&amended.cron, &amended.time_zone) != (&self.cron, &self.time_zone) {
            let first = amended.timetable()?.after(now).next();
            let first = first.ok_or_else(|| ApiError::invalid("`cron` names no time to come"))?;
            amended.next = (!amended.paused).then_some(first);
        }
        Ok(amended)
    }

    pub fn pause(&self) -> Self {
        Self { paused: true, next: None, term: new_run_id().to_string(), ..self.clone() }
    }

    /// Times that passed during the pause are not missed: they never were.
    pub fn resume(&self, now: Timestamp) -> Result<Self, ApiError> {
        let next = if self.paused { self.timetable()?.after(now).next() } else { self.next };
        Ok(Self { paused: false, next, ..self.clone() })
    }

    pub fn timetable(&self) -> Result<Timetable, ApiError> {
        Timetable::new(&self.cron, &self.time_zone)
    }

    /// Each repository of a list overlaps only with itself.
    pub fn launch_at(
        &self,
        name: &str,
        part: &str,
        time: Timestamp,
        cause: Cause,
    ) -> Result<LaunchRequest, ApiError> {
        let mut launch = self.launch.part(part).ok_or_else(|| {
            ApiError::new("schedule_stopped", "the schedule's repositories were changed first")
        })?;
        let time = self.timetable()?.local(time);
        launch.vars.extend(self.time_var.clone().map(|var| (var, time.clone().into())));
        launch.labels.extend([("schedule".into(), name.into()), ("scheduled_for".into(), time)]);
        let policy = match (self.overlap, cause) {
            (OverlapPolicy::Allow, _) => return Ok(launch),
            (OverlapPolicy::Queue, _) | (_, Cause::Backfill | Cause::CatchUp) => Overlap::Queue,
            (OverlapPolicy::Skip, _) => Overlap::Skip,
            (OverlapPolicy::Replace, _) => Overlap::Replace,
        };
        let key = match self.launch.repos.is_empty() {
            true => format!("schedule:{name}"),
            false => format!("schedule:{name}:{:.16}", Digest::of(part).hex()),
        };
        launch.concurrency = Some(Concurrency { key, policy });
        Ok(launch)
    }
}
