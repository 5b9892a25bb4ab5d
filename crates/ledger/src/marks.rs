//! Keeps writers and garbage collection apart, through each blob's last-used record.
//!
//! A collector may delete an object only while it holds the mark, which it sets by compare-and-set
//! on a record that was idle for the grace period. A writer makes the record young by the same
//! compare-and-set, so one of the two loses. A writer that loses waits, and uploads again.

use std::{
    collections::BTreeSet,
    sync::LazyLock,
    time::{Duration, Instant},
};

use botferry_store::{BlobRecord, BlobState, Written};
use botferry_types::{Digest, Tenant, Timestamp};
use futures::future::try_join_all;

use crate::{Ledger, LedgerError};

/// A blob that was used this recently stays, whether or not anything names it yet.
pub static BLOB_GRACE: LazyLock<Duration> = LazyLock::new(|| {
    let for_tests = std::env::var("BOTFERRY_TEST_GRACE").ok().filter(|_| cfg!(debug_assertions));
    let for_tests = for_tests.and_then(|text| humantime::parse_duration(&text).ok());
    for_tests.unwrap_or(Duration::from_secs(24 * 3600))
});
/// A reused blob's record is renewed once this share of the grace period has passed: an hour.
const REFRESH_SHARE: u32 = 24;
/// After this long, a mark's collector counts as dead.
const MARK_TERM: Duration = Duration::from_secs(300);
/// Leaves the rest of the term to the deletion, which the blob store gives up on much sooner.
const DELETE_START_TIME_MAX: Duration = Duration::from_secs(60);
/// A deletion takes a moment. Past this a writer reports an outage, which its caller waits out.
const MARK_WAIT_MAX: Duration = Duration::from_secs(20);
const MARK_POLL_INTERVAL: Duration = Duration::from_millis(25);

fn is_being_deleted(record: &BlobRecord) -> bool {
    record.state == BlobState::Marked && record.age < MARK_TERM
}

impl Ledger {
    /// Which of these blobs are not stored. All of them count as used, so the others stay, and so
    /// does whatever the caller uploads now.
    pub async fn lacking(
        &self,
        tenant: &Tenant,
        digests: &[Digest],
    ) -> Result<Vec<Digest>, LedgerError> {
        let (mut stored, mut unsettled, began) =
            (BTreeSet::new(), digests.to_vec(), Instant::now());
        while !unsettled.is_empty() {
            let records = self.runs.blob_records(tenant, &unsettled).await?;
            let claims =
                try_join_all(records.iter().map(|record| self.claim(tenant, record))).await?;
            unsettled.clear();
            for (record, claim) in records.iter().zip(claims) {
                match (claim, record.state) {
                    (Written::Refused, _) => unsettled.push(record.digest),
                    (Written::Applied, BlobState::Stored) => drop(stored.insert(record.digest)),
                    (Written::Applied, _) => {}
                }
            }
            if let Some(marked) = records.iter().find(|record| is_being_deleted(record)) {
                if began.elapsed() > MARK_WAIT_MAX {
                    return Err(LedgerError::BlobBeingDeleted(marked.digest));
                }
                tracing::debug!(%tenant, digest = %marked.digest, "waiting for a blob's deletion");
                tokio::time::sleep(MARK_POLL_INTERVAL).await;
            }
        }
        Ok(digests.iter().filter(|digest| !stored.contains(digest)).copied().collect())
    }

    /// Once this is applied, no collector can mark the blob for most of the grace period.
    async fn claim(&self, tenant: &Tenant, record: &BlobRecord) -> Result<Written, LedgerError> {
        let state = match record.state {
            BlobState::Marked if is_being_deleted(record) => return Ok(Written::Refused),
            // Its collector may or may not have got as far as the object.
            BlobState::Marked => BlobState::Doubtful,
            _ if record.age < *BLOB_GRACE / REFRESH_SHARE => return Ok(Written::Applied),
            state => state,
        };
        Ok(self.runs.restamp_blob(tenant, record, state).await?)
    }

    /// Deletes a blob, unless it has been used since its record was read, and says whether it did.
    /// The record was idle for the grace period, and a search that began later found no use of it.
    pub async fn collect(&self, tenant: &Tenant, seen: &BlobRecord) -> Result<bool, LedgerError> {
        // The wall clock, because it goes on while a machine sleeps.
        let began = Timestamp::now();
        if is_being_deleted(seen)
            || self.runs.restamp_blob(tenant, seen, BlobState::Marked).await? == Written::Refused
            || Timestamp::now().since(began) > DELETE_START_TIME_MAX
        {
            return Ok(false);
        }
        self.blobs.delete(tenant, &seen.digest).await?;
        self.runs.remove_marked_blob(tenant, &seen.digest).await?;
        Ok(true)
    }
}
