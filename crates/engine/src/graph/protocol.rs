//! What the interpreter and its driver say to each other.
//!
//! All times are readings of the run's own clock: how long it has executed, over all attempts.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use botferry_types::RunId;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Given, ModelCall, Rehearsal, Secrets};
use crate::{Metered, Reason, provenance::Artifact};

/// What a launch chose, checked against the plan. It holds no default, so a resume on edited
/// source sees the new ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Inputs {
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub vars: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preset: Option<String>,
    /// Replaces caps of the root workflow's `budget` block.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub budget: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rehearsal: Option<Rehearsal>,
}

/// What an attempt gives the interpreter. None of it is in a checkpoint.
#[derive(Clone, Debug)]
pub struct Setting {
    pub run_id: RunId,
    /// The first of the runs whose sessions this one may go on writing. It forks the others.
    pub session_owner: RunId,
    pub inputs: Inputs,
    /// The tools' built environment, which is also what `${NAME}` sees.
    pub environment: BTreeMap<String, String>,
    /// Where the collection is materialized.
    pub collection_dir: String,
    pub secrets: Secrets,
}

/// Where the driver lays out a bundle's skills. The directory above holds nothing else, so Claude
/// Code can take it for a plugin named `bot`.
pub fn skills_dir(collection_dir: &str, bundle_dir: &str) -> String {
    let directory = std::path::Path::new(&format!("{collection_dir}-skills")).join(bundle_dir);
    directory.join("bot/skills").display().to_string()
}

/// One execution of one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Operation {
    pub run_id: RunId,
    pub node: String,
    /// The node's keyword, such as `tool`. An agent's step is a `turn` or a `tool_call`.
    pub kind: String,
    /// Follows from the run and the place in the graph, so it is the same after a recovery.
    pub key: String,
}

#[derive(Clone, Debug)]
pub enum Effect {
    /// Said again, after a restore, for each operation that is still open.
    OperationStarted(Operation),
    /// Said once, after the start of an operation whose edges have a `with`.
    Given(RunId, Given),
    OperationEnded(Operation, Ending),
    /// Said again, after a restore, for each child that is still live.
    ChildStarted {
        run_id: RunId,
        parent: RunId,
        bot: String,
    },
    ChildEnded {
        run_id: RunId,
        outcome: Outcome,
        outputs: Map<String, Value>,
    },
    /// A model was used by a node's operation, and by its step if a second one is named.
    Used(Vec<Operation>, Metered),
    Notice(Reason),
    /// Comes just before its operation's end.
    Published(Artifact),
    /// The driver first makes all earlier results durable.
    StartTool(ToolCall),
    /// The same for a call of a model.
    StartModel(Box<ModelCall>),
    /// Stops a tool or a call. The driver still reports its end.
    StopTool(Ticket),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Completed(Arc<Value>),
    Failed(Reason),
    Cancelled,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// `degraded`: a `best_effort` step failed, here or in a child.
    Completed {
        degraded: bool,
    },
    Failed(Reason),
    /// Only a child ends this way, when its branch is cancelled.
    Cancelled,
}

/// Names one process within one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

#[derive(Clone, Debug)]
pub struct ToolCall {
    pub ticket: Ticket,
    pub operation: Operation,
    pub program: Program,
    /// Added to [`Setting::environment`]: `BUNDLE_DIR`, `BOTFERRY_OPERATION_KEY` and the like.
    pub environment: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Program {
    Direct(Vec<String>),
    Script(Interpreter, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interpreter {
    Sh,
    Bash,
    Node,
    Python,
}

#[derive(Clone, Debug)]
pub enum ToolResult {
    /// A death by signal N is status 128 + N. `stderr_tail` only ever goes into a message.
    Exited { status: i32, stdout: Vec<u8>, stderr_tail: String },
    /// It could not start, or broke a limit. No postcondition or policy excuses this.
    Aborted(Reason),
}

/// Where the interpreter stands once it has been advanced.
#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// It has more pure work, and yields so that the driver can commit and see requests.
    Busy,
    /// Tools are running, or a timer is set.
    Waiting { wake_at: Option<Duration> },
    /// Nothing runs until a question is answered. Never empty.
    Asking(Vec<Question>),
    /// A `resumable` fail node was reached. A restore runs the node before it again.
    Halted { node: String, reason: Reason },
    /// No tool is running. A restore after a failure runs the failed node again.
    Ended(Outcome),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Question {
    /// The run that asks, which may be a child.
    pub run_id: RunId,
    pub node: String,
    pub operation_key: String,
    pub instructions: String,
    pub input: Value,
    /// The fields of the node's output schema; none if it has no schema.
    pub fields: Vec<AnswerField>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AnswerField {
    pub name: String,
    /// As the language spells it, such as `string[]`.
    #[serde(rename = "type")]
    pub type_name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub choices: Vec<String>,
}

/// A checkpoint is a set of entries, each a JSON text, so that a step writes only what it changed.
pub type Entries = BTreeMap<String, String>;

/// `None` removes an entry.
pub type Changes = Vec<(String, Option<String>)>;
