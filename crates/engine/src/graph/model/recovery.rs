//! `policy: recover`: a model rewrites a command whose postcondition is unmet, then an agent tries.

use botferry_lang::plan::{Action, NodeKind, Tool};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Consultation, Talk, brief::Task, reply::COMMAND_KEY};
use crate::graph::{Machine, failure::Fault, scene::Scene, store::Scope, strand::Stage, value};

const REWRITES_DEFAULT: u64 = 1;
/// An agent can do much more than the tool's author wrote, so it tries only if asked to.
const RESCUES_DEFAULT: u64 = 0;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Recovery {
    rewrites: u64,
    rescues: u64,
    /// What runs in place of the tool's own command.
    command: Option<String>,
    /// How the last command ended, and the last postcondition.
    evidence: [String; 2],
}

impl Recovery {
    pub fn task(&self) -> Task {
        if self.rescues > 0 { Task::Rescue } else { Task::Rewrite }
    }

    pub fn request(&self, scene: &Scene, tool: &Tool) -> Result<String, Fault> {
        let command = match (&self.command, &tool.action) {
            (Some(command), _) => command.clone(),
            (_, Action::Command(text) | Action::Script { text, .. }) => scene.text_of(text)?,
            _ => String::new(),
        };
        let check = tool.postcondition.as_ref().map(|text| scene.text_of(text));
        let check = check.transpose()?.unwrap_or_default();
        let goal = tool.settings.get("goal").and_then(Value::as_str);
        let (goal, [ran, checked]) = (goal.unwrap_or("the postcondition holds"), &self.evidence);
        Ok(format!(
            "Goal: {goal}\n\nCommand:\n{command}\n\nPostcondition:\n{check}\n\n{ran}\n\n{checked}"
        ))
    }
}

impl Machine {
    pub(in crate::graph) fn rewritten_command(&self, id: &Scope) -> Result<Option<String>, Fault> {
        Ok(self.consultation(id)?.recovery.command)
    }

    pub(in crate::graph) fn note_command_end(
        &mut self,
        id: &Scope,
        evidence: String,
    ) -> Result<(), Fault> {
        let mut state = self.consultation(id)?;
        state.recovery.evidence[0] = evidence;
        self.save(id, &state);
        Ok(())
    }

    /// Begins the next attempt, or fails with `unmet` if none is left.
    pub(in crate::graph) fn recover(&mut self, id: &Scope, unmet: Fault) -> Result<(), Fault> {
        let NodeKind::Tool(tool) = &self.node_of(id).1.kind else { return Err(unmet) };
        let allowed = |name: &str| tool.settings.get("recovery")?[name].as_u64();
        let mut state = self.consultation(id)?;
        let Recovery { rewrites, rescues, evidence, .. } = &mut state.recovery;
        if *rewrites < allowed("max_repair_attempts").unwrap_or(REWRITES_DEFAULT) {
            *rewrites += 1;
        } else if *rescues < allowed("max_agent_attempts").unwrap_or(RESCUES_DEFAULT) {
            *rescues += 1;
        } else {
            let attempts = *rewrites + *rescues;
            return Err(unmet.within(format_args!("attempts to recover ({attempts}) failed")));
        }
        evidence[1] = unmet.message;
        state.main = Talk::default();
        self.save(id, &state);
        self.enter_stage(id, Stage::Recover);
        Ok(())
    }

    pub(super) fn take_remedy(
        &mut self,
        id: &Scope,
        mut state: Consultation,
        answer: &Map<String, Value>,
    ) -> Result<(), Fault> {
        let is_rewrite = state.recovery.task() == Task::Rewrite;
        if is_rewrite {
            state.recovery.command = Some(value::printed(&answer[COMMAND_KEY]).into());
        }
        self.save(id, &state);
        self.enter_stage(id, if is_rewrite { Stage::Command } else { Stage::Verify });
        Ok(())
    }
}
