//! Human nodes: the questions that a run asks, and the answers that it takes.

use botferry_lang::plan::{Human, NodeKind};
use serde_json::{Map, Value};

use super::{
    AnswerField, Machine, Question,
    failure::{Fault, VALUE_TOO_LARGE},
    inputs::convert_answer,
    scene::{Input, Mapped},
    store::{Held, Kind, Scope},
    value,
};

/// A question's instructions and input. It is shown to a person, and kept in the run's record.
pub const QUESTION_BYTES_MAX: usize = 256 << 10;
/// What one pause shows. The other questions follow once these are answered.
const ASKED_BYTES_MAX: usize = 4 * QUESTION_BYTES_MAX;

impl Machine {
    /// Answers the open question with this key, with values that [`check_answer`] passed. The
    /// answer is part of the next changes. An unknown key is ignored. The key may be that of an
    /// earlier run, whose checkpoint this one has inherited.
    ///
    /// [`check_answer`]: super::check_answer
    pub fn answer(&mut self, key: &str, values: Map<String, Value>) {
        let asks = |id: &&Scope| match self.node_of(id).1.kind {
            NodeKind::Human(_) => key.ends_with(&self.position(id)),
            _ => self.question_suffix(id).is_some_and(|suffix| key.ends_with(&suffix)),
        };
        let Some(id) = self.strands.keys().find(asks).cloned() else { return };
        let Ok(answer) = Held::new(values.into()) else { return };
        self.store.put(&id, Kind::Answer, "", answer);
        if self.live(&id).question.take().is_some() {
            self.wake(&id);
        }
    }

    pub(super) fn ask(&mut self, id: &Scope, human: &Human, input: &Mapped) -> Result<(), Fault> {
        let operation = self.announce(id);
        let schema = self.node_of(id).0.output_schema(self.strands[id].place.node);
        let fields = schema.iter().flat_map(|schema| &schema.fields).map(|field| AnswerField {
            name: field.name.clone(),
            type_name: field.ty.to_string(),
            choices: field.choices.clone(),
        });
        let fields: Vec<_> = fields.collect();
        // An answer that an edited schema no longer takes is dropped, and the question asked again.
        if let Some(answer) = self.store.remove(id, Kind::Answer, "")
            && let Some(values) = answer.value.as_object()
            && let Ok(output) = convert_answer(&operation.node, &fields, values.clone())
        {
            return self.complete(id, output.into());
        }
        let scene = self.scene(id).with(Input::Mapped(input));
        let instructions = human.instructions.map(|text| scene.instructions(&scene.workflow[text]));
        let question = Question {
            run_id: operation.run_id,
            node: operation.node,
            operation_key: operation.key,
            instructions: instructions.transpose()?.unwrap_or_default(),
            input: scene.input(&[]).into_owned(),
            fields,
        };
        if question.instructions.len() + value::measure(&question.input)? > QUESTION_BYTES_MAX {
            let limit = QUESTION_BYTES_MAX >> 10;
            let message = format!("its instructions and input are over the limit of {limit} KiB");
            return Err(Fault::new(VALUE_TOO_LARGE, message));
        }
        self.live(id).question = Some(question);
        Ok(())
    }

    /// The open questions, in the order of their branches.
    pub(super) fn questions(&self) -> Vec<Question> {
        let mut bytes = 0;
        let strands = self.subtree(&Scope::root());
        let open = strands.iter().filter_map(|id| self.strands[id].question.as_ref());
        let fits = |question: &&Question| {
            let first = bytes == 0;
            bytes += serde_json::to_vec(question).map_or(0, |text| text.len());
            first || bytes <= ASKED_BYTES_MAX
        };
        open.take_while(fits).cloned().collect()
    }
}
