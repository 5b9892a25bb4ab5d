//! Calls in flight: their steps, and what they use.
//!
//! What a call used is charged even after it was stopped. Nothing else of such a call counts.

use std::collections::{BTreeMap, VecDeque};

use serde_json::Value;

use crate::{
    Metered, Reason, Tally, Usage,
    graph::{
        Effect, Ending, Machine, ModelEnd, ModelNews, Operation, Prompt, Step, Ticket,
        budget::Check,
        call::step_key,
        failure::Fault,
        store::{Held, Scope},
        tool::Finish,
        value,
    },
};

#[derive(Default)]
pub(in crate::graph) struct Calls {
    live: BTreeMap<Ticket, Call>,
    /// None follows the last news of a call.
    news: VecDeque<(Ticket, Option<ModelNews>)>,
}

pub(super) struct Call {
    strand: Scope,
    operation: Operation,
    step: Option<Operation>,
    /// The main strands of its run and of those above it.
    payers: Vec<Scope>,
    requested_model: Option<String>,
    used: Tally,
    /// It has put a prompt to the model, and not yet said what that used.
    owes_report: bool,
}

impl Calls {
    pub fn ended(&mut self, ticket: Ticket) {
        if self.live.contains_key(&ticket) {
            self.news.push_back((ticket, None));
        }
    }
}

impl Machine {
    /// Reports what a call of a model did. The next advance takes it.
    pub fn model_news(&mut self, ticket: Ticket, news: ModelNews) {
        let Some(call) = self.calls.live.get_mut(&ticket) else { return };
        call.owes_report &= !matches!(news, ModelNews::Used { .. });
        let ModelNews::Ended(end) = news else {
            return self.calls.news.push_back((ticket, Some(news)));
        };
        if call.owes_report && !matches!(end, ModelEnd::Failed { .. }) {
            // The model has worked, and nobody says at what cost.
            let unknown = ModelNews::Used { usage: Usage::default(), served_model: None };
            self.calls.news.push_back((ticket, Some(unknown)));
        }
        self.calls.ended(ticket);
        self.tools.ended(ticket, Finish::Model(end));
    }

    pub(super) fn call(&mut self, id: &Scope, requested_model: Option<String>) -> Call {
        Call {
            strand: id.clone(),
            operation: self.announce(id),
            step: None,
            payers: self.payers(id),
            requested_model,
            used: Tally::default(),
            owes_report: false,
        }
    }

    pub(super) fn start_call(
        &mut self,
        id: &Scope,
        requested_model: Option<String>,
        prompt: &Prompt,
    ) -> Ticket {
        let (call, ticket) = (self.call(id, requested_model), self.start_process(id));
        // One that goes on from a step may end without another turn.
        let owes_report = matches!(prompt, Prompt::User(_));
        self.calls.live.insert(ticket, Call { owes_report, ..call });
        ticket
    }

    pub(in crate::graph) fn take_news(&mut self) {
        while let Some((ticket, news)) = self.calls.news.pop_front() {
            let Some(mut call) = self.calls.live.remove(&ticket) else { continue };
            let id = call.strand.clone();
            let is_current = self.strands.get(&id).is_some_and(|it| it.ticket == Some(ticket));
            let is_last = news.is_none();
            let taken = match news {
                Some(ModelNews::Used { usage, served_model }) => {
                    // The check waits until a step has kept what was paid for, or it proves to be
                    // no answer.
                    self.charge(&mut call, usage, served_model, is_current).map(|()| false)
                }
                _ if !is_current => Ok(false),
                Some(ModelNews::GoesOn) => Ok(true),
                Some(ModelNews::StepStarted(step)) => {
                    self.open_step(&mut call, step).map(|()| false)
                }
                Some(ModelNews::StepEnded { result, conversation }) => {
                    self.note_unpriced(&call);
                    self.close_step(&mut call, ending(result), Some(conversation)).map(|()| true)
                }
                _ => {
                    self.note_unpriced(&call);
                    self.close_step(&mut call, Ending::Cancelled, None).map(|()| false)
                }
            };
            if !is_last {
                self.calls.live.insert(ticket, call);
            }
            // A call that has ended has nothing left to stop, and its answer is kept.
            let checked = match taken {
                Ok(true) if is_current && self.tools.is_running(ticket) => {
                    self.afford(&id, Check::End).map(drop)
                }
                taken => taken.map(drop),
            };
            self.settle(&id, checked);
        }
    }

