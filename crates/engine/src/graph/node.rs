//! One execution of one node: admit it, build its input, do its work, keep its output.
//!
//! Entering an open node again is how it continues, after a restore as after a wait.

use std::time::Duration;

use botferry_lang::plan::{Expr, Node, NodeId, NodeKind, Router, Timeout};
use serde_json::{Map, Value};

use super::{
    Effect, Ending, Given, Machine, Operation, budget, expr,
    failure::{
        Fault, INVALID_DURATION, MODEL_TIMEOUT, SCHEMA_MISMATCH, TOOL_TIMEOUT, WAIT_TIMEOUT,
    },
    inputs::{constraint, misfit},
    machine::{Alarm, millis},
    mentions::DURATION_KEY,
    scene::{Input, Mapped, Scene},
    store::{Held, Kind, Scope, operation_key},
    strand::{Phase, Stage},
    value,
};
use crate::provenance::{Artifact, Source};

/// Starts the input key under which a node finds the member that it leased.
pub(super) const LEASE_PREFIX: &str = "_lease_";

impl Machine {
    pub(super) fn enter(&mut self, id: &Scope) -> Result<(), Fault> {
        let plan = self.plan.clone();
        let (_, node) = self.node_in(&plan, id);
        let strand = &self.strands[id];
        let at = strand.place.node;
        if at == NodeId::DONE || strand.phase == Phase::Ready && strand.stops.contains(&at) {
            self.finish_strand(id);
            return Ok(());
        }
        if at == NodeId::FAIL {
            self.fail_plainly(id);
            return Ok(());
        }
        if strand.opened_at().is_some() {
            self.announce(id);
        }
        let consults = self.consults(id);
        let needs_room = consults || matches!(node.kind, NodeKind::Tool(_));
        if !self.lease(id) || needs_room && !self.tools.admit(id) {
            return Ok(());
        }
        let is_new = self.strands[id].phase == Phase::Ready;
        self.open(id, node)?;
        let input = self.input(id)?;
        if is_new && !input.fields.is_empty() {
            let operation = self.announce(id);
            let run_id = operation.run_id.clone();
            self.effects.push(Effect::Given(run_id, Given::of(operation, &input.fields)));
        }
        let scene = self.scene(id).with(Input::Mapped(&input));
        match &node.kind {
            NodeKind::Tool(_) | NodeKind::Human(_) if consults => self.consult(id, &input),
            NodeKind::Agent(_) | NodeKind::Judge(_) | NodeKind::Router(Router::Llm { .. }) => {
                self.consult(id, &input)
            }
            NodeKind::Tool(tool) => self.start_tool(id, tool, &input),
            NodeKind::Compute(fields) => self.complete(id, compute(&scene, at, fields)?),
            NodeKind::Router(Router::Condition | Router::RoundRobin) => {
                self.complete(id, scene.input(&[]).into_owned())
            }
            NodeKind::Router(router @ (Router::FanOutAll(_) | Router::FanOutEach(_))) => {
                self.fan_out(id, router, &input, scene.input(&[]).into_owned())
            }
            NodeKind::Human(human) => self.ask(id, human, &input),
            NodeKind::Subbot(subbot) => self.start_child(id, subbot, &input),
            NodeKind::Emit { event, with } => self.emit(id, event, Scene::mapped([(scene, with)])?),
            NodeKind::Wait { event, timeout } => self.wait(id, event, timeout),
            NodeKind::Fail(fail) => self.fail_by_name(id, fail, &input),
            // A question pauses its agent, so none is ever outstanding.
            NodeKind::AwaitAnswers { .. } | NodeKind::Done => self.complete(id, Map::new().into()),
        }
    }

    /// Charges the node to the budget, once. A node that is refused is an operation too.
    fn open(&mut self, id: &Scope, node: &Node) -> Result<(), Fault> {
        self.announce(id);
        if self.strands[id].phase != Phase::Ready {
            return Ok(());
        }
        if budget::counts(node) {
            self.run_of(id).budget.check_start(self.clock)?;
            self.edit_usage(id, |usage| usage.iterations = usage.iterations.saturating_add(1));
        }
        self.edit(id).phase = Phase::Open { since_ms: millis(self.clock), stage: Stage::First };
        Ok(())
    }

