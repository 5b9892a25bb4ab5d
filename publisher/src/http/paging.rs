//! Pages of control records.

use botferry_ledger::{Kept, Kind};
use botferry_store::RecordRange;
use botferry_types::Tenant;
use schemars::JsonSchema;
use serde::Deserialize;

use super::extract::page_size;
use crate::{ApiError, Publisher};

const PAGE_ITEMS_DEFAULT: usize = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Paging {
    pub limit: Option<usize>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Ascending,
    Descending,
}

impl Publisher {
    /// The records whose names start with `prefix`, and the next page's cursor.
    pub(crate) async fn page<T: Kind>(
        &self,
        tenant: &Tenant,
        prefix: &str,
        order: Order,
        Paging { limit, cursor }: Paging,
    ) -> Result<(Vec<Kept<T>>, Option<String>), ApiError> {
        let limit = page_size(limit, PAGE_ITEMS_DEFAULT)?;
        let (prefix, descending) = (prefix.into(), order == Order::Descending);
        let range = RecordRange { prefix, after: cursor, descending, limit: limit + 1 };
        let mut records = self.ledger.records::<T>(tenant, &range).await?;
        let next_cursor = (records.len() > limit).then(|| records[limit - 1].name.clone());
        records.truncate(limit);
        Ok((records, next_cursor))
    }
}
