//! The proportional set size of a runner with its wardens, and without its tools.

use std::future::ready;

use anyhow::{Result, ensure};
use botferry_harness::until;
use serde_json::json;

use crate::bots::{self, Bot};
use crate::processes::{anonymous_mebibytes, family, program_mebibytes};
use crate::report::Row;
use crate::stage::Stage;
use crate::systems::System;

pub const IDLE: &str = "Memory of an idle worker";
pub const ANONYMOUS: &str = "Anonymous memory of an idle worker";

/// A runner's default slots.
const LIVE_RUNS: usize = 16;

pub async fn measure() -> Result<Vec<Row>> {
    let stage = Stage::start().await?;
    let api = stage.publisher.api();
    stage.warm(bots::w1()).await?;
    let idle = memory_with(&stage, 0).await?;
    let anonymous = anonymous_mebibytes(stage.runner.id())?;

    let sleeper = Bot::commands("sleeper", &[("/bin/sleep 600", "")]);
    sleeper.write(&stage.cluster.catalog)?;
    let mut run_ids = vec![api.launch(&sleeper.launch()).await?];
    let with_one = memory_with(&stage, 1).await?;
    while run_ids.len() < LIVE_RUNS {
        run_ids.push(api.launch(&sleeper.launch()).await?);
    }
    let with_all = memory_with(&stage, LIVE_RUNS).await?;

    for run_id in &run_ids {
        api.post(&format!("/api/runs/{run_id}/cancel"), &json!({})).await?.success()?;
    }
    for run_id in &run_ids {
        let run = api.wait(run_id).await?;
        ensure!(run["status"] == "cancelled", "a cancelled run ended as {run}");
    }
    let idle_again = memory_with(&stage, 0).await?;

    let each = (with_all - with_one) / (LIVE_RUNS - 1) as f64;
    Ok(vec![
        Row::amount(IDLE, idle, "MiB"),
        Row::amount(ANONYMOUS, anonymous, "MiB"),
        Row::amount(format!("{IDLE}, after {LIVE_RUNS} runs at once"), idle_again, "MiB"),
        Row::amount("Memory of each further live run", each, "MiB").under(1.0, "MiB"),
    ])
}

/// A peer's worker, which has done one run.
pub async fn idle(mut peer: impl System) -> Result<Vec<Row>> {
    let workers = peer.start_workers().await?;
    peer.time(&bots::w1()).await?;
    let row = |name, measure: fn(u32) -> Result<f64>| {
        let mebibytes = workers.iter().map(|meter| measure(meter.id)).sum::<Result<_>>()?;
        anyhow::Ok(Row::amount(name, mebibytes, "MiB"))
    };
    Ok(vec![row(IDLE, program_mebibytes)?, row(ANONYMOUS, anonymous_mebibytes)?])
}

async fn memory_with(stage: &Stage, sleepers: usize) -> Result<f64> {
    let runner = stage.runner.id();
    let asleep = || family(runner).iter().filter(|stat| stat.name == "sleep").count();
    until(&format!("{sleepers} live tools"), || ready((asleep() == sleepers).then_some(())))
        .await?;
    stage.settle().await?;
    program_mebibytes(runner)
}
