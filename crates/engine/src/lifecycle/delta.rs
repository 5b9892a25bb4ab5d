//! The chain of a run's plans: the one that it was admitted with, then a delta for each change.

use botferry_types::{Digest, RunId, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Code, EventKind, Run};
use crate::canonical_digest;

/// Only a plan that this process has just compiled can differ from a run's own.
const COMPILER: &str = concat!("botferry ", env!("CARGO_PKG_VERSION"));

/// A resume has put another plan in the place of a live run's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PlanDelta {
    /// Covers the run's id and every other field. It is the run's active plan hash from here on.
    pub id: Digest,
    /// Counts from 1.
    pub ordinal: u64,
    /// The active plan hash until here.
    pub previous: Digest,
    pub plan: Digest,
    pub snapshot: Digest,
    pub compiler: String,
    pub cause: String,
    pub at: Timestamp,
}

impl PlanDelta {
    /// What `id` must be.
    pub fn digest(&self, run_id: &RunId) -> Digest {
        canonical_digest(&json!({
            "run_id": run_id, "ordinal": self.ordinal, "previous": self.previous,
            "plan": self.plan, "snapshot": self.snapshot, "compiler": self.compiler,
            "cause": self.cause, "at": self.at,
        }))
    }
}

impl Run {
    pub fn active_plan(&self) -> Digest {
        self.deltas.last().map_or(self.code.plan, |delta| delta.id)
    }

    pub(super) fn change_code(&mut self, code: &Code, cause: &str) {
        if code.plan != self.code.plan {
            let mut delta = PlanDelta {
                id: code.plan,
                ordinal: self.deltas.len() as u64 + 1,
                previous: self.active_plan(),
                plan: code.plan,
                snapshot: code.snapshot,
                compiler: COMPILER.into(),
                cause: cause.into(),
                at: self.updated_at,
            };
            delta.id = delta.digest(&self.run_id);
            self.deltas.push(delta.clone());
            self.record(EventKind::PlanChanged(delta));
        }
        self.code = code.clone();
    }
}
