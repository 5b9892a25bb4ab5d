//! What models have used. A cost that nobody reported is unknown, and never zero.

use std::ops::AddAssign;

use botferry_types::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Costs are whole numbers of these, so that a sum does not depend on its order.
const UNITS_PER_USD: f64 = 1e9;

/// One report of a backend. The four counts do not overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    pub cost_usd: Option<f64>,
}

/// A sum of reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Written", into = "Written")]
pub struct Tally {
    input_tokens: u64,
    output_tokens: u64,
    cache_read_tokens: u64,
    cache_write_tokens: u64,
    known_cost: u64,
    /// Negative only in a part of a sum, which brings the cost of earlier reports.
    unpriced_reports: i64,
}

/// A tally in records and replies. `tokens` and `cost_usd` follow from the rest.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Usage")]
#[serde(default)]
struct Written {
    tokens: u64,
    cost_usd: Option<f64>,
    input_tokens: u64,
    output_tokens: u64,
    cache_read_tokens: u64,
    cache_write_tokens: u64,
    known_cost_usd: f64,
    unpriced_reports: i64,
}

impl Tally {
    /// One report. Its cost, if it has one, also covers the unpriced reports in `earlier`.
    pub(crate) fn of(usage: Usage, earlier: &Self) -> Self {
        let cost = usage.cost_usd.filter(|cost| cost.is_finite() && *cost >= 0.0);
        Self {
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            cache_read_tokens: usage.cache_read_tokens,
            cache_write_tokens: usage.cache_write_tokens,
            known_cost: cost.map_or(0, cost_units),
            unpriced_reports: if cost.is_some() { -earlier.unpriced_reports } else { 1 },
        }
    }

    /// What `max_tokens` caps. A cached token was counted when it was written.
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens).saturating_add(self.cache_write_tokens)
    }

    /// None if any part of it is unknown.
    pub fn cost_usd(&self) -> Option<f64> {
        (self.unpriced_reports <= 0).then(|| self.known_cost_usd())
    }

    /// What `max_cost_usd` caps.
    pub fn known_cost_usd(&self) -> f64 {
        usd(self.known_cost)
    }

    pub(crate) fn known_cost(&self) -> u64 {
        self.known_cost
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The date in UTC, such as `2027-01-02`, under which usage is totalled.
pub fn day_of(at: Timestamp) -> String {
    at.to_string().split('T').take(1).collect()
}

pub(crate) fn cost_units(usd: f64) -> u64 {
    (usd * UNITS_PER_USD).round() as u64
}

pub(crate) fn usd(units: u64) -> f64 {
    units as f64 / UNITS_PER_USD
}

impl AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(more.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(more.cache_write_tokens);
        self.known_cost = self.known_cost.saturating_add(more.known_cost);
        self.unpriced_reports = self.unpriced_reports.saturating_add(more.unpriced_reports);
    }
}

impl From<Tally> for Written {
    fn from(tally: Tally) -> Self {
        Self {
            tokens: tally.tokens(),
            cost_usd: tally.cost_usd(),
            input_tokens: tally.input_tokens,
            output_tokens: tally.output_tokens,
            cache_read_tokens: tally.cache_read_tokens,
            cache_write_tokens: tally.cache_write_tokens,
            known_cost_usd: tally.known_cost_usd(),
            unpriced_reports: tally.unpriced_reports,
        }
    }
}

impl From<Written> for Tally {
    fn from(written: Written) -> Self {
        Self {
            input_tokens: written.input_tokens,
            output_tokens: written.output_tokens,
            cache_read_tokens: written.cache_read_tokens,
            cache_write_tokens: written.cache_write_tokens,
            known_cost: cost_units(written.known_cost_usd),
            unpriced_reports: written.unpriced_reports,
        }
    }
}

/// What an operation used, and of which model. Of several models, it names the last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Metered {
    pub usage: Tally,
    pub requested_model: Option<String>,
    pub served_model: Option<String>,
}

impl Metered {
    pub(crate) fn add(&mut self, more: &Self) {
        self.usage += more.usage;
        if more.served_model.is_some() || more.requested_model != self.requested_model {
            self.served_model.clone_from(&more.served_model);
        }
        self.requested_model.clone_from(&more.requested_model);
    }
}
