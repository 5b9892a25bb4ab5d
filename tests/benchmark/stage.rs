//! A cluster of one publisher and one runner, on which runs are timed one at a time.

use std::time::{Duration, Instant};

use anyhow::Result;
use botferry_harness::{Cluster, Server, until};

use crate::bots::Bot;
use crate::processes::Stat;

/// Five ticks of the CPU clock, so that a busy process cannot seem idle.
const QUIET_TIME: Duration = Duration::from_millis(50);

pub struct Stage {
    pub runner: Server,
    pub publisher: Server,
    pub cluster: Cluster,
}

impl Stage {
    pub async fn start() -> Result<Self> {
        let cluster = Cluster::shared().await?;
        let publisher = cluster.start_publisher().await?;
        Ok(Self { runner: cluster.start_runner().await?, publisher, cluster })
    }

    /// Puts a bot in the catalog and runs it once, so that it is compiled and cached.
    pub async fn warm(&self, bot: Bot) -> Result<Bot> {
        bot.write(&self.cluster.catalog)?;
        self.time(&bot).await?;
        Ok(bot)
    }

    pub async fn time(&self, bot: &Bot) -> Result<Duration> {
        time_run(&self.publisher, bot).await
    }

    /// Like [`Self::time`], once nothing is left over from the run before.
    pub async fn time_settled(&self, bot: &Bot) -> Result<Duration> {
        self.settle().await?;
        self.time(bot).await
    }

    pub async fn settle(&self) -> Result<()> {
        settle(&[&self.publisher, &self.runner]).await
    }
}

/// From before the launch is sent until the result is read and parsed.
pub async fn time_run(publisher: &Server, bot: &Bot) -> Result<Duration> {
    let (launch, began) = (bot.launch(), Instant::now());
    let run = publisher.api().run(&launch).await?;
    let time = began.elapsed();
    bot.check(&run)?;
    Ok(time)
}

/// Waits until the servers have stopped using the CPU.
pub async fn settle(servers: &[&Server]) -> Result<()> {
    let cpu = || -> Duration {
        servers.iter().filter_map(|server| Stat::of(server.id())).map(|stat| stat.cpu).sum()
    };
    until("the servers to be idle", || async {
        let before = cpu();
        tokio::time::sleep(QUIET_TIME).await;
        (cpu() == before).then_some(())
    })
    .await
}
