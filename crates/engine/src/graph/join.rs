//! Gathers what branches leave, and hands it to the collector.
//!
//! Where two branches wrote the same entry, the one listed later wins, whichever ended first.

use botferry_lang::plan::{Await, NodeId};
use serde_json::{Map, Value};

use super::{
    Machine, Outcome,
    checkpoint::EdgeName,
    failure::Fault,
    fan_out::{FAN_OUT_ITEMS_MAX, collector_of, fan_out_at},
    store::{Held, Kind, Scope},
    strand::{Owner, Place},
    value,
};
use crate::Reason;

/// How many failed branches a collector is told of: the first ones in the list.
const FAILURES_LISTED_MAX: usize = 1000;

impl Machine {
    /// The strand has reached `done`, or a collector that it must not run.
    pub(super) fn finish_strand(&mut self, id: &Scope) {
        match self.strands[id].owner.clone() {
            Owner::Launch => {
                let degraded = self.run_of(id).budget.usage.degraded;
                self.outcome = Some(Outcome::Completed { degraded });
            }
            Owner::Subbot(parent) => self.finish_child(id, &parent),
            Owner::FanOut(parent, index) => {
                self.gather(id, &parent.gathered(), index);
                self.schedule(&parent).complete(index);
                self.end_branch(id, &parent);
            }
        }
    }

    /// Keeps what outlives a branch. Its loops do not.
    fn gather(&mut self, branch: &Scope, gathered: &Scope, index: usize) {
        let strand = &self.strands[branch];
        let workflow = &self.plan[strand.workflow];
        for edge in &strand.place.via {
            let name = EdgeName::of(workflow, *edge);
            let key = format!("{}>{}>{}", name.0, name.1, name.2);
            self.store.note(gathered, Kind::Arrival, &key, name);
        }
        if let Some(last) = &strand.last {
            self.store.note(branch, Kind::Last, "", last);
        }
        self.hand_over(branch, gathered, Kind::Arrival);
        for kind in [Kind::Output, Kind::Artifact, Kind::Turn, Kind::Last] {
            self.merge(branch, gathered, kind, true, index);
        }
    }

    /// A failed branch ranks below all that succeeded, and its outputs are only for the record.
    fn merge(
        &mut self,
        branch: &Scope,
        gathered: &Scope,
        kind: Kind,
        succeeded: bool,
        index: usize,
    ) {
        let rank = (index + if succeeded { FAN_OUT_ITEMS_MAX } else { 0 }) as u64;
        for (name, held) in self.entries(branch, kind) {
            let ranked = format!("{}:{name}", kind.tag());
            if self.store.get(gathered, Kind::Rank, &ranked).and_then(Value::as_u64) > Some(rank) {
                continue;
            }
            self.store.put(gathered, kind, &name, held);
            self.store.note(gathered, Kind::Rank, &ranked, rank);
            let hidden = !succeeded || self.store.held(branch, Kind::Hidden, &name).is_some();
            if kind == Kind::Output && hidden {
                self.store.note(gathered, Kind::Hidden, &name, true);
            }
        }
    }

    fn entries(&self, scope: &Scope, kind: Kind) -> Vec<(String, Held)> {
        self.store.all(scope, kind).map(|(name, held)| (name.into(), held.clone())).collect()
    }

    fn hand_over(&mut self, from: &Scope, to: &Scope, kind: Kind) {
        for (name, held) in self.entries(from, kind) {
            self.store.put(to, kind, &name, held);
        }
    }

    /// Whether the fan-out at which this strand stands goes on when a branch fails.
    pub(super) fn tolerates_failure(&self, id: &Scope) -> bool {
        let (workflow, node) = self.node_of(id);
        let collector = collector_of(node);
        collector.is_some_and(|node| workflow[node].awaits == Some(Await::BestEffort))
    }

