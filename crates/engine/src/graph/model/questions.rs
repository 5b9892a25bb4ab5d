//! The questions that an agent asks, of a person or of a second model.

use botferry_lang::plan::ModelSettings;
use serde::{Deserialize, Serialize};

use super::{Consultation, Talk, reply::ANSWER_KEY};
use crate::graph::{
    AnswerField, Machine, Prompt, QUESTION_BYTES_MAX, Question,
    failure::{Fault, VALUE_TOO_LARGE},
    machine::millis,
    store::{Kind, Scope},
    value,
};

/// After this many questions of one node a person answers, so that two models cannot talk forever.
const ADVISED_QUESTIONS_MAX: u64 = 20;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Asked {
    pub text: String,
    is_permission: bool,
    /// The conversation stopped in a tool call, which the reply completes.
    by_tool: bool,
}

pub(super) fn allowed_by(interaction: &str) -> bool {
    !matches!(interaction, "" | "none")
}

impl Consultation {
    /// Hands the agent the reply to its question.
    pub(super) fn reply(&mut self, text: String) {
        let by_tool = self.question.take().is_some_and(|asked| asked.by_tool);
        self.main.is_repair = false;
        self.main.prompt = Some(match by_tool {
            true => Prompt::Answer(text),
            false => Prompt::User(format!("The answer to your question:\n{text}")),
        });
    }
}

impl Machine {
    pub(super) fn interaction(&self, id: &Scope) -> &str {
        let (workflow, node) = self.node_of(id);
        let Some(model) = node.kind.model() else { return "" };
        ModelSettings { node: &model.settings, workflow: &workflow.settings }.text("interaction")
    }

    pub(super) fn may_ask(&self, id: &Scope) -> bool {
        allowed_by(self.interaction(id))
    }

    pub(super) fn take_question(
        &self,
        id: &Scope,
        state: &mut Consultation,
        text: String,
        is_permission: bool,
        by_tool: bool,
    ) -> Result<(), Fault> {
        if text.len() > QUESTION_BYTES_MAX {
            let limit = QUESTION_BYTES_MAX >> 10;
            let message = format!("its question is over the limit of {limit} KiB");
            return Err(Fault::new(VALUE_TOO_LARGE, message));
        }
        state.questions += 1;
        state.question = Some(Asked { text, is_permission, by_tool });
        let is_advised = matches!(self.interaction(id), "llm" | "llm_or_human")
            && !is_permission
            && state.questions <= ADVISED_QUESTIONS_MAX
            && self.rehearsal.is_none();
        state.aside = is_advised.then(Talk::default);
        Ok(())
    }

    /// How the key of the strand's open question ends, if an agent has asked one.
    pub(in crate::graph) fn question_suffix(&self, id: &Scope) -> Option<String> {
        let state = self.consultation(id).ok().filter(|state| state.question.is_some())?;
        Some(format!("{}-question-{}", self.position(id), state.questions))
    }

    /// Whether the node can go on. If not, its question is now open.
    pub(super) fn take_reply(
        &mut self,
        id: &Scope,
        state: &mut Consultation,
    ) -> Result<bool, Fault> {
        let Some(asked) = state.question.as_ref().filter(|_| state.aside.is_none()) else {
            return Ok(true);
        };
        if let Some(answer) = self.store.remove(id, Kind::Answer, "") {
            state.reply(value::printed(&answer.value[ANSWER_KEY]).into());
            state.answered_ms = millis(self.clock);
            self.save(id, state);
            return Ok(true);
        }
        let choices =
            if asked.is_permission { vec!["allow".into(), "deny".into()] } else { vec![] };
        let operation = self.announce(id);
        self.live(id).question = Some(Question {
            operation_key: format!("{}-question-{}", operation.key, state.questions),
            run_id: operation.run_id,
            node: operation.node,
            instructions: asked.text.clone(),
            input: value::object::<&str>([]),
            fields: vec![AnswerField {
                name: ANSWER_KEY.into(),
                type_name: "string".into(),
                choices,
            }],
        });
        Ok(false)
    }
}
