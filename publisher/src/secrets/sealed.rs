//! Lists, sets and removes a tenant's sealed values of one purpose, each change with its audit row.

use botferry_ledger::{Kept, LedgerError, Purpose, StoredSecret};
use botferry_store::{RecordWrite, Written};
use botferry_types::Tenant;

use crate::{
    ApiError, Publisher,
    http::paging::{Order, Paging},
};

impl Publisher {
    /// Names and cursors leave the purpose out.
    pub(crate) async fn sealed_page(
        &self,
        tenant: &Tenant,
        purpose: Purpose,
        mut paging: Paging,
    ) -> Result<(Vec<(String, StoredSecret)>, Option<String>), ApiError> {
        let prefix = purpose.record_name("");
        paging.cursor = paging.cursor.map(|name| purpose.record_name(&name));
        let (page, next) = self.page(tenant, &prefix, Order::Ascending, paging).await?;
        let own_part = |name: String| name[prefix.len()..].to_owned();
        let page = page.into_iter().map(|Kept { name, value, .. }| (own_part(name), value));
        Ok((page.collect(), next.map(own_part)))
    }

    pub(crate) async fn set_sealed(
        &self,
        tenant: &Tenant,
        purpose: Purpose,
        name: &str,
        value: &str,
        audit: RecordWrite,
    ) -> Result<(), LedgerError> {
        loop {
            let write = self.ledger.seal_secret(tenant, purpose, name, value).await?;
            if self.ledger.commit(vec![write, audit.clone()]).await? == Written::Applied {
                return Ok(());
            }
        }
    }

    /// Returns whether there was such a value.
    pub(crate) async fn remove_sealed(
        &self,
        tenant: &Tenant,
        purpose: Purpose,
        name: &str,
        audit: RecordWrite,
    ) -> Result<bool, LedgerError> {
        while let Some(write) = self.ledger.remove_secret(tenant, purpose, name).await? {
            if self.ledger.commit(vec![write, audit.clone()]).await? == Written::Applied {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
