//! What the interpreter and a model backend say to each other.
//!
//! A call is one stretch of one conversation, on one route. The interpreter decides all that lies
//! between two calls: fallbacks, the check of an answer and its repair, questions and sessions.

use std::time::Duration;

pub use botferry_lang::plan::Backend;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Operation, Ticket};
use crate::{Reason, Usage};

#[derive(Clone, Debug)]
pub struct ModelCall {
    pub ticket: Ticket,
    /// The node's operation.
    pub operation: Operation,
    pub route: Route,
    /// Whole: the node's prompt, the notes, the cursors and the preset. It may be empty.
    pub system: String,
    pub prompt: Prompt,
    /// What this backend last reported of the conversation to go on from. None starts a new one.
    pub conversation: Option<Value>,
    /// The session that the call writes. A fork has a new one, with another's `conversation`.
    pub session_id: String,
    /// The JSON Schema of the answer, if it must be an object.
    pub schema: Option<Value>,
    pub access: Access,
    pub limits: Limits,
    /// `low`, `medium`, `high`, `xhigh`, `max`, or whatever a quoted value came to.
    pub reasoning_effort: Option<String>,
    /// The node's `command`: the program to start in place of the backend's own.
    pub command: Option<String>,
    /// Paths, absolute or in the workspace.
    pub images: Vec<String>,
    /// The files below `$BUNDLE_SKILLS_DIR`, relative to it.
    pub skills: Vec<String>,
    /// As for a tool: `BUNDLE_DIR`, `BUNDLE_SKILLS_DIR`, `BOTFERRY_OPERATION_KEY` and the like.
    pub environment: Vec<(String, String)>,
    /// How many steps of this operation have ended before this call.
    pub steps: u64,
}

impl ModelCall {
    /// The key of a step of this call, counted from 0. It is the same after a recovery.
    pub fn step_key(&self, index: u64) -> String {
        step_key(&self.operation, self.steps + index)
    }
}

pub(super) fn step_key(operation: &Operation, steps_before: u64) -> String {
    format!("{}-{}", operation.key, steps_before + 1)
}

/// Where a call goes, with `${NAME}` expanded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub backend: Backend,
    /// As written, with or without `provider/`. None leaves the choice to the backend.
    pub model: Option<String>,
    /// One item of the node's `provider`.
    pub provider: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Prompt {
    /// A message to add to the conversation. Never empty.
    User(String),
    /// The reply to the [`ModelEnd::Question`] with which the conversation stopped.
    Answer(String),
    /// Nothing to add: an earlier call was cut short after a step, and this one goes on from there.
    Continue,
}

/// What an agent may do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// None if the node lists none: then a CLI has its own, and `claw` has none.
    pub tools: Option<Vec<String>>,
    pub readonly: bool,

    /// If not empty, only tools that match one of these: `name`, `prefix.*` or `*`.
    pub tool_policy: Vec<String>,
    pub permission: Permission,
    pub mcp_servers: Vec<McpServer>,
    /// Offer `ask_user`. Never set for a CLI, whose questions the interpreter reads from its answer.
    pub may_ask: bool,
}

/// Rules such as `Bash(git push:*)` are tried in the order deny, ask, allow; then the mode decides.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Permission {
    pub mode: PermissionMode,
    pub deny: Vec<String>,
    pub ask: Vec<String>,
    pub allow: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PermissionMode {
    /// Allows what no rule matches.
    #[default]
    Off,
    Ask,
    Deny,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct McpServer {
    pub name: String,
    pub transport: McpTransport,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum McpTransport {
    Stdio { command: String, args: Vec<String> },
    Http { url: String },
    Sse { url: String },
}

/// None leaves a limit to the backend.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    pub tool_max_steps: Option<u64>,
    /// Of one reply.
    pub max_tokens: Option<u64>,
    pub compaction_threshold: Option<f64>,
    pub compaction_preserve_recent: Option<u64>,
    /// The interpreter stops the call after this long, so a longer backoff is pointless.
    pub time_left: Option<Duration>,
}

/// What a backend reports, in order. The last is always `Ended`, for a stopped call too.
#[derive(Clone, Debug, PartialEq)]
pub enum ModelNews {
    /// Opens an operation of its own. A call has one step open at a time.
    StepStarted(Step),
    /// Tokens since the last such news, charged at once. Outside a step, a cost also covers those
    /// earlier reports of this call that came without one.
    Used {
        usage: Usage,
        served_model: Option<String>,
    },
    /// From a backend without steps: its model has not answered yet, so a spent budget stops it.
    GoesOn,
    /// The driver commits this, with the workspace, before the next step starts.
    StepEnded {
        /// For the journal, so it should be short. An error fails the step alone.
        result: Result<Value, Reason>,
        /// Small, and opaque to the interpreter. It names blobs that are stored already.
        conversation: Value,
    },
    Ended(ModelEnd),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Turn,
    ToolCall { tool: String },
}

#[derive(Clone, Debug, PartialEq)]
pub enum ModelEnd {
    /// The backend's structured result if it has one, and its final text. Neither is checked yet.
    Answer { structured: Option<Value>, text: String, conversation: Option<Value> },
    /// The agent called `ask_user`, or a tool call needs a person's permission.
    Question { text: String, is_permission: bool, conversation: Value },
    /// The backend has given up, after whatever retries it makes.
    Failed { cause: Cause, reason: Reason },
}

/// What a fallback's `on` chooses by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A rate limit or a quota.
    UsageWindow,
    /// A key is missing or refused.
    Auth,
    /// The program or the model does not exist here.
    Unavailable,
    /// Server errors, cut connections, or replies that are malformed or silent.
    TransientExhausted,
    Other,
}
