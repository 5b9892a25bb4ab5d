//! A run's caps and what it has spent. All its branches share them; a child has its own.

use std::time::Duration;

use botferry_lang::plan::{self, Node, NodeKind, Router};
use serde::{Deserialize, Serialize};

use super::failure::{BUDGET_EXCEEDED, Fault};

/// From this share of a cap on, no node that counts starts.
const START_PERCENT: u128 = 90;

/// What a checkpoint keeps of a run besides its strands.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Usage {
    pub iterations: u64,
    /// On the root's clock.
    pub started_ms: u64,
    /// A `best_effort` step failed.
    pub degraded: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Spent {
    pub iterations: u64,
    pub time: Duration,
}

pub(super) struct Budget {
    pub caps: plan::Budget,
    /// `caps.max_duration`, expanded.
    pub duration_max: Option<Duration>,
    pub usage: Usage,
}

/// Whether executing this node is an iteration.
pub(super) fn counts(node: &Node) -> bool {
    matches!(node.kind, NodeKind::Tool(_) | NodeKind::Router(Router::Condition))
}

impl Budget {
    pub fn spent(&self, clock: Duration) -> Spent {
        let time = clock.saturating_sub(Duration::from_millis(self.usage.started_ms));
        Spent { iterations: self.usage.iterations, time }
    }

    pub fn deadline(&self) -> Option<Duration> {
        Some(Duration::from_millis(self.usage.started_ms).saturating_add(self.duration_max?))
    }

    pub fn check_start(&self, clock: Duration) -> Result<(), Fault> {
        self.check(self.spent(clock), START_PERCENT, "no node starts at 90% of a cap")
    }

    pub fn check_end(&self, clock: Duration) -> Result<(), Fault> {
        self.check(self.spent(clock), 100, "the budget is spent")
    }

    /// Refuses another pass of a loop if it costs what the last one did, which began at `since`.
    pub fn check_pass(&self, since: Spent, clock: Duration) -> Result<(), Fault> {
        if self.caps.loop_guard_off {
            return Ok(());
        }
        let Spent { iterations, time } = self.spent(clock);
        let after = Spent {
            iterations: iterations.saturating_add(iterations.saturating_sub(since.iterations)),
            time: time.saturating_add(time.saturating_sub(since.time)),
        };
        self.check(after, START_PERCENT, "another pass would reach 90% of a cap")
    }

    fn check(&self, spent: Spent, percent: u128, rule: &str) -> Result<(), Fault> {
        let reached = |used: u128, cap: u128| used * 100 >= cap * percent;
        let figures = match (self.caps.max_iterations, self.duration_max) {
            (Some(cap), _) if reached(spent.iterations.into(), cap.into()) => {
                format!("{} of max_iterations {cap}", spent.iterations)
            }
            (_, Some(cap)) if reached(spent.time.as_nanos(), cap.as_nanos()) => {
                format!("{:.1?} of max_duration {cap:?}", spent.time)
            }
            _ => return Ok(()),
        };
        Err(Fault::new(BUDGET_EXCEEDED, format!("{rule}: {figures}")))
    }
}
