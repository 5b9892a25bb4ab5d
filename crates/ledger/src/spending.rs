//! What a tenant's models have cost, day by day.
//!
//! There is no counter to write. A run's own row is tagged with each day on which it used a model,
//! and whoever needs a total reads those rows.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use botferry_engine::{Tally, day_of, lifecycle::RunSummary};
use botferry_store::RunQuery;
use botferry_types::{Tenant, Timestamp};

use crate::{Ledger, LedgerError, parse_summary};

const PAGE_RUNS: usize = 1000;
/// A total is kept this long for each run in it, so that counting takes a bounded share of the
/// store's time however many runs a day has.
const KEPT_PER_RUN: Duration = Duration::from_millis(1);

pub(crate) fn day_tag(day: &str) -> String {
    format!("spent\n{day}")
}

impl Ledger {
    /// Each root run that used a model on that day, with what it used then. None is a rehearsal.
    pub async fn visit_spenders(
        &self,
        tenant: &Tenant,
        day: &str,
        mut visit: impl FnMut(&RunSummary, Tally),
    ) -> Result<(), LedgerError> {
        let mut query =
            RunQuery { tags: vec![day_tag(day)], limit: PAGE_RUNS, ..Default::default() };
        loop {
            let rows = self.runs.list(tenant, &query).await?;
            let is_last = rows.len() < PAGE_RUNS;
            for (run_id, summary) in rows {
                let run = parse_summary(&run_id, &summary)?;
                visit(&run, run.usage_by_day.get(day).copied().unwrap_or_default());
                query.before = Some(run_id);
            }
            if is_last {
                return Ok(());
            }
        }
    }
}

struct Count {
    day: String,
    spent: Tally,
    good_until: Instant,
}

/// Holds tenants to their daily caps. It reads only for those that it is asked about.
#[derive(Default)]
pub struct DailyCosts(Mutex<HashMap<Tenant, Arc<tokio::sync::Mutex<Option<Count>>>>>);

impl DailyCosts {
    /// Why the tenant may pay for no more today.
    pub async fn bar(
        &self,
        ledger: &Ledger,
        tenant: &Tenant,
        cap_usd: f64,
    ) -> Result<Option<String>, LedgerError> {
        let (asked_at, day) = (Instant::now(), day_of(Timestamp::now()));
        let shared =
            self.0.lock().expect("no holder panics").entry(tenant.clone()).or_default().clone();
        let mut last = shared.lock().await;
        let kept = last.as_ref().filter(|count| count.day == day && count.good_until >= asked_at);
        let spent = match kept {
            Some(count) => count.spent,
            None => {
                let mut count =
                    Count { day: day.clone(), spent: Tally::default(), good_until: Instant::now() };
                let add = |_: &RunSummary, used| {
                    count.spent += used;
                    count.good_until += KEPT_PER_RUN;
                };
                ledger.visit_spenders(tenant, &day, add).await?;
                last.insert(count).spent
            }
        };
        let spent = spent.known_cost_usd();
        Ok((spent >= cap_usd).then(|| {
            format!(
                "tenant {tenant} has spent ${spent} of its daily cap of ${cap_usd} on {day} (UTC)"
            )
        }))
    }
}
