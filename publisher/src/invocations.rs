//! What became of each request for a run. An admitted one is part of its run's record.

use botferry_engine::{
    Reason,
    lifecycle::{AuditRow, Trigger},
};
use botferry_ledger::{Expiry, Kind};
use botferry_types::{RunId, Timestamp, error_chain};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{ApiError, Caller, Publisher, launch::new_run_id};

/// A refused name can be as long as a request.
const BOT_CHARS_KEPT: usize = 256;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum InvocationOutcome {
    Admitted,
    /// Its idempotency key had made a run before.
    Deduplicated,
    Refused,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct InvocationRecord {
    pub id: String,
    pub at: Timestamp,
    pub actor: String,
    #[serde(flatten)]
    pub trigger: Trigger,
    pub bot: Option<String>,
    pub outcome: InvocationOutcome,
    pub run_id: Option<RunId>,
    /// The `error_code` and the `error` that a refusal was answered with.
    pub reason: Option<Reason>,
}

impl Kind for InvocationRecord {
    const KIND: &'static str = "invocation";

    fn expiry(&self) -> Option<Expiry> {
        Some(Expiry::After(self.at))
    }
}

impl InvocationRecord {
    /// None for an automatic retry, which belongs to an earlier invocation.
    pub fn admitted(AuditRow { id, at, actor, meta, .. }: AuditRow) -> Option<Self> {
        let meta = Value::Object(meta);
        (meta["invocation_id"] == id).then(|| Self {
            at,
            actor,
            trigger: Trigger::deserialize(&meta).unwrap_or_default(),
            bot: meta["bot"].as_str().map(String::from),
            outcome: InvocationOutcome::Admitted,
            run_id: id.parse().ok(),
            reason: None,
            id,
        })
    }
}

impl Publisher {
    /// Records a request that made no run: it found this earlier one, or was refused. The caller
    /// gets its answer even if the record cannot be written.
    pub(crate) async fn record_unadmitted(
        &self,
        caller: &Caller,
        bot: Option<&str>,
        answer: Result<&RunId, &ApiError>,
    ) {
        // A malformed request changes nothing, and one that met an outage was not decided.
        if answer.is_err_and(|refusal| matches!(refusal.status().as_u16(), 400 | 503)) {
            return;
        }
        let record = InvocationRecord {
            id: new_run_id().to_string(),
            at: Timestamp::now(),
            actor: caller.actor.clone(),
            trigger: caller.trigger.clone(),
            bot: bot.map(|bot| bot.chars().take(BOT_CHARS_KEPT).collect()),
            outcome: answer.map_or(InvocationOutcome::Refused, |_| InvocationOutcome::Deduplicated),
            run_id: answer.ok().cloned(),
            reason: answer.err().map(|refusal| Reason::new(&refusal.error_code, &refusal.error)),
        };
        if let Err(error) =
            self.ledger.commit(vec![record.create(&caller.tenant, &record.id)]).await
        {
            let (tenant, error) = (&caller.tenant, error_chain(&error));
            tracing::warn!(%tenant, error, "an invocation was not recorded");
        }
    }
}
