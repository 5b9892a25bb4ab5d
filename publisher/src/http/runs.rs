//! Routes that launch, list, show and steer runs.

use std::time::Duration;

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use botferry_engine::lifecycle::{Relation, Request, Run, RunDetail, RunSummary, Status};
use botferry_ledger::{Found, LedgerError};
use botferry_store::RunQuery;
use botferry_types::{RunId, RunKey};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    Shared,
    extract::{JsonBody, Parameters, Target, page_size, wait_time},
};
use crate::{
    ApiError, Caller, Publisher,
    launch::Launched,
    request::{ForkRequest, LaunchRequest, Nothing, ResumeRequest},
};

/// How often a held reply looks for itself, in case a notice was lost.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

type Reply = Result<(StatusCode, Json<RunSummary>), ApiError>;

/// 202 while something is still to come of the request.
fn reply(run: Run) -> (StatusCode, Json<RunSummary>) {
    let status = if run.status().is_settled() { StatusCode::OK } else { StatusCode::ACCEPTED };
    (status, Json(run.summary(None)))
}

pub async fn launch(
    State(publisher): Shared,
    caller: Caller,
    headers: HeaderMap,
    JsonBody(request): JsonBody<LaunchRequest>,
) -> Reply {
    let key = headers.get("idempotency-key").map(|key| String::from_utf8(key.as_bytes().into()));
    let key = key.transpose().map_err(|_| ApiError::invalid("`Idempotency-Key` is not UTF-8"))?;
    Ok(match publisher.launch(&caller, request, key).await? {
        Launched::New(run) => reply(run),
        Launched::Before(run) => (StatusCode::OK, Json(run.summary(None))),
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListParameters {
    status: Option<Status>,
    bot: Option<String>,
    limit: Option<usize>,
    cursor: Option<RunId>,
}

#[derive(Serialize)]
pub struct RunPage {
    runs: Vec<RunSummary>,
    next_cursor: Option<RunId>,
}

pub async fn list(
    State(publisher): Shared,
    caller: Caller,
    Parameters(parameters): Parameters<ListParameters>,
) -> Result<Json<RunPage>, ApiError> {
    let limit = page_size(parameters.limit, 50)?;
    let query = RunQuery {
        status: parameters.status.map(|status| status.to_string()),
        bot: parameters.bot,
        before: parameters.cursor,
        limit: limit + 1,
    };
    let rows = publisher.ledger.runs.list(&caller.tenant, &query).await;
    let rows = rows.map_err(LedgerError::from)?;
    let next_cursor = (rows.len() > limit).then(|| rows[limit - 1].0.clone());
    let mut runs = Vec::new();
    for (run_id, summary) in rows.into_iter().take(limit) {
        let mut run = serde_json::from_str(&summary)
            .map_err(|error| LedgerError::unreadable(format!("run {run_id}"), error))?;
        publisher.explain(&caller.tenant, &mut run).await?;
        runs.push(run);
    }
    Ok(Json(RunPage { runs, next_cursor }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ShowParameters {
    wait: Option<String>,
}

pub async fn show(
    State(publisher): Shared,
    Target { key, .. }: Target,
    Parameters(parameters): Parameters<ShowParameters>,
) -> Result<Json<RunDetail>, ApiError> {
    let wait = wait_time(parameters.wait.as_deref())?;
    let found = publisher.find_when(&key, wait, POLL_INTERVAL, |_| false).await?;
    // The reply names the retry, so the caller must be able to ask for it at once.
    if let Err(error) = publisher.start_owed_retry(&found.root).await {
        tracing::warn!(
            run_id = %key.run_id,
            tenant = %key.tenant,
            %error,
            "the run's retry has to wait"
        );
    }
    let mut run = publisher.ledger.detail(&found).await?;
    publisher.explain(&key.tenant, &mut run.summary).await?;
    Ok(Json(run))
}

impl Publisher {
    /// The run, as soon as it has settled or is as `wanted`, and after `wait` however it is.
    pub(super) async fn find_when(
        &self,
        key: &RunKey,
        wait: Duration,
        poll_interval: Duration,
        wanted: impl Fn(&Found) -> bool,
    ) -> Result<Found, LedgerError> {
        let deadline = Instant::now() + wait;
        let mut waiter = self.waiters.watch(key);
        loop {
            let found = self.ledger.find(key).await?;
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() || found.status().is_settled() || wanted(&found) {
                return Ok(found);
            }
            let changed = waiter.changed(left.min(poll_interval));
            if self.stopping.run_until_cancelled(changed).await.is_none() {
                return Ok(found);
            }
        }
    }
}

pub async fn cancel(State(publisher): Shared, target: Target, _: JsonBody<Nothing>) -> Reply {
    publisher.request(&target.key, Request::Cancel).await.map(reply)
}

pub async fn pause(State(publisher): Shared, target: Target, _: JsonBody<Nothing>) -> Reply {
    publisher.request(&target.key, Request::Pause).await.map(reply)
}

pub async fn resume(
    State(publisher): Shared,
    target: Target,
    JsonBody(request): JsonBody<ResumeRequest>,
) -> Reply {
    publisher.resume(&target.caller, &target.key, request).await.map(reply)
}

pub async fn retry(State(publisher): Shared, target: Target, _: JsonBody<Nothing>) -> Reply {
    publisher.repeat(&target.caller, &target.key, Relation::Retry).await.map(reply)
}

pub async fn replay(State(publisher): Shared, target: Target, _: JsonBody<Nothing>) -> Reply {
    publisher.repeat(&target.caller, &target.key, Relation::Replay).await.map(reply)
}

pub async fn fork(
    State(publisher): Shared,
    target: Target,
    JsonBody(request): JsonBody<ForkRequest>,
) -> Reply {
    publisher.fork(&target.caller, &target.key, request).await.map(reply)
}
