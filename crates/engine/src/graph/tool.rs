//! Tool nodes: the processes in flight, and what their ends mean.
//!
//! Only a process's exit status decides anything. What it prints is data.

use std::collections::{BTreeMap, VecDeque};

use botferry_lang::plan::{Action, NodeKind, Policy, Tool};
use serde_json::Value;

use super::{
    Effect, Interpreter, Machine, ModelEnd, Program, Ticket, ToolCall, ToolResult,
    failure::{Fault, NODE_UNSUPPORTED, POSTCONDITION_FAILED, TOOL_FAILED},
    program::program,
    scene::{Input, Mapped},
    store::{Held, Kind, Scope},
    strand::{Phase, Stage},
    value,
};

/// Processes that one root run has at once, so that a wide fan-out does not swamp its runner.
pub const TOOLS_IN_FLIGHT_MAX: usize = 64;
/// How much of a failed tool's stderr its reason quotes. The end usually names the cause.
const STDERR_BYTES_MAX: usize = 2048;

/// How a process or a call of a model ended.
pub(super) enum Finish {
    Tool(ToolResult),
    Model(ModelEnd),
}

/// A call of a model takes its place here like a process.
#[derive(Default)]
pub(super) struct Tools {
    issued: u64,
    /// Each process and its strand; none once it was told to stop.
    running: BTreeMap<Ticket, Option<Scope>>,
    stopping: usize,
    results: VecDeque<(Scope, Finish)>,
    /// Strands that wait for their turn to start a process.
    waiting: VecDeque<Scope>,
}

impl Tools {
    pub fn idle(&self) -> bool {
        self.running.is_empty()
    }

    /// Nothing starts beside a process that is being stopped: it may still write, or use a resource.
    fn has_room(&self) -> bool {
        self.stopping == 0 && self.running.len() + self.results.len() < TOOLS_IN_FLIGHT_MAX
    }

    /// Whether the strand may start a process now. If not, it is queued.
    pub fn admit(&mut self, strand: &Scope) -> bool {
        if !self.has_room() {
            self.waiting.push_back(strand.clone());
        }
        self.has_room()
    }

    pub fn next_admitted(&mut self) -> Option<Scope> {
        if self.has_room() { self.waiting.pop_front() } else { None }
    }

    fn start(&mut self, strand: &Scope) -> Ticket {
        self.issued += 1;
        self.running.insert(Ticket(self.issued), Some(strand.clone()));
        Ticket(self.issued)
    }

    pub fn is_running(&self, ticket: Ticket) -> bool {
        self.running.contains_key(&ticket)
    }

    pub fn ended(&mut self, ticket: Ticket, result: Finish) {
        match self.running.remove(&ticket) {
            Some(Some(strand)) => self.results.push_back((strand, result)),
            Some(None) => self.stopping -= 1,
            None => {}
        }
    }

    /// Successes come first, so that a failure beside them does not cancel finished work.
    pub fn next_result(&mut self) -> Option<(Scope, Finish)> {
        let succeeded = |(_, result): &_| {
            matches!(
                result,
                Finish::Tool(ToolResult::Exited { status: 0, .. })
                    | Finish::Model(ModelEnd::Answer { .. } | ModelEnd::Question { .. })
            )
        };
        self.results.remove(self.results.iter().position(succeeded).unwrap_or(0))
    }
}

impl Machine {
    pub(super) fn start_tool(
        &mut self,
        id: &Scope,
        tool: &Tool,
        input: &Mapped,
    ) -> Result<(), Fault> {
        let stage = self.strands[id].stage();
        if stage == Stage::Recover {
            return self.consult(id, input);
        }
        let check = tool.postcondition.as_ref().filter(|_| stage != Stage::Command);
        let (text, language) = match (&tool.action, check) {
            (Action::Builtin(_), _) => {
                return Err(Fault::new(NODE_UNSUPPORTED, "only a model calls a built-in tool"));
            }
            (Action::Connector(_), _) => {
                return self.complete(id, Value::Object(Default::default()));
            }
            (_, Some(text)) | (Action::Command(text), None) => (text, None),
            (Action::Script { language, text }, None) => (text, Some(*language)),
        };
        let operation = self.announce(id);
        let scene = self.scene(id).with(Input::Mapped(input));
        let environment = scene.run.environment_of(&operation);
        let rewritten = if stage == Stage::Command { self.rewritten_command(id)? } else { None };
        let program = match rewritten {
            Some(command) => Program::Script(Interpreter::Bash, command),
            None => program(&scene, text, language, &environment)?,
        };
        if let Some(timeout) = &tool.timeout {
            let timeout = scene.run.duration(timeout, scene.environment)?;
            self.set_alarm(id, timeout.map(|timeout| self.clock.saturating_add(timeout)));
        }
        let ticket = self.start_process(id);
        self.effects.push(Effect::StartTool(ToolCall { ticket, operation, program, environment }));
        Ok(())
    }

