//! The fleet's backlog and throughput over the last hour, as this publisher has seen them.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Mutex,
    time::Duration,
};

use axum::{Json, extract::State};
use botferry_ledger::{Ledger, LedgerError};
use botferry_store::Leases;
use botferry_types::{RunnerId, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    access::Role::Platform,
    http::{Routes, Shared},
};

pub const SAMPLE_INTERVAL: Duration = Duration::from_secs(10);
/// An hour's. Longer series are for Prometheus.
const SAMPLES_MAX: usize = 360;

pub fn routes(routes: &mut Routes) {
    let summary = "The last hour's backlog and throughput";
    routes.add("GET /api/activity", Platform, "get_activity", summary, show);
}

#[derive(Clone, Serialize, JsonSchema)]
struct ActivitySample {
    at: Timestamp,
    queued: u64,
    running: u64,
    /// Since the sample before.
    completed: u64,
    /// Since the sample before.
    failed: u64,
}

/// The runs that have completed and failed under each lease.
type Counts = BTreeMap<RunnerId, (u64, u64)>;

#[derive(Default)]
pub struct Activity(Mutex<(VecDeque<ActivitySample>, Option<Counts>)>);

impl Activity {
    pub async fn sample(&self, ledger: &Ledger) -> Result<(), LedgerError> {
        let (census, backlog) = tokio::try_join!(ledger.census(Leases::All), ledger.backlog())?;
        let running = ledger.runs.owners().await?.iter().map(|(_, runs)| runs).sum();
        let queued = backlog.iter().map(|queue| queue.runs + queue.kept_back).sum();
        let processes = census.processes.into_iter();
        let counts = processes.map(|it| (it.id, (it.member.completed, it.member.failed)));
        self.add(queued, running, counts.collect());
        Ok(())
    }

    fn add(&self, queued: u64, running: u64, counts: Counts) {
        let (samples, before) = &mut *self.0.lock().expect("no holder panics");
        let mut sample =
            ActivitySample { at: Timestamp::now(), queued, running, completed: 0, failed: 0 };
        // Lease by lease, since the registry forgets old ones.
        for (lease, (completed, failed)) in &counts {
            let seen = before.as_ref().unwrap_or(&counts).get(lease).unwrap_or(&(0, 0));
            sample.completed += completed.saturating_sub(seen.0);
            sample.failed += failed.saturating_sub(seen.1);
        }
        *before = Some(counts);
        if samples.len() == SAMPLES_MAX {
            samples.pop_front();
        }
        samples.push_back(sample);
    }
}

#[derive(Serialize, JsonSchema)]
struct ActivitySeries {
    /// Oldest first, about ten seconds apart.
    samples: VecDeque<ActivitySample>,
}

async fn show(State(publisher): Shared) -> Json<ActivitySeries> {
    let samples = publisher.activity.0.lock().expect("no holder panics").0.clone();
    Json(ActivitySeries { samples })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_counts_what_ended_since_the_last_as_leases_come_and_go() {
        let activity = Activity::default();
        let add = |counts: &[(&str, u64)]| {
            let counts = counts.iter().map(|(lease, ended)| (lease.parse().unwrap(), (*ended, 0)));
            activity.add(0, 0, counts.collect());
            activity.0.lock().unwrap().0.back().unwrap().completed
        };
        assert_eq!(add(&[("old", 100)]), 0);
        assert_eq!(add(&[("old", 103), ("new", 2)]), 5);
        assert_eq!(add(&[("new", 3)]), 1);
        for _ in 0..SAMPLES_MAX {
            add(&[]);
        }
        assert_eq!(activity.0.lock().unwrap().0.len(), SAMPLES_MAX);
    }
}
