//! Audit rows for changes of the control plane. A run's launch is audited in the run's own record.

use botferry_engine::lifecycle::AuditRow;
use botferry_ledger::{Expiry, Kind, LedgerError};
use botferry_store::{RecordWrite, Written};
use botferry_types::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Caller, Publisher, launch::new_run_id};

#[derive(Serialize, Deserialize)]
pub struct Audited(pub AuditRow);

impl Kind for Audited {
    const KIND: &'static str = "audit";

    fn expiry(&self) -> Option<Expiry> {
        Some(Expiry::After(self.0.at))
    }
}

impl Caller {
    /// The write of one row, to be committed with the change that it tells of. `meta` is an
    /// object, and holds no var and no secret.
    pub fn audit(&self, action: &str, target: impl ToString, meta: Value) -> RecordWrite {
        let id = new_run_id().to_string();
        let row = AuditRow {
            id: id.clone(),
            at: Timestamp::now(),
            action: action.into(),
            actor: self.actor.clone(),
            target: target.to_string(),
            client: self.client.clone(),
            meta: meta.as_object().cloned().unwrap_or_default(),
        };
        Audited(row).create(&self.tenant, &id)
    }
}

impl Publisher {
    /// For a change that is not a control record's, and so cannot share a commit with its row.
    /// Call it first: a crash then leaves a row without a change, and never the reverse.
    pub(crate) async fn audit_intent(
        &self,
        caller: &Caller,
        action: &str,
        target: impl ToString,
        meta: Value,
    ) -> Result<Written, LedgerError> {
        self.ledger.commit(vec![caller.audit(action, target, meta)]).await
    }
}
