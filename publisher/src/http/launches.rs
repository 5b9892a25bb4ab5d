//! Routes that launch runs, one at a time or many at once.

use std::time::Duration;

use axum::{Json, extract::State, http::HeaderMap};
use botferry_engine::lifecycle::{RunSummary, Trigger};
use botferry_types::Timestamp;
use futures::{StreamExt as _, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Routes, Shared, extract::JsonBody, runs::Steered};
use crate::{
    ApiError, Caller,
    access::Role,
    launch::{Launched, check_idempotency_key},
    request::LaunchRequest,
};

const BATCH_LAUNCHES_MAX: usize = 1000;
/// Enough for the inserts to share the store's batches.
const LAUNCHES_AT_ONCE: usize = 128;
/// How far this host's clock may be behind Cloud Scheduler's.
const SCHEDULER_SKEW_MAX: Duration = Duration::from_secs(5);

pub fn routes(routes: &mut Routes) {
    routes
        .add("POST /api/runs", Role::Launch, "launch_run", "Launch a bot", launch)
        .header("Idempotency-Key", "A repeat with the same key gives the same run")
        .checks_bots();
    routes
        .add("POST /api/runs/batch", Role::Launch, "launch_batch", "Launch many bots", batch)
        .header("Idempotency-Key", "A repeat with the same key gives the same runs")
        .checks_bots();
}

/// A request's own key, from its header or its body, or else that of a Cloud Scheduler firing.
fn key_of(headers: &HeaderMap, in_body: Option<&String>) -> Result<Option<String>, ApiError> {
    let in_header = headers.get("idempotency-key").map(|key| str::from_utf8(key.as_bytes()));
    let in_header =
        in_header.transpose().map_err(|_| ApiError::invalid("`Idempotency-Key` is not UTF-8"))?;
    if in_header.is_some() && in_body.is_some() {
        return Err(ApiError::invalid("give `Idempotency-Key` or `idempotency_key`, not both"));
    }
    if let Some(key) = in_header.or(in_body.map(String::as_str)) {
        return check_idempotency_key(key).map(|()| Some(key.into()));
    }
    let text = |name| headers.get(name)?.to_str().ok();
    let firing = text("x-cloudscheduler-jobname").zip(text("x-cloudscheduler-scheduletime"));
    Ok(firing.and_then(|(job, time)| {
        let time = Timestamp::try_from(time.to_owned()).ok()?;
        // A forced run bears the time of the next firing, whose key it must leave free.
        let is_forced = time > Timestamp::now().plus(SCHEDULER_SKEW_MAX);
        (!is_forced).then(|| format!("cloud-scheduler\n{job:.500}\n{time}"))
    }))
}

async fn launch(
    State(publisher): Shared,
    caller: Caller,
    headers: HeaderMap,
    JsonBody(request): JsonBody<LaunchRequest>,
) -> Result<Steered, ApiError> {
    let key = key_of(&headers, request.idempotency_key.as_ref())?;
    Ok(match publisher.launch(&caller, request, key).await? {
        Launched::New(run) => run.into(),
        Launched::Before(run) => Steered::repeated(&run),
    })
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BatchRequest {
    #[schemars(length(min = 1, max = BATCH_LAUNCHES_MAX))]
    launches: Vec<LaunchRequest>,
    /// In place of the `Idempotency-Key` header.
    idempotency_key: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct BatchReply {
    /// In the order of `launches`.
    results: Vec<BatchResult>,
}

/// A launch that is refused holds up no other.
#[derive(Serialize, JsonSchema)]
struct BatchResult {
    /// What the launch alone would have been answered with.
    status: u16,
    run: Option<RunSummary>,
    refusal: Option<ApiError>,
}

impl From<Result<Launched, ApiError>> for BatchResult {
    fn from(outcome: Result<Launched, ApiError>) -> Self {
        let (status, run, refusal) = match outcome {
            Ok(Launched::New(run)) => (202, Some(run), None),
            Ok(Launched::Before(run)) => (200, Some(run), None),
            Err(refusal) => (refusal.status().as_u16(), None, Some(refusal)),
        };
        Self { status, run: run.map(|run| run.summary(None)), refusal }
    }
}

async fn batch(
    State(publisher): Shared,
    caller: Caller,
    headers: HeaderMap,
    JsonBody(BatchRequest { launches, idempotency_key }): JsonBody<BatchRequest>,
) -> Result<Json<BatchReply>, ApiError> {
    if !(1..=BATCH_LAUNCHES_MAX).contains(&launches.len()) {
        return Err(ApiError::invalid(format!("`launches` has 1 to {BATCH_LAUNCHES_MAX} items")));
    }
    let batch_key = key_of(&headers, idempotency_key.as_ref())?;
    let (publisher, caller) = (&publisher, &Caller { trigger: Trigger::Batch, ..caller });
    let launches = stream::iter(launches).enumerate().map(|(index, request)| {
        let key = batch_key.as_ref().map(|key| format!("batch\n{index}\n{key}"));
        publisher.launch(caller, request, key)
    });
    let results = launches.buffered(LAUNCHES_AT_ONCE).map(BatchResult::from).collect().await;
    Ok(Json(BatchReply { results }))
}
