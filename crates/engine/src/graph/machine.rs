//! The interpreter's state, and the order in which its strands work.
//!
//! A strand is in at most one queue, or waits for one thing that wakes it. The state is whole
//! between any two pieces of work, so the interpreter may yield, and be saved, after each.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use botferry_lang::{
    Plan,
    plan::{Node, Workflow, WorkflowId},
};

use super::{
    Effect, Entries, Inputs, Outcome, Rehearsal, Setting, Standing, Ticket, ToolResult,
    budget::{self, Usage},
    checkpoint::Names,
    failure::{DEADLOCK, Fault},
    mentions::Mentions,
    model::Calls,
    run::Run,
    scene::{Input, Meter, Scene},
    store::{Kind, Scope, Store},
    strand::{Owner, Phase, Place, Strand},
    tool::{Finish, Tools},
};
use crate::Reason;

/// One advance does about this much, so that the driver soon commits and sees a cancellation.
const ADVANCE_STEPS_MAX: usize = 500;
const ADVANCE_BYTES_MAX: usize = 4 << 20;
const ADVANCE_EFFORT_MAX: usize = 32 << 20;

/// Executes one attempt of a root run, its children included.
pub struct Machine {
    pub(super) plan: Arc<Plan>,
    pub(super) setting: Setting,
    pub(super) store: Store,
    pub(super) strands: BTreeMap<Scope, Strand>,
    /// The strands that differ from their entry in the store.
    pub(super) unsaved: BTreeSet<Scope>,
    /// The runs that execute in this attempt, by their main strand.
    pub(super) runs: BTreeMap<Scope, Run>,
    pub(super) tools: Tools,
    pub(super) calls: Calls,
    pub(super) rehearsal: Option<Rehearsal>,
    pub(super) alarms: BTreeSet<(Duration, Scope, Alarm)>,
    pub(super) effects: Vec<Effect>,
    /// Decided, and reported as soon as no tool runs.
    pub(super) outcome: Option<Outcome>,
    /// Never goes back, even if the run continues under a new id whose own clock starts at zero.
    pub(super) clock: Duration,
    pub(super) names: Names,
    /// How far `clock` is ahead of the driver's.
    lead: Option<Duration>,
    /// Strands with something under way. They go first, so that one advance restores them all.
    resuming: VecDeque<Scope>,
    ready: VecDeque<Scope>,
    /// The end or the halt, once it has been reported.
    verdict: Option<Standing>,
    mentions: HashMap<WorkflowId, Mentions>,
    meter: Meter,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alarm {
    /// The `max_duration` of the run whose main strand this is.
    Budget,
    /// The `timeout` of the strand's node.
    Node,
}

impl Machine {
    /// Starts a run if the checkpoint is empty, and otherwise continues where it stopped.
    pub fn new(plan: Arc<Plan>, mut setting: Setting, checkpoint: Entries) -> Result<Self, Reason> {
        let fresh = checkpoint.is_empty();
        let mut machine = Self {
            plan,
            rehearsal: setting.inputs.rehearsal.take(),
            setting,
            calls: Calls::default(),
            store: Store::load(checkpoint)?,
            strands: BTreeMap::new(),
            unsaved: BTreeSet::new(),
            runs: BTreeMap::new(),
            tools: Tools::default(),
            alarms: BTreeSet::new(),
            effects: Vec::new(),
            outcome: None,
            clock: Duration::ZERO,
            names: Names::default(),
            lead: None,
            resuming: VecDeque::new(),
            ready: VecDeque::new(),
            verdict: None,
            mentions: HashMap::new(),
            meter: Meter::default(),
        };
        if !fresh {
            machine.restore()?;
        }
        let inputs = std::mem::take(&mut machine.setting.inputs);
        machine.open_run(&Scope::root(), Owner::Launch, machine.plan.entry, &inputs)?;
        Ok(machine)
    }

