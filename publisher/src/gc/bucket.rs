//! Finds out whether another database uses the bucket, since its blobs would pass for garbage.
//!
//! Publishers keep replacing the bucket's marker with a new one, which their database records
//! first. So a marker that it does not know was left by another database, by a copy of this one,
//! or by this one after the backup from which it was restored.

use std::time::Duration;

use botferry_ledger::{Kind, Ledger, LedgerError};
use botferry_store::{Fetched, RecordWrite, Written};
use botferry_types::{Digest, Tenant};
use serde::{Deserialize, Serialize};

use crate::{ApiError, launch::new_run_id};

/// Below the time from a publisher's start to its first pass, so that even the newest copy of a
/// database has met a marker of the original by then.
pub const MARKER_INTERVAL: Duration = Duration::from_secs(240);
/// Above the number of publishers that can have a marker on its way at once.
const MARKERS_KEPT_MAX: usize = 256;
const NAME: &str = "use";

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct BucketUse {
    /// Newest first.
    markers: Vec<Digest>,
    /// Stays until an operator claims the bucket: the other database may only be switched off.
    is_shared: bool,
}

impl Kind for BucketUse {
    const KIND: &'static str = "bucket";
}

impl BucketUse {
    fn after(&self, found: Option<Digest>, next: Digest) -> Self {
        let is_foreign = found.is_some_and(|found| !self.markers.contains(&found));
        // The one that was found moves up, because it stays in the bucket if the next never arrives.
        let others = self.markers.iter().copied().filter(|marker| Some(*marker) != found);
        let markers = [next].into_iter().chain(found).chain(others).take(MARKERS_KEPT_MAX);
        Self { markers: markers.collect(), is_shared: self.is_shared || is_foreign }
    }
}

/// Leaves a new marker. `claim` is the audit row of an operator's word that no other database
/// needs the bucket.
pub async fn mark_bucket(ledger: &Ledger, claim: Option<RecordWrite>) -> Result<(), LedgerError> {
    // Before the record, which then has every marker that this database can have written.
    let found = match ledger.blobs.marker().await? {
        Fetched::Found(marker) => Some(Digest::of(marker)),
        Fetched::Oversized => Some(Digest::of("")),
        Fetched::Missing => None,
    };
    let (owner, marker) = (Tenant::platform(), new_run_id().to_string());
    loop {
        let stored = ledger.record::<BucketUse>(&owner, NAME).await?;
        let unused = BucketUse::default();
        let before = stored.as_ref().map_or(&unused, |stored| &stored.value);
        let mut next = before.after(found, Digest::of(&marker));
        next.is_shared &= claim.is_none();
        let write = next.put_over(stored.as_ref(), &owner, NAME);
        let writes = [write].into_iter().chain(claim.clone()).collect();
        if ledger.commit(writes).await? == Written::Applied {
            return Ok(ledger.blobs.set_marker(marker.into()).await?);
        }
    }
}

/// The refusal to collect, if there is one.
pub async fn shared_bucket(ledger: &Ledger) -> Result<Option<ApiError>, LedgerError> {
    let stored = ledger.record::<BucketUse>(&Tenant::platform(), NAME).await?;
    Ok(stored.filter(|stored| stored.value.is_shared).map(|_| {
        let message = "another database has used this bucket, or this one was restored from a \
                       backup, so garbage collection removes nothing";
        ApiError::new("bucket_shared", message)
            .hint("once no other database needs the bucket, run `botferry gc --claim-bucket`")
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_stays_known_however_many_fail_to_replace_it() {
        let marker = |n: usize| Digest::of(n.to_string());
        let first = BucketUse::default().after(None, marker(0));
        let last = (1..2 * MARKERS_KEPT_MAX)
            .fold(first, |known, n| known.after(Some(marker(0)), marker(n)));
        assert_eq!((last.is_shared, last.markers.len()), (false, MARKERS_KEPT_MAX));
        assert!(last.after(Some(marker(1)), marker(0)).is_shared);
    }
}
