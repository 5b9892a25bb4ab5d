//! Walks and removals in MongoDB. Each is a range of `_id`, which starts with the tenant.

use std::collections::BTreeSet;

use async_trait::async_trait;
use botferry_types::{Digest, RunId, RunKey, Tenant};
use mongodb::{
    action::Find,
    bson::{DateTime, Document, RawDocumentBuf, doc},
};
use serde::Deserialize;

use super::{
    MongoRuns,
    batcher::BATCH_REQUESTS_MAX,
    bulk::Outcome,
    documents::{BY_ID, StoredRun, blob_id, end_of, segment_id},
    errors::{STORE, ask},
    reads::{Raw, all, find, first},
    records::StoredRecord,
    update, upsert,
};
use crate::{
    BlobRecord, BlobState, RecordKey, RecordRow, RunRow, Segment, StoreError, SweepStore, Written,
    limits::signed,
    runs::rules::{FORMAT, age, distinct},
};

#[derive(Deserialize)]
struct Owned {
    tenant: Tenant,
}

#[derive(Deserialize)]
struct PlacedSegment {
    run_id: RunId,
    first: u64,
    last: u64,
    body: String,
}

#[derive(Deserialize)]
struct StoredBlob {
    digest: Digest,
    state: Option<BlobState>,
    used_at: DateTime,
    age: i64,
}

impl StoredBlob {
    fn projection() -> Document {
        let age = doc! {"$subtract": ["$$NOW", "$used_at"]};
        doc! {"format": 1, "digest": 1, "state": 1, "used_at": 1, "age": age}
    }
}

impl From<StoredBlob> for BlobRecord {
    fn from(blob: StoredBlob) -> Self {
        Self {
            digest: blob.digest,
            state: blob.state.unwrap_or_default(),
            stamp: blob.used_at.timestamp_millis(),
            age: age(blob.age),
        }
    }
}

/// The tenant's documents that follow the one with this id.
fn walk<'a>(of: &'a Raw, tenant: &Tenant, after: Option<String>) -> Find<'a, RawDocumentBuf> {
    let ids = doc! {"$gt": after.unwrap_or_else(|| format!("{tenant}/")), "$lt": end_of(tenant)};
    find(of, BY_ID, doc! {"_id": ids}).sort(doc! {"_id": 1})
}

fn converted<T: Into<U>, U>(documents: Vec<T>) -> Vec<U> {
    documents.into_iter().map(Into::into).collect()
}

#[async_trait]
impl SweepStore for MongoRuns {
    async fn tenants(&self) -> Result<Vec<Tenant>, StoreError> {
        let mut tenants = BTreeSet::new();
        for collection in [&self.runs, &self.segments, &self.records, &self.blobs] {
            // Leaps from one tenant to the next, where `distinct` would read every document.
            let mut from = String::new();
            loop {
                let next = find(collection, BY_ID, doc! {"_id": {"$gte": from}});
                let next = next.projection(doc! {"tenant": 1}).sort(doc! {"_id": 1});
                let Some(Owned { tenant }) = first(next, 1).await?.pop() else { break };
                from = end_of(&tenant);
                tenants.insert(tenant);
            }
        }
        Ok(tenants.into_iter().collect())
    }

    async fn runs_after(
        &self,
        tenant: &Tenant,
        after: Option<&RunId>,
        limit: usize,
    ) -> Result<Vec<RunRow>, StoreError> {
        let after = after.map(|run_id| RunKey::new(tenant, run_id).to_string());
        first::<StoredRun>(walk(&self.runs, tenant, after), limit).await.map(converted)
    }

    async fn segments_after(
        &self,
        tenant: &Tenant,
        after: Option<&(RunId, Segment)>,
        limit: usize,
    ) -> Result<Vec<(RunId, Segment)>, StoreError> {
        let after = after.map(|(run_id, segment)| {
            segment_id(&RunKey::new(tenant, run_id), segment.last, segment.first)
        });
        let run_id = doc! {"$arrayElemAt": [{"$split": ["$_id", "/"]}, 1]};
        let fields = doc! {"format": 1, "run_id": run_id, "first": 1, "last": 1, "body": 1};
        let page = first(walk(&self.segments, tenant, after).projection(fields), limit).await?;
        let placed =
            |PlacedSegment { run_id, first, last, body }| (run_id, Segment { first, last, body });
        Ok(page.into_iter().map(placed).collect())
    }

