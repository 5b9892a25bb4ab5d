//! A backlog, and one of ten times as many runs: launched, left waiting, searched and begun.
//!
//! The filters match only what is older than the backlog. A runner then takes the same number of
//! runs from the head of each.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use botferry_harness::{Api, Cluster};
use botferry_tests::Queues;
use lapin::Connection;
use serde_json::{Value, json};

use crate::bots;
use crate::load::{Spenders, completed, database, launch_many};
use crate::report::{Row, Samples, milliseconds};

const FACTOR: usize = 10;
const ROUNDS: usize = 5;
/// Lets the publisher record the last confirms.
const CONFIRM_TIME: Duration = Duration::from_secs(2);

/// The median time in which the first item of a list is found, over as many pages as that takes.
async fn time_search(api: &Api, path: &str, list: &str) -> Result<f64> {
    let mut samples = Samples::default();
    for _ in 0..ROUNDS {
        let (began, mut page) = (Instant::now(), api.get(path).await?.success()?);
        while page[list][0].is_null() {
            let cursor =
                page["next_cursor"].as_str().with_context(|| format!("{path} is empty"))?;
            page = api.get(&format!("{path}&cursor={cursor}")).await?.success()?;
        }
        samples.push(began.elapsed());
    }
    Ok(samples.median())
}

/// The rows of one size, and the costs per run that are compared between sizes.
async fn of(
    runs: usize,
    taken: usize,
    window: Duration,
) -> Result<(Vec<Row>, Vec<(&'static str, f64)>)> {
    let (cluster, bot) = (Cluster::shared().await?, bots::w1());
    bot.write(&cluster.catalog)?;
    let publisher = cluster.start_publisher().await?;
    let (api, spenders) = (publisher.api(), Spenders::of(&cluster, &[&publisher], &[]).await?);
    api.post("/api/runs", &json!({"bot": "absent"})).await?;
    api.post("/api/tokens", &json!({"name": "other", "role": "view"})).await?.success()?;
    let per_run = |time: Duration, runs: usize| 1000.0 * milliseconds(time) / runs as f64;
    let cpu = || spenders.cpu().into_iter().sum::<Duration>();

    let before = cpu();
    let run_ids = launch_many(api, &bot.launch(), runs).await?;
    tokio::time::sleep(CONFIRM_TIME).await;
    let mut costs = vec![("CPU of a launch", per_run(cpu() - before, runs))];
    let mut rows = spenders.watch(&format!("{runs} waiting"), window).await?;

    let began = Instant::now();
    let metrics = api.get("/metrics").await?.success()?;
    costs.push(("a scrape of the metrics", per_run(began.elapsed(), runs)));
    let gauge = format!("state=\"queued\"}} {runs}");
    ensure!(metrics.as_str().is_some_and(|text| text.contains(&gauge)), "no {gauge} in {metrics}");
    let began = Instant::now();
    let report = api.post("/api/gc", &json!({})).await?.success()?;
    costs.push(("a pass of `gc`", per_run(began.elapsed(), runs)));
    ensure!(report["stopped"] == json!([]) && report["removed"]["runs"] == 0, "gc gave {report}");
    for (name, path, list) in [
        ("list by status", "/api/runs?status=queued", "runs"),
        ("audit by target", &format!("/api/audit?target={}", run_ids[0]), "audit"),
        ("audit by action", "/api/audit?action=token.created", "audit"),
        ("refused invocations", "/api/invocations?outcome=refused", "invocations"),
    ] {
        let time = time_search(api, path, list).await?;
        rows.push(Row::amount(format!("{runs} waiting: {name}"), time, "ms"));
    }

    let runner = cluster.start_runner().await?;
    api.wait(&run_ids[taken]).await?;
    let head = completed(api, &run_ids[..taken]).await?;
    drop((runner, publisher));
    head.iter().try_for_each(|run| bot.check(run))?;
    let instant = |run: &Value| run["ended_at"].as_str()?.parse::<jiff::Timestamp>().ok();
    let mut ends: Vec<_> = head.iter().map(instant).collect::<Option<_>>().context("no time")?;
    ends.sort();
    // Batches of launches overlap in the queue, so the last of the head lie among other runs.
    let span = ends[taken / 2].duration_since(ends[0]).try_into()?;
    costs.push(("draining", per_run(span, taken / 2)));

    let broker = Connection::connect(&cluster.amqp_url, Default::default()).await?;
    broker.create_channel().await?.queue_delete(Queues::RUNS.into(), Default::default()).await?;
    database(&cluster).await?.drop().await?;
    Ok((rows, costs))
}

pub async fn measure(runs: usize, window: Duration) -> Result<Vec<Row>> {
    let (taken, many) = (runs * 3 / 10, runs * FACTOR);
    let (mut rows, smaller) = of(runs, taken, window).await?;
    let (more, larger) = of(many, taken, window).await?;
    rows.extend(more);
    for ((name, smaller), (_, larger)) in smaller.into_iter().zip(larger) {
        rows.extend([
            Row::amount(format!("{name}, per run of {runs}"), smaller, "µs"),
            Row::amount(format!("{name}, per run of {many}"), larger, "µs"),
            Row::ratio(format!("{name}, growth"), larger, smaller).at_most(1.5),
        ]);
    }
    Ok(rows)
}
