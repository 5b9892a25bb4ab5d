//! An attempt's record: what it executes, under an id that anyone can compute again.

use botferry_types::{Digest, RunId, RunnerId, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{BundleSources, Run};
use crate::{Tally, canonical_digest};

/// One stretch of a run on one runner. Only its `usage` ever changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    /// Covers the root run's id, and every other field but `usage`.
    pub id: Digest,
    pub snapshot: Digest,
    pub plan: Digest,
    pub workflow_hash: Digest,
    /// The id of the newest plan delta, or `plan` if there is none.
    pub active_plan: Digest,
    /// Of the vars, preset and budget that were asked for.
    pub inputs: Digest,
    /// The caps in force. One that is absent does not apply.
    pub budget: Map<String, Value>,
    pub bundles: BundleSources,
    pub runner: RunnerId,
    pub epoch: u64,
    pub started_at: Timestamp,
    /// The `seq` of its opening event. Its events end before the next attempt's.
    pub first_event: u64,
    /// Absent if it has used no model.
    #[serde(default, skip_serializing_if = "Tally::is_empty")]
    pub usage: Tally,
}

impl Attempt {
    /// What `id` must be.
    pub fn digest(&self, root: &RunId) -> Digest {
        canonical_digest(&json!({
            "run_id": root, "snapshot": self.snapshot, "plan": self.plan,
            "workflow_hash": self.workflow_hash, "active_plan": self.active_plan,
            "inputs": self.inputs, "budget": self.budget, "bundles": self.bundles,
            "runner": self.runner, "epoch": self.epoch, "started_at": self.started_at,
            "first_event": self.first_event,
        }))
    }
}

impl Run {
    /// The attempt that the journal's next event opens.
    pub(super) fn next_attempt(&self, runner: &RunnerId, epoch: u64) -> Attempt {
        let attempt = Attempt {
            id: self.code.snapshot,
            snapshot: self.code.snapshot,
            plan: self.code.plan,
            workflow_hash: self.code.workflow_hash,
            active_plan: self.active_plan(),
            inputs: self.launch.inputs.digest(),
            budget: self.launch.budget.clone(),
            bundles: self.code.bundles.clone(),
            runner: runner.clone(),
            epoch,
            started_at: self.updated_at,
            first_event: self.journal.last + 1,
            usage: Tally::default(),
        };
        Attempt { id: attempt.digest(&self.run_id), ..attempt }
    }

    /// The `seq` of an attempt's last event, once a later attempt has begun.
    pub fn last_event_of(&self, attempt: &Attempt) -> Option<u64> {
        let next = self.attempts.iter().find(|next| next.first_event > attempt.first_event)?;
        Some(next.first_event - 1)
    }
}