    /// The strand's operation, which the driver hears of once in each attempt.
    pub(super) fn announce(&mut self, id: &Scope) -> Operation {
        if let Some(operation) = &self.strands[id].operation {
            return operation.clone();
        }
        let (_, node) = self.node_of(id);
        let run_id = self.run_of(id).id.clone();
        let operation = Operation {
            key: operation_key(&run_id, &self.position(id)),
            run_id,
            node: node.name.clone(),
            kind: node.kind.keyword().into(),
        };
        self.effects.push(Effect::OperationStarted(operation.clone()));
        self.live(id).operation.insert(operation).clone()
    }

    /// Whether the strand holds what its node needs. If not, it is woken when it does.
    fn lease(&mut self, id: &Scope) -> bool {
        let plan = self.plan.clone();
        let (workflow, node) = self.node_in(&plan, id);
        if node.needs.is_empty() || !self.strands[id].leases.is_empty() {
            return true;
        }
        let leases = self.run_mut(id).pools.acquire(id, &node.needs, &workflow.resources);
        leases.map(|leases| self.edit(id).leases = leases).is_some()
    }

    /// Gives back the strand's leases, and passes them on to those who waited longest.
    pub(super) fn release(&mut self, id: &Scope) {
        if self.strands[id].leases.is_empty() {
            return;
        }
        let leases = std::mem::take(&mut self.edit(id).leases);
        let Some(run) = self.runs.get_mut(self.strands[id].run()) else { return };
        run.pools.release(&leases);
        let plan = self.plan.clone();
        let declared = &plan[self.strands[id].workflow].resources;
        for lease in leases {
            while let Some(next) = self.run_mut(id).pools.next_in_line(&lease.resource, declared) {
                if self.strands.contains_key(&next) && self.lease(&next) {
                    self.wake(&next);
                }
            }
        }
    }

    /// Applies the `with` of the edges taken. Under a back-edge lie the forward edges that can apply.
    pub(super) fn input(&self, id: &Scope) -> Result<Mapped, Fault> {
        let (strand, scene) = (&self.strands[id], self.scene(id));
        let (workflow, node) = self.node_of(id);
        let taken = strand.place.via.iter().map(|edge| &workflow[*edge]);
        let looped = taken.clone().any(|edge| edge.repeat.is_some());
        let incoming = if looped { node.incoming.as_slice() } else { &[] };
        let forward = incoming.iter().map(|edge| &workflow[*edge]).filter(|edge| {
            let source = &workflow[edge.from].name;
            edge.repeat.is_none()
                && !edge.with.is_empty()
                && self.store.nearest(&strand.scopes, Kind::Output, source).is_some()
        });
        let edges = forward.chain(taken);
        let mut fields =
            Scene::mapped(edges.map(|edge| (scene.with(Input::OutputOf(edge.from)), &edge.with)))?;
        for lease in &strand.leases {
            if let Some(member) = &lease.member {
                fields.insert(format!("{LEASE_PREFIX}{}", lease.resource), member.as_str().into());
            }
        }
        Ok(Mapped { fields, over_vars: strand.place.node == workflow.entry })
    }

    /// Ends the operation with this output, and moves on.
    pub(super) fn complete(&mut self, id: &Scope, output: Value) -> Result<(), Fault> {
        self.keep_output(id, output)?;
        if budget::spends(self.node_of(id).1) {
            self.run_of(id).budget.check_end(self.clock)?;
        }
        self.leave(id)
    }

    pub(super) fn keep_output(&mut self, id: &Scope, mut output: Value) -> Result<(), Fault> {
        let plan = self.plan.clone();
        let (_, node) = self.node_in(&plan, id);
        // These only pass on what they are given, which may be nothing.
        let is_silent = matches!(node.kind, NodeKind::Router(_) | NodeKind::Emit { .. })
            && output.as_object().is_some_and(Map::is_empty);
        if let Some(fields) = output.as_object_mut().filter(|_| self.run_of(id).mentions.duration) {
            let since = self.strands[id].opened_at().unwrap_or(self.clock);
            fields.insert(DURATION_KEY.into(), millis(self.clock.saturating_sub(since)).into());
            fields.sort_keys();
        }
        let output = Held::new(output)?;
        self.store.check_room(&output)?;
        if let Some(artifact) = &node.publish {
            self.store.put(id, Kind::Artifact, artifact, output.clone());
            let source = match node.kind {
                NodeKind::Agent(_) | NodeKind::Judge(_) => Source::AgentCreated,
                // A model or a rehearsal may have answered in the person's place.
                NodeKind::Human(_) if self.consults(id) => Source::Unknown,
                NodeKind::Human(_) => Source::OperatorProvided,
                _ => Source::ToolCreated,
            };
            let (operation, name, value) =
                (self.announce(id), artifact.clone(), output.value.clone());
            self.effects.push(Effect::Published(Artifact { operation, name, value, source }));
        }
        self.close(id, Ending::Completed(output.value.clone()));
        self.store.put(id, Kind::Output, &node.name, output);
        self.store.remove(id, Kind::Consultation, "");
        let strand = self.edit(id);
        strand.phase = Phase::Leaving;
        strand.step = strand.step.wrapping_add(1);
        if !is_silent {
            strand.last = Some(node.name.clone());
        }
        Ok(())
    }

