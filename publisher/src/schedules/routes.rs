//! Routes that keep schedules, fire them out of turn, and show their times and occurrences.

use axum::{Json, extract::State, response::NoContent};
use botferry_engine::Reason;
use botferry_ledger::{Kept, Kind as _, LedgerError};
use botferry_store::Written;
use botferry_types::{Name, Timestamp};
use futures::future::select_ok;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    firing::CLAIM_TIME,
    occurrence::{Cause, Occurrence, OccurrenceRun, OccurrenceStatus},
    schedule::{OverlapPolicy, Schedule, ScheduleRequest, TIME_ZONE_DEFAULT},
    timetable::{MissedPolicy, Timetable},
};
use crate::{
    ApiError, Caller, Publisher,
    access::Role::{self, Admin, Launch, View},
    http::{
        Routes, Shared,
        extract::{JsonBody, Parameters, Segments, page_size},
        paging::{Order, Paging},
    },
    request::{LaunchRequest, Nothing},
};

const PREVIEW_TIMES_DEFAULT: usize = 10;
/// A schedule is saved once one of its first repositories passes, so that a bad one stops no other.
const CHECKED_PARTS_MAX: usize = 8;
/// A backfill's occurrences are written in one commit, each with a line for each repository.
const BACKFILL_RUNS_MAX: usize = 20_000;

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.add("POST /api/schedules", Admin, "create_schedule", "Make a schedule", create);
    routes.add("GET /api/schedules", View, "list_schedules", "List schedules", list);
    routes.add("GET /api/schedules/{name}", View, "get_schedule", "Show a schedule", show);
    routes.add("PATCH /api/schedules/{name}", Admin, "update_schedule", "Change a schedule", update);
    routes.add("DELETE /api/schedules/{name}", Admin, "remove_schedule", "Remove a schedule", remove);
    routes.add("POST /api/schedules/{name}/pause", Admin, "pause_schedule", "Stop firing", pause);
    routes.add("POST /api/schedules/{name}/resume", Admin, "resume_schedule", "Fire again", resume);
    routes.add("POST /api/schedules/{name}/trigger", Launch, "trigger_schedule", "Fire now", trigger);
    routes.add("POST /api/schedules/{name}/backfill", Launch, "backfill_schedule", "Fire past times", backfill);
    routes.add("GET /api/schedules/{name}/occurrences", View, "list_occurrences", "List firings, newest first", occurrences);
    routes.add("GET /api/schedule-times", View, "preview_schedule", "List the times of a cron expression", preview);
}

#[derive(Serialize, JsonSchema)]
struct ScheduleView {
    name: String,
    bot: String,
    cron: String,
    time_zone: String,
    overlap: OverlapPolicy,
    missed: MissedPolicy,
    grace: String,
    time_var: Option<String>,
    paused: bool,
    next: Option<Timestamp>,
    created_at: Timestamp,
    /// Shown to admins alone, and not in lists: vars and URLs can be confidential.
    #[serde(skip_serializing_if = "Option::is_none")]
    launch: Option<LaunchRequest>,
}

fn view(name: &str, schedule: Schedule, role: Role) -> ScheduleView {
    let Schedule { cron, time_zone, overlap, missed, time_var, paused, next, launch, .. } =
        schedule;
    ScheduleView {
        name: name.into(),
        bot: launch.title(),
        cron,
        time_zone,
        overlap,
        missed,
        grace: humantime::format_duration(schedule.grace).to_string(),
        time_var,
        paused,
        next,
        created_at: schedule.created_at,
        launch: (role >= Admin).then_some(launch),
    }
}

#[derive(Serialize, JsonSchema)]
struct SchedulePage {
    schedules: Vec<ScheduleView>,
    next_cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct OccurrenceView {
    id: String,
    cause: Cause,
    scheduled_for: Timestamp,
    /// Set if this stands for every time from `scheduled_for` to this one.
    missed_through: Option<Timestamp>,
    created_at: Timestamp,
    status: OccurrenceStatus,
    reason: Option<Reason>,
    tries: u32,
    runs: Vec<OccurrenceRun>,
}

impl From<Occurrence> for OccurrenceView {
    fn from(occurrence: Occurrence) -> Self {
        let OccurrenceRun { status, reason, .. } = occurrence.foremost().clone();
        let Occurrence {
            id, cause, scheduled_for, missed_through, created_at, tries, runs, ..
        } = occurrence;
        Self { id, cause, scheduled_for, missed_through, created_at, status, reason, tries, runs }
    }
}

#[derive(Serialize, JsonSchema)]
struct OccurrencePage {
    occurrences: Vec<OccurrenceView>,
    next_cursor: Option<String>,
}

impl Publisher {
    async fn store_time(&self) -> Result<Timestamp, LedgerError> {
        Ok(self.ledger.runs.clock().await?)
    }

