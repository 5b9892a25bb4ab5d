//! Knows which operations could write between two scans.

use std::collections::BTreeMap;

use super::{Gap, GapCode, GapReason, Producer, Source};
use crate::graph::{Effect, Operation, Ticket};

/// A gap names no more of the operations that ran side by side.
const SUSPECTS_MAX: usize = 8;

#[derive(Default)]
pub struct Writers(BTreeMap<Ticket, Writer>);

struct Writer {
    operation: Operation,
    is_agent: bool,
    /// The agent's tool call since the last scan.
    step: Option<Operation>,
    phase: Phase,
    is_interrupted: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Working,
    BetweenSteps,
    Ended,
}

/// Who made the changes that a scan finds.
pub struct Authorship {
    pub(super) operations: Vec<Producer>,
    pub(super) source: Result<Source, Gap>,
    /// The key under which each of them reports.
    pub report_keys: Vec<String>,
}

impl Writers {
    pub fn start(&mut self, ticket: Ticket, operation: &Operation, is_agent: bool) {
        let (operation, phase) = (operation.clone(), Phase::Working);
        let writer = Writer { operation, is_agent, step: None, phase, is_interrupted: false };
        self.0.insert(ticket, writer);
    }

    pub fn see(&mut self, effect: &Effect) {
        match effect {
            Effect::OperationStarted(step) if step.kind == "tool_call" => {
                let node_key = step.key.rsplit_once('-').map(|(key, _)| key);
                let mut writers = self.0.values_mut();
                if let Some(agent) = writers.rfind(|it| Some(&*it.operation.key) == node_key) {
                    agent.step = Some(step.clone());
                }
            }
            Effect::StopTool(ticket) => self.interrupt(*ticket),
            _ => {}
        }
    }

    pub fn interrupt(&mut self, ticket: Ticket) {
        if let Some(writer) = self.0.get_mut(&ticket) {
            writer.is_interrupted |= writer.phase == Phase::Working;
        }
    }

    pub fn end_step(&mut self, ticket: Ticket) {
        self.0.entry(ticket).and_modify(|writer| writer.phase = Phase::BetweenSteps);
    }

    pub fn end(&mut self, ticket: Ticket) {
        self.0.entry(ticket).and_modify(|writer| writer.phase = Phase::Ended);
    }

    /// Whether all that a scan could find now is somebody's unfinished work.
    pub fn are_all_working(&self) -> bool {
        !self.0.is_empty() && self.0.values().all(|writer| writer.phase == Phase::Working)
    }

    pub fn authorship(&self) -> Authorship {
        let writers: Vec<_> = self.0.values().collect();
        let source = match writers[..] {
            [] => Err(GapCode::CausalEventMissing.because(GapReason::NoWriter)),
            [only] if only.is_interrupted => {
                Err(GapCode::CausalEventMissing.because(GapReason::Interrupted))
            }
            [only] => Ok(only.source()),
            _ if writers.iter().any(|writer| writer.is_agent) => {
                Err(GapCode::UnsupportedProviderPath.because(GapReason::Parallel))
            }
            _ => Err(GapCode::UnsupportedToolPath.because(GapReason::Parallel)),
        };
        let named = writers.iter().take(SUSPECTS_MAX);
        let operations = named.map(|it| it.step.as_ref().unwrap_or(&it.operation).into()).collect();
        let report_keys = writers.iter().map(|writer| writer.report_key().into()).collect();
        Authorship { operations, source, report_keys }
    }

    /// A scan has been made. Gives the keys of the reports that it has used up.
    pub fn start_over(&mut self) -> Vec<String> {
        let resting = self.0.values().filter(|writer| writer.phase != Phase::Working);
        let spent =
            resting.flat_map(|writer| writer.command().into_iter().chain([&writer.operation]));
        let spent = spent.map(|operation| operation.key.clone()).collect();
        self.0.retain(|_, writer| {
            if writer.phase == Phase::BetweenSteps {
                (writer.phase, writer.step) = (Phase::Working, None);
            }
            writer.phase != Phase::Ended
        });
        spent
    }
}

impl Writer {
    /// The agent's step, if that is a call of `bash`.
    fn command(&self) -> Option<&Operation> {
        self.step.as_ref().filter(|step| step.node.ends_with("/bash"))
    }

    /// A call of `bash` sees a key of its own. Any other process sees its node's.
    fn report_key(&self) -> &str {
        &self.command().unwrap_or(&self.operation).key
    }

    fn source(&self) -> Source {
        match self.command() {
            Some(_) => Source::CommandCreated,
            None if self.is_agent => Source::AgentCreated,
            None => Source::ToolCreated,
        }
    }
}
