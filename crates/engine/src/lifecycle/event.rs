//! The journal: what happened to a root run and its children, in one order.

use botferry_types::{Digest, RunId, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};

use super::{Attempt, End, Passage, PlanDelta, Status, with_check};
use crate::{
    Metered, Reason,
    graph::Given,
    provenance::{AnswerEvidence, Batch},
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// Counts from 1 through the root's journal, so one run's own events may skip numbers.
    pub seq: u64,
    pub at: Timestamp,
    pub run_id: RunId,
    #[serde(flatten)]
    pub kind: EventKind,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "data", rename_all = "snake_case")]
pub enum EventKind {
    RunQueued {
        note: Option<String>,
    },
    RunStarted {
        attempt: Attempt,
    },
    RunResumed {
        attempt: Attempt,
    },
    RunPaused {
        reason: Reason,
    },
    RunCompleted {},
    RunFailed {
        reason: Option<Reason>,
    },
    RunCancelled {
        reason: Option<Reason>,
    },
    RunTimedOut {
        reason: Option<Reason>,
    },
    CancelRequested {},
    PauseRequested {},
    QuestionAnswered {
        node: String,
        actor: String,
        values: Map<String, Value>,
        #[serde(default)]
        evidence: Option<AnswerEvidence>,
    },
    OperationStarted {
        node: String,
        kind: String,
        key: String,
    },
    /// What the `with` of its edges gave an operation. One that got nothing has no such event.
    OperationInput(Given),
    OperationEnded(EndedOperation),
    ChildStarted {
        child_run_id: RunId,
        bot: String,
    },
    /// An attempt goes on with a child that an earlier one started.
    SubbotAttached {
        child_run_id: RunId,
        bot: String,
    },
    PlanChanged(PlanDelta),
    FileProvenance(Box<Batch>),
    /// Changes whose origin is not known.
    FileProvenanceGap(Box<Batch>),
    Log(Log),
    /// Something that the run's owner should know, and that does not change its outcome.
    Notice(Reason),
}

impl EventKind {
    pub fn batch(&self) -> Option<&Batch> {
        match self {
            Self::FileProvenance(batch) | Self::FileProvenanceGap(batch) => Some(batch),
            _ => None,
        }
    }
}

impl From<&End> for EventKind {
    fn from(end: &End) -> Self {
        let reason = end.reason.clone();
        match end.status {
            Status::Completed => Self::RunCompleted {},
            Status::Cancelled => Self::RunCancelled { reason },
            Status::TimedOut => Self::RunTimedOut { reason },
            _ => Self::RunFailed { reason },
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EndedOperation {
    pub node: String,
    pub kind: String,
    pub key: String,
    pub status: OperationStatus,
    pub started_at: Timestamp,
    /// The run's active plan hash when the operation ended.
    pub active_plan: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Value>,
    /// In place of an `output` that is too large for the journal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_blob: Option<Digest>,
    #[serde(flatten)]
    pub used: Option<Metered>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OperationStatus {
    Running,
    /// Open while its run is queued or paused.
    Waiting,
    Completed,
    Failed,
    Cancelled,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Log {
    pub node: String,
    pub stream: Stream,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Stdout,
    Stderr,
    /// What an agent says.
    Assistant,
    /// A tool's name and arguments, as an agent calls it.
    ToolCall,
    ToolResult,
}

/// The newest events. Older ones are in segments of their own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Journal {
    /// The number of the newest event.
    pub last: u64,
    /// Covers every event, in order: see [`Self::link`].
    #[serde(default)]
    pub digest: Option<Digest>,
    /// Kept as text, because most writers only carry them along.
    pub tail: Vec<Box<RawValue>>,
    /// Segments in which none of the root's operations ends, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lulls: Vec<Passage>,
}

impl Journal {
    pub(super) fn append(&mut self, at: Timestamp, run_id: &RunId, kind: EventKind) {
        self.last += 1;
        let event = Event { seq: self.last, at, run_id: run_id.clone(), kind };
        let (text, digest) = with_check(serde_json::to_string(&event).expect("plain data"));
        self.digest = Some(Self::link(self.digest, digest));
        self.tail.push(RawValue::from_string(text).expect("an object with one more member"));
    }

    /// The digest of a journal that had `before`, after one more event.
    pub fn link(before: Option<Digest>, event: Digest) -> Digest {
        before.map_or(event, |before| Digest::of(before.hex() + &event.hex()))
    }

    /// The number of the tail's first event.
    pub fn tail_start(&self) -> u64 {
        self.last + 1 - self.tail.len() as u64
    }
}
