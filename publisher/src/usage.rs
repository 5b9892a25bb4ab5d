//! The route that totals what a tenant's models have used, by bot, repository and day.

use std::collections::BTreeMap;

use axum::{Json, extract::State};
use botferry_engine::{Tally, day_of, lifecycle::RunSummary};
use botferry_git::Remote;
use botferry_types::Timestamp;
use jiff::{ToSpan as _, civil::Date};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ApiError, Caller,
    access::Role,
    http::{Routes, Shared, extract::Parameters},
};

const DAYS_DEFAULT: i32 = 30;
/// Each is a query of its own.
const DAYS_MAX: usize = 366;
/// The reply has no pages, and is held in memory.
const GROUPS_MAX: usize = 100_000;

pub fn routes(routes: &mut Routes) {
    routes.add("GET /api/usage", Role::View, "get_usage", "Total tokens and cost", totals);
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct UsageParameters {
    /// The first day, in UTC, such as `2027-01-01`. By default, the totals cover 30 days.
    from: Option<String>,
    /// The last day. By default, today.
    to: Option<String>,
    /// Some of `day`, `bot` and `repo`, with commas between them. By default, all three.
    by: Option<String>,
}

/// What the totals are not split by is null, and so is `repo` for runs without one.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[schemars(rename = "UsageKey")]
struct Key {
    day: Option<String>,
    bot: Option<String>,
    repo: Option<String>,
}

#[derive(Default)]
struct Sum {
    tally: Tally,
    runs: u64,
    unpriced_runs: u64,
}

#[derive(Serialize, JsonSchema)]
struct UsageTotal {
    /// A run counts once for each day on which it used a model.
    runs: u64,
    tokens: u64,
    /// Null if any run's cost is unknown.
    cost_usd: Option<f64>,
    known_cost_usd: f64,
    unpriced_runs: u64,
}

#[derive(Serialize, JsonSchema)]
struct UsageGroup {
    #[serde(flatten)]
    key: Key,
    #[serde(flatten)]
    total: UsageTotal,
}

#[derive(Serialize, JsonSchema)]
struct UsageTotals {
    from: String,
    to: String,
    groups: Vec<UsageGroup>,
    total: UsageTotal,
}

impl Sum {
    fn add(&mut self, run: &RunSummary, used: Tally) {
        self.tally += used;
        self.runs += 1;
        // A cost that came after midnight can cover the reports of the day before.
        self.unpriced_runs += u64::from(used.cost_usd().or(run.usage.cost_usd()).is_none());
    }

    fn total(self) -> UsageTotal {
        let Self { tally, runs, unpriced_runs } = self;
        let known_cost_usd = tally.known_cost_usd();
        let cost_usd = (unpriced_runs == 0).then_some(known_cost_usd);
        UsageTotal { runs, tokens: tally.tokens(), cost_usd, known_cost_usd, unpriced_runs }
    }
}

fn days(from: Option<&str>, to: Option<&str>) -> Result<Vec<String>, ApiError> {
    let date = |field: &str, text: &str| {
        let invalid = |_| ApiError::invalid(format!("`{field}` is not a date such as 2027-01-31"));
        text.parse::<Date>().map_err(invalid)
    };
    let last = date("to", to.unwrap_or(&day_of(Timestamp::now())))?;
    let first = from.map(|text| date("from", text)).transpose()?;
    let first = first.unwrap_or(last.saturating_sub((DAYS_DEFAULT - 1).days()));
    let days = first.series(1.day()).take_while(|day| *day <= last).take(DAYS_MAX + 1);
    let days: Vec<_> = days.map(|day| day.to_string()).collect();
    if !(1..=DAYS_MAX).contains(&days.len()) {
        return Err(ApiError::invalid(format!("`from` and `to` span 1 to {DAYS_MAX} days")));
    }
    Ok(days)
}

fn repo_of(run: &RunSummary) -> Option<String> {
    Remote::parse(&run.repository.as_ref()?.url).ok().map(|remote| remote.key())
}

async fn totals(
    State(publisher): Shared,
    caller: Caller,
    Parameters(UsageParameters { from, to, by }): Parameters<UsageParameters>,
) -> Result<Json<UsageTotals>, ApiError> {
    let (days, all) = (days(from.as_deref(), to.as_deref())?, ["day", "bot", "repo"]);
    let by = by.as_deref().map_or(all.to_vec(), |by| by.split(',').map(str::trim).collect());
    if by.iter().any(|name| !all.contains(name)) {
        return Err(ApiError::invalid("`by` takes `day`, `bot` and `repo`"));
    }
    let [by_day, by_bot, by_repo] = all.map(|name| by.contains(&name));
    let (mut groups, mut whole) = (BTreeMap::<Key, Sum>::new(), Sum::default());
    for day in &days {
        let add = |run: &RunSummary, used| {
            let key = Key {
                day: by_day.then(|| day.clone()),
                bot: by_bot.then(|| run.bot.clone()),
                repo: by_repo.then(|| repo_of(run)).flatten(),
            };
            groups.entry(key).or_default().add(run, used);
            whole.add(run, used);
        };
        publisher.ledger.visit_spenders(&caller.tenant, day, add).await?;
        if groups.len() > GROUPS_MAX {
            let refusal = ApiError::invalid(format!("that would be over {GROUPS_MAX} groups"));
            return Err(refusal.hint("ask for fewer days, or leave something out of `by`"));
        }
    }
    let groups = groups.into_iter().map(|(key, sum)| UsageGroup { key, total: sum.total() });
    let (from, to) = (days[0].clone(), days[days.len() - 1].clone());
    Ok(Json(UsageTotals { from, to, groups: groups.collect(), total: whole.total() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_has_both_its_ends_and_at_most_a_leap_year() {
        let count = |from, to| days(from, Some(to)).map(|days| days.len()).ok();
        assert_eq!(count(None, "2027-03-01"), Some(30));
        assert_eq!(count(Some("2028-01-01"), "2028-12-31"), Some(DAYS_MAX));
        assert_eq!(count(Some("2028-01-01"), "2029-01-01"), None);
        assert_eq!(count(Some("2027-01-02"), "2027-01-01"), None);
        assert_eq!(count(Some("yesterday"), "2027-01-01"), None);
    }
}
