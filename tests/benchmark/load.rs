//! Many runs at once, and what servers spend over a stretch of time.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use botferry_harness::{Api, Cluster, Server};
use futures::{StreamExt, TryStreamExt, stream};
use mongodb::bson::doc;
use mongodb::{Client, Database};
use serde_json::{Value, json};

use crate::processes::{family_cpu, serving};
use crate::report::Row;

pub const BATCH_LAUNCHES: usize = 500;
pub const BATCHES_AT_ONCE: usize = 2;
const READS_AT_ONCE: usize = 32;

/// Returns the runs' ids, oldest first.
pub async fn launch_many(api: &Api, launch: &Value, runs: usize) -> Result<Vec<String>> {
    let batch = async |first: usize| {
        let request = json!({"launches": vec![launch; BATCH_LAUNCHES.min(runs - first)]});
        let reply = api.post("/api/runs/batch", &request).await?.success()?;
        let results = reply["results"].as_array().context("no results")?.iter();
        let run_id = |result: &Value| match result["run"]["run_id"].as_str() {
            Some(run_id) if result["status"] == 202 => Ok(run_id.to_owned()),
            _ => anyhow::bail!("a launch was refused: {result}"),
        };
        results.map(run_id).collect::<Result<Vec<_>>>()
    };
    let batches = stream::iter((0..runs).step_by(BATCH_LAUNCHES)).map(batch);
    let mut run_ids: Vec<_> = batches.buffer_unordered(BATCHES_AT_ONCE).try_concat().await?;
    run_ids.sort();
    Ok(run_ids)
}

/// Waits for the runs, each of which must complete in its first attempt.
pub async fn completed(api: &Api, run_ids: &[String]) -> Result<Vec<Value>> {
    let runs = stream::iter(run_ids).map(|run_id| api.wait(run_id)).buffered(READS_AT_ONCE);
    let runs: Vec<_> = runs.try_collect().await?;
    for run in &runs {
        ensure!(run["status"] == "completed" && run["attempts"][1].is_null(), "it ended as {run}");
    }
    Ok(runs)
}

pub async fn database(cluster: &Cluster) -> Result<Database> {
    Client::with_uri_str(&cluster.mongo_url).await?.default_database().context("no database")
}

/// Counts MongoDB's CPU and requests whoever causes them, so only one cluster may be up.
pub struct Spenders {
    groups: Vec<(&'static str, Vec<u32>)>,
    database: Database,
}

impl Spenders {
    pub async fn of(
        cluster: &Cluster,
        publishers: &[&Server],
        runners: &[&Server],
    ) -> Result<Self> {
        let ids = |servers: &[&Server]| servers.iter().map(|server| server.id()).collect();
        let mut groups: Vec<(_, Vec<_>)> = vec![
            ("publishers", ids(publishers)),
            ("runners", ids(runners)),
            ("MongoDB", serving("mongod", &cluster.mongo_url).into_iter().collect()),
        ];
        groups.retain(|(_, ids)| !ids.is_empty());
        Ok(Self { groups, database: database(cluster).await? })
    }

    /// By group.
    pub fn cpu(&self) -> Vec<Duration> {
        self.groups.iter().map(|(_, ids)| ids.iter().copied().map(family_cpu).sum()).collect()
    }

    async fn requests(&self) -> Result<i64> {
        let status = self.database.run_command(doc! {"serverStatus": 1}).await?;
        Ok(status.get_document("network")?.get_i64("numRequests")?)
    }

    /// What the servers spend while nothing is asked of them.
    pub async fn watch(&self, state: &str, window: Duration) -> Result<Vec<Row>> {
        let (requests, cpu, began) = (self.requests().await?, self.cpu(), Instant::now());
        tokio::time::sleep(window).await;
        let (later, seconds) = (self.cpu(), began.elapsed().as_secs_f64());
        let requests = (self.requests().await? - requests - 1) as f64 / seconds;
        let mut rows =
            vec![Row::amount(format!("{state}: database requests"), requests, "a second")];
        for ((name, _), (before, after)) in self.groups.iter().zip(cpu.iter().zip(later)) {
            let share = 100.0 * after.saturating_sub(*before).as_secs_f64() / seconds;
            rows.push(Row::amount(format!("{state}: CPU of {name}"), share, "% of a core"));
        }
        Ok(rows)
    }
}
