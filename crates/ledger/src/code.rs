//! Reads a run's stored snapshot and plan.

use botferry_bundle::Snapshot;
use botferry_lang::Plan;
use botferry_types::error_chain;

use crate::LedgerError;

pub fn parse_code(snapshot: &[u8], plan: &[u8]) -> Result<(Snapshot, Plan), LedgerError> {
    let snapshot = Snapshot::from_bytes(snapshot)
        .map_err(|error| LedgerError::unreadable("the run's snapshot", error_chain(&error)))?;
    let plan = Plan::from_bytes(plan)
        .map_err(|error| LedgerError::unreadable("the run's plan", error_chain(&error)))?;
    Ok((snapshot, plan))
}
