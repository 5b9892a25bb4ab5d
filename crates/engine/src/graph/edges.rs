//! Chooses the edge by which a strand leaves its node, and keeps the loops that edges belong to.

use botferry_lang::plan::{Cap, Edge, EdgeId, Guard, LoopId, NodeKind, Repeat, Router, Workflow};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Machine,
    budget::Spent,
    expr,
    failure::{Fault, LOOP_EXHAUSTED, NO_OUTGOING_EDGE},
    mentions::DURATION_KEY,
    model::ACCOUNT_KEYS,
    scene::Scene,
    store::{Kind, Scope},
    strand::{Phase, Place},
    value,
};

/// An `unbounded` loop stops after this many crossings with the same output.
const STALLS_MAX: u64 = 3;

/// Where the output of an `llm` router names its target, or with `multi` its targets.
pub(super) const ROUTE_KEY: &str = "selected_route";
pub(super) const ROUTES_KEY: &str = "selected_routes";

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LoopState {
    pub crossings: u64,
    /// How many crossings in a row repeated the output of the one before.
    stalls: u64,
    /// What the run had spent when this pass began.
    since: Spent,
}

impl Machine {
    pub(super) fn leave(&mut self, id: &Scope) -> Result<(), Fault> {
        let edge = match self.node_of(id).1.kind {
            NodeKind::Router(Router::RoundRobin) => self.take_turn(id),
            NodeKind::Router(Router::Llm { .. }) => self.follow_choice(id),
            _ => self.select(id),
        };
        if edge.as_ref().is_err_and(|fault| fault.code == NO_OUTGOING_EDGE) {
            // The same output would match nothing again, so a resume asks the node for another.
            self.edit(id).phase = Phase::Ready;
        }
        self.cross(id, edge?)
    }

    /// The first guard that holds; then a live back-edge, `else` and the plain edge, in that order.
    fn select(&self, id: &Scope) -> Result<EdgeId, Fault> {
        let (workflow, node) = self.node_of(id);
        let scene = self.scene(id);
        let rank = |edge: &Edge| match (&edge.guard, edge.repeat) {
            (Some(Guard::Field { .. } | Guard::Expr(_)), _) => 0,
            (None, Some(_)) => 1,
            (Some(Guard::Else), Some(_)) => 2,
            (Some(Guard::Else), None) => 3,
            (None, None) => 4,
        };
        let mut edges = node.outgoing.clone();
        edges.sort_by_key(|edge| rank(&workflow[*edge]));
        let mut doubts = Vec::new();
        let open = edges.into_iter().filter(|edge| {
            let held =
                workflow[*edge].guard.as_ref().map_or(Ok(true), |guard| holds(&scene, guard));
            held.unwrap_or_else(|doubt| {
                doubts.push(doubt);
                false
            })
        });
        self.first_live(id, open)?.ok_or_else(|| {
            let doubt = doubts.first().map(|doubt| format!(" ({doubt})")).unwrap_or_default();
            Fault::new(NO_OUTGOING_EDGE, format!("no edge from it matches{doubt}"))
        })
    }

    fn follow_choice(&self, id: &Scope) -> Result<EdgeId, Fault> {
        let (workflow, node) = self.node_of(id);
        let choice = self.scene(id).input(&[ROUTE_KEY.into()]);
        let is_chosen = |edge: &EdgeId| *choice == workflow[workflow[*edge].to].name;
        self.first_live(id, node.outgoing.iter().copied().filter(is_chosen))?.ok_or_else(|| {
            Fault::new(NO_OUTGOING_EDGE, format!("no edge leads to {}", value::shown(&choice)))
        })
    }

