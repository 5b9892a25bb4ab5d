//! A run's caps and what it has spent. All its branches share them. A child has its own, and its
//! tokens and cost count against those above it too.

use std::time::Duration;

use botferry_lang::plan::{self, Node, NodeKind, Router};
use serde::{Deserialize, Serialize};

use super::{
    Machine,
    failure::{BUDGET_EXCEEDED, Fault},
    store::Scope,
};
use crate::{
    Reason, Tally,
    usage::{cost_units, usd},
};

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
    #[serde(default, skip_serializing_if = "Tally::is_empty")]
    pub models: Tally,
    /// The run has said that its cost cap misses an unknown cost.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cost_cap_noted: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Spent {
    pub iterations: u64,
    pub time: Duration,
    #[serde(default)]
    pub tokens: u64,
    #[serde(default)]
    pub cost: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Check {
    Start,
    End,
}

pub(super) struct Budget {
    pub caps: plan::Budget,
    /// `caps.max_duration`, expanded.
    pub duration_max: Option<Duration>,
    pub usage: Usage,
}

/// Whether executing this node is an iteration.
pub(super) fn counts(node: &Node) -> bool {
    matches!(
        node.kind,
        NodeKind::Tool(_)
            | NodeKind::Agent(_)
            | NodeKind::Judge(_)
            | NodeKind::Router(Router::Condition | Router::Llm { .. })
    )
}

/// Whether executing this node can use up a cap.
pub(super) fn spends(node: &Node) -> bool {
    match &node.kind {
        NodeKind::Subbot(_) => true,
        NodeKind::Human(human) => human.interaction.asks_a_model(),
        _ => counts(node),
    }
}

impl Machine {
    /// The main strands of the strand's run and of those above it.
    pub(super) fn payers(&self, id: &Scope) -> Vec<Scope> {
        let above = |run: &&Scope| Some(self.strands[self.strands[*run].owner.strand()?].run());
        std::iter::successors(Some(self.strands[id].run()), above).cloned().collect()
    }

    /// Whether the strand may use a model further. If a run above its own has spent its tokens or
    /// its cost, that run has now failed. The highest comes first, since its failure ends the rest.
    pub(super) fn afford(&mut self, id: &Scope, check: Check) -> Result<bool, Fault> {
        for payer in self.payers(id).iter().rev() {
            let budget = &self.runs[payer].budget;
            let spent = Spent { iterations: 0, time: Duration::ZERO, ..budget.spent(self.clock) };
            let checked = budget.check_at(spent, check);
            if checked.is_err() && payer != self.strands[id].run() {
                self.settle(payer, checked);
                return Ok(false);
            }
            checked?;
        }
        Ok(true)
    }
}

impl Budget {
    pub fn spent(&self, clock: Duration) -> Spent {
        let time = clock.saturating_sub(Duration::from_millis(self.usage.started_ms));
        let Usage { iterations, models, .. } = self.usage;
        Spent { iterations, time, tokens: models.tokens(), cost: models.known_cost() }
    }

    pub fn deadline(&self) -> Option<Duration> {
        Some(Duration::from_millis(self.usage.started_ms).saturating_add(self.duration_max?))
    }

    pub fn check_start(&self, clock: Duration) -> Result<(), Fault> {
        self.check_at(self.spent(clock), Check::Start)
    }

    pub fn check_end(&self, clock: Duration) -> Result<(), Fault> {
        self.check_at(self.spent(clock), Check::End)
    }

    fn check_at(&self, spent: Spent, check: Check) -> Result<(), Fault> {
        match check {
            Check::Start => self.check(spent, START_PERCENT, "no node starts at 90% of a cap"),
            Check::End => self.check(spent, 100, "the budget is spent"),
        }
    }

    /// What to say if this much more takes the run past `warn_tokens`.
    pub fn warning(&self, more: &Tally) -> Option<Reason> {
        let (before, mark) = (self.usage.models.tokens(), self.caps.warn_tokens?);
        let after = before.saturating_add(more.tokens());
        let message = || format!("{after} tokens are used, and `warn_tokens` is {mark}");
        (before < mark && mark <= after).then(|| Reason::new("TOKENS_WARNING", message()))
    }

    /// Refuses another pass of a loop if it costs what the last one did, which began at `since`.
    pub fn check_pass(&self, since: Spent, clock: Duration) -> Result<(), Fault> {
        if self.caps.loop_guard_off {
            return Ok(());
        }
        let Spent { iterations, time, tokens, cost } = self.spent(clock);
        let again = |now: u64, then: u64| now.saturating_add(now.saturating_sub(then));
        let after = Spent {
            iterations: again(iterations, since.iterations),
            tokens: again(tokens, since.tokens),
            cost: again(cost, since.cost),
            time: time.saturating_add(time.saturating_sub(since.time)),
        };
        self.check(after, START_PERCENT, "another pass would reach 90% of a cap")
    }

    fn check(&self, spent: Spent, percent: u128, rule: &str) -> Result<(), Fault> {
        let reached = |used: u128, cap: u128| used * 100 >= cap * percent;
        let plan::Budget { max_iterations, max_tokens, max_cost_usd, .. } = self.caps;
        let figures = match (max_iterations, self.duration_max, max_tokens, max_cost_usd) {
            (Some(cap), ..) if reached(spent.iterations.into(), cap.into()) => {
                format!("{} of max_iterations {cap}", spent.iterations)
            }
            (_, Some(cap), ..) if reached(spent.time.as_nanos(), cap.as_nanos()) => {
                format!("{:.1?} of max_duration {cap:?}", spent.time)
            }
            (.., Some(cap), _) if reached(spent.tokens.into(), cap.into()) => {
                format!("{} of max_tokens {cap}", spent.tokens)
            }
            (.., Some(cap)) if reached(spent.cost.into(), cost_units(cap).max(1).into()) => {
                format!("{} of max_cost_usd {cap}", usd(spent.cost))
            }
            _ => return Ok(()),
        };
        Err(Fault::new(BUDGET_EXCEEDED, format!("{rule}: {figures}")))
    }
}
