//! Who did what. A root run carries the row of its own launch, so nothing can part the two.

use botferry_types::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Relation, Run};

/// The surface through which a run was asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "trigger", rename_all = "snake_case")]
pub enum Trigger {
    #[default]
    Api,
    Batch,
    Schedule {
        schedule_id: String,
        occurrence: String,
    },
    Webhook {
        webhook: String,
        delivery_id: String,
    },
}

/// Where a request came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Client {
    /// The peer of the connection.
    pub ip: Option<String>,
    /// `X-Forwarded-For`, which is only as true as the proxy in front.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forwarded_for: Option<String>,
    pub user_agent: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditRow {
    /// Sorts by time. For a launch, the run's id.
    pub id: String,
    pub at: Timestamp,
    /// Such as `run.launched` or `token.revoked`.
    pub action: String,
    pub actor: String,
    /// The name or id of what was acted on.
    pub target: String,
    #[serde(flatten)]
    pub client: Client,
    pub meta: Map<String, Value>,
}

impl AuditRow {
    pub const LAUNCHED: &str = "run.launched";
    pub const FORKED: &str = "run.forked";
}

impl Run {
    /// Made only from what never changes after admission, and never from the vars.
    pub fn audit_row(&self) -> AuditRow {
        let invocation = &self.invocation;
        let mut meta = Map::from_iter([
            ("bot".into(), json!(self.launch.bot)),
            ("workflow".into(), json!(invocation.workflow)),
            ("invocation_id".into(), json!(invocation.id)),
        ]);
        let lineage = self.lineage.as_ref().map(|lineage| json!(lineage));
        for fields in [Some(json!(invocation.trigger)), lineage].into_iter().flatten() {
            meta.extend(fields.as_object().cloned().unwrap_or_default());
        }
        if let Some(repository) = &self.launch.repository {
            meta.insert("repo".into(), json!(repository.url));
        }
        if invocation.retry > 0 {
            meta.insert("retry".into(), invocation.retry.into());
        }
        let is_fork = self.lineage.as_ref().is_some_and(|edge| edge.relation == Relation::Fork);
        AuditRow {
            id: self.run_id.to_string(),
            at: self.created_at,
            action: if is_fork { AuditRow::FORKED } else { AuditRow::LAUNCHED }.into(),
            actor: invocation.actor.clone(),
            target: self.run_id.to_string(),
            client: invocation.client.clone(),
            meta,
        }
    }
}
