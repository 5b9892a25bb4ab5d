//! Subbot nodes: a child run that starts from its parent's `with`, and gives back its last output.

use botferry_lang::plan::{Subbot, Type};
use serde_json::{Map, Value};

use super::{
    Effect, Inputs, Machine, Outcome,
    failure::{Fault, NESTING_TOO_DEEP, NODE_UNSUPPORTED},
    machine::Alarm,
    node::LEASE_PREFIX,
    scene::{Input, Mapped, Scene},
    store::{Kind, Scope},
    strand::Owner,
};

/// Children below the root, as the language says. It also ends a bot that calls itself.
pub const SUBBOT_DEPTH_MAX: usize = 8;

impl Machine {
    /// Starts the child, or continues the one that a checkpoint holds.
    pub(super) fn start_child(
        &mut self,
        id: &Scope,
        subbot: &Subbot,
        input: &Mapped,
    ) -> Result<(), Fault> {
        if id.depth() >= SUBBOT_DEPTH_MAX {
            let message = format!("subbots nest deeper than {SUBBOT_DEPTH_MAX}");
            return Err(Fault::new(NESTING_TOO_DEEP, message));
        }
        let unresolved = || Fault::new(NODE_UNSUPPORTED, "a `bot://` source is not resolved");
        let workflow_id = subbot.workflow.ok_or_else(unresolved)?;
        let workflow = &self.plan[workflow_id];
        let with = Scene::mapped([(self.scene(id).with(Input::Mapped(input)), &subbot.with)])?;
        let leases = input.fields.iter().filter(|(key, _)| key.starts_with(LEASE_PREFIX));
        let given = leases.map(|(key, member)| (key.clone(), member.clone())).chain(with);
        let vars = given.filter_map(|(name, value)| match (workflow.vars.get(&name)?.ty, value) {
            // A missing value leaves the child its default.
            (_, Value::Null) => None,
            (Type::String, scalar @ (Value::Bool(_) | Value::Number(_))) => {
                Some((name, scalar.to_string().into()))
            }
            (_, value) => Some((name, value)),
        });
        let inputs = Inputs { vars: vars.collect(), ..Inputs::default() };

        let bot = workflow.path.strip_suffix("/main.bot").unwrap_or(&workflow.path).to_owned();
        let child = id.child(&self.position(id));
        self.open_run(&child, Owner::Subbot(id.clone()), workflow_id, &inputs)?;
        let (run_id, parent) = (self.runs[&child].id.clone(), self.run_of(id).id.clone());
        self.effects.push(Effect::ChildStarted { run_id, parent, bot });
        Ok(())
    }

    pub(super) fn finish_child(&mut self, child: &Scope, parent: &Scope) {
        let degraded = self.runs[child].budget.usage.degraded;
        let last = self.strands[child].last.as_ref();
        let output = last.and_then(|node| self.store.get(child, Kind::Output, node)).cloned();
        self.close_run(child, Outcome::Completed { degraded });
        self.discard(child);
        let worked = self.complete(parent, output.unwrap_or_else(|| Map::new().into()));
        self.settle(parent, worked);
    }

    /// Reports the end of the child whose main strand this is, if it was executing.
    pub(super) fn close_run(&mut self, child: &Scope, outcome: Outcome) {
        let Some(run) = self.runs.remove(child) else { return };
        if let Some(deadline) = run.budget.deadline() {
            self.alarms.remove(&(deadline, child.clone(), Alarm::Budget));
        }
        let outputs = self.store.all(child, Kind::Output);
        let outputs =
            outputs.map(|(node, held)| (node.into(), Value::clone(&held.value))).collect();
        self.effects.push(Effect::ChildEnded { run_id: run.id, outcome, outputs });
    }
}
