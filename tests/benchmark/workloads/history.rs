//! Launching and listing in a store of many runs, and in one of ten times as many.
//!
//! The stores are two clusters, filled with completed runs by a runner that then stops. They take
//! turns, so that drift hits both alike. The filters match only the oldest runs, which is the worst
//! case for a list that lacks an index.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use botferry_harness::{Cluster, Server, until};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::bots;
use crate::load::{BATCH_LAUNCHES, BATCHES_AT_ONCE, launch_many};
use crate::report::{Row, Samples};
use crate::stage::settle;

const FACTOR: usize = 10;
/// The length of each list, and so the number of runs that the filters match.
const PAGE_RUNS: usize = 50;
const LISTS: [(&str, &str); 3] =
    [("List", ""), ("List by status", "&status=cancelled"), ("List by label", "&label=age%3Dold")];

struct Store {
    publisher: Server,
    launch: Value,
    launches: Samples,
    lists: [Samples; LISTS.len()],
    _cluster: Cluster,
}

impl Store {
    async fn of(runs: usize) -> Result<Self> {
        let (cluster, bot) = (Cluster::shared().await?, bots::w1());
        bot.write(&cluster.catalog)?;
        let publisher = cluster.start_publisher().await?;
        let api = publisher.api();
        let labelled = |age| json!({"bot": bot.name, "labels": {"age": age}});
        for _ in 0..PAGE_RUNS {
            let run_id = api.launch(&labelled("old")).await?;
            api.post(&format!("/api/runs/{run_id}/cancel"), &json!({})).await?.success()?;
        }
        let (launch, runner) = (labelled("new"), cluster.start_runner().await?);
        let batch = async |first: usize| {
            let run_ids = launch_many(api, &launch, BATCH_LAUNCHES.min(runs - first)).await?;
            let last = api.wait(run_ids.last().context("no run")?).await?;
            ensure!(last["status"] == "completed", "a run did not complete: {last}");
            Ok(())
        };
        let batches = stream::iter((PAGE_RUNS..runs).step_by(BATCH_LAUNCHES)).map(batch);
        batches.buffer_unordered(BATCHES_AT_ONCE).try_collect::<()>().await?;
        for status in ["queued", "running"] {
            let path = format!("/api/runs?limit=1&status={status}");
            let is_drained =
                || async { (api.get(&path).await.ok()?.body["runs"] == json!([])).then_some(()) };
            until("every run to end", is_drained).await?;
        }
        drop(runner);
        settle(&[&publisher]).await?;
        let (launches, lists) = Default::default();
        Ok(Self { publisher, launch, launches, lists, _cluster: cluster })
    }

    async fn sample(&mut self) -> Result<()> {
        let (api, began) = (self.publisher.api(), Instant::now());
        api.launch(&self.launch).await?;
        self.launches.push(began.elapsed());
        for ((name, filter), samples) in LISTS.iter().zip(&mut self.lists) {
            let (path, began) = (format!("/api/runs?limit={PAGE_RUNS}{filter}"), Instant::now());
            let page = api.get(&path).await?.success()?;
            samples.push(began.elapsed());
            let listed = page["runs"].as_array().map(Vec::len);
            ensure!(listed == Some(PAGE_RUNS), "{name} gave {listed:?} runs");
        }
        Ok(())
    }
}

pub async fn measure(runs: usize, rounds: usize) -> Result<Vec<Row>> {
    let (mut smaller, mut larger) = (Store::of(runs).await?, Store::of(runs * FACTOR).await?);
    for _ in 0..rounds {
        smaller.sample().await?;
        larger.sample().await?;
    }
    let compare = |name: &str, smaller: &Samples, larger: &Samples| {
        let (smaller, larger) = (smaller.median(), larger.median());
        [
            Row::amount(format!("{name}, {runs} stored runs, p50"), smaller, "ms"),
            Row::amount(format!("{name}, {} stored runs, p50", runs * FACTOR), larger, "ms"),
            Row::ratio(format!("{name}, 10x the stored runs"), larger, smaller).at_most(1.5),
        ]
    };
    let mut rows = Vec::from(compare("Launch", &smaller.launches, &larger.launches));
    for (index, (name, _)) in LISTS.iter().enumerate() {
        rows.extend(compare(name, &smaller.lists[index], &larger.lists[index]));
    }
    Ok(rows)
}
