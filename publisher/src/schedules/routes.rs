//! Routes that keep schedules, and show their times.

use axum::{Json, extract::State, response::NoContent};

use botferry_ledger::{Kept, Kind as _};
use botferry_store::Written;
use botferry_types::{Name, Timestamp};
use futures::future::select_ok;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    occurrence::Cause,
    occurrence_routes::{backfill, occurrences, trigger},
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

impl Publisher {
    pub(super) async fn schedule(
        &self,
        caller: &Caller,
        name: &Name,
    ) -> Result<Kept<Schedule>, ApiError> {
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
            let changed = change(&kept.value, self.ledger.runs.clock().await?)?;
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
    let schedule = Schedule::new(&request, publisher.ledger.runs.clock().await?)?;
    publisher.check_schedule(&caller, name, &schedule).await?;
    publisher.check_room::<Schedule>(&caller.tenant, "schedules", "", name.as_str()).await?;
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
    let amended = amend(
        &publisher.schedule(&caller, &name).await?.value,
        publisher.ledger.runs.clock().await?,
    )?;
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