    /// Does the pure work that is due at `now`, or a bounded part of it.
    pub fn advance(&mut self, now: Duration) -> (Vec<Effect>, Standing) {
        let lead = *self.lead.get_or_insert(self.clock.saturating_sub(now));
        self.clock = self.clock.max(now.saturating_add(lead));
        self.store.written = 0;
        self.take_news();
        let (mut steps, mut effort) = (0, 0);
        let standing = loop {
            effort += self.meter.effort.take();
            if let Some(verdict) = &self.verdict {
                break verdict.clone();
            }
            if self.outcome.is_some() {
                break self.conclude();
            }
            if let Some(id) = self.resuming.pop_front() {
                self.work(&id);
                continue;
            }
            if let Some((id, result)) = self.tools.next_result() {
                self.take_result(&id, result);
                continue;
            }
            if steps >= ADVANCE_STEPS_MAX
                || steps > 0
                    && (self.store.written >= ADVANCE_BYTES_MAX || effort >= ADVANCE_EFFORT_MAX)
            {
                break Standing::Busy;
            }
            steps += 1;
            if !self.step()
                && let Some(standing) = self.rest(lead)
            {
                break standing;
            }
        };
        (std::mem::take(&mut self.effects), standing)
    }

    /// Reports the end of a tool. The next advance takes every result, so one commit has them all.
    pub fn tool_ended(&mut self, ticket: Ticket, result: ToolResult) {
        self.calls.ended(ticket);
        self.tools.ended(ticket, Finish::Tool(result));
    }

    /// Does one piece of work, if there is any.
    fn step(&mut self) -> bool {
        if self.alarms.first().is_some_and(|(at, ..)| *at <= self.clock)
            && let Some((_, id, alarm)) = self.alarms.pop_first()
        {
            self.ring(&id, alarm);
        } else if let Some(id) = self.tools.next_admitted().or_else(|| self.ready.pop_front()) {
            self.work(&id);
        } else {
            return false;
        }
        true
    }

    pub(super) fn work(&mut self, id: &Scope) {
        // A queue may still name a branch that was cancelled.
        let Some(strand) = self.strands.get(id) else { return };
        let worked = match strand.phase {
            Phase::Ready | Phase::Open { .. } => self.enter(id),
            Phase::Leaving => self.leave(id),
            Phase::Fanning => self.tend_branches(id),
            Phase::Halted(_) => Ok(()),
        };
        self.settle(id, worked);
    }

    /// Fails the strand if its work did, and says at which node.
    pub(super) fn settle(&mut self, id: &Scope, worked: Result<(), Fault>) {
        if let Err(fault) = worked {
            let (_, node) = self.node_of(id);
            let place = format!("{} `{}`", node.kind.keyword(), node.name);
            self.fail(id, fault.within(place).into());
        }
    }

    fn ring(&mut self, id: &Scope, alarm: Alarm) {
        let rung = match alarm {
            Alarm::Budget => self.runs[id].budget.check_end(self.clock),
            Alarm::Node => Err(self.timeout(id)),
        };
        self.settle(id, rung);
    }

    fn conclude(&mut self) -> Standing {
        if !self.tools.idle() {
            return Standing::Waiting { wake_at: None };
        }
        if let Some(Outcome::Failed(_)) = self.outcome {
            // Saving again drops the failure from the header: from now on a restore is a resume.
            self.unsaved.insert(Scope::root());
        }
        self.verdict = self.outcome.take().map(Standing::Ended);
        self.verdict.clone().unwrap_or(Standing::Busy)
    }

    /// Where the run stands when no strand can work. `None` if that gave it more to do.
    fn rest(&mut self, lead: Duration) -> Option<Standing> {
        let wake_at = self.alarms.first().map(|(at, ..)| at.saturating_sub(lead));
        if !self.tools.idle() {
            return Some(Standing::Waiting { wake_at });
        }
        self.verdict = self.take_halt();
        if self.verdict.is_some() {
            return self.verdict.clone();
        }
        // A question comes before a wait's timeout: the answer may lead to the event.
        let questions = self.questions();
        if !questions.is_empty() {
            return Some(Standing::Asking(questions));
        }
        if wake_at.is_some() {
            return Some(Standing::Waiting { wake_at });
        }
        self.settle(&Scope::root(), Err(Fault::new(DEADLOCK, "every branch waits for another")));
        None
    }

    pub(super) fn wake(&mut self, id: &Scope) {
        match self.strands[id].phase {
            Phase::Open { .. } | Phase::Fanning => self.resuming.push_back(id.clone()),
            _ => self.ready.push_back(id.clone()),
        }
    }

