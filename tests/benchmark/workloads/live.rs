//! Many live runs on one runner, whose only setting is its number of slots.
//!
//! Each run's tool waits for the benchmark. They live for longer than a lease, and each must then
//! complete in its first attempt.

use std::fs;
use std::future::ready;
use std::time::{Duration, Instant};

use anyhow::Result;
use botferry_harness::{Cluster, Witness, until};

use crate::bots::Bot;
use crate::load::{Spenders, completed, launch_many};
use crate::processes::program_mebibytes;
use crate::report::Row;

pub async fn measure(runs: usize, window: Duration) -> Result<Vec<Row>> {
    let (cluster, witness) = (Cluster::shared().await?, Witness::start().await?);
    let bot = Bot::commands("live", &[(". \"$BUNDLE_DIR/witness.sh\"; ask live", "")]);
    fs::write(bot.write(&cluster.catalog)?.join("witness.sh"), witness.script())?;
    let publisher = cluster.start_publisher().await?;
    let runner = cluster.runner()?.env("BOTFERRY_SLOTS", runs.to_string()).start().await?;
    let (api, idle) = (publisher.api(), program_mebibytes(runner.id())?);

    let began = Instant::now();
    let run_ids = launch_many(api, &bot.launch(), runs).await?;
    until("every tool to live", || ready((witness.calls().len() >= runs).then_some(()))).await?;
    let mut rows =
        vec![Row::amount(format!("starting {runs}"), began.elapsed().as_secs_f64(), "s")];
    let spenders = Spenders::of(&cluster, &[&publisher], &[&runner]).await?;
    rows.extend(spenders.watch(&format!("{runs} live runs"), window).await?);
    let each = (program_mebibytes(runner.id())? - idle) / runs as f64;
    rows.push(Row::amount("memory per live run, its tools aside", each, "MiB").under(1.0, "MiB"));
    for (name, directory) in [("threads", "task"), ("open files", "fd")] {
        let count = fs::read_dir(format!("/proc/{}/{directory}", runner.id()))?.count();
        rows.push(Row::new(format!("the runner's {name}"), count.to_string()));
    }

    let began = Instant::now();
    for _ in 0..runs {
        witness.held("live").await?.release().await;
    }
    completed(api, &run_ids).await?.iter().try_for_each(|run| bot.check(run))?;
    rows.push(Row::amount(format!("ending {runs}"), began.elapsed().as_secs_f64(), "s"));
    Ok(rows)
}
