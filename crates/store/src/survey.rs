//! One question in place of many, for loops that mostly find nothing new.

use async_trait::async_trait;
use botferry_types::RunKey;
use serde::Deserialize;

use crate::StoreError;

/// Which lists have anything in them, over all tenants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Pending {
    pub unconfirmed: bool,
    pub confirmed: bool,
    pub owned: bool,
    pub owing: bool,
    pub in_line: bool,
    /// By the store's clock.
    pub due: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glance {
    pub key: RunKey,
    pub revision: u64,
    pub status: String,
}

#[async_trait]
pub trait SurveyStore: Send + Sync {
    /// One request, which reads one entry of each list. Only records of these kinds count as due.
    async fn pending(&self, kinds: &[&str]) -> Result<Pending, StoreError>;

    /// In no fixed order, and without the runs that are not stored. Reads no body.
    async fn glance(&self, keys: &[RunKey]) -> Result<Vec<Glance>, StoreError>;
}