    async fn schedule(&self, caller: &Caller, name: &Name) -> Result<Kept<Schedule>, ApiError> {
        self.ledger.record(&caller.tenant, name.as_str()).await?.ok_or_else(|| {
            ApiError::new("schedule_not_found", format!("there is no schedule `{name}`"))
                .hint("`botferry schedules list` shows the schedules")
        })
    }

    async fn check_schedule(
        &self,
        caller: &Caller,
        name: &Name,
        schedule: &Schedule,
    ) -> Result<(), ApiError> {
        let mut checks = Vec::new();
        for part in schedule.launch.parts().iter().take(CHECKED_PARTS_MAX) {
            let sample =
                schedule.launch_at(name.as_str(), part, schedule.created_at, Cause::Schedule)?;
            checks.push(Box::pin(self.check_stored_launch(caller, sample)));
        }
        select_ok(checks).await.map(drop)
    }

    /// Decides again whenever another writer got there first, as each firing does.
    async fn change_schedule(
        &self,
        caller: &Caller,
        name: &Name,
        action: &str,
        change: impl Fn(&Schedule, Timestamp) -> Result<Schedule, ApiError>,
    ) -> Result<Json<ScheduleView>, ApiError> {
        loop {
            let kept = self.schedule(caller, name).await?;
            let changed = change(&kept.value, self.store_time().await?)?;
            let writes = vec![kept.replace(&changed), caller.audit(action, name, meta(&changed))];
            if self.ledger.commit(writes).await? == Written::Applied {
                return Ok(Json(view(name.as_str(), changed, caller.role)));
            }
        }
    }
}

fn meta(schedule: &Schedule) -> serde_json::Value {
    json!({"bot": schedule.launch.title(), "cron": schedule.cron, "time_zone": schedule.time_zone})
}

async fn create(
    State(publisher): Shared,
    caller: Caller,
    JsonBody(request): JsonBody<ScheduleRequest>,
) -> Result<Json<ScheduleView>, ApiError> {
    let name = request.name.as_ref().ok_or_else(|| ApiError::invalid("give `name`"))?;
    let schedule = Schedule::new(&request, publisher.store_time().await?)?;
    publisher.check_schedule(&caller, name, &schedule).await?;
    let audit = caller.audit("schedule.created", name, meta(&schedule));
    let writes = vec![schedule.create(&caller.tenant, name.as_str()), audit];
    if publisher.ledger.commit(writes).await? == Written::Refused {
        return Err(ApiError::new("schedule_exists", format!("there is a schedule `{name}`"))
            .hint("`botferry schedules update` changes it"));
    }
    Ok(Json(view(name.as_str(), schedule, caller.role)))
}

async fn list(
    State(publisher): Shared,
    caller: Caller,
    Parameters(paging): Parameters<Paging>,
) -> Result<Json<SchedulePage>, ApiError> {
    let (page, next_cursor) = publisher.page(&caller.tenant, "", Order::Ascending, paging).await?;
    let schedules = page.into_iter().map(|kept| view(&kept.name, kept.value, View)).collect();
    Ok(Json(SchedulePage { schedules, next_cursor }))
}

async fn show(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
) -> Result<Json<ScheduleView>, ApiError> {
    let kept = publisher.schedule(&caller, &segments.name()?).await?;
    Ok(Json(view(&kept.name, kept.value, caller.role)))
}

async fn update(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
    JsonBody(request): JsonBody<ScheduleRequest>,
) -> Result<Json<ScheduleView>, ApiError> {
    let name = segments.name()?;
    let amend = |schedule: &Schedule, now| schedule.amended(&request, now);
    let amended =
        amend(&publisher.schedule(&caller, &name).await?.value, publisher.store_time().await?)?;
    if request.name.as_ref().is_some_and(|given| *given != name) {
        return Err(ApiError::invalid("a schedule's `name` cannot be changed"));
    }
    publisher.check_schedule(&caller, &name, &amended).await?;
    publisher.change_schedule(&caller, &name, "schedule.updated", amend).await
}

async fn remove(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
) -> Result<NoContent, ApiError> {
    let name = segments.name()?;
    loop {
        let kept = publisher.schedule(&caller, &name).await?;
        let audit = caller.audit("schedule.removed", &name, meta(&kept.value));
        if publisher.ledger.commit(vec![kept.remove(), audit]).await? == Written::Applied {
            return Ok(NoContent);
        }
    }
}

async fn pause(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
    _: JsonBody<Nothing>,
) -> Result<Json<ScheduleView>, ApiError> {
    let pause = |schedule: &Schedule, _| Ok(schedule.pause());
    publisher.change_schedule(&caller, &segments.name()?, "schedule.paused", pause).await
}

async fn resume(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
    _: JsonBody<Nothing>,
) -> Result<Json<ScheduleView>, ApiError> {
    publisher
        .change_schedule(&caller, &segments.name()?, "schedule.resumed", Schedule::resume)
        .await
}

async fn trigger(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
    _: JsonBody<Nothing>,
) -> Result<Json<OccurrenceView>, ApiError> {
    let Kept { tenant, name, value, .. } = publisher.schedule(&caller, &segments.name()?).await?;
    let now = publisher.store_time().await?;
    let mut occurrence = Occurrence::new(&name, &value, Cause::Trigger, now, now);
    occurrence.due = Some(now.plus(CLAIM_TIME));
    let audit = caller.audit("schedule.triggered", name, json!({"occurrence": occurrence.id}));
    let writes = vec![occurrence.create(&tenant, &occurrence.name()), audit];
    let _names_are_new = publisher.ledger.commit(writes).await?;
    let mut claimed = Kept { tenant, name: occurrence.name(), revision: 1, value: occurrence };
    // It is accepted, and fires later if not now. A refusal would make the caller trigger another.
    if let Err(error) = publisher.fire(&mut claimed).await {
        tracing::warn!(tenant = %claimed.tenant, %error, "a triggered occurrence has to wait");
    }
    Ok(Json(claimed.value.into()))
}

/// Both ends count.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct BackfillRequest {
    from: Option<Timestamp>,
    /// By default, and at the latest, now.
    to: Option<Timestamp>,
}

