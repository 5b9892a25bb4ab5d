//! Nodes that consult a model: which call comes next, and what its end means.
//!
//! All that such a node has come to is one [`Consultation`] in the checkpoint. Entering the node
//! again reads it and makes the call that is due, so a recovery takes the same path as a repair.

mod access;
mod brief;
mod conversations;
mod news;
mod providers;
mod questions;
mod recovery;
mod rehearsal;
mod reply;
mod routes;
mod session;

use std::time::Duration;

use botferry_lang::plan::{Interaction, MISSING_TOOLS, ModelSettings, NodeKind, Router, Timeout};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(super) use self::news::Calls;
use self::{brief::Task, questions::Asked, recovery::Recovery, routes::Candidate};
pub use self::{
    conversations::{conversation_blobs, holds_conversations},
    providers::{KNOWN_PROVIDERS, needed_providers, provider_variables, split_model},
    rehearsal::Rehearsal,
    routes::cost_cap_warning,
    session::{Session, SessionAccess, SessionRole, SessionView, is_session},
};
use super::{
    Backend, Cause, Effect, Machine, ModelCall, ModelEnd, Prompt, Route,
    budget::Check,
    failure::{Fault, SCHEMA_MISMATCH},
    scene::{Input, Mapped},
    store::{Kind, Scope},
    value,
};
use crate::{Metered, Reason};

/// What the interpreter adds to a model's answer, besides the duration.
pub(super) const ACCOUNT_KEYS: [&str; 6] =
    ["_backend", "_cost_usd", "_model", "_session_fingerprint", "_session_id", "_tokens"];

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Consultation {
    /// How many steps have ended, over all calls.
    steps: u64,
    used: Metered,
    main: Talk,
    /// A second model, which is asked the agent's question.
    aside: Option<Talk>,
    question: Option<Asked>,
    /// How many questions the agent has asked.
    questions: u64,
    /// The node's timeout counts from a person's last answer.
    answered_ms: u64,
    /// The model has left a human node to a person.
    escalated: bool,
    recovery: Recovery,
    /// Which of a rehearsal's answers is being given.
    cue: Option<usize>,
}

/// One conversation, on one route.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Talk {
    route: usize,
    /// None until the conversation has been set up.
    backend: Option<Backend>,
    session: Option<String>,
    conversation: Option<Value>,
    /// None for the node's own message.
    prompt: Option<Prompt>,
    is_repair: bool,
}

impl Consultation {
    fn talk(&mut self) -> &mut Talk {
        self.aside.as_mut().unwrap_or(&mut self.main)
    }
}

impl Machine {
    fn consultation(&self, id: &Scope) -> Result<Consultation, Fault> {
        self.store.noted(std::slice::from_ref(id), Kind::Consultation, "")
    }

    fn save(&mut self, id: &Scope, consultation: &Consultation) {
        self.store.update(id, Kind::Consultation, "", consultation);
    }

    /// Whether a model, or a rehearsal in its place, may execute the strand's node.
    pub(super) fn consults(&self, id: &Scope) -> bool {
        let (_, node) = self.node_of(id);
        match &node.kind {
            NodeKind::Agent(_) | NodeKind::Judge(_) | NodeKind::Router(Router::Llm { .. }) => true,
            NodeKind::Human(human) if human.interaction.asks_a_model() => true,
            NodeKind::Human(_) | NodeKind::Tool(_) => self.script(&node.name).is_some(),
            _ => false,
        }
    }