    /// Starts the run of this main strand, or continues it if the strand was restored.
    pub(super) fn open_run(
        &mut self,
        id: &Scope,
        owner: Owner,
        workflow_id: WorkflowId,
        inputs: &Inputs,
    ) -> Result<(), Fault> {
        let workflow = &self.plan[workflow_id];
        let mentions = *self.mentions.entry(workflow_id).or_insert_with(|| Mentions::of(workflow));
        if self.store.held(id, Kind::Usage, "").is_none() {
            let usage = Usage { started_ms: millis(self.clock), ..Usage::default() };
            self.store.note(id, Kind::Usage, "", usage);
        }
        let usage = self.store.noted(std::slice::from_ref(id), Kind::Usage, "")?;
        let run_id = id.run_id(&self.setting.run_id);
        let mut run = Run::new(run_id, workflow, inputs, &self.setting, usage, mentions)?;
        if let Some(deadline) = run.budget.deadline() {
            self.alarms.insert((deadline, id.clone(), Alarm::Budget));
        }
        if !self.strands.contains_key(id) {
            let entry = Place { node: workflow.entry, via: Vec::new() };
            self.add_strand(id.clone(), Strand::main(id, owner, workflow_id, entry));
        }
        let mut members = vec![id];
        while let Some(member) = members.pop() {
            let strand = &self.strands[member];
            run.pools.hold(&strand.leases);
            members.extend(strand.owned.iter().filter(|_| strand.phase == Phase::Fanning));
        }
        self.runs.insert(id.clone(), run);
        self.wake(id);
        Ok(())
    }

    pub(super) fn add_strand(&mut self, id: Scope, strand: Strand) {
        if let Some(owner) = strand.owner.strand() {
            self.live(owner).owned.insert(id.clone());
        }
        self.unsaved.insert(id.clone());
        self.strands.insert(id, strand);
    }

    /// A strand, to change what a checkpoint does not hold.
    pub(super) fn live(&mut self, id: &Scope) -> &mut Strand {
        self.strands.get_mut(id).expect("only a live strand is worked on")
    }

    /// A strand, to change what a checkpoint holds.
    pub(super) fn edit(&mut self, id: &Scope) -> &mut Strand {
        self.unsaved.insert(id.clone());
        self.live(id)
    }

    pub(super) fn run_of(&self, id: &Scope) -> &Run {
        &self.runs[self.strands[id].run()]
    }

    pub(super) fn run_mut(&mut self, id: &Scope) -> &mut Run {
        self.runs
            .get_mut(self.strands[id].run())
            .expect("a strand works only while its run is open")
    }

    pub(super) fn edit_usage(&mut self, id: &Scope, change: impl FnOnce(&mut Usage)) {
        let usage = &mut self.run_mut(id).budget.usage;
        change(usage);
        let usage = *usage;
        self.store.note(self.strands[id].run(), Kind::Usage, "", usage);
    }

    /// Notes that a `best_effort` step failed, in the strand's run and in those above it.
    pub(super) fn degrade(&mut self, id: &Scope) {
        let mut next = Some(id.clone());
        while let Some(id) = next {
            self.edit_usage(&id, |usage| usage.degraded = true);
            next = self.strands[self.strands[&id].run()].owner.strand().cloned();
        }
    }

    pub(super) fn node_of(&self, id: &Scope) -> (&Workflow, &Node) {
        self.node_in(&self.plan, id)
    }

    /// As [`Self::node_of`], from a handle on the plan that leaves the machine free to change.
    pub(super) fn node_in<'p>(&self, plan: &'p Plan, id: &Scope) -> (&'p Workflow, &'p Node) {
        let strand = &self.strands[id];
        let workflow = &plan[strand.workflow];
        (workflow, &workflow[strand.place.node])
    }

    pub(super) fn position(&self, id: &Scope) -> String {
        id.position(&self.node_of(id).1.name, self.strands[id].step)
    }

    /// What the strand sees, with its node's output as `input`.
    pub(super) fn scene(&self, id: &Scope) -> Scene<'_> {
        let (strand, run) = (&self.strands[id], self.run_of(id));
        let (workflow, node) = self.node_of(id);
        let counted = strand.opened_at().is_some() && budget::counts(node);
        Scene {
            workflow,
            run,
            store: &self.store,
            scopes: &strand.scopes,
            environment: &self.setting.environment,
            meter: &self.meter,
            clock: self.clock,
            iterations: run.budget.usage.iterations.saturating_sub(counted.into()),
            input: Input::OutputOf(strand.place.node),
        }
    }
}

pub(super) fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}
