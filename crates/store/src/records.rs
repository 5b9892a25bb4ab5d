//! Control records: all that is kept beside runs, such as stored bots, tokens and schedules.

use async_trait::async_trait;
use botferry_types::{Tenant, Timestamp};

use crate::{RECORD_BYTES_MAX, StoreError, Written, limits::check_size};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordKey {
    pub tenant: Tenant,
    /// Holds no `/`.
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordRow {
    pub key: RecordKey,
    /// Rises by one with each write, from whatever the record was created with.
    pub revision: u64,
    /// When somebody should next look at the record.
    pub due: Option<Timestamp>,
    pub body: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecordWrite {
    /// Holds if the name is free.
    Create(RecordRow),
    /// Holds if the stored revision is one lower.
    Replace(RecordRow),
    /// Holds if the record is stored at this revision.
    Remove(RecordKey, u64),
}

/// Names are ordered by their UTF-8 bytes.
#[derive(Clone, Debug, Default)]
pub struct RecordRange {
    pub prefix: String,
    /// Only the names that follow this one, in the order asked for.
    pub after: Option<String>,
    pub descending: bool,
    pub limit: usize,
}

impl RecordRange {
    pub(crate) fn starting_with(prefix: &str) -> Self {
        Self { prefix: prefix.into(), ..Self::default() }
    }

    /// The names lie from the first on, and below the second.
    pub(crate) fn bounds(&self) -> (String, String) {
        let (from, below) = (self.prefix.clone(), format!("{}{}", self.prefix, char::MAX));
        match &self.after {
            Some(after) if self.descending => (from, below.min(after.clone())),
            Some(after) => (from.max(format!("{after}\0")), below),
            None => (from, below),
        }
    }
}

impl RecordWrite {
    pub(crate) fn check(&self, store: &'static str) -> Result<(), StoreError> {
        let (Self::Create(row) | Self::Replace(row)) = self else { return Ok(()) };
        check_size(store, "a record", row.key.name.len() + row.body.len(), RECORD_BYTES_MAX)
    }
}

/// As durable and as consistent as the [`RunStore`](crate::RunStore) that it is part of.
#[async_trait]
pub trait RecordStore: Send + Sync {
    /// Applies all of the writes, or none if the condition of one does not hold.
    ///
    /// A writer that dies in a commit of several can leave their records locked for a minute. A
    /// lone write to one of those then holds up its whole batch, so a record that is replaced
    /// alone should not be replaced among others.
    async fn commit(&self, writes: Vec<RecordWrite>) -> Result<Written, StoreError>;

    async fn record(&self, key: &RecordKey) -> Result<Option<RecordRow>, StoreError>;

    async fn records(
        &self,
        tenant: &Tenant,
        kind: &str,
        range: &RecordRange,
    ) -> Result<Vec<RecordRow>, StoreError>;

    /// How many have a name that starts with `prefix`. Reads no body.
    async fn count_records(
        &self,
        tenant: &Tenant,
        kind: &str,
        prefix: &str,
    ) -> Result<u64, StoreError>;

    /// Of all tenants, those that are due by `now`, the earliest first.
    async fn due_records(
        &self,
        kind: &str,
        now: Timestamp,
        limit: usize,
    ) -> Result<Vec<RecordRow>, StoreError>;
}
