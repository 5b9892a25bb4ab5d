//! A strand walks the graph one node at a time: a run's main line, or one branch of a fan-out.

use std::{collections::BTreeSet, time::Duration};

use botferry_lang::plan::{EdgeId, NodeId, WorkflowId};
use serde::{Deserialize, Serialize};

use super::{Operation, Question, Ticket, resources::Lease, schedule::Schedule, store::Scope};
use crate::Reason;

/// A node, and the edges by which a strand came to it: several only at a collector.
#[derive(Clone, Debug)]
pub(super) struct Place {
    pub node: NodeId,
    pub via: Vec<EdgeId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Phase {
    /// The node has not started, or must start again.
    Ready,
    /// Its operation has started, and was charged to the budget.
    Open { since_ms: u64, stage: Stage },
    /// Its output is stored, and no edge is chosen yet.
    Leaving,
    /// The node is a router whose branches have not all ended.
    Fanning,
    /// The node is a resumable fail, and the run pauses as soon as nothing else runs.
    Halted(Reason),
}

/// How far a tool with a postcondition has come. Every other node has only the first stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    First,
    Command,
    Verify,
    /// A model is asked for a remedy.
    Recover,
}

/// Who waits for a strand to end.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Owner {
    Launch,
    Subbot(Scope),
    /// The router's strand, and this branch's number.
    FanOut(Scope, usize),
}

impl Owner {
    pub fn strand(&self) -> Option<&Scope> {
        match self {
            Self::Launch => None,
            Self::Subbot(strand) | Self::FanOut(strand, _) => Some(strand),
        }
    }
}

pub(super) struct Strand {
    pub owner: Owner,
    pub place: Place,
    /// Where a resume goes back to. Set only at a resumable fail node.
    pub before: Option<Place>,
    pub phase: Phase,
    /// How many operations it has finished.
    pub step: u64,
    /// The last node that gave it an output.
    pub last: Option<String>,
    pub leases: Vec<Lease>,

    // The rest follows from the above and the plan, and is not saved.
    pub workflow: WorkflowId,
    /// Its own scope, then those of the strands that it branched from.
    pub scopes: Vec<Scope>,
    /// The collectors of the fan-outs that it is in.
    pub stops: Vec<NodeId>,
    /// Its live branches, or its child's main strand.
    pub owned: BTreeSet<Scope>,
    /// The open operation, once this attempt has announced it.
    pub operation: Option<Operation>,
    pub ticket: Option<Ticket>,
    /// When the node times out.
    pub alarm: Option<Duration>,
    pub question: Option<Question>,
    pub schedule: Option<Schedule>,
}

impl Strand {
    /// The main strand of a run.
    pub fn main(id: &Scope, owner: Owner, workflow: WorkflowId, place: Place) -> Self {
        Self {
            owner,
            place,
            before: None,
            phase: Phase::Ready,
            step: 0,
            last: None,
            leases: Vec::new(),
            workflow,
            scopes: vec![id.clone()],
            stops: Vec::new(),
            owned: BTreeSet::new(),
            operation: None,
            ticket: None,
            alarm: None,
            question: None,
            schedule: None,
        }
    }

    pub fn branch(&self, id: &Scope, index: usize, stop: Option<NodeId>, place: Place) -> Self {
        let owner = Owner::FanOut(self.scopes[0].clone(), index);
        let mut branch = Self::main(id, owner, self.workflow, place);
        branch.scopes.extend_from_slice(&self.scopes);
        branch.stops = self.stops.iter().copied().chain(stop).collect();
        branch
    }

    /// The main strand of its run, which also names the run.
    pub fn run(&self) -> &Scope {
        &self.scopes[self.scopes.len() - 1]
    }

    pub fn stage(&self) -> Stage {
        match self.phase {
            Phase::Open { stage, .. } => stage,
            _ => Stage::First,
        }
    }

    pub fn opened_at(&self) -> Option<Duration> {
        match self.phase {
            Phase::Open { since_ms, .. } => Some(Duration::from_millis(since_ms)),
            _ => None,
        }
    }
}
