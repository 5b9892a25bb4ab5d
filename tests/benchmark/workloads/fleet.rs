//! Four publishers and sixteen runners: first idle, and then sharing one load.
//!
//! MongoDB is watched alone first, since it spends some CPU with no client at all.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use botferry_harness::Cluster;
use futures::future::try_join_all;

use crate::bots;
use crate::load::{Spenders, completed, launch_many};
use crate::report::Row;

const PUBLISHERS: usize = 4;
const RUNNERS: usize = 16;
/// Lets the first passes of new servers end.
const START_TIME: Duration = Duration::from_secs(3);

pub async fn measure(runs_each: usize, window: Duration) -> Result<Vec<Row>> {
    let (cluster, bot) = (Cluster::shared().await?, bots::w1());
    bot.write(&cluster.catalog)?;
    let mut rows = Spenders::of(&cluster, &[], &[]).await?.watch("no server", window / 2).await?;
    let publishers = try_join_all((0..PUBLISHERS).map(|_| cluster.start_publisher())).await?;
    let runners = try_join_all((0..RUNNERS).map(|_| cluster.start_runner())).await?;
    let spenders =
        Spenders::of(&cluster, &Vec::from_iter(&publishers), &Vec::from_iter(&runners)).await?;
    tokio::time::sleep(START_TIME).await;
    rows.extend(spenders.watch("idle", window).await?);

    let (launch, began) = (bot.launch(), Instant::now());
    let load = async |index: usize| {
        let run_ids = launch_many(publishers[index].api(), &launch, runs_each).await?;
        completed(publishers[(index + 1) % PUBLISHERS].api(), &run_ids).await
    };
    let runs = try_join_all((0..PUBLISHERS).map(load)).await?.concat();
    let rate = runs.len() as f64 / began.elapsed().as_secs_f64();
    let mut shares = BTreeMap::<_, usize>::new();
    for run in &runs {
        bot.check(run)?;
        *shares.entry(run["attempts"][0]["runner"].as_str().context("no runner")?).or_default() +=
            1;
    }
    ensure!(shares.len() == RUNNERS, "only {} runners got work", shares.len());
    let (fewest, most) = shares.values().min().zip(shares.values().max()).context("no run")?;
    rows.extend([
        Row::amount(format!("{} runs of W1, launched and read", runs.len()), rate, "runs/s"),
        Row::new("runs per runner", format!("{fewest} to {most}")),
    ]);
    Ok(rows)
}