async fn backfill(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
    JsonBody(BackfillRequest { from, to }): JsonBody<BackfillRequest>,
) -> Result<Json<OccurrencePage>, ApiError> {
    let Kept { tenant, name, value, .. } = publisher.schedule(&caller, &segments.name()?).await?;
    let (from, now) =
        (from.ok_or_else(|| ApiError::invalid("give `from`"))?, publisher.store_time().await?);
    let to = to.unwrap_or(now).min(now);
    let times = value.timetable()?.between(from, to)?.into_iter();
    if times.len() * value.launch.repos.len() > BACKFILL_RUNS_MAX {
        return Err(ApiError::invalid(format!(
            "a backfill makes at most {BACKFILL_RUNS_MAX} runs"
        )));
    }
    let mut occurrences: Vec<_> =
        times.map(|time| Occurrence::new(&name, &value, Cause::Backfill, time, now)).collect();
    Occurrence::line_up(&mut occurrences, now);
    let meta = json!({"from": from, "to": to, "times": occurrences.len()});
    let mut writes = vec![caller.audit("schedule.backfilled", name, meta)];
    writes.extend(occurrences.iter().map(|one| one.create(&tenant, &one.name())));
    let _names_are_new = publisher.ledger.commit(writes).await?;
    let occurrences = occurrences.into_iter().map(Into::into).collect();
    Ok(Json(OccurrencePage { occurrences, next_cursor: None }))
}

async fn occurrences(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
    Parameters(paging): Parameters<Paging>,
) -> Result<Json<OccurrencePage>, ApiError> {
    let name = segments.name()?;
    let prefix = format!("{name}/");
    let (page, next_cursor) =
        publisher.page::<Occurrence>(&caller.tenant, &prefix, Order::Descending, paging).await?;
    // A removed schedule's history can still be read.
    if page.is_empty() {
        publisher.schedule(&caller, &name).await?;
    }
    let occurrences = page.into_iter().map(|kept| kept.value.into()).collect();
    Ok(Json(OccurrencePage { occurrences, next_cursor }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PreviewParameters {
    /// By default, `@daily`.
    cron: Option<String>,
    time_zone: Option<String>,
    /// By default, now.
    after: Option<Timestamp>,
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
struct SchedulePreview {
    /// With the zone's offset.
    times: Vec<String>,
}

async fn preview(
    Parameters(parameters): Parameters<PreviewParameters>,
) -> Result<Json<SchedulePreview>, ApiError> {
    let PreviewParameters { cron, time_zone, after, limit } = parameters;
    let time_zone = time_zone.as_deref().unwrap_or(TIME_ZONE_DEFAULT);
    let timetable = Timetable::new(cron.as_deref().unwrap_or("@daily"), time_zone)?;
    let times = timetable.after(after.unwrap_or_else(Timestamp::now));
    let times = times.take(page_size(limit, PREVIEW_TIMES_DEFAULT)?);
    Ok(Json(SchedulePreview { times: times.map(|time| timetable.local(time)).collect() }))
}
