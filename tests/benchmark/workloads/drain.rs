//! A backlog is launched while no runner is up, and then one runner drains it.
//!
//! The drain lasts from the first `started_at` to the last `ended_at`. CPU covers both phases and
//! the runner's start, but not the reading of the results.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use botferry_harness::{Api, Cluster, Reply, until};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;

use crate::bots::Bot;
use crate::processes::{Stat, family_cpu, serving};
use crate::report::{Row, milliseconds};
use crate::stage::settle;

/// Each has one request in flight.
const CONNECTIONS: usize = 64;

pub async fn measure(bot: Bot, runs: usize) -> Result<Vec<Row>> {
    let cluster = Cluster::shared().await?;
    bot.write(&cluster.catalog)?;
    let publisher = cluster.start_publisher().await?;
    let (api, launch) = (publisher.api(), bot.launch());
    // The first launch compiles the bot and declares the queue.
    let first = api.launch(&launch).await?;
    settle(&[&publisher]).await?;

    let services = [
        ("MongoDB", serving("mongod", &cluster.mongo_url)),
        ("RabbitMQ", serving("beam.smp", &cluster.amqp_url)),
        ("S3", serving("minio", &cluster.s3_endpoint)),
    ];
    let meters = [("publisher", Some(publisher.id()))].into_iter().chain(services);
    let meters: Vec<_> =
        meters.map(|(name, id)| (name, id.map(|id| (id, family_cpu(id))))).collect();
    let own_cpu_before = own_cpu()?;

    let began = Instant::now();
    let launches = stream::iter(1..runs).map(|_| api.launch(&launch));
    let mut run_ids: Vec<_> = launches.buffer_unordered(CONNECTIONS).try_collect().await?;
    let launch_rate = run_ids.len() as f64 / began.elapsed().as_secs_f64();
    settle(&[&publisher]).await?;

    let runner = cluster.start_runner().await?;
    // One held request costs less than polling, which is left for the last few runs.
    api.wait(run_ids.last().unwrap_or(&first)).await?;
    wait_until_none(api, "queued").await?;
    wait_until_none(api, "running").await?;
    settle(&[&publisher, &runner]).await?;

    let mut cpu = vec![("runner, wardens and tools", Some(family_cpu(runner.id())))];
    cpu.extend(meters.into_iter().map(|(name, meter)| {
        (name, meter.map(|(id, before)| family_cpu(id).saturating_sub(before)))
    }));
    cpu.push(("in all", cpu.iter().map(|(_, time)| *time).sum()));
    cpu.push(("the load itself, not in the sum", Some(own_cpu()? - own_cpu_before)));

    run_ids.push(first);
    let drain_rate = runs as f64 / checked_span(api, &bot, &run_ids).await?.as_secs_f64();
    let name = &bot.name;
    let mut rows = vec![
        Row::amount(format!("{name} launch rate over HTTP"), launch_rate, "runs/s"),
        Row::amount(format!("{name} drain of {runs} runs"), drain_rate, "runs/s"),
    ];
    rows.extend(cpu.into_iter().map(|(spender, time)| {
        let measure = format!("{name} CPU per run: {spender}");
        match time {
            Some(time) => Row::amount(measure, milliseconds(time) / runs as f64, "ms"),
            None => Row::new(measure, "unknown"),
        }
    }));
    Ok(rows)
}

fn own_cpu() -> Result<Duration> {
    Ok(Stat::of(std::process::id()).context("cannot read /proc")?.cpu)
}

async fn wait_until_none(api: &Api, status: &str) -> Result<()> {
    let path = format!("/api/runs?status={status}&limit=1");
    until(&format!("no run to be {status}"), || async {
        match api.get(&path).await.and_then(Reply::success) {
            Ok(page) => page["runs"][0].is_null().then_some(Ok(())),
            Err(error) => Some(Err(error)),
        }
    })
    .await?
}

/// Checks every run, and returns the time from the first start to the last end.
async fn checked_span(api: &Api, bot: &Bot, run_ids: &[String]) -> Result<Duration> {
    let instant =
        |text: &Value| anyhow::Ok(text.as_str().context("no time")?.parse::<Timestamp>()?);
    let (mut first_start, mut last_end) = (Timestamp::MAX, Timestamp::MIN);
    let mut runs = stream::iter(run_ids).map(|id| api.show(id)).buffer_unordered(CONNECTIONS);
    while let Some(run) = runs.try_next().await? {
        bot.check(&run)?;
        first_start = first_start.min(instant(&run["started_at"])?);
        last_end = last_end.max(instant(&run["ended_at"])?);
    }
    Ok(last_end.duration_since(first_start).try_into()?)
}