    /// Makes the call that is due, unless a person must answer first.
    pub(super) fn consult(&mut self, id: &Scope, input: &Mapped) -> Result<(), Fault> {
        let plan = self.plan.clone();
        let (workflow, node) = self.node_in(&plan, id);
        let mut state = self.consultation(id)?;
        if let NodeKind::Human(human) = &node.kind
            && state.escalated
        {
            return self.ask(id, human, input);
        }
        if !self.take_reply(id, &mut state)? {
            return Ok(());
        }
        let check = if state.used.usage.is_empty() { Check::Start } else { Check::End };
        if !self.afford(id, check)? {
            return Ok(());
        }
        let task = self.task(id, &state);
        let own = task.settings(node);
        let settings = ModelSettings { node: &own, workflow: &workflow.settings };
        let route = self.route(id, settings, state.talk())?;
        if state.talk().backend.replace(route.backend).is_none() && task == Task::Agent {
            self.open_session(id, settings, input, route.backend, &mut state.main)?;
        }
        if state.main.session.is_some() {
            self.hold_session(id, &mut state.main)?;
        }

        let operation = self.announce(id);
        let scene = self.scene(id).with(Input::Mapped(input));
        let brief = task.brief(&scene, node, settings, route.backend, &state)?;
        let (mut access, mut limits) =
            access::of(&scene, task, settings, route.backend, state.talk())?;
        // A plan that lists this feature runs only under its waiver.
        if let Some(tools) = &mut access.tools
            && plan.unsupported().iter().any(|feature| feature.name == MISSING_TOOLS)
        {
            tools.retain(|tool| !route.backend.lacks_tool(tool));
        }
        let timeout = Timeout::Expand(settings.text("timeout").into());
        let timeout = match &node.kind {
            NodeKind::Tool(tool) => tool.timeout.as_ref().unwrap_or(&timeout),
            _ => &timeout,
        };
        let opened = self.strands[id].opened_at().unwrap_or(self.clock);
        let since = opened.max(Duration::from_millis(state.answered_ms));
        let deadline = scene.run.duration(timeout, scene.environment)?;
        let deadline = deadline.map(|timeout| since.saturating_add(timeout));
        let deadlines = deadline.into_iter().chain(scene.run.budget.deadline());
        limits.time_left = deadlines.min().map(|at| at.saturating_sub(self.clock));
        let environment = scene.run.environment_of(&operation);
        let effort = scene.setting(settings.text("reasoning_effort"))?;
        let command = scene.setting(settings.text("command"))?;
        let steps = state.steps;
        let talk = state.talk();
        let prompt = talk.prompt.clone().unwrap_or(Prompt::User(brief.user));
        let (conversation, session) = (talk.conversation.clone(), talk.session.clone());
        self.set_alarm(id, deadline);
        if self.rehearsal.is_some() {
            return self.rehearse(id, state, &prompt, environment);
        }
        self.save(id, &state);
        let ticket = self.start_call(id, route.model.clone(), &prompt);
        self.effects.push(Effect::StartModel(Box::new(ModelCall {
            ticket,
            session_id: session.unwrap_or_else(|| session::id_for(&operation)),
            operation,
            route,
            system: brief.system,
            prompt,
            conversation,
            schema: brief.schema,
            access,
            limits,
            reasoning_effort: effort.map(|effort| effort.replace("ultracode", "xhigh")),
            command,
            images: brief.images,
            skills: workflow.skills.clone(),
            environment,
            steps,
        })));
        Ok(())
    }

    pub(super) fn take_end(&mut self, id: &Scope, end: ModelEnd) -> Result<(), Fault> {
        let mut state = self.consultation(id)?;
        match end {
            ModelEnd::Failed { cause, reason } => return self.fall_back(id, state, cause, reason),
            ModelEnd::Question { text, is_permission, conversation } => {
                state.main.conversation = Some(conversation);
                self.take_question(id, &mut state, text, is_permission, true)?;
            }
            ModelEnd::Answer { structured, text, conversation } => {
                let talk = state.talk();
                talk.conversation = conversation.or(talk.conversation.take());
                if let Some(answer) = self.check_reply(id, &mut state, structured, &text)? {
                    return self.take_answer(id, state, answer);
                }
            }
        }
        self.go_on(id, &state)
    }

    fn go_on(&mut self, id: &Scope, state: &Consultation) -> Result<(), Fault> {
        self.save(id, state);
        self.wake(id);
        Ok(())
    }

    /// The answer, if it is one. Otherwise `state` says what comes first: a repair or a question.
    fn check_reply(
        &self,
        id: &Scope,
        state: &mut Consultation,
        structured: Option<Value>,
        text: &str,
    ) -> Result<Option<Map<String, Value>>, Fault> {
        value::within_limit(text.len())?;
        let (workflow, node) = self.node_of(id);
        let task = self.task(id, state);
        let mut object = reply::object(structured, text)?;
        let question = object.as_mut().and_then(|object| object.shift_remove(reply::QUESTION_KEY));
        let question = question.as_ref().and_then(Value::as_str).unwrap_or_default().trim();
        if !question.is_empty() && task == Task::Agent && self.may_ask(id) {
            self.take_question(id, state, question.into(), false, false)?;
            return Ok(None);
        }
        // A script that answers for a person need not say that it is sure.
        if let (Some(object), Some(_), Task::Fill { may_escalate: true }) =
            (&mut object, &self.rehearsal, task)
        {
            object.entry(reply::ESCALATION_KEY).or_insert(false.into());
        }
        let Some(fields) = task.fields(workflow, node) else {
            let key = if matches!(node.kind, NodeKind::Tool(_)) { "result" } else { "text" };
            return Ok(object.or_else(|| Some(Map::from_iter([(key.into(), text.trim().into())]))));
        };
        let Err(problem) = reply::check(&fields, object.as_ref(), text) else { return Ok(object) };
        let talk = state.talk();
        let whose = match (talk.is_repair, &self.rehearsal) {
            (_, Some(_)) => "the scripted answer",
            (true, None) => "even after a repair, the model's answer",
            (false, None) => {
                let lost = talk.conversation.is_none().then_some(text);
                talk.prompt = Some(Prompt::User(reply::repair_request(&problem, lost)));
                talk.is_repair = true;
                return Ok(None);
            }
        };
        Err(Fault::new(SCHEMA_MISMATCH, format!("{whose} does not fit the schema: {problem}")))
    }

