//! Gauges of the whole fleet, which every publisher exports, even a retired one.
//!
//! While the run store does not answer they are left out: a zero would scale a busy pool away.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use botferry_engine::fleet::{Backlog, Census, Role};
use botferry_ledger::{Ledger, LedgerError};
use botferry_store::Leases;
use botferry_types::{PoolName, RunnerId};
use prometheus_client::{metrics::gauge::ConstGauge, registry::Registry};

use super::gauges;

/// Callers name pools freely, and each name is a few series.
const POOLS_MAX: usize = 100;
/// The pools beyond the limit, together. No pool can have this name.
const OTHER_POOLS: &str = "(other)";
/// Well within the 10 seconds that Prometheus gives a scrape by default.
const READ_TIME_MAX: Duration = Duration::from_secs(4);

#[derive(Default)]
struct Pool {
    has_runner: bool,
    queued: u64,
    running: u64,
    kept_back: u64,
    /// Queued runs that no runner takes, by the code of the reason.
    blocked: Vec<(String, u64)>,
}

pub async fn sample(ledger: &Ledger, registry: &mut Registry) {
    let read = async {
        let owners = async { ledger.runs.owners().await.map_err(LedgerError::from) };
        tokio::try_join!(ledger.census(Leases::Live), ledger.backlog(), owners)
    };
    let Ok(Ok((census, backlog, owners))) = tokio::time::timeout(READ_TIME_MAX, read).await else {
        return;
    };
    let fleet = &census.fleet;
    let is_below_mark = census.alert(&backlog).is_some();
    for (name, help, value) in [
        ("fleet_mark", "The lowest epoch that may work", fleet.mark),
        ("fleet_write_version", "The version that is written", fleet.write_version.into()),
        ("fleet_below_mark", "Whether a whole role is below the mark", is_below_mark.into()),
        ("fleet_retired_processes", "Live processes below the mark", census.retired() as u64),
        ("holds", "Holds in force", fleet.holds.len() as u64),
    ] {
        registry.register(name, help, ConstGauge::new(value as f64));
    }

    let (mut runs, mut blocked) = (Vec::new(), Vec::new());
    for (rank, (name, pool)) in pools(&census, &backlog, owners).into_iter().enumerate() {
        let name = if rank < POOLS_MAX { name.to_string() } else { OTHER_POOLS.into() };
        let labels = |key, value: &str| [("pool", name.clone()), (key, value.to_owned())];
        runs.push((labels("state", "queued"), pool.queued));
        runs.push((labels("state", "running"), pool.running));
        runs.extend((pool.kept_back > 0).then(|| (labels("state", "kept_back"), pool.kept_back)));
        blocked.extend(pool.blocked.iter().map(|(code, runs)| (labels("reason", code), *runs)));
    }
    registry.register("runs", "Runs that are queued, kept back or running", gauges(runs));
    registry.register("runs_blocked", "Queued runs that no runner takes", gauges(blocked));
}

/// Those that have a runner come first, and then those with the most runs.
fn pools<'a>(
    census: &'a Census,
    backlog: &'a [Backlog],
    owners: Vec<(RunnerId, u64)>,
) -> Vec<(&'a PoolName, Pool)> {
    let (mut pools, owners) = (BTreeMap::<_, Pool>::new(), HashMap::<_, _>::from_iter(owners));
    for process in &census.processes {
        if let Role::Runner { pool } = &process.member.identity.role {
            let pool = pools.entry(pool).or_default();
            pool.has_runner = true;
            pool.running += owners.get(&process.id).unwrap_or(&0);
        }
    }
    for queue in backlog {
        let pool = pools.entry(&queue.pool).or_default();
        pool.queued += queue.runs;
        pool.kept_back += queue.kept_back;
        let obstacle = census.obstacle(&queue.pool, queue.version).filter(|_| queue.runs > 0);
        pool.blocked.extend(obstacle.map(|reason| (reason.code, queue.runs)));
    }
    let mut pools = Vec::from_iter(pools);
    pools.sort_by_key(|(_, pool)| Reverse((pool.has_runner, pool.queued)));
    pools
}
