//! Seats, of which each has one holder, and lines, in which runs wait.
//!
//! Both are fields of a run's row, so they change with the run's own compare-and-set.

use std::ops::Range;

use async_trait::async_trait;
use botferry_types::{RunId, RunKey, Tenant, Timestamp};

use crate::StoreError;

/// A write that names a seat which another run of the tenant holds is refused.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Seats {
    pub key: Option<String>,
    pub running: Option<u32>,
    pub queued: Option<u32>,
}

/// A set of numbered seats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    Running,
    Queued,
}

impl Room {
    pub(super) fn field(self) -> &'static str {
        match self {
            Self::Running => "running_seat",
            Self::Queued => "queued_seat",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InLine {
    /// Positions are ordered by their UTF-8 bytes, across tenants.
    pub position: String,
    /// The queue that the run is bound for.
    pub queue: String,
}

/// As consistent as the [`RunStore`](crate::RunStore) that it is part of.
#[async_trait]
pub trait SeatStore: Send + Sync {
    async fn key_holder(&self, tenant: &Tenant, key: &str) -> Result<Option<RunId>, StoreError>;

    /// In no fixed order.
    async fn seats_taken(&self, tenant: &Tenant, room: Room) -> Result<Vec<u32>, StoreError>;

    /// How many runs of this status have an audit row, as roots do, and no seat in the room.
    async fn unseated(&self, tenant: &Tenant, room: Room, status: &str) -> Result<u64, StoreError>;

    /// The first runs within these positions, each with its position.
    async fn in_line(
        &self,
        positions: Range<String>,
        limit: usize,
    ) -> Result<Vec<(String, RunKey)>, StoreError>;

    /// How many runs within these positions are bound for each queue.
    async fn line_counts(&self, positions: Range<String>)
    -> Result<Vec<(String, u64)>, StoreError>;

    /// The store's own clock, for waits that one host begins and another ends.
    async fn clock(&self) -> Result<Timestamp, StoreError>;
}