    /// The first of these edges that is not spent. An error if there are only spent loops.
    fn first_live(
        &self,
        id: &Scope,
        edges: impl Iterator<Item = EdgeId>,
    ) -> Result<Option<EdgeId>, Fault> {
        let scene = self.scene(id);
        let mut refusal = None;
        for edge in edges {
            let refused = match scene.workflow[edge].repeat {
                None => None,
                Some(Repeat::Loop(each)) => self.refusal(id, each)?,
                Some(Repeat::Foreach(each)) => {
                    let name = &scene.workflow[each].name;
                    let message = || format!("foreach `{name}` is finished, and no edge leaves it");
                    let finished = scene.foreach(each, |items, index| index + 1 >= items.len())?;
                    finished.then(|| Fault::new(LOOP_EXHAUSTED, message()))
                }
            };
            match refused {
                None => return Ok(Some(edge)),
                Some(refused) => refusal = refusal.or(Some(refused)),
            }
        }
        refusal.map_or(Ok(None), Err)
    }

    /// Why the loop cannot be crossed again, if it cannot.
    fn refusal(&self, id: &Scope, each: LoopId) -> Result<Option<Fault>, Fault> {
        let scene = self.scene(id);
        let name = &scene.workflow[each].name;
        let state: LoopState = self.store.noted(scene.scopes, Kind::Loop, name)?;
        let exhausted = |why: String| {
            let message = format!("loop `{name}` {why}, and no other edge matches");
            Ok(Some(Fault::new(LOOP_EXHAUSTED, message)))
        };
        if let Some(cap) = scene.loop_cap(each)?.filter(|cap| state.crossings >= *cap) {
            return exhausted(format!("has reached its cap of {cap}"));
        }
        if self.stalls(id, each, &state) >= STALLS_MAX {
            return exhausted(format!("made no progress in {STALLS_MAX} passes"));
        }
        let declined = scene.run.budget.check_pass(state.since, self.clock);
        Ok(declined.err().map(|fault| fault.within(format_args!("loop `{name}`"))))
    }

    /// The loop's stalls if the strand crossed it now.
    fn stalls(&self, id: &Scope, each: LoopId, state: &LoopState) -> u64 {
        let (workflow, node) = self.node_of(id);
        let fields = |kind, name| {
            let held = self.store.nearest(&self.strands[id].scopes, kind, name)?;
            let is_own = |key: &str| key != DURATION_KEY && !ACCOUNT_KEYS.contains(&key);
            Some(held.value.as_object()?.iter().filter(move |(key, _)| is_own(key)))
        };
        let outputs =
            fields(Kind::Output, &node.name).zip(fields(Kind::Latest, &workflow[each].name));
        let stalled = is_unbounded(workflow, each) && outputs.is_some_and(|(new, old)| new.eq(old));
        if stalled { state.stalls.saturating_add(1) } else { 0 }
    }

    /// A round-robin router's next unguarded edge. The other targets' outputs are hidden.
    fn take_turn(&mut self, id: &Scope) -> Result<EdgeId, Fault> {
        let plan = self.plan.clone();
        let (workflow, node) = self.node_in(&plan, id);
        let scopes = self.strands[id].scopes.clone();
        let edges = node.outgoing.iter().copied().filter(|edge| workflow[*edge].guard.is_none());
        let edges: Vec<_> = edges.collect();
        let turn: usize = self.store.noted(&scopes, Kind::Turn, &node.name)?;
        let (past, ahead) = edges.split_at(turn.checked_rem(edges.len()).unwrap_or(0));
        let Some(chosen) = self.first_live(id, ahead.iter().chain(past).copied())? else {
            return Err(Fault::new(NO_OUTGOING_EDGE, "it has no edge without a guard"));
        };
        let next = edges.iter().position(|edge| *edge == chosen).map_or(0, |turn| turn + 1);
        self.store.note(id, Kind::Turn, &node.name, next);
        let targets = edges.iter().map(|edge| workflow[*edge].to);
        for other in targets.filter(|target| *target != workflow[chosen].to) {
            self.store.hide_output(&scopes, &workflow[other].name);
        }
        Ok(chosen)
    }