    pub(super) fn charge(
        &mut self,
        call: &mut Call,
        usage: Usage,
        served_model: Option<String>,
        is_current: bool,
    ) -> Result<(), Fault> {
        // The cost of a step is its own, and says nothing of those before it.
        let earlier = if call.step.is_some() { Tally::default() } else { call.used };
        let usage = Tally::of(usage, &earlier);
        call.used += usage;
        let served_model = served_model.as_deref().map(value::clipped);
        let used = Metered { usage, requested_model: call.requested_model.clone(), served_model };
        for payer in &call.payers {
            let Some(run) = self.runs.get(payer) else { continue };
            self.effects.extend(run.budget.warning(&usage).map(Effect::Notice));
            self.edit_usage(payer, |spent| spent.models += usage);
        }
        let operations = [&call.operation].into_iter().chain(&call.step).cloned().collect();
        self.effects.push(Effect::Used(operations, used.clone()));
        if is_current {
            let mut state = self.consultation(&call.strand)?;
            state.used.add(&used);
            self.save(&call.strand, &state);
        }
        Ok(())
    }

    fn open_step(&mut self, call: &mut Call, step: Step) -> Result<(), Fault> {
        self.close_step(call, Ending::Cancelled, None)?;
        let (name, kind) = match &step {
            Step::Turn => ("turn".into(), "turn"),
            Step::ToolCall { tool } => (value::clipped(tool), "tool_call"),
        };
        let operation = Operation {
            run_id: call.operation.run_id.clone(),
            node: format!("{}/{name}", call.operation.node),
            kind: kind.into(),
            key: step_key(&call.operation, self.consultation(&call.strand)?.steps),
        };
        self.effects.push(Effect::OperationStarted(call.step.insert(operation).clone()));
        Ok(())
    }

    fn close_step(
        &mut self,
        call: &mut Call,
        ending: Ending,
        conversation: Option<Value>,
    ) -> Result<(), Fault> {
        let Some(step) = call.step.take() else { return Ok(()) };
        self.effects.push(Effect::OperationEnded(step, ending));
        let mut state = self.consultation(&call.strand)?;
        state.steps += 1;
        if conversation.is_some() {
            let talk = state.talk();
            (talk.conversation, talk.prompt) = (conversation, Some(Prompt::Continue));
        }
        self.save(&call.strand, &state);
        Ok(())
    }

    /// Ends the open step of a call that is being stopped.
    pub(in crate::graph) fn abandon_call(&mut self, ticket: Ticket) {
        let step = self.calls.live.get_mut(&ticket).and_then(|call| call.step.take());
        self.effects.extend(step.map(|step| Effect::OperationEnded(step, Ending::Cancelled)));
    }

    /// Says once in a run that its cost cap misses something.
    fn note_unpriced(&mut self, call: &Call) {
        let is_misled = |payer: &&Scope| {
            let budget = &self.runs[*payer].budget;
            budget.caps.max_cost_usd.is_some() && !budget.usage.is_cost_cap_noted
        };
        let payers = call.payers.iter().filter(|_| call.used.cost_usd().is_none());
        let misled: Vec<_> = payers.filter(is_misled).collect();
        for payer in &misled {
            self.edit_usage(payer, |spent| spent.is_cost_cap_noted = true);
        }
        if !misled.is_empty() {
            let node = &call.operation.node;
            let message = format!("the cost of `{node}` is unknown, so `max_cost_usd` misses it");
            self.effects.push(Effect::Notice(Reason::new("COST_UNKNOWN", message)));
        }
    }
}

fn ending(result: Result<Value, Reason>) -> Ending {
    match result {
        Ok(output) => Ending::Completed(Held::new(output).map(|it| it.value).unwrap_or_default()),
        Err(reason) => Ending::Failed(reason),
    }
}
