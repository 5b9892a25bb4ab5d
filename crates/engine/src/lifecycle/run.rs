//! The record of a root run: all that one compare-and-set commits.

use schemars::JsonSchema;
use std::{collections::BTreeMap, fmt, time::Duration};

use botferry_types::{Digest, RunId, RunKey, RunnerId, Tenant, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Attempt, Checkpoint, Code, Invocation, Journal, Launch, Lineage, PlanDelta, PushResult,
    Seating, Stored, Wait, Work, seats::is_default,
};
use crate::{
    Metered, Reason, Tally,
    graph::{Operation, Question},
    provenance::Index,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// The schema version of this record, and of the run's messages, plan, checkpoint and journal.
    pub format: u32,
    pub tenant: Tenant,
    pub run_id: RunId,
    pub revision: u64,
    pub state: State,
    /// Rises each time the run is queued. Only a message with this number can claim it.
    pub dispatch: u64,
    pub code: Code,
    pub launch: Launch,
    pub invocation: Invocation,
    pub lineage: Option<Lineage>,
    /// Names the run's directories on every runner, so that paths in outputs stay valid.
    pub workspace_id: RunId,
    pub created_at: Timestamp,
    /// Never goes back, whatever the hosts' clocks say.
    pub updated_at: Timestamp,
    pub progress: Progress,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<Attempt>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deltas: Vec<PlanDelta>,
    /// Given, and not yet part of the checkpoint.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub answers: Vec<Answer>,
    /// Operations that have started and not ended, with when they started.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub open: Vec<(Operation, Timestamp)>,
    /// What those of them that call a model have used, by key.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub meters: BTreeMap<String, Metered>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub usage_by_day: BTreeMap<String, Tally>,
    /// The earliest run whose sessions this one goes on writing, if that is not itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heir_of: Option<RunId>,
    /// Live children, and those that ended in the latest revision.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Child>,
    /// The runners that vanished with this run since it last finished an operation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub losses: Vec<RunnerId>,
    /// Each pause, and the end, if the launch has a callback. A later transition removes none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub standstills: Vec<Standstill>,
    /// Since the last claim.
    pub damaged_messages: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub seating: Seating,
    pub journal: Journal,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum State {
    /// An automatic retry that is queued, but not dispatched before its backoff has passed.
    Delayed {
        wait: Duration,
    },
    /// Queued, but not dispatched while its bot or snapshot is on hold, or its pool is forbidden.
    Held,
    /// Queued, but not dispatched before it has a seat that others hold.
    Waiting(Wait),
    Queued,
    Running {
        runner: RunnerId,
        /// How many of this attempt's reports are committed.
        reports: u64,
        request: Option<Request>,
    },
    Paused(Pause),
    Ended(End),
}

/// What the owner has been asked to do. A cancellation outranks a pause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Pause,
    Cancel,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pause {
    pub reason: Reason,
    /// The `resumable` fail node that was reached.
    pub node: Option<String>,
    pub questions: Vec<Question>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct End {
    pub status: Status,
    pub reason: Option<Reason>,
    pub degraded: bool,
    pub at: Timestamp,
    /// The automatic retry that is owed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retried_as: Option<RunId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Queued,
    Running,
    Paused,
    Completed,
    Failed,
    Cancelled,
    TimedOut,
}

impl Status {
    /// Nothing more happens to the run unless somebody asks for it.
    pub fn is_settled(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A pause or an end, for which a callback is owed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Standstill {
    pub at: Timestamp,
    pub status: Status,
    pub reason: Option<Reason>,
    pub is_parked: bool,
}

/// All that another runner needs to continue.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Progress {
    pub checkpoint: Checkpoint,
    /// The workspace's saved form; none if it has never held a file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Value>,
    #[serde(skip_serializing_if = "Index::is_empty")]
    pub provenance: Index,
    /// The blob that lists the files of the repository's checkout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkout: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work: Option<Box<Work>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub push: Option<Box<PushResult>>,
    /// The saved form of `PROJECT_SCRATCH_DIR`; none if it has never held a file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scratch: Option<Value>,
    /// The interpreter's clock, which a run inherits with a checkpoint.
    pub clock: Duration,
    /// The reading of `clock` when this run began. Its timeout counts from there.
    pub clock_inherited: Duration,
    pub log_bytes: u64,
}

impl Progress {
    pub(super) fn inherit(&self) -> Self {
        Self { clock_inherited: self.clock, log_bytes: 0, push: None, ..self.clone() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    pub operation_key: String,
    pub values: Map<String, Value>,
}

/// A subbot's run. While it lives, it has the status of its root.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Child {
    pub run_id: RunId,
    pub parent: RunId,
    pub bot: String,
    pub started_at: Timestamp,
    /// Its events lie in this range of the root's journal.
    pub first_event: u64,
    pub last_event: Option<u64>,
    pub end: Option<End>,
    /// Absent while its outputs are in the root's checkpoint.
    pub outputs: Option<Stored>,
    /// With that of its own children.
    #[serde(default, skip_serializing_if = "Tally::is_empty")]
    pub usage: Tally,
}

/// A child as its own row holds it.
#[derive(Serialize, Deserialize)]
pub enum Projection {
    #[serde(rename = "v1")]
    V1(Child),
}

impl Run {
    pub fn key(&self) -> RunKey {
        RunKey::new(&self.tenant, &self.run_id)
    }

    /// The first of the runs whose sessions this one may write.
    pub fn session_owner(&self) -> &RunId {
        self.heir_of.as_ref().unwrap_or(&self.run_id)
    }

    /// With that of its children, and without that of the run which it continues.
    pub fn usage(&self) -> Tally {
        let mut usage = Tally::default();
        self.attempts.iter().for_each(|attempt| usage += attempt.usage);
        usage
    }

    pub fn status(&self) -> Status {
        match &self.state {
            State::Delayed { .. } | State::Held | State::Waiting(_) | State::Queued => {
                Status::Queued
            }
            State::Running { .. } => Status::Running,
            State::Paused(_) => Status::Paused,
            State::Ended(end) => end.status,
        }
    }

    pub fn owner(&self) -> Option<&RunnerId> {
        match &self.state {
            State::Running { runner, .. } => Some(runner),
            _ => None,
        }
    }

    pub fn request(&self) -> Option<Request> {
        match &self.state {
            State::Running { request, .. } => *request,
            _ => None,
        }
    }

    pub fn end(&self) -> Option<&End> {
        match &self.state {
            State::Ended(end) => Some(end),
            _ => None,
        }
    }

    pub fn questions(&self) -> &[Question] {
        match &self.state {
            State::Paused(pause) => &pause.questions,
            _ => &[],
        }
    }

    /// What this run or one of its children asks, and then what that one's descendants ask.
    pub fn questions_of(&self, run_id: &RunId) -> Vec<&Question> {
        let concerns = |question: &&Question| {
            let mut line = std::iter::successors(Some(&question.run_id), |id| self.parent_of(id));
            line.any(|id| id == run_id)
        };
        let mut questions: Vec<_> = self.questions().iter().filter(concerns).collect();
        questions.sort_by_key(|question| question.run_id != *run_id);
        questions
    }

    fn parent_of(&self, run_id: &RunId) -> Option<&RunId> {
        self.children.iter().find(|child| child.run_id == *run_id).map(|child| &child.parent)
    }

    /// Whether a publisher must follow this write up: look at the hold or the key that the run
    /// waits for, pass on the key that it has left, or make the retry that it owes.
    pub fn awaits_publisher(&self) -> bool {
        matches!(self.state, State::Held | State::Waiting(Wait::Key))
            || (self.end().is_some() && self.concurrency_key().is_some())
            || self.end().is_some_and(|end| end.retried_as.is_some())
            || !self.standstills.is_empty()
    }
}
