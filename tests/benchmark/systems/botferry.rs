//! One publisher and one runner with default settings, called over HTTP.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use botferry_harness::{Cluster, Reply, Server, until};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;

use super::{SERVER, System, database_and_broker};
use crate::bots::Bot;
use crate::processes::{Meter, serving};
use crate::stage::{settle, time_run};

/// Each has one request in flight.
const CONNECTIONS: usize = 64;

pub struct Botferry {
    backlog: Vec<String>,
    runner: Option<Server>,
    publisher: Server,
    cluster: Cluster,
}

impl Botferry {
    pub async fn start(catalog: &[Bot]) -> Result<Self> {
        let cluster = Cluster::shared().await?;
        for bot in catalog {
            bot.write(&cluster.catalog)?;
        }
        let publisher = cluster.start_publisher().await?;
        settle(&[&publisher]).await?;
        Ok(Self { backlog: Vec::new(), runner: None, publisher, cluster })
    }

    async fn wait_until_none(&self, status: &str) -> Result<()> {
        let path = format!("/api/runs?status={status}&limit=1");
        until(&format!("no run to be {status}"), || async {
            match self.publisher.api().get(&path).await.and_then(Reply::success) {
                Ok(page) => page["runs"][0].is_null().then_some(Ok(())),
                Err(error) => Some(Err(error)),
            }
        })
        .await?
    }
}

impl System for Botferry {
    fn services(&self) -> Vec<(&'static str, Option<u32>)> {
        let mut services = vec![(SERVER, Some(self.publisher.id()))];
        services.extend(database_and_broker(&self.cluster));
        services.push(("S3", serving("minio", &self.cluster.s3_endpoint)));
        services
    }

    fn caller(&self) -> u32 {
        std::process::id()
    }

    async fn launch(&mut self, bot: &Bot, runs: usize) -> Result<f64> {
        let (api, launch) = (self.publisher.api(), bot.launch());
        // The first launch compiles the bot and declares the queue.
        self.backlog.push(api.launch(&launch).await?);
        let began = Instant::now();
        let launches = stream::iter(1..runs).map(|_| api.launch(&launch));
        let others: Vec<_> = launches.buffer_unordered(CONNECTIONS).try_collect().await?;
        let rate = others.len() as f64 / began.elapsed().as_secs_f64();
        self.backlog.extend(others);
        settle(&[&self.publisher]).await?;
        Ok(rate)
    }

    async fn start_workers(&mut self) -> Result<Vec<Meter>> {
        let runner = self.runner.insert(self.cluster.start_runner().await?);
        // It may have taken runs before it was seen to be ready.
        Ok(vec![Meter::from_start(runner.id())])
    }

    async fn wait(&mut self) -> Result<()> {
        // One held request costs less than polling, which is left for the last few runs.
        self.publisher.api().wait(self.backlog.last().context("no backlog")?).await?;
        self.wait_until_none("queued").await?;
        self.wait_until_none("running").await?;
        settle(&[&self.publisher, self.runner.as_ref().context("no runner")?]).await
    }

    async fn check(&mut self, bot: &Bot) -> Result<Duration> {
        let instant =
            |text: &Value| anyhow::Ok(text.as_str().context("no time")?.parse::<Timestamp>()?);
        let (mut first_start, mut last_end) = (Timestamp::MAX, Timestamp::MIN);
        let runs = stream::iter(&self.backlog).map(|id| self.publisher.api().show(id));
        let mut runs = runs.buffer_unordered(CONNECTIONS);
        while let Some(run) = runs.try_next().await? {
            bot.check(&run)?;
            first_start = first_start.min(instant(&run["started_at"])?);
            last_end = last_end.max(instant(&run["ended_at"])?);
        }
        Ok(last_end.duration_since(first_start).try_into()?)
    }

    async fn time(&mut self, bot: &Bot) -> Result<Duration> {
        time_run(&self.publisher, bot).await
    }
}