    fn take_answer(
        &mut self,
        id: &Scope,
        mut state: Consultation,
        answer: Map<String, Value>,
    ) -> Result<(), Fault> {
        let plan = self.plan.clone();
        let (_, node) = self.node_in(&plan, id);
        let task = self.task(id, &state);
        let is_unsure = matches!(task, Task::Advise { .. } | Task::Fill { may_escalate: true })
            && answer.get(reply::ESCALATION_KEY) == Some(&true.into());
        match task {
            Task::StandIn => return self.complete(id, answer.into()),
            Task::Rewrite | Task::Rescue => return self.take_remedy(id, state, &answer),
            Task::Advise { .. } => {
                state.aside = None;
                if !is_unsure {
                    state.reply(value::printed(&answer[reply::ANSWER_KEY]).into());
                }
                return self.go_on(id, &state);
            }
            Task::Fill { .. } if is_unsure => {
                state.escalated = true;
                return self.go_on(id, &state);
            }
            Task::Agent | Task::Route | Task::Fill { .. } => {}
        }
        self.write_session(&state.main)?;
        let output = value::overlay(&answer.into(), account(&state));
        let NodeKind::Router(router) = &node.kind else { return self.complete(id, output) };
        let input = self.input(id)?;
        let passed = self.scene(id).with(Input::Mapped(&input)).input(&[]).into_owned();
        let Value::Object(choice) = output else { unreachable!("an overlay is an object") };
        let output = value::overlay(&passed, choice);
        match router.fan_out() {
            Some(_) => self.fan_out(id, router, &input, output),
            None => self.complete(id, output),
        }
    }

    /// Goes on to the next route that takes this cause. If the provider is to blame, the steps that
    /// are done stay done: the same backend goes on with the conversation, now or at a resume.
    fn fall_back(
        &mut self,
        id: &Scope,
        mut state: Consultation,
        cause: Cause,
        reason: Reason,
    ) -> Result<(), Fault> {
        let plan = self.plan.clone();
        let (workflow, node) = self.node_in(&plan, id);
        let task = self.task(id, &state);
        let own = task.settings(node);
        let settings = ModelSettings { node: &own, workflow: &workflow.settings };
        let place = format!("{} `{}`", node.kind.keyword(), node.name);
        let candidates = routes::candidates(&self.scene(id), settings)?;
        let backend = state.talk().backend.filter(|_| cause != Cause::Other);
        let can_go_on = |route: &Option<Route>| {
            route.as_ref().is_some_and(|route| Some(route.backend) == backend)
        };
        let first = candidates.iter().position(|candidate| can_go_on(&candidate.route));
        let mut later = candidates.into_iter().enumerate().skip(state.talk().route + 1);
        let Some((index, Candidate { route, .. })) = later.find(|(_, next)| next.takes(cause))
        else {
            self.fail(id, Reason::new(reason.code, format!("{place}: {}", reason.message)));
            // A resume prefers the node's own backend, unless another has taken steps.
            let first =
                first.filter(|&first| first == 0 || state.main.prompt == Some(Prompt::Continue));
            if let Some(first) =
                first.filter(|_| task == Task::Agent && self.strands.contains_key(id))
            {
                state.main.route = first;
                self.save(id, &state);
            }
            return Ok(());
        };
        let next = route.as_ref().map_or("is skipped".into(), |route| format!("goes to {route}"));
        let notice = Reason::new("FALLBACK", format!("{place} {next}: {}", reason.message));
        self.effects.push(Effect::Notice(notice));
        if route.is_some() {
            let talk = std::mem::take(state.talk());
            let kept = if can_go_on(&route) { talk } else { Talk::default() };
            *state.talk() = Talk { route: index, ..kept };
            return self.go_on(id, &state);
        }
        self.degrade(id);
        let mut output = reply::blank(&task.fields(workflow, node).unwrap_or_default());
        output.insert("_skipped".into(), true.into());
        self.complete(id, value::overlay(&output.into(), account(&state)))
    }

    fn task(&self, id: &Scope, state: &Consultation) -> Task {
        let (_, node) = self.node_of(id);
        match &node.kind {
            NodeKind::Agent(_) | NodeKind::Judge(_) if state.aside.is_some() => {
                Task::Advise { may_escalate: self.interaction(id) == "llm_or_human" }
            }
            NodeKind::Agent(_) | NodeKind::Judge(_) => Task::Agent,
            NodeKind::Router(_) => Task::Route,
            NodeKind::Human(human) if human.interaction.asks_a_model() => {
                Task::Fill { may_escalate: human.interaction == Interaction::LlmOrHuman }
            }
            _ if self.script(&node.name).is_some() => Task::StandIn,
            _ => state.recovery.task(),
        }
    }
}

/// The [`ACCOUNT_KEYS`] of an output.
fn account(Consultation { used, main, .. }: &Consultation) -> Map<String, Value> {
    let backend = main.backend.map(|backend| backend.to_string());
    let values: [Value; 6] = [
        backend.clone().into(),
        used.usage.cost_usd().into(),
        used.served_model.clone().or(used.requested_model.clone()).into(),
        main.session.as_ref().and(backend).into(),
        main.session.clone().into(),
        used.usage.tokens().into(),
    ];
    let mut account: Map<_, _> = ACCOUNT_KEYS.map(String::from).into_iter().zip(values).collect();
    account.values_mut().for_each(value::normalize);
    account
}