    pub(super) fn start_process(&mut self, id: &Scope) -> Ticket {
        let ticket = self.tools.start(id);
        *self.live(id).ticket.insert(ticket)
    }

    /// Stops a process that still runs. One that the driver has not heard of yet never starts.
    pub(super) fn stop_tool(&mut self, ticket: Ticket) {
        self.abandon_call(ticket);
        let Some(strand) = self.tools.running.get_mut(&ticket) else { return };
        let starts = |effect: &Effect| match effect {
            Effect::StartTool(call) => call.ticket == ticket,
            Effect::StartModel(call) => call.ticket == ticket,
            _ => false,
        };
        if let Some(index) = self.effects.iter().position(starts) {
            self.effects.remove(index);
            self.tools.running.remove(&ticket);
            self.calls.ended(ticket);
        } else {
            *strand = None;
            self.tools.stopping += 1;
            self.effects.push(Effect::StopTool(ticket));
        }
    }

    pub(super) fn take_result(&mut self, id: &Scope, result: Finish) {
        // The branch may have been cancelled since its tool ended.
        if self.strands.get_mut(id).and_then(|strand| strand.ticket.take()).is_none() {
            return;
        }
        self.set_alarm(id, None);
        let worked = match result {
            Finish::Tool(ToolResult::Aborted(reason)) => return self.fail(id, reason),
            Finish::Tool(ToolResult::Exited { status, stdout, stderr_tail }) => {
                self.take_exit(id, &Exit { status, stdout, stderr_tail })
            }
            Finish::Model(end) => self.take_end(id, end),
        };
        self.settle(id, worked);
    }

    fn take_exit(&mut self, id: &Scope, exit: &Exit) -> Result<(), Fault> {
        if self.consults(id) {
            return match exit.status {
                0 => self.take_scripted(id, &String::from_utf8_lossy(&exit.stdout)),
                _ => Err(exit.fault(TOOL_FAILED, "its scripted command")),
            };
        }
        let policy = match &self.node_of(id).1.kind {
            NodeKind::Tool(Tool { postcondition: Some(_), policy, .. }) => *policy,
            _ if exit.status == 0 => return self.complete(id, exit.output()?),
            _ => return Err(exit.fault(TOOL_FAILED, "it")),
        };
        match self.strands[id].stage() {
            Stage::First if exit.status == 0 => self.complete(id, exit.output()?),
            Stage::First => {
                self.enter_stage(id, Stage::Command);
                Ok(())
            }
            Stage::Command => {
                let draft = Held::new(exit.output()?)?;
                self.store.check_room(&draft)?;
                self.store.put(id, Kind::Draft, "", draft);
                if policy == Policy::Recover {
                    self.note_command_end(id, exit.fault(TOOL_FAILED, "the command").message)?;
                }
                self.enter_stage(id, Stage::Verify);
                Ok(())
            }
            Stage::Verify | Stage::Recover => self.verify(id, policy, exit),
        }
    }

    pub(super) fn enter_stage(&mut self, id: &Scope, next: Stage) {
        if let Phase::Open { stage, .. } = &mut self.edit(id).phase {
            *stage = next;
        }
        self.wake(id);
    }

    fn verify(&mut self, id: &Scope, policy: Policy, exit: &Exit) -> Result<(), Fault> {
        let mut findings = Default::default();
        if exit.status != 0 {
            let unmet = exit.fault(POSTCONDITION_FAILED, "after the command, the postcondition");
            match policy {
                Policy::Required => return Err(unmet),
                Policy::Recover => return self.recover(id, unmet),
                Policy::BestEffort => self.degrade(id),
            }
        } else if !exit.stdout.trim_ascii().is_empty()
            && let Value::Object(fields) = exit.output()?
        {
            findings = fields;
        }
        let draft =
            self.store.remove(id, Kind::Draft, "").map(|held| held.value).unwrap_or_default();
        self.complete(id, value::overlay(&draft, findings))
    }
}

struct Exit {
    status: i32,
    stdout: Vec<u8>,
    stderr_tail: String,
}

impl Exit {
    /// All of stdout if that is one JSON object, and otherwise its trimmed text under `result`.
    fn output(&self) -> Result<Value, Fault> {
        value::within_limit(self.stdout.len())?;
        let text = String::from_utf8_lossy(&self.stdout);
        let text = text.trim_start_matches('\u{feff}').trim();
        let object = text.starts_with('{').then(|| value::parse(text)).flatten();
        Ok(object.unwrap_or_else(|| value::object([("result", text.into())])))
    }

    fn fault(&self, code: &'static str, subject: &str) -> Fault {
        let stderr = botferry_types::tail(self.stderr_tail.trim(), STDERR_BYTES_MAX);
        let colon = if stderr.is_empty() { "" } else { ": " };
        let status = self.status;
        Fault::new(code, format!("{subject} exited with status {status}{colon}{stderr}"))
    }
}
