//! Bounds how many things of each kind a tenant keeps in the store that all tenants share.

use botferry_ledger::Kind;
use botferry_types::Tenant;

use crate::{ApiError, Publisher};

/// Far above a schedule or a token for each repository of a large company. Requests that race can
/// each take the last place.
const RECORDS_MAX: u64 = 10_000;

impl Publisher {
    /// Refuses a further record of this kind under `prefix`. One that exists may still change.
    pub(crate) async fn check_room<T: Kind>(
        &self,
        tenant: &Tenant,
        what: &str,
        prefix: &str,
        name: &str,
    ) -> Result<(), ApiError> {
        let count = self.ledger.runs.count_records(tenant, T::KIND, prefix).await?;
        if count < RECORDS_MAX
            || self.ledger.record::<T>(tenant, &format!("{prefix}{name}")).await?.is_some()
        {
            return Ok(());
        }
        let message = format!("the tenant has reached its limit of {RECORDS_MAX} {what}");
        Err(ApiError::new("tenant_full", message).hint("reuse a name, or use another tenant"))
    }
}
