//! What both run store drivers accept and refuse.

use std::{collections::BTreeSet, time::Duration};

use botferry_types::Digest;

use super::{RECORD_BYTES_MAX, RunRow, Segment, Written};
use crate::{StoreError, limits::check_size};

/// The version of MongoDB's documents.
pub(super) const FORMAT: i32 = 1;

/// While its record stays, a lapsed lease cannot be opened again by a late request.
pub(super) const LAPSED_LEASE_KEPT: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) fn check_format(store: &'static str, found: i32, own: i32) -> Result<(), StoreError> {
    if found == own {
        return Ok(());
    }
    let reason = format!(
        "it holds data of format {found}, and this Botferry reads format {own}: upgrade Botferry"
    );
    Err(StoreError::unusable(store, reason))
}

/// The bytes of text in a row that is within the limit.
pub(super) fn row_bytes(store: &'static str, row: &RunRow) -> Result<usize, StoreError> {
    let texts = [&row.status, &row.bot, &row.summary, &row.body];
    let bytes = texts
        .into_iter()
        .chain(&row.idempotency_key)
        .chain(&row.tags)
        .chain(&row.audit)
        .map(String::len)
        .sum();
    check_size(store, "a run's record", bytes, RECORD_BYTES_MAX).map(|()| bytes)
}

pub(super) fn segment_bytes(store: &'static str, segment: &Segment) -> Result<usize, StoreError> {
    let bytes = segment.body.len();
    check_size(store, "a journal segment", bytes, RECORD_BYTES_MAX).map(|()| bytes)
}

/// Capped far enough below `i64::MAX` that adding the current time cannot overflow.
pub(super) fn millis(duration: Duration) -> i64 {
    duration.as_millis().min(1 << 52) as i64
}

/// A clock that was set back gives an age of zero.
pub(super) fn age(millis: i64) -> Duration {
    Duration::from_millis(millis.try_into().unwrap_or(0))
}

pub(super) fn row_limit(limit: usize) -> i64 {
    limit.try_into().unwrap_or(i64::MAX)
}

pub(super) fn distinct(digests: &[Digest]) -> Vec<Digest> {
    BTreeSet::from_iter(digests).into_iter().copied().collect()
}

impl Written {
    pub(super) fn applied_if(condition_held: bool) -> Self {
        if condition_held { Self::Applied } else { Self::Refused }
    }
}