    async fn records_after(
        &self,
        tenant: &Tenant,
        after: Option<&RecordKey>,
        limit: usize,
    ) -> Result<Vec<RecordRow>, StoreError> {
        let page = walk(&self.records, tenant, after.map(RecordKey::id));
        first::<StoredRecord>(page, limit).await.map(converted)
    }

    async fn blob_records_after(
        &self,
        tenant: &Tenant,
        after: Option<&Digest>,
        limit: usize,
    ) -> Result<Vec<BlobRecord>, StoreError> {
        let page = walk(&self.blobs, tenant, after.map(|digest| blob_id(tenant, digest)));
        first::<StoredBlob>(page.projection(StoredBlob::projection()), limit).await.map(converted)
    }

    async fn blob_records(
        &self,
        tenant: &Tenant,
        digests: &[Digest],
    ) -> Result<Vec<BlobRecord>, StoreError> {
        let mut found = Vec::new();
        for batch in distinct(digests).chunks(BATCH_REQUESTS_MAX) {
            let ids: Vec<_> = batch.iter().map(|digest| blob_id(tenant, digest)).collect();
            let query = find(&self.blobs, BY_ID, doc! {"_id": {"$in": ids}});
            found.extend(all::<StoredBlob>(query.projection(StoredBlob::projection())).await?);
        }
        Ok(converted(found))
    }

    async fn adopt_blob(&self, tenant: &Tenant, digest: &Digest) -> Result<(), StoreError> {
        let fresh = doc! {
            "_id": "$_id",
            "format": FORMAT,
            "tenant": tenant.as_str(),
            "digest": digest.to_string(),
            "state": BlobState::Doubtful.name(),
            "used_at": "$$NOW",
        };
        let unless_stored = vec![doc! {"$replaceWith": {"$cond": ["$used_at", "$$ROOT", fresh]}}];
        self.write(upsert(&self.blobs, blob_id(tenant, digest), unless_stored), 0).await.map(drop)
    }

    async fn restamp_blob(
        &self,
        tenant: &Tenant,
        seen: &BlobRecord,
        state: BlobState,
    ) -> Result<Written, StoreError> {
        // A null state also matches a document without one.
        let unchanged = doc! {
            "_id": blob_id(tenant, &seen.digest),
            "state": seen.state.name(),
            "used_at": DateTime::from_millis(seen.stamp),
        };
        let change = doc! {"$set": {"state": state.name()}, "$currentDate": {"used_at": true}};
        let outcome = self.write(update(&self.blobs, unchanged, change), 0).await?;
        Ok(Written::applied_if(outcome == Outcome::Done))
    }

    async fn remove_marked_blob(&self, tenant: &Tenant, digest: &Digest) -> Result<(), StoreError> {
        let marked = doc! {"_id": blob_id(tenant, digest), "state": BlobState::Marked.name()};
        ask(self.blobs.delete_one(marked)).await.map(drop)
    }

    async fn remove_run(&self, key: &RunKey, revision: u64) -> Result<Written, StoreError> {
        let revision = signed(STORE, revision)?;
        let settled = doc! {"_id": key.to_string(), "revision": revision, "owes": false};
        Ok(Written::applied_if(ask(self.runs.delete_one(settled)).await?.deleted_count == 1))
    }

    async fn remove_remains(&self, root: &RunKey) -> Result<(), StoreError> {
        // A backtick follows the `_` that a child's id has after its root's.
        let children = doc! {"$gt": format!("{root}_"), "$lt": format!("{root}`")};
        ask(self.runs.delete_many(doc! {"_id": children})).await?;
        let segments = doc! {"$gt": format!("{root}/"), "$lt": end_of(root)};
        ask(self.segments.delete_many(doc! {"_id": segments})).await.map(drop)
    }
}
