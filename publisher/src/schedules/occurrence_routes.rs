//! Handlers that fire a schedule out of turn, and list its occurrences.

use axum::{Json, extract::State};
use botferry_engine::Reason;
use botferry_ledger::{Kept, Kind as _};
use botferry_types::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    firing::CLAIM_TIME,
    occurrence::{Cause, Occurrence, OccurrenceRun, OccurrenceStatus},
};
use crate::{
    ApiError, Caller,
    http::{
        Shared,
        extract::{JsonBody, Parameters, Segments},
        paging::{Order, Paging},
    },
    request::Nothing,
};

/// A backfill's occurrences are written in one commit, each with a line for each repository.
const BACKFILL_RUNS_MAX: usize = 20_000;

#[derive(Serialize, JsonSchema)]
pub struct OccurrenceView {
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
pub struct OccurrencePage {
    occurrences: Vec<OccurrenceView>,
    next_cursor: Option<String>,
}

pub async fn trigger(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
    _: JsonBody<Nothing>,
) -> Result<Json<OccurrenceView>, ApiError> {
    let Kept { tenant, name, value, .. } = publisher.schedule(&caller, &segments.name()?).await?;
    let now = publisher.ledger.runs.clock().await?;
    let mut occurrence = Occurrence::new(&name, &value, Cause::Trigger, now, now);
    occurrence.due = Some(now.plus(CLAIM_TIME));
    let audit = caller.audit("schedule.triggered", name, json!({"occurrence": occurrence.id}));
    let (mut claimed, write) = Kept::new(tenant, occurrence.name(), occurrence);
    let _names_are_new = publisher.ledger.commit(vec![write, audit]).await?;
    // It is accepted, and fires later if not now. A refusal would make the caller trigger another.
    if let Err(error) = publisher.fire(&mut claimed).await {
        tracing::warn!(tenant = %claimed.tenant, %error, "a triggered occurrence has to wait");
    }
    Ok(Json(claimed.value.into()))
}

/// Both ends count.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BackfillRequest {
    from: Option<Timestamp>,
    /// By default, and at the latest, now.
    to: Option<Timestamp>,
}

pub async fn backfill(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
    JsonBody(BackfillRequest { from, to }): JsonBody<BackfillRequest>,
) -> Result<Json<OccurrencePage>, ApiError> {
    let Kept { tenant, name, value, .. } = publisher.schedule(&caller, &segments.name()?).await?;
    let (from, now) = (
        from.ok_or_else(|| ApiError::invalid("give `from`"))?,
        publisher.ledger.runs.clock().await?,
    );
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

pub async fn occurrences(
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
