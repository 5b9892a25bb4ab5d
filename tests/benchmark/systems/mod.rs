//! What is measured alike: Botferry and its peers.

mod botferry;
mod peer;

use std::time::Duration;

use anyhow::Result;
use botferry_harness::Cluster;

pub use self::botferry::Botferry;
pub use self::peer::{Peer, Peers, TemporalStart};
use crate::bots::Bot;
use crate::processes::{Meter, serving};

/// The name of a process of the system's own, between its callers and its workers.
pub const SERVER: &str = "publisher or server";

/// A fresh installation, which has no worker at first. A peer runs a bot's number of steps.
pub trait System {
    /// What it needs besides workers. There is no id for a process that is on another host.
    fn services(&self) -> Vec<(&'static str, Option<u32>)>;

    /// The process that launches.
    fn caller(&self) -> u32;

    /// Launches a backlog as fast as it can, and returns the launches per second.
    async fn launch(&mut self, bot: &Bot, runs: usize) -> Result<f64>;

    /// Returns a meter for each worker.
    async fn start_workers(&mut self) -> Result<Vec<Meter>>;

    /// Waits for the backlog's end, at next to no cost to the system.
    async fn wait(&mut self) -> Result<()>;

    /// Checks every run of the backlog, and returns the time from the first start to the last end.
    async fn check(&mut self, bot: &Bot) -> Result<Duration>;

    /// From before a launch until the caller holds the result, which is then checked.
    async fn time(&mut self, bot: &Bot) -> Result<Duration>;
}

fn database_and_broker(cluster: &Cluster) -> [(&'static str, Option<u32>); 2] {
    [
        ("MongoDB", serving("mongod", &cluster.mongo_url)),
        ("RabbitMQ", serving("beam.smp", &cluster.amqp_url)),
    ]
}
