//! Routes that launch runs, one at a time or many at once.

use std::time::Duration;

use axum::{Json, extract::State, http::HeaderMap};
use botferry_engine::lifecycle::{RunSummary, Trigger};
use botferry_types::{Digest, Timestamp};
use futures::{StreamExt as _, stream};
use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{IgnoredAny, SeqAccess, Visitor},
};

use super::{Routes, Shared, extract::JsonBody, runs::Steered};
use crate::{
    ApiError, Caller, Publisher, access::Role, idempotency::check_idempotency_key,
    launch::Launched, request::LaunchRequest,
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
fn key_of(headers: &HeaderMap, in_body: Option<String>) -> Result<Option<String>, ApiError> {
    let in_header = headers.get("idempotency-key").map(|key| str::from_utf8(key.as_bytes()));
    let in_header =
        in_header.transpose().map_err(|_| ApiError::invalid("`Idempotency-Key` is not UTF-8"))?;
    if in_header.is_some() && in_body.is_some() {
        return Err(ApiError::invalid("give `Idempotency-Key` or `idempotency_key`, not both"));
    }
    if let Some(key) = in_header.or(in_body.as_deref()) {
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
    JsonBody(mut request): JsonBody<LaunchRequest>,
) -> Result<Steered, ApiError> {
    let key = key_of(&headers, request.idempotency_key.take())?;
    Ok(match publisher.launch(&caller, request, key).await? {
        Launched::New(run) => run.into(),
        Launched::Before(run) => Steered::repeated(&run),
    })
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BatchRequest {
    #[schemars(length(min = 1, max = BATCH_LAUNCHES_MAX))]
    #[serde(deserialize_with = "up_to_one_too_many")]
    launches: Vec<LaunchRequest>,
    /// In place of the `Idempotency-Key` header.
    idempotency_key: Option<String>,
}

/// Passes over the rest, since even an empty launch takes a kilobyte.
fn up_to_one_too_many<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<LaunchRequest>, D::Error> {
    struct Launches;
    impl<'de> Visitor<'de> for Launches {
        type Value = Vec<LaunchRequest>;

        fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            formatter.write_str("a list of launches")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
            let mut launches = Vec::new();
            while let Some(launch) = items.next_element()? {
                launches.push(launch);
                if launches.len() > BATCH_LAUNCHES_MAX {
                    IgnoredAny.visit_seq(items)?;
                    break;
                }
            }
            Ok(launches)
        }
    }
    list.deserialize_seq(Launches)
}

#[derive(Serialize, JsonSchema)]
struct BatchReply {
    /// In the order of `launches`, with one for each of a launch's `repos`.
    results: Vec<BatchResult>,
}

/// A launch that is refused holds up no other.
#[derive(Serialize, JsonSchema)]
struct BatchResult {
    /// The item of `repos`: its address, and its ref after a space.
    #[serde(skip_serializing_if = "Option::is_none")]
    part: Option<String>,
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
        Self { part: None, status, run: run.map(|run| run.summary(None)), refusal }
    }
}

async fn batch(
    State(publisher): Shared,
    caller: Caller,
    headers: HeaderMap,
    JsonBody(BatchRequest { launches, idempotency_key }): JsonBody<BatchRequest>,
) -> Result<Json<BatchReply>, ApiError> {
    let runs: usize = launches.iter().map(|request| request.repos.len().max(1)).sum();
    if !(1..=BATCH_LAUNCHES_MAX).contains(&runs) {
        return Err(ApiError::invalid(format!(
            "`launches` has 1 to {BATCH_LAUNCHES_MAX} items, counting each of `repos`"
        )));
    }
    launches.iter().try_for_each(LaunchRequest::check_repos)?;
    let batch_key = key_of(&headers, idempotency_key)?;
    let (publisher, caller) = (&publisher, &Caller { trigger: Trigger::Batch, ..caller });
    let parts = launches
        .iter()
        .enumerate()
        .flat_map(|(index, it)| it.parts().into_iter().map(move |part| (index, part)));
    let parts: Vec<_> = parts.collect();
    let launches = stream::iter(parts).map(|(index, part)| {
        let key = batch_key.as_ref().map(|key| format!("batch\n{index}\n{key}"));
        launch_part(publisher, caller, &launches[index], part, key)
    });
    Ok(Json(BatchReply { results: launches.buffered(LAUNCHES_AT_ONCE).collect().await }))
}

async fn launch_part(
    publisher: &Publisher,
    caller: &Caller,
    whole: &LaunchRequest,
    part: String,
    key: Option<String>,
) -> BatchResult {
    let mut request = whole.part(&part).expect("it is one of its parts");
    let listed = (!whole.repos.is_empty()).then_some(part);
    let launch = async {
        let own = request.idempotency_key.take();
        own.as_deref().map(check_idempotency_key).transpose()?;
        let key = own.or(key).map(|key| match &listed {
            Some(part) => format!("repos\n{}\n{key}", Digest::of(part)),
            None => key,
        });
        publisher.launch(caller, request, key).await
    };
    let result = launch.await.into();
    BatchResult { part: listed, ..result }
}
