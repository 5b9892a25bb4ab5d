//! The run store: runs, their journals, runners' leases and the last use of each blob.

mod mongo;
mod rules;
mod seats;
mod sqlite;

use std::time::Duration;

use async_trait::async_trait;
use botferry_types::{Digest, RunId, RunKey, RunnerId, Tenant};

pub use self::{
    mongo::MongoRuns,
    seats::{InLine, Room, SeatStore, Seats},
    sqlite::SqliteRuns,
};
use crate::{RecordStore, StoreError, SurveyStore, SweepStore};

/// The text of one row or segment. Leaves room for the other fields in MongoDB's 16 MiB.
pub const RECORD_BYTES_MAX: usize = 15 << 20;

/// One run as stored. `audit`, `summary` and `body` are opaque; the other fields serve queries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunRow {
    pub key: RunKey,
    /// Rises with each write.
    pub revision: u64,
    pub status: String,
    pub bot: String,
    /// Unique within the tenant.
    pub idempotency_key: Option<String>,
    /// Set while the run should have a message in a queue. Each write makes it unconfirmed.
    pub outbox: Option<Outbox>,
    /// The runner that has claimed the run.
    pub owner: Option<RunnerId>,
    /// The owner has been asked for something, such as a cancellation.
    pub has_request: bool,
    /// More writes must follow this one. Cleared by [`RunStore::settle`].
    pub owes: bool,
    /// Texts by which the run can be listed.
    pub tags: Vec<String>,
    pub seats: Seats,
    pub line: Option<InLine>,
    /// The audit row of a root run's launch.
    pub audit: Option<String>,
    pub summary: String,
    pub body: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outbox {
    pub queue: String,
    pub dispatch: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dispatch {
    pub key: RunKey,
    pub dispatch: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    Applied,
    /// The condition did not hold, and nothing changed.
    Refused,
}

#[derive(Clone, Debug, Default)]
pub struct RunQuery {
    pub status: Option<String>,
    pub bot: Option<String>,
    /// The run has all of these. The first one chooses the index.
    pub tags: Vec<String>,
    /// Only ids below this one.
    pub before: Option<RunId>,
    pub limit: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leases {
    Live,
    /// Also those that ended within the last day.
    All,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
pub struct Lease {
    pub holder: RunnerId,
    pub is_live: bool,
    pub about: String,
}

/// Events `first..=last` of a journal. Segments may overlap, and then agree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub first: u64,
    pub last: u64,
    pub body: String,
}

/// A write is durable when its call returns, and every later read sees it. A read shows nothing
/// that could still be rolled back. Ages and leases are timed by the store's own clock.
#[async_trait]
pub trait RunStore: RecordStore + SeatStore + SurveyStore + SweepStore {
    /// Creates what is missing, and refuses a store of a newer format. Safe to race.
    async fn prepare(&self) -> Result<(), StoreError>;

    async fn ping(&self) -> Result<(), StoreError>;

    /// Refused if the run's id, its idempotency key or one of its seats is taken.
    async fn insert(&self, row: RunRow) -> Result<Written, StoreError>;

    /// The compare-and-set. Refused unless the stored revision is `row.revision - 1`, and
    /// no other run has one of its seats.
    async fn replace(&self, row: RunRow) -> Result<Written, StoreError>;

    /// Writes a row that copies state held elsewhere, unless this revision or a later one is stored.
    async fn project(&self, row: RunRow) -> Result<(), StoreError>;

    async fn get(&self, key: &RunKey) -> Result<Option<RunRow>, StoreError>;

    async fn get_by_idempotency_key(
        &self,
        tenant: &Tenant,
        idempotency_key: &str,
    ) -> Result<Option<RunRow>, StoreError>;

    /// Ids and summaries, highest id first. Reads no body.
    async fn list(
        &self,
        tenant: &Tenant,
        query: &RunQuery,
    ) -> Result<Vec<(RunId, String)>, StoreError>;

    /// The audit rows that runs carry, highest id first and from below `before`: of one bot, or all.
    async fn audit_rows(
        &self,
        tenant: &Tenant,
        bot: Option<&str>,
        before: Option<&RunId>,
        limit: usize,
    ) -> Result<Vec<String>, StoreError>;

    /// Writing the same range again changes nothing.
    async fn put_segment(&self, key: &RunKey, segment: Segment) -> Result<(), StoreError>;

    /// The segment with the lowest `last` at or above `sequence`.
    async fn segment_reaching(
        &self,
        key: &RunKey,
        sequence: u64,
    ) -> Result<Option<Segment>, StoreError>;

    /// Marks the dispatches that are still in their outbox as confirmed. Changes no revision.
    async fn confirm(&self, dispatches: &[Dispatch]) -> Result<(), StoreError>;

    /// Of all tenants, lowest run id first.
    async fn unconfirmed(&self, limit: usize) -> Result<Vec<Dispatch>, StoreError>;

    /// How many unconfirmed dispatches each queue has. Queues without any are left out.
    async fn unconfirmed_counts(&self) -> Result<Vec<(String, u64)>, StoreError>;

    /// The same for confirmed ones.
    async fn confirmed_counts(&self) -> Result<Vec<(String, u64)>, StoreError>;

    /// Of all tenants, lowest run id first.
    async fn confirmed(&self, queue: &str, limit: usize) -> Result<Vec<Dispatch>, StoreError>;

    /// Runs whose row has `owes` set.
    async fn owing(&self, limit: usize) -> Result<Vec<RunKey>, StoreError>;

    /// Clears `owes` if the run is still at this revision. Changes no revision.
    async fn settle(&self, key: &RunKey, revision: u64) -> Result<(), StoreError>;

    /// The runs that name this owner, each with its `has_request`.
    async fn owned_by(&self, owner: &RunnerId) -> Result<Vec<(RunKey, bool)>, StoreError>;

    /// Every runner that some run names as its owner, with the number of such runs.
    async fn owners(&self) -> Result<Vec<(RunnerId, u64)>, StoreError>;

    /// Opening an id again changes nothing. Records of leases that lapsed long ago are removed.
    async fn open_lease(&self, runner: &RunnerId, term: Duration) -> Result<(), StoreError>;

    /// Refused once the lease has lapsed or was closed.
    async fn renew_lease(&self, runner: &RunnerId, term: Duration) -> Result<Written, StoreError>;

    async fn close_lease(&self, runner: &RunnerId) -> Result<(), StoreError>;

    async fn lease_is_live(&self, runner: &RunnerId) -> Result<bool, StoreError>;

    /// Keeps an opaque text on a lease, live or not.
    async fn describe_lease(&self, runner: &RunnerId, about: String) -> Result<(), StoreError>;

    /// Those that have been described.
    async fn leases(&self, which: Leases) -> Result<Vec<Lease>, StoreError>;

    /// The fleet's one record, which is opaque.
    async fn fleet(&self) -> Result<Option<String>, StoreError>;

    /// Refused unless the stored revision is `revision - 1`, which is 0 while there is no record.
    async fn replace_fleet(&self, revision: u64, body: String) -> Result<Written, StoreError>;

    /// Records that these blobs are stored, and were used just now.
    async fn touch_blobs(&self, tenant: &Tenant, digests: &[Digest]) -> Result<(), StoreError>;

    /// Drops the record of a blob that turned out to be missing or corrupt, unless it is marked.
    async fn forget_blob(&self, tenant: &Tenant, digest: &Digest) -> Result<(), StoreError>;
}
