//! Holds what each run says of itself against what the witness heard.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context as _, Result, ensure};
use botferry_harness::{Api, Call, Witness, until};
use serde_json::Value;

use super::load::{Accepted, STEPS};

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
    let mut runs = Vec::new();
    for Accepted { run_id, .. } in accepted {
        let run = read(api, &format!("/api/runs/{run_id}?wait=20s"), is_settled).await?;
        let events = read(api, &format!("/api/runs/{run_id}/events?scope=all"), |_| true).await?;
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
    let unfinished = read(api, "/api/runs?status=queued", |_| true).await?;
    ensure!(unfinished["runs"][0].is_null(), "runs that no launch was told of: {unfinished}");
    Ok(totals)
}

fn is_settled(run: &Value) -> bool {
    run["status"] != "queued" && run["status"] != "running"
}

/// An election may still follow the last fault.
async fn read(api: &Api, path: &str, is_final: fn(&Value) -> bool) -> Result<Value> {
    until(path, || async { api.get(path).await.ok()?.success().ok().filter(is_final) }).await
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
