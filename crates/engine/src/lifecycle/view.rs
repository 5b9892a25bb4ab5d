//! A run as the API shows it. Readers ignore fields that they do not know.

use schemars::JsonSchema;
use std::collections::BTreeMap;

use botferry_types::{Digest, PoolName, RunId, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::{
    Attempt, BundleSources, Child, Concurrency, End, EndedOperation, Lineage, OperationStatus,
    Priority, Relation, RepositoryView, Run, State, Status,
};
use crate::{Metered, Reason, Tally, graph::AnswerField};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunSummary {
    pub run_id: RunId,
    pub bot: String,
    pub status: Status,
    pub reason: Option<Reason>,
    pub snapshot: Digest,
    /// The tier and version of each of the snapshot's bundles that was found by name.
    #[serde(default)]
    pub bundles: BundleSources,
    pub lineage: Option<Lineage>,
    pub pause: Option<PauseView>,
    pub quality: Option<Quality>,
    pub without: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repository: Option<RepositoryView>,
    pub pool: PoolName,
    #[serde(default)]
    pub priority: Priority,
    pub concurrency: Option<Concurrency>,
    pub schema_version: u32,
    /// That of the latest attempt.
    pub epoch: Option<u64>,
    pub labels: BTreeMap<String, String>,
    /// The automatic retry that continues this run.
    pub retried_as: Option<RunId>,
    /// A script answered in place of every model.
    #[serde(default)]
    pub rehearsal: bool,
    /// What the launch asked for and may not get.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// With that of its children, and without that of the run which it continues.
    #[serde(default)]
    pub usage: Tally,
    /// Of a root run, by the date in UTC.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub usage_by_day: BTreeMap<String, Tally>,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct RunDetail {
    #[serde(flatten)]
    pub summary: RunSummary,
    pub attempts: Vec<Attempt>,
    pub operations: Vec<OperationView>,
    pub outputs: BTreeMap<String, Box<RawValue>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Quality {
    Full,
    Degraded,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PauseView {
    pub node: Option<String>,
    pub instructions: String,
    /// The run that asks, which may be a child; none if nothing is asked.
    pub run_id: Option<RunId>,
    /// Names this very question, so that an answer cannot land on a later one.
    pub question: Option<String>,
    pub input: Value,
    pub fields: Vec<AnswerField>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OperationView {
    pub node: String,
    pub status: OperationStatus,
    pub kind: String,
    pub key: String,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub active_plan: Digest,
    pub reason: Option<Reason>,
    /// Only if it has used a model. A node's includes that of its steps.
    #[serde(flatten)]
    pub used: Option<Metered>,
}

impl OperationView {
    pub fn ended(operation: EndedOperation, at: Timestamp) -> Self {
        let EndedOperation {
            node, status, kind, key, started_at, active_plan, reason, used, ..
        } = operation;
        Self { node, status, kind, key, started_at, ended_at: Some(at), active_plan, reason, used }
    }
}

impl Run {
    /// Of this run, or of one of its children.
    pub fn summary(&self, child: Option<&Child>) -> RunSummary {
        let run_id = child.map_or(&self.run_id, |child| &child.run_id);
        let end = child.map_or(self.end(), |child| child.end.as_ref());
        let pause = match &self.state {
            State::Paused(pause) if end.is_none() => Some(pause),
            _ => None,
        };
        let attempts = self.attempts_of(child);
        RunSummary {
            run_id: run_id.clone(),
            bot: child.map_or(&self.launch.bot, |child| &child.bot).clone(),
            status: self.status_of(child),
            reason: match end {
                Some(end) => end.reason.clone(),
                None => pause.map(|pause| pause.reason.clone()).or_else(|| self.waiting_for()),
            },
            snapshot: child.and(attempts.last()).map_or(self.code.snapshot, |last| last.snapshot),
            bundles: child
                .and(attempts.last())
                .map_or(&self.code.bundles, |last| &last.bundles)
                .clone(),
            lineage: child.map_or(self.lineage.clone(), |child| {
                Some(Lineage {
                    parent_run_id: child.parent.clone(),
                    relation: Relation::Delegation,
                })
            }),
            pause: pause.map(|pause| {
                let question = self.questions_of(run_id).first().copied();
                PauseView {
                    node: question.map(|q| q.node.clone()).or(pause.node.clone()),
                    instructions: question
                        .map_or(&pause.reason.message, |q| &q.instructions)
                        .clone(),
                    run_id: question.map(|q| q.run_id.clone()),
                    question: question.map(|q| q.operation_key.clone()),
                    input: question.map(|q| q.input.clone()).unwrap_or_default(),
                    fields: question.map(|q| q.fields.clone()).unwrap_or_default(),
                }
            }),
            quality: end.and_then(End::quality),
            without: self.launch.without.clone(),
            repository: self.repository_view(child.is_none()),
            pool: self.launch.pool.clone(),
            priority: self.launch.sharing.priority,
            concurrency: self.launch.sharing.concurrency.clone(),
            schema_version: self.format,
            epoch: attempts.last().map(|attempt| attempt.epoch),
            labels: self.launch.labels.clone(),
            retried_as: end.and_then(|end| end.retried_as.clone()),
            rehearsal: self.launch.rehearsal,
            warnings: self.launch.warnings.clone(),
            usage: child.map_or_else(|| self.usage(), |child| child.usage),
            usage_by_day: child.map_or_else(|| self.usage_by_day.clone(), |_| BTreeMap::new()),
            created_at: child.map_or(self.created_at, |child| child.started_at),
            started_at: child.map(|c| c.started_at).or(attempts.first().map(|a| a.started_at)),
            ended_at: end.map(|end| end.at),
        }
    }

    pub fn status_of(&self, child: Option<&Child>) -> Status {
        child.and_then(|child| child.end.as_ref()).map_or(self.status(), |end| end.status)
    }

    /// A child has those of its root's attempts during which it lived.
    pub fn attempts_of(&self, child: Option<&Child>) -> &[Attempt] {
        let Some(child) = child else { return &self.attempts };
        let begun_by = |seq| self.attempts.partition_point(|attempt| attempt.first_event <= seq);
        let until = child.last_event.map_or(self.attempts.len(), begun_by);
        &self.attempts[begun_by(child.first_event).saturating_sub(1).min(until)..until]
    }

    pub fn open_operations(&self, run_id: &RunId) -> impl Iterator<Item = OperationView> {
        let status = match self.status() {
            Status::Running => OperationStatus::Running,
            _ => OperationStatus::Waiting,
        };
        let own = self.open.iter().filter(move |(operation, _)| operation.run_id == *run_id);
        own.map(move |(operation, started_at)| OperationView {
            node: operation.node.clone(),
            status,
            kind: operation.kind.clone(),
            key: operation.key.clone(),
            started_at: *started_at,
            ended_at: None,
            active_plan: self.active_plan(),
            reason: None,
            used: self.meters.get(&operation.key).cloned(),
        })
    }
}

impl End {
    fn quality(&self) -> Option<Quality> {
        let quality = if self.degraded { Quality::Degraded } else { Quality::Full };
        (self.status == Status::Completed).then_some(quality)
    }
}
