//! What garbage collection asks of the run store: to walk through all that it holds, and to remove
//! some of it. Every walk is a series of pages in ascending order, and not a snapshot.

use std::time::Duration;

use async_trait::async_trait;
use botferry_types::{Digest, RunId, RunKey, Tenant};
use serde::Deserialize;

use crate::{RecordKey, RecordRow, RunRow, Segment, StoreError, Written};

/// What a blob's record says of its object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BlobState {
    #[default]
    Stored,
    /// It may be there, and may be corrupt.
    Doubtful,
    /// It is being deleted.
    Marked,
}

impl BlobState {
    /// As stored. The usual state takes no room.
    pub(crate) fn name(self) -> Option<&'static str> {
        match self {
            Self::Stored => None,
            Self::Doubtful => Some("doubtful"),
            Self::Marked => Some("marked"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlobRecord {
    pub digest: Digest,
    pub state: BlobState,
    /// The store's time of the last write, in milliseconds. With the state, it is the revision.
    pub stamp: i64,
    pub age: Duration,
}

#[async_trait]
pub trait SweepStore: Send + Sync {
    /// Each tenant that has a run, a segment, a control record or a blob's record, once.
    async fn tenants(&self) -> Result<Vec<Tenant>, StoreError>;

    /// A root comes before its children.
    async fn runs_after(
        &self,
        tenant: &Tenant,
        after: Option<&RunId>,
        limit: usize,
    ) -> Result<Vec<RunRow>, StoreError>;

    async fn segments_after(
        &self,
        tenant: &Tenant,
        after: Option<&(RunId, Segment)>,
        limit: usize,
    ) -> Result<Vec<(RunId, Segment)>, StoreError>;

    /// Of every kind.
    async fn records_after(
        &self,
        tenant: &Tenant,
        after: Option<&RecordKey>,
        limit: usize,
    ) -> Result<Vec<RecordRow>, StoreError>;

    async fn blob_records_after(
        &self,
        tenant: &Tenant,
        after: Option<&Digest>,
        limit: usize,
    ) -> Result<Vec<BlobRecord>, StoreError>;

    /// Blobs without a record are left out.
    async fn blob_records(
        &self,
        tenant: &Tenant,
        digests: &[Digest],
    ) -> Result<Vec<BlobRecord>, StoreError>;

    /// Gives a blob without a record a doubtful one.
    async fn adopt_blob(&self, tenant: &Tenant, digest: &Digest) -> Result<(), StoreError>;

    /// Sets the state and a new stamp. Refused unless the record is still as it was seen.
    async fn restamp_blob(
        &self,
        tenant: &Tenant,
        seen: &BlobRecord,
        state: BlobState,
    ) -> Result<Written, StoreError>;

    /// Removes a blob's record, if it is marked.
    async fn remove_marked_blob(&self, tenant: &Tenant, digest: &Digest) -> Result<(), StoreError>;

    /// Removes one row. Refused unless it is at this revision and owes nothing.
    async fn remove_run(&self, key: &RunKey, revision: u64) -> Result<Written, StoreError>;

    /// Removes the rows of a root's children, and its segments.
    async fn remove_remains(&self, root: &RunKey) -> Result<(), StoreError>;
}