    /// Moves the strand along an edge. Its mappings are evaluated later, when the target starts.
    pub(super) fn cross(&mut self, id: &Scope, edge_id: EdgeId) -> Result<(), Fault> {
        let plan = self.plan.clone();
        let (workflow, _) = self.node_in(&plan, id);
        let edge = &workflow[edge_id];
        match edge.repeat {
            Some(Repeat::Loop(each)) => self.count_crossing(id, workflow, each)?,
            Some(Repeat::Foreach(each)) => {
                let name = &workflow[each].name;
                let index: u32 = self.store.noted(&self.strands[id].scopes, Kind::Each, name)?;
                self.store.note(id, Kind::Each, name, index.saturating_add(1));
            }
            None => {}
        }
        self.reset_loops(id, workflow, edge);
        let resumable = matches!(&workflow[edge.to].kind, NodeKind::Fail(fail) if fail.resumable);
        let strand = &self.strands[id];
        let before = (resumable && strand.phase == Phase::Leaving).then(|| strand.place.clone());
        self.arrive(id, Place { node: edge.to, via: vec![edge_id] }, before);
        Ok(())
    }

    pub(super) fn arrive(&mut self, id: &Scope, place: Place, before: Option<Place>) {
        let strand = self.edit(id);
        (strand.place, strand.before, strand.phase) = (place, before, Phase::Ready);
        self.wake(id);
    }

    fn count_crossing(
        &mut self,
        id: &Scope,
        workflow: &Workflow,
        each: LoopId,
    ) -> Result<(), Fault> {
        let (strand, name) = (&self.strands[id], &workflow[each].name);
        let old: LoopState = self.store.noted(&strand.scopes, Kind::Loop, name)?;
        let state = LoopState {
            crossings: old.crossings.saturating_add(1),
            stalls: self.stalls(id, each, &old),
            since: self.run_of(id).budget.spent(self.clock),
        };
        let source = &workflow[strand.place.node].name;
        let output = self.store.nearest(&strand.scopes, Kind::Output, source).cloned();
        let latest = self.store.nearest(&strand.scopes, Kind::Latest, name).cloned();
        let read = self.run_of(id).mentions.previous_output;
        if let Some(latest) = latest.filter(|_| read) {
            self.store.put(id, Kind::Previous, name, latest);
        }
        if let Some(output) = output.filter(|_| read || is_unbounded(workflow, each)) {
            self.store.put(id, Kind::Latest, name, output);
        }
        self.store.note(id, Kind::Loop, name, state);
        Ok(())
    }

    /// Starts afresh the loops that this edge enters. In a branch, that hides the parent's state.
    pub(super) fn reset_loops(&mut self, id: &Scope, workflow: &Workflow, edge: &Edge) {
        for repeat in &edge.resets {
            match *repeat {
                Repeat::Foreach(each) => self.store.note(id, Kind::Each, &workflow[each].name, 0),
                Repeat::Loop(each) => {
                    let name = &workflow[each].name;
                    let state = LoopState {
                        since: self.run_of(id).budget.spent(self.clock),
                        ..LoopState::default()
                    };
                    self.store.note(id, Kind::Loop, name, state);
                    for kind in [Kind::Latest, Kind::Previous] {
                        if self.store.nearest(&self.strands[id].scopes, kind, name).is_some() {
                            self.store.note(id, kind, name, Value::Null);
                        }
                    }
                }
            }
        }
    }
}

fn is_unbounded(workflow: &Workflow, each: LoopId) -> bool {
    matches!(workflow[each].cap, Cap::Unbounded(_))
}

/// The error says why the guard could not be judged, in which case it does not hold.
fn holds(scene: &Scene, guard: &Guard) -> Result<bool, String> {
    match guard {
        Guard::Else => Ok(true),
        Guard::Field { name, negated } => match &*scene.input(std::slice::from_ref(name)) {
            Value::Bool(field) => Ok(field != negated),
            other => Err(format!("its output's `{name}` is {}, not a bool", value::shown(other))),
        },
        Guard::Expr(expr) => match expr::evaluate(scene, expr) {
            Ok(result) => Ok(value::truthy(&result)),
            Err(fault) => Err(format!("{}: {}", value::clipped(&expr.text), fault.message)),
        },
    }
}
