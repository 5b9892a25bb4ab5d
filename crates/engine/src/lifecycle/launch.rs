//! What a run is made from.

use schemars::JsonSchema;
use std::{collections::BTreeMap, time::Duration};

use botferry_types::{Digest, PoolName, RunId, RunKey, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    BundleSources, Client, EventKind, Journal, Progress, Repository, Run, Seating, Sharing, State,
    Stored, Trigger, seats::is_default,
};

/// The bytes that a run executes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Code {
    pub snapshot: Digest,
    pub plan: Digest,
    pub workflow_hash: Digest,
    #[serde(default, skip_serializing_if = "BundleSources::is_empty")]
    pub bundles: BundleSources,
}

/// What the caller asked for. It survives every resume and passes to every descendant.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Launch {
    pub bot: String,
    /// Whether `bot` is a name that a resume can resolve again.
    pub named: bool,
    pub pool: PoolName,
    /// The interpreter's `Inputs`.
    pub inputs: Stored,
    /// The workflow's caps, with those of `inputs` laid over them.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub budget: Map<String, Value>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Counts time spent executing, not time spent queued or paused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub without: Vec<String>,
    /// Whether the code uses any feature that `without` names.
    pub waived: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rebuildable: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<RetryPolicy>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sharing: Sharing,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repository: Option<Box<Repository>>,
    /// The URL that hears of each standstill.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub callback: Option<String>,
    /// Whether `inputs` hold a rehearsal's script.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rehearsal: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RetryPolicy {
    pub retries: u32,
    /// The wait before the first retry. It doubles for each further one.
    pub backoff: Duration,
}

impl RetryPolicy {
    pub const BACKOFF_MAX: Duration = Duration::from_secs(3600);

    /// `retry` counts from 1.
    fn wait_before(&self, retry: u32) -> Duration {
        self.backoff.saturating_mul(2u32.saturating_pow(retry - 1)).min(Self::BACKOFF_MAX)
    }
}

/// The request behind a run. It is written with the run, so a crash cannot part them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Invocation {
    /// The id of the first run that it made.
    pub id: RunId,
    pub actor: String,
    #[serde(default)]
    pub trigger: Trigger,
    #[serde(default)]
    pub client: Client,
    /// The name of the workflow that was admitted.
    #[serde(default)]
    pub workflow: String,
    /// Which automatic retry this run is; 0 for the first run.
    pub retry: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idempotency: Option<Idempotency>,
    /// The W3C context of the span that the run's attempts descend from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Idempotency {
    pub key: String,
    pub request: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lineage {
    pub parent_run_id: RunId,
    pub relation: Relation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    Delegation,
    Resume,
    Retry,
    Replay,
    Fork,
}

/// An invocation that has passed every check.
#[derive(Debug)]
pub struct Admission<'a> {
    pub key: RunKey,
    pub version: u32,
    pub launch: Launch,
    pub code: Code,
    pub invocation: Invocation,
    /// The run that the new one descends from.
    pub parent: Option<(&'a Run, Relation)>,
    /// Goes into the journal's first event.
    pub note: Option<String>,
}

impl Admission<'_> {
    pub fn into_run(self, now: Timestamp) -> Run {
        let inherited = self.parent.filter(|(_, relation)| *relation != Relation::Replay);
        let delay = self.launch.retry.filter(|_| self.invocation.retry > 0);
        // The store admits one such run: the retry that is owed, else the first to take the key.
        let predecessor = inherited.filter(|(run, _)| match run.end() {
            Some(end) if end.retried_as.is_some() => self.invocation.retry > 0,
            _ => self.invocation.idempotency.is_some(),
        });
        let mut journal = Journal::default();
        journal.append(now, &self.key.run_id, EventKind::RunQueued { note: self.note });
        Run {
            format: self.version,
            revision: 1,
            state: delay.map_or(State::Queued, |policy| State::Delayed {
                wait: policy.wait_before(self.invocation.retry),
            }),
            dispatch: 1,
            lineage: self.parent.map(|(parent, relation)| Lineage {
                parent_run_id: parent.run_id.clone(),
                relation,
            }),
            workspace_id: inherited.map_or(&self.key.run_id, |(run, _)| &run.workspace_id).clone(),
            progress: inherited.map_or_else(Progress::default, |(run, _)| run.progress.inherit()),
            answers: inherited.map(|(run, _)| run.answers.clone()).unwrap_or_default(),
            attempts: Vec::new(),
            deltas: Vec::new(),
            open: Vec::new(),
            meters: BTreeMap::new(),
            usage_by_day: BTreeMap::new(),
            heir_of: predecessor.map(|(run, _)| run.session_owner().clone()),
            children: Vec::new(),
            losses: Vec::new(),
            standstills: Vec::new(),
            damaged_messages: 0,
            seating: Seating::default(),
            created_at: now,
            updated_at: now,
            journal,
            tenant: self.key.tenant,
            run_id: self.key.run_id,
            launch: self.launch,
            code: self.code,
            invocation: self.invocation,
        }
    }
}