    /// Under `best_effort`, a failed branch gives the collector nothing but its reason.
    pub(super) fn drop_branch(
        &mut self,
        id: &Scope,
        parent: &Scope,
        index: usize,
        reason: &Reason,
    ) {
        let known = self.schedule(parent).failures;
        let skipped = self.schedule(parent).fail(index);
        let skipped = skipped.into_iter().map(|index| (index, "skipped: a dependency failed"));
        let gathered = parent.gathered();
        for (count, (index, error)) in
            (known..).zip([(index, &*reason.message)].into_iter().chain(skipped))
        {
            let (_, router) = self.node_of(parent);
            let targets = self.store.get(&gathered, Kind::Targets, "");
            let label = targets.map_or(index.into(), |targets| targets[index][1].clone());
            let branch_id = format!("branch_{}_{}", router.name, value::printed(&label));
            let failure = value::object([("branch_id", branch_id.into()), ("error", error.into())]);
            // Named so that the highest index sorts first, and is the one to drop.
            self.store.note(&gathered, Kind::Failure, &(usize::MAX - index).to_string(), failure);
            if count >= FAILURES_LISTED_MAX {
                let highest = self.store.all(&gathered, Kind::Failure).next();
                let highest = highest.map(|(name, _)| name.to_owned()).unwrap_or_default();
                self.store.remove(&gathered, Kind::Failure, &highest);
            }
        }
        self.merge(id, &gathered, Kind::Output, false, index);
        self.degrade(parent);
        self.end_branch(id, parent);
    }

    fn end_branch(&mut self, id: &Scope, parent: &Scope) {
        self.discard(id);
        for (page, marks) in self.schedule(parent).take_touched_pages() {
            self.store.note(&parent.gathered(), Kind::Marks, &page.to_string(), marks);
        }
        self.work(parent);
    }

    /// All branches have ended: their outputs replace those of the last time round.
    pub(super) fn join(&mut self, id: &Scope) -> Result<(), Fault> {
        let plan = self.plan.clone();
        let (workflow, router) = self.node_in(&plan, id);
        let fan_out = fan_out_at(router).expect("only a fan-out has branches");
        let target = fan_out.collector.unwrap_or(NodeId::DONE);
        let (gathered, scopes) = (id.gathered(), self.strands[id].scopes.clone());
        let report = self.failure_report(id, &workflow[target].name)?;

        let members = fan_out.members.iter().map(|member| &workflow[*member].name);
        for stale in members.filter(|member| **member != router.name) {
            self.store.hide_output(&scopes, stale);
        }
        for kind in [Kind::Output, Kind::Hidden, Kind::Artifact, Kind::Turn] {
            self.hand_over(&gathered, id, kind);
        }
        if let Some(report) = report {
            self.store.put(id, Kind::Output, &workflow[target].name, report);
        }
        let mut via = Vec::new();
        for (name, held) in self.entries(&gathered, Kind::Arrival) {
            match self.edge_named(id, &held.value) {
                Some(edge) if workflow[edge].to == target => via.push(edge),
                // It reached the collector of a fan-out further out.
                Some(_) if scopes.len() > 1 => self.store.put(id, Kind::Arrival, &name, held),
                _ => {}
            }
        }
        via.sort();
        // Even if no branch arrived, the loops that begin at the collector are entered.
        for edge in workflow[target].incoming.iter().map(|edge| &workflow[*edge]) {
            let from_router = edge.from == self.strands[id].place.node;
            if from_router || fan_out.members.binary_search(&edge.from).is_ok() {
                self.reset_loops(id, workflow, edge);
            }
        }
        if let Some(last) = self.store.get(&gathered, Kind::Last, "").and_then(Value::as_str) {
            self.edit(id).last = Some(last.into());
        }
        self.store.clear(&gathered);
        self.live(id).schedule = None;
        self.arrive(id, Place { node: target, via }, None);
        Ok(())
    }

    /// The collector's output until it runs, if any branch failed.
    fn failure_report(&self, id: &Scope, collector: &str) -> Result<Option<Held>, Fault> {
        let failures = self.entries(&id.gathered(), Kind::Failure);
        if failures.is_empty() {
            return Ok(None);
        }
        let failures = failures.iter().rev().map(|(_, failure)| Value::clone(&failure.value));
        let report = Map::from_iter([("_failed_branches".into(), failures.collect())]);
        let earlier = self.store.nearest(&self.strands[id].scopes, Kind::Output, collector);
        Held::new(value::overlay(earlier.map_or(&Value::Null, |held| &held.value), report))
            .map(Some)
    }
}
