//! Holds what each run says of itself against what the witness heard.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use botferry_harness::{Api, Call, PATIENCE, Witness, until};
use serde_json::Value;

use super::load::{Accepted, STEPS};

const BACKLOG_POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub runs: usize,
    /// Runs with more than one attempt.
    pub recovered: usize,
    pub operations: usize,
    /// Executions that never counted.
    pub interrupted: usize,
}

pub async fn audit(api: &Api, witness: &Witness, accepted: &[Accepted]) -> Result<Totals> {
    await_backlog(api, witness).await?;
    let mut runs = Vec::new();
    for Accepted { run_id, .. } in accepted {
        let run = read(api, &format!("/api/runs/{run_id}?wait=60s")).await?;
        let events = read(api, &format!("/api/runs/{run_id}/events?scope=all")).await?;
        runs.push((run, events));
    }
    let mut calls: HashMap<String, Vec<Call>> = HashMap::new();
    for call in witness.calls() {
        calls.entry(call.run_id.clone()).or_default().push(call);
    }
    let mut totals = Totals::default();
    for (run, events) in runs {
        let events = events["events"].as_array().context("no events")?;
        let members: BTreeSet<_> =
            events.iter().filter_map(|event| event["run_id"].as_str()).collect();
        let mut own: Vec<_> =
            members.into_iter().filter_map(|id| calls.remove(id)).flatten().collect();
        own.sort_by_key(|call| call.number);
        let attempts = check(&run, events, &own).with_context(|| format!("{run:#}\n{own:#?}"))?;
        totals.runs += 1;
        totals.recovered += usize::from(attempts > 1);
        totals.operations += STEPS;
        totals.interrupted += own.len() - STEPS;
    }
    ensure!(calls.is_empty(), "runs that no launch was told of executed: {calls:#?}");
    Ok(totals)
}

/// Waits until no run is queued or running. On a slow host that may take any time, so it gives up
/// only once tools have stopped starting.
async fn await_backlog(api: &Api, witness: &Witness) -> Result<()> {
    let (mut heard, mut heard_at) = (0, Instant::now());
    loop {
        let queued = read(api, "/api/runs?status=queued&limit=3").await?;
        let running = read(api, "/api/runs?status=running&limit=3").await?;
        if queued["runs"][0].is_null() && running["runs"][0].is_null() {
            return Ok(());
        }
        let calls = witness.calls().len();
        if calls > heard {
            (heard, heard_at) = (calls, Instant::now());
        }
        ensure!(heard_at.elapsed() < PATIENCE, "runs are stuck: {queued:#}\n{running:#}");
        tokio::time::sleep(BACKLOG_POLL_INTERVAL).await;
    }
}

/// An election may still follow the last fault.
async fn read(api: &Api, path: &str) -> Result<Value> {
    until(path, || async { api.get(path).await.ok()?.success().ok() }).await
}

/// Returns the number of attempts.
fn check(run: &Value, events: &[Value], calls: &[Call]) -> Result<usize> {
    ensure!(run["status"] == "completed", "the run did not complete");
    let ended = events.iter().filter(|event| event["type"] == "operation_ended");
    let committed: Vec<_> =
        ended.map(|event| &event["data"]).filter(|data| data["kind"] == "tool").collect();
    ensure!(committed.len() == STEPS, "{} tools are in the journal", committed.len());

    // A step starts only once the one before is committed. So from then on that one must be silent,
    // and its last execution must be the one whose files and output went on.
    let (mut trail, mut rest) = (String::new(), calls);
    for (step, operation) in committed.into_iter().enumerate() {
        let expected = format!("{step} {trail}");
        let is_of_step =
            |call: &&Call| call.note == expected && operation["key"] == *call.operation_key;
        let (executions, later) = rest.split_at(rest.iter().take_while(is_of_step).count());
        let last =
            executions.last().with_context(|| format!("step {step} is not as it should be"))?;
        trail += &format!("{},", last.number);
        let output = format!("trail {trail} files {trail}");
        ensure!(operation["output"]["result"] == *output, "step {step} did not print `{output}`");
        rest = later;
    }
    ensure!(rest.is_empty(), "a step executed after the last one");
    ensure!(
        run["outputs"]["last"]["result"] == *format!("trail {trail} files {trail}"),
        "wrong result"
    );
    let attempts = run["attempts"].as_array().context("no attempts")?.len();
    ensure!(calls.len() < STEPS + attempts, "more executions were lost than attempts");
    Ok(attempts)
}
