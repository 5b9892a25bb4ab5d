//! Routes that list, show and steer runs.

use schemars::JsonSchema;
use std::{collections::BTreeMap, time::Duration};

use axum::{
    Json,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use botferry_engine::lifecycle::{Relation, Request, Run, RunDetail, RunSummary, Status};
use botferry_ledger::{Found, LedgerError, label_tag, parse_summary, repo_tag};
use botferry_store::RunQuery;
use botferry_types::{RunId, RunKey};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    Routes, Shared,
    extract::{JsonBody, Parameters, Target, page_size, wait_time},
    openapi::{Described, Operation},
};
use crate::{
    ApiError, Caller, Publisher,
    access::Role::{Launch, View},
    request::{ForkRequest, Nothing, ResumeRequest},
    waiters::Awaited,
};

pub fn routes(routes: &mut Routes) {
    routes.add("GET /api/runs", View, "list_runs", "List runs, newest first", list).checks_bots();
    routes.add("GET /api/runs/{id}", View, "get_run", "Show a run", show);
    routes
        .add("POST /api/runs/{id}/cancel", Launch, "cancel_run", "Stop a run for good", cancel)
        .checks_bots();
    routes
        .add("POST /api/runs/{id}/pause", Launch, "pause_run", "Pause a run", pause)
        .checks_bots();
    routes
        .add("POST /api/runs/{id}/resume", Launch, "resume_run", "Continue a run", resume)
        .checks_bots();
    routes
        .add("POST /api/runs/{id}/retry", Launch, "retry_run", "Retry a run", retry)
        .checks_bots();
    routes
        .add("POST /api/runs/{id}/replay", Launch, "replay_run", "Start a run again", replay)
        .checks_bots();
    routes.add("POST /api/runs/{id}/fork", Launch, "fork_run", "Fork a run", fork).checks_bots();
}

/// The run that a request has led to: 202 while something is still to come of the request.
pub struct Steered(StatusCode, RunSummary);

impl Steered {
    pub fn repeated(run: &Run) -> Self {
        Self(StatusCode::OK, run.summary(None))
    }
}

impl From<Run> for Steered {
    fn from(run: Run) -> Self {
        let status = if run.status().is_settled() { StatusCode::OK } else { StatusCode::ACCEPTED };
        Self(status, run.summary(None))
    }
}

impl IntoResponse for Steered {
    fn into_response(self) -> Response {
        (self.0, Json(self.1)).into_response()
    }
}

impl Described for Steered {
    fn describe(operation: &mut Operation) {
        operation.answers::<RunSummary>(200, "Done, now or before");
        operation.answers::<RunSummary>(202, "Accepted");
    }
}

type Reply = Result<Steered, ApiError>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListParameters {
    status: Option<Status>,
    bot: Option<String>,
    /// `NAME=VALUE`, or several with commas between them, all of which a run must have.
    label: Option<String>,
    /// A repository, by any of its URLs.
    repo: Option<String>,
    limit: Option<usize>,
    cursor: Option<RunId>,
}

#[derive(Serialize, JsonSchema)]
pub struct RunPage {
    runs: Vec<RunSummary>,
    next_cursor: Option<RunId>,
}

/// A comma belongs to a value unless a `NAME=` follows it.
fn label_tags(filter: &str) -> Result<Vec<String>, ApiError> {
    let mut tags: Vec<String> = Vec::new();
    for part in filter.split(',') {
        match (part.split_once('='), tags.last_mut()) {
            (Some((name, value)), _) => tags.push(label_tag(name, value)),
            (None, Some(tag)) => tag.extend([",", part]),
            (None, None) => return Err(ApiError::invalid("write `label` as NAME=VALUE")),
        }
    }
    Ok(tags)
}

/// Highest id first. Each bot of a limited caller has its own range of the index.
async fn rows_for(
    publisher: &Publisher,
    caller: &Caller,
    query: RunQuery,
) -> Result<Vec<(RunId, String)>, LedgerError> {
    let (runs, tenant) = (&publisher.ledger.runs, &caller.tenant);
    let Some(bots) = &caller.bots else { return Ok(runs.list(tenant, &query).await?) };
    let mut rows = BTreeMap::new();
    for bot in bots.iter().filter(|bot| query.bot.as_ref().is_none_or(|asked| asked == *bot)) {
        rows.extend(
            runs.list(tenant, &RunQuery { bot: Some(bot.clone()), ..query.clone() }).await?,
        );
    }
    Ok(rows.into_iter().rev().take(query.limit).collect())
}