    /// Ends the strand's operation, if it has one, and lets go of all that the node holds.
    pub(super) fn close(&mut self, id: &Scope, ending: Ending) {
        self.set_alarm(id, None);
        self.release(id);
        let strand = self.live(id);
        strand.question = None;
        let (ticket, operation) = (strand.ticket.take(), strand.operation.take());
        if let Some(ticket) = ticket {
            self.stop_tool(ticket);
        }
        let Some(operation) = operation else { return };
        let plan = self.plan.clone();
        if let NodeKind::Wait { event, .. } = &self.node_in(&plan, id).1.kind {
            self.run_mut(id).listeners.get_mut(event).map(|listeners| listeners.remove(id));
        }
        self.effects.push(Effect::OperationEnded(operation, ending));
    }

    pub(super) fn set_alarm(&mut self, id: &Scope, at: Option<Duration>) {
        if let Some(old) = std::mem::replace(&mut self.live(id).alarm, at) {
            self.alarms.remove(&(old, id.clone(), Alarm::Node));
        }
        self.alarms.extend(at.map(|at| (at, id.clone(), Alarm::Node)));
    }

    pub(super) fn timeout(&self, id: &Scope) -> Fault {
        match &self.node_of(id).1.kind {
            NodeKind::Wait { event, .. } => {
                Fault::new(WAIT_TIMEOUT, format!("event {event:?} did not come within the timeout"))
            }
            NodeKind::Tool(_) => Fault::new(TOOL_TIMEOUT, "it did not end within its timeout"),
            _ => Fault::new(MODEL_TIMEOUT, "it did not end within its timeout"),
        }
    }

    fn emit(&mut self, id: &Scope, event: &str, payload: Map<String, Value>) -> Result<(), Fault> {
        let payload = Value::from(payload);
        let held = Held::new(payload.clone())?;
        self.store.check_room(&held)?;
        self.store.put(self.strands[id].run(), Kind::Event, event, held);
        for listener in self.run_mut(id).listeners.remove(event).unwrap_or_default() {
            self.wake(&listener);
        }
        self.complete(id, payload)
    }

    fn wait(&mut self, id: &Scope, event: &str, timeout: &Timeout) -> Result<(), Fault> {
        if let Some(payload) = self.store.get(self.strands[id].run(), Kind::Event, event) {
            return self.complete(id, payload.clone());
        }
        let timeout = self.run_of(id).duration(timeout, &self.setting.environment)?;
        let timeout =
            timeout.ok_or_else(|| Fault::new(INVALID_DURATION, "its timeout is empty"))?;
        let deadline = self.strands[id].opened_at().map(|since| since.saturating_add(timeout));
        self.set_alarm(id, deadline);
        self.run_mut(id).listeners.entry(event.into()).or_default().insert(id.clone());
        Ok(())
    }
}

/// Each field sees the same state. A value must fit its declared type, unless it is missing.
fn compute(scene: &Scene, node: NodeId, fields: &[(String, Expr)]) -> Result<Value, Fault> {
    let mut output = Map::new();
    let mut bytes = 0;
    for (name, expr) in fields {
        let place = || format!("field `{name}` ({})", value::clipped(expr.text.trim()));
        let result = expr::evaluate(scene, expr).map_err(|fault| fault.within(place()))?;
        bytes = value::within_limit(bytes + value::measure(&result)?)?;
        output.insert(name.clone(), result);
    }
    for field in scene.workflow.output_schema(node).iter().flat_map(|schema| &schema.fields) {
        let Some(result) = output.get(&field.name).filter(|result| !result.is_null()) else {
            continue;
        };
        constraint(field.ty, &field.choices).check(result).map_err(|expected| {
            let (name, given) = (&field.name, misfit(field.ty, result));
            Fault::new(SCHEMA_MISMATCH, format!("field `{name}` must be {expected}, not {given}"))
        })?;
    }
    Ok(output.into())
}
