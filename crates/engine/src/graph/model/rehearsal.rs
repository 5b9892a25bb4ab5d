//! Rehearsals: a script answers for chosen nodes, and no model is ever called.

use std::collections::BTreeMap;

use botferry_lang::{
    Plan,
    plan::{NodeKind, Router},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Consultation;
use crate::{
    Usage,
    graph::{
        Effect, InputError, Interpreter, Machine, ModelEnd, Program, Prompt, ToolCall,
        failure::{Fault, REHEARSAL_UNSCRIPTED},
        store::{Kind, Scope},
        value,
    },
};

/// How much of the prompt a command finds in its environment, where Linux allows 128 KiB.
const PROMPT_BYTES_MAX: usize = 64 << 10;

/// The answers of each node, by its name in any workflow. They are given in turn; the last repeats.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Rehearsal(BTreeMap<String, Vec<Scripted>>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Scripted {
    /// Run by bash in the workspace. What it prints is the answer, unless one is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<String>,
    /// An object, or a reply's text.
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    question: Option<String>,
    /// What to charge, for trying out a budget.
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Usage>,
}

impl Rehearsal {
    /// Reads a script: an object that gives each node one answer, or a list of them.
    pub fn read(mut script: Value) -> Result<Self, InputError> {
        value::measure(&script)
            .map_err(|excess| InputError::TooLarge { what: "answers", excess })?;
        value::normalize(&mut script);
        let Value::Object(nodes) = script else {
            let problem = "must be an object with nodes' names as its keys".into();
            return Err(InputError::InvalidRehearsal { problem });
        };
        let read = |(node, answers): (String, Value)| {
            let answers = if answers.is_array() { answers } else { vec![answers].into() };
            let answers = Vec::deserialize(answers).map_err(|error| invalid(&node, error))?;
            Ok((node, answers))
        };
        nodes.into_iter().map(read).collect::<Result<_, _>>().map(Self)
    }

    pub fn check(&self, plan: &Plan) -> Result<(), InputError> {
        let mut asks = BTreeMap::new();
        for node in plan.workflows.iter().flat_map(|workflow| &workflow.nodes) {
            match node.kind {
                NodeKind::Agent(_) | NodeKind::Judge(_) => _ = asks.insert(&node.name, true),
                NodeKind::Router(Router::Llm { .. }) | NodeKind::Human(_) | NodeKind::Tool(_) => {
                    asks.entry(&node.name).or_insert(false);
                }
                _ => {}
            }
        }
        for (node, answers) in &self.0 {
            let unknown =
                || invalid(node, "no agent, judge, `llm` router, human or tool has this name");
            let may_ask = *asks.get(node).ok_or_else(unknown)?;
            let problem = |answer: &Scripted| match (&answer.output, &answer.question) {
                (None, None) if answer.command.is_none() => {
                    Some("an answer needs `output`, `command` or `question`")
                }
                (Some(_), Some(_)) => Some("`question` does not go with `output`"),
                (Some(output), _) if !output.is_object() && !output.is_string() => {
                    Some("`output` must be an object or text")
                }
                (_, Some(_)) if !may_ask => Some("only an agent or a judge asks a `question`"),
                _ => None,
            };
            let none = answers.is_empty().then_some("its list of answers is empty");
            if let Some(problem) = none.or_else(|| answers.iter().find_map(problem)) {
                return Err(invalid(node, problem));
            }
        }
        Ok(())
    }
}

fn invalid(node: &str, problem: impl std::fmt::Display) -> InputError {
    let problem = format!("is wrong for {:?}: {problem}", value::clipped(node));
    InputError::InvalidRehearsal { problem }
}

impl Machine {
    pub(super) fn script(&self, node: &str) -> Option<&[Scripted]> {
        self.rehearsal.as_ref()?.0.get(node).map(Vec::as_slice)
    }

    fn scripted(&self, id: &Scope, cue: Option<usize>) -> Result<Scripted, Fault> {
        let answers = self.script(&self.node_of(id).1.name).unwrap_or_default();
        cue.and_then(|cue| answers.get(cue)).or(answers.last()).cloned().ok_or_else(|| {
            let message = "a rehearsal calls no model, and its script has no answer for this node";
            Fault::new(REHEARSAL_UNSCRIPTED, message)
        })
    }

    /// Takes the place of a call.
    pub(super) fn rehearse(
        &mut self,
        id: &Scope,
        mut state: Consultation,
        prompt: &Prompt,
        mut environment: Vec<(String, String)>,
    ) -> Result<(), Fault> {
        let operation = self.announce(id);
        if state.cue.is_none() {
            let given: usize = self.store.noted(&[Scope::root()], Kind::Cue, &operation.node)?;
            self.store.note(&Scope::root(), Kind::Cue, &operation.node, given + 1);
            state.cue = Some(given);
        }
        self.save(id, &state);
        let Some(command) = self.scripted(id, state.cue)?.command else {
            return self.take_scripted(id, "");
        };
        if let Prompt::User(text) | Prompt::Answer(text) = prompt {
            let start = &text[..text.floor_char_boundary(PROMPT_BYTES_MAX)];
            environment.push(("BOTFERRY_PROMPT".into(), start.replace('\0', "")));
        }
        let (ticket, program) =
            (self.start_process(id), Program::Script(Interpreter::Bash, command));
        self.effects.push(Effect::StartTool(ToolCall { ticket, operation, program, environment }));
        Ok(())
    }

    /// Gives the scripted answer, once its command, if it has one, has printed this.
    pub(in crate::graph) fn take_scripted(
        &mut self,
        id: &Scope,
        printed: &str,
    ) -> Result<(), Fault> {
        let mut state = self.consultation(id)?;
        let Scripted { output, question, usage, .. } = self.scripted(id, state.cue.take())?;
        self.save(id, &state);
        if let Some(usage) = usage {
            let mut call = self.call(id, None);
            self.charge(&mut call, usage, None, true)?;
        }
        let end = match question {
            Some(text) => {
                ModelEnd::Question { text, is_permission: false, conversation: Value::Null }
            }
            None => ModelEnd::Answer {
                text: output.as_ref().and_then(Value::as_str).unwrap_or(printed).into(),
                structured: output,
                conversation: None,
            },
        };
        self.take_end(id, end)
    }
}