async fn list(
    State(publisher): Shared,
    caller: Caller,
    Parameters(parameters): Parameters<ListParameters>,
) -> Result<Json<RunPage>, ApiError> {
    let limit = page_size(parameters.limit, 50)?;
    let mut tags = parameters.label.as_deref().map(label_tags).transpose()?.unwrap_or_default();
    if let Some(repo) = &parameters.repo {
        tags.push(repo_tag(&botferry_git::Remote::parse(repo)?.key()));
    }
    let query = RunQuery {
        status: parameters.status.map(|status| status.to_string()),
        bot: parameters.bot,
        tags,
        before: parameters.cursor,
        limit: limit + 1,
    };
    let rows = rows_for(&publisher, &caller, query).await?;
    let next_cursor = (rows.len() > limit).then(|| rows[limit - 1].0.clone());
    let mut runs = Vec::new();
    for (run_id, summary) in rows.into_iter().take(limit) {
        // A child bears a bot's name even within another bot's run.
        if caller.bots.is_some() && !run_id.is_root() {
            continue;
        }
        let mut run = parse_summary(&run_id, &summary)?;
        publisher.explain(&caller.tenant, &mut run).await?;
        runs.push(run);
    }
    Ok(Json(RunPage { runs, next_cursor }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShowParameters {
    /// Holds the reply for up to this long, such as `30s`, until the run ends or pauses.
    wait: Option<String>,
}

async fn show(
    State(publisher): Shared,
    Target { key, .. }: Target,
    Parameters(parameters): Parameters<ShowParameters>,
) -> Result<Json<RunDetail>, ApiError> {
    let wait = wait_time(parameters.wait.as_deref())?;
    // A child ends in a write like any other of its root.
    let awaited = if key.run_id.is_root() { Awaited::Settling } else { Awaited::Progress };
    let found = publisher.find_when(&key, wait, awaited, |_| false).await?;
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
    publisher.name_key_holder(&key.tenant, &mut run.summary).await?;
    Ok(Json(run))
}

impl Publisher {
    /// The run, as soon as it has settled or is as `wanted`, and after `wait` however it is.
    pub(super) async fn find_when(
        &self,
        key: &RunKey,
        wait: Duration,
        awaited: Awaited,
        wanted: impl Fn(&Found) -> bool,
    ) -> Result<Found, LedgerError> {
        let deadline = Instant::now() + wait;
        let mut waiter = self.waiters.watch(key, awaited);
        loop {
            let found = self.ledger.find(key).await?;
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() || found.status().is_settled() || wanted(&found) {
                return Ok(found);
            }
            let changed = tokio::time::timeout(left, waiter.changed(found.root.revision));
            if self.stopping.run_until_cancelled(changed).await.is_none() {
                return Ok(found);
            }
        }
    }
}

async fn cancel(State(publisher): Shared, target: Target, _: JsonBody<Nothing>) -> Reply {
    publisher.request(&target.key, Request::Cancel).await.map(Steered::from)
}

async fn pause(State(publisher): Shared, target: Target, _: JsonBody<Nothing>) -> Reply {
    publisher.request(&target.key, Request::Pause).await.map(Steered::from)
}

/// Answers a request that could have made a run.
async fn continued(publisher: &Publisher, caller: &Caller, made: Result<Run, ApiError>) -> Reply {
    if let Some(refusal) = made.as_ref().err().filter(|error| error.error_code != "run_not_found") {
        publisher.record_unadmitted(caller, None, Err(refusal)).await;
    }
    made.map(Steered::from)
}

async fn resume(
    State(publisher): Shared,
    Target { caller, key }: Target,
    JsonBody(request): JsonBody<ResumeRequest>,
) -> Reply {
    continued(&publisher, &caller, publisher.resume(&caller, &key, request).await).await
}

async fn retry(
    State(publisher): Shared,
    Target { caller, key }: Target,
    _: JsonBody<Nothing>,
) -> Reply {
    continued(&publisher, &caller, publisher.repeat(&caller, &key, Relation::Retry).await).await
}

async fn replay(
    State(publisher): Shared,
    Target { caller, key }: Target,
    _: JsonBody<Nothing>,
) -> Reply {
    continued(&publisher, &caller, publisher.repeat(&caller, &key, Relation::Replay).await).await
}

async fn fork(
    State(publisher): Shared,
    Target { caller, key }: Target,
    JsonBody(request): JsonBody<ForkRequest>,
) -> Reply {
    continued(&publisher, &caller, publisher.fork(&caller, &key, request).await).await
}
