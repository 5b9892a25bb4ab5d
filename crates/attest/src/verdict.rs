//! What a verification found.

use std::fmt::Display;

use botferry_types::RunId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One lost pack can spoil any number of files, and nobody reads more than this.
const PROBLEMS_MAX: usize = 100;
/// Messages quote what was damaged.
const MESSAGE_CHARS_MAX: usize = 500;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    pub run_id: RunId,
    pub intact: bool,
    /// The first 100.
    pub problems: Vec<Problem>,
    /// How many of each were checked.
    pub attempts: usize,
    pub plan_deltas: usize,
    pub events: u64,
    pub blobs: usize,
    pub files: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{object}: {message}")]
pub struct Problem {
    /// Such as `plan delta 2`, `event 17` or `layer sha256:…`.
    pub object: String,
    pub fault: Fault,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Missing,
    /// It does not match its own digest, or cannot be read.
    Altered,
    OutOfOrder,
    /// It is whole, and contradicts something else.
    Inconsistent,
    /// An export holds it, and the run does not name it.
    Unexpected,
}

impl Fault {
    pub(crate) fn of(self, object: impl Display, message: impl Display) -> Problem {
        let message = message.to_string().chars().take(MESSAGE_CHARS_MAX).collect();
        Problem { object: object.to_string(), fault: self, message }
    }
}

impl Verdict {
    pub(crate) fn new(run_id: RunId) -> Self {
        let (problems, attempts, plan_deltas, events, blobs, files) = Default::default();
        Self { run_id, intact: true, problems, attempts, plan_deltas, events, blobs, files }
    }

    pub(crate) fn note(&mut self, problem: Problem) {
        self.intact = false;
        if self.problems.len() < PROBLEMS_MAX && !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }
}
