//! The run store in MongoDB 8.0 or later.
//!
//! Writes are majority and journaled, and reads are majority reads from the primary. Concurrent
//! writes share a `bulkWrite`, and concurrent reads by id share a query. Leases go on their own, so
//! that a backlog of writes cannot make one lapse.

mod batcher;
mod bulk;
mod connect;
mod documents;
mod errors;
mod reads;
mod records;
mod seats;
mod server;
mod survey;
mod sweep;

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use botferry_types::{Digest, RunId, RunKey, RunnerId, Tenant};
use futures::future::try_join_all;
use mongodb::{
    bson::{Document, doc},
    options::{
        Hint, InsertOneModel, ReturnDocument, UpdateModifications, UpdateOneModel, WriteModel,
    },
};

use self::{
    batcher::{BATCH_REQUESTS_MAX, Batcher},
    bulk::Outcome,
    documents::*,
    errors::{STORE, ask, store_error},
    reads::{Raw, all, find, first, groups},
};
use super::{
    Dispatch, Lease, Leases, RunQuery, RunRow, RunStore, Segment, Written,
    rules::{FORMAT, LAPSED_LEASE_KEPT, millis, row_bytes, segment_bytes},
};
use crate::{BlobState, StoreError, limits::signed};

/// So many take the server a tenth of a second, well within a call's time.
const CONFIRMS_AT_ONCE: usize = 1000;

pub struct MongoRuns {
    meta: Raw,
    runs: Raw,
    segments: Raw,
    leases: Raw,
    blobs: Raw,
    records: Raw,
    writes: Batcher<WriteModel, bulk::Reply>,
    gets: Batcher<String, reads::Found>,
}

impl MongoRuns {
    /// The database is the URL's path. Waits for no server, so it succeeds during an outage.
    pub async fn open(url: &str) -> Result<Self, StoreError> {
        Ok(Self::on(&connect::database(url, true).await?))
    }

    /// For a caller that repeats every write which fails. The driver then need not, which spares
    /// the server a record of each one.
    pub async fn open_for_patient_caller(url: &str) -> Result<Self, StoreError> {
        Ok(Self::on(&connect::database(url, false).await?))
    }

    fn on(database: &mongodb::Database) -> Self {
        let (client, runs) = (database.client().clone(), database.collection(RUNS));
        Self {
            meta: database.collection(META),
            runs: runs.clone(),
            segments: database.collection(SEGMENTS),
            leases: database.collection(LEASES),
            blobs: database.collection(BLOBS),
            records: database.collection(RECORDS),
            writes: Batcher::start(move |models| bulk::write(client.clone(), models)),
            gets: Batcher::start(move |ids| reads::runs_by_id(runs.clone(), ids)),
        }
    }

    async fn write(&self, model: impl Into<WriteModel>, bytes: usize) -> bulk::Reply {
        let outcome = self.writes.call(model.into(), bytes).await.map_err(store_error)??;
        Ok(if outcome == Outcome::Unchanged { Outcome::Done } else { outcome })
    }

    async fn add(&self, to: &Raw, document: Document, bytes: usize) -> bulk::Reply {
        let model = InsertOneModel::builder().namespace(to.namespace()).document(document);
        self.write(model.build(), bytes).await
    }

    /// A batch at a time, so that a long list neither times out nor holds up other callers.
    async fn update_each(&self, updates: Vec<UpdateOneModel>) -> Result<(), StoreError> {
        for batch in updates.chunks(BATCH_REQUESTS_MAX) {
            try_join_all(batch.iter().map(|update| self.write(update.clone(), 0))).await?;
        }
        Ok(())
    }

    async fn counts(&self, index: &str, confirmed: bool) -> Result<Vec<(String, u64)>, StoreError> {
        let queues = groups(&self.runs, index, doc! {"confirmed": confirmed}, "queue").await?;
        Ok(queues.into_iter().map(|queue| (queue.value, queue.count)).collect())
    }

    async fn oldest(
        &self,
        index: &str,
        filter: Document,
        limit: usize,
    ) -> Result<Vec<Marks>, StoreError> {
        let query = find(&self.runs, index, filter).projection(Marks::projection());
        first(query.sort(doc! {"run_id": 1}), limit).await
    }
}

fn update(of: &Raw, filter: Document, change: impl Into<UpdateModifications>) -> UpdateOneModel {
    UpdateOneModel::builder().namespace(of.namespace()).filter(filter).update(change).build()
}

/// The server itself retries an upsert that loses a race, if its filter is the id alone.
fn upsert(of: &Raw, id: String, change: impl Into<UpdateModifications>) -> UpdateOneModel {
    let mut model = update(of, doc! {"_id": id}, change);
    model.upsert = Some(true);
    model
}

fn key_taken() -> StoreError {
    StoreError::unusable(STORE, "another run holds this run's idempotency key")
}

fn from_now(term: Duration) -> Document {
    doc! {"$add": ["$$NOW", millis(term)]}
}

#[async_trait]
impl RunStore for MongoRuns {
    async fn prepare(&self) -> Result<(), StoreError> {
        server::check(self.meta.client()).await?;
        self.add(&self.meta, doc! {"_id": "store", "format": FORMAT}, 0).await?;
        all::<serde::de::IgnoredAny>(find(&self.meta, BY_ID, doc! {"_id": "store"})).await?;
        ask(self.runs.create_indexes([run_indexes(), seats::seat_indexes()].concat())).await?;
        ask(self.records.create_index(records::record_index())).await?;
        ask(self.leases.create_index(lease_index())).await.map(drop)
    }

    async fn ping(&self) -> Result<(), StoreError> {
        // The `ping` command would pass without the right to read.
        self.gets.call(String::new(), 0).await.map_err(store_error)?.map(drop)
    }

    async fn insert(&self, row: RunRow) -> Result<Written, StoreError> {
        let bytes = row_bytes(STORE, &row)?;
        let outcome = self.add(&self.runs, run_document(row)?, bytes).await?;
        Ok(Written::applied_if(outcome == Outcome::Done))
    }

    async fn replace(&self, row: RunRow) -> Result<Written, StoreError> {
        let bytes = row_bytes(STORE, &row)?;
        // A filter of the id alone skips the query planner, which is a third of the write's cost.
        let id = doc! {"_id": row.key.to_string()};
        let is_next = doc! {"$eq": ["$revision", signed(STORE, row.revision)? - 1]};
        let newest = doc! {"$cond": [is_next, {"$literal": run_document(row)?}, "$$ROOT"]};
        let model = update(&self.runs, id, vec![doc! {"$replaceWith": newest}]);
        let outcome = self.writes.call(model.into(), bytes).await.map_err(store_error)??;
        Ok(Written::applied_if(outcome == Outcome::Done))
    }

    async fn project(&self, row: RunRow) -> Result<(), StoreError> {
        let (id, bytes) = (row.key.to_string(), row_bytes(STORE, &row)?);
        let is_stale = doc! {"$gte": ["$revision", signed(STORE, row.revision)?]};
        let newest = doc! {"$cond": [is_stale, "$$ROOT", {"$literal": run_document(row)?}]};
        let model = upsert(&self.runs, id, vec![doc! {"$replaceWith": newest}]);
        match self.write(model, bytes).await? {
            Outcome::Duplicate => Err(key_taken()),
            _ => Ok(()),
        }
    }

    async fn get(&self, key: &RunKey) -> Result<Option<RunRow>, StoreError> {
        self.gets.call(key.to_string(), 0).await.map_err(store_error)?
    }

    async fn get_by_idempotency_key(
        &self,
        tenant: &Tenant,
        idempotency_key: &str,
    ) -> Result<Option<RunRow>, StoreError> {
        let filter = doc! {"idempotency_key": idempotency_key, "tenant": tenant.as_str()};
        let mut found = first::<StoredRun>(find(&self.runs, BY_IDEMPOTENCY_KEY, filter), 1).await?;
        Ok(found.pop().map(RunRow::from))
    }

    async fn list(
        &self,
        tenant: &Tenant,
        query: &RunQuery,
    ) -> Result<Vec<(RunId, String)>, StoreError> {
        let (mut index, mut filter) = match (&query.bot, &query.status) {
            (None, None) => (BY_ID, doc! {}),
            (None, Some(status)) => (BY_STATUS, doc! {"status": status}),
            (Some(bot), None) => (BY_BOT, doc! {"bot": bot}),
            (Some(bot), Some(status)) => (BY_BOT_AND_STATUS, doc! {"bot": bot, "status": status}),
        };
        if !query.tags.is_empty() {
            index = BY_TAG;
            filter.insert("tags", doc! {"$all": &query.tags});
        }
        filter.insert("_id", ids_before(tenant, query.before.as_ref()));
        let page = find(&self.runs, index, filter)
            .projection(doc! {"format": 1, "run_id": 1, "summary": 1})
            .sort(doc! {"_id": -1});
        let page = first::<Listed>(page, query.limit).await?;
        Ok(page.into_iter().map(|run| (run.run_id, run.summary)).collect())
    }

    async fn audit_rows(
        &self,
        tenant: &Tenant,
        bot: Option<&str>,
        before: Option<&RunId>,
        limit: usize,
    ) -> Result<Vec<String>, StoreError> {
        let mut filter = doc! {"_id": ids_before(tenant, before), "audit": {"$exists": true}};
        filter.extend(bot.map(|bot| ("bot".to_owned(), bot.into())));
        let index = if bot.is_some() { BY_BOT } else { BY_ID };
        let page = find(&self.runs, index, filter).projection(doc! {"format": 1, "audit": 1});
        let page = first::<Audited>(page.sort(doc! {"_id": -1}), limit).await?;
        Ok(page.into_iter().map(|run| run.audit).collect())
    }

    async fn put_segment(&self, key: &RunKey, segment: Segment) -> Result<(), StoreError> {
        let bytes = segment_bytes(STORE, &segment)?;
        self.add(&self.segments, segment_document(key, segment)?, bytes).await.map(drop)
    }

    async fn segment_reaching(
        &self,
        key: &RunKey,
        sequence: u64,
    ) -> Result<Option<Segment>, StoreError> {
        let filter = doc! {"_id": {"$gte": segment_id(key, sequence, 0), "$lt": end_of(key)}};
        let query = find(&self.segments, BY_ID, filter).sort(doc! {"_id": 1});
        Ok(first::<StoredSegment>(query, 1).await?.pop().map(Segment::from))
    }

    async fn confirm(&self, dispatches: &[Dispatch]) -> Result<(), StoreError> {
        let mut ids_by_number = BTreeMap::<_, Vec<_>>::new();
        for Dispatch { key, dispatch } in dispatches {
            ids_by_number.entry(signed(STORE, *dispatch)?).or_default().push(key.to_string());
        }
        // One statement for many runs is planned once, and so keeps up with a burst of launches.
        for (dispatch, ids) in ids_by_number {
            for ids in ids.chunks(CONFIRMS_AT_ONCE) {
                let filter = doc! {"_id": {"$in": ids}, "dispatch": dispatch};
                let confirm = self.runs.update_many(filter, doc! {"$set": {"confirmed": true}});
                ask(confirm.hint(Hint::Name(BY_ID.into()))).await?;
            }
        }
        Ok(())
    }

    async fn unconfirmed(&self, limit: usize) -> Result<Vec<Dispatch>, StoreError> {
        let runs = self.oldest(UNCONFIRMED, doc! {"confirmed": false}, limit).await?;
        Ok(runs.iter().map(Marks::dispatch).collect())
    }

    async fn unconfirmed_counts(&self) -> Result<Vec<(String, u64)>, StoreError> {
        self.counts(UNCONFIRMED, false).await
    }

    async fn confirmed_counts(&self) -> Result<Vec<(String, u64)>, StoreError> {
        self.counts(CONFIRMED, true).await
    }

    async fn confirmed(&self, queue: &str, limit: usize) -> Result<Vec<Dispatch>, StoreError> {
        let filter = doc! {"confirmed": true, "queue": queue};
        Ok(self.oldest(CONFIRMED, filter, limit).await?.iter().map(Marks::dispatch).collect())
    }

    async fn owing(&self, limit: usize) -> Result<Vec<RunKey>, StoreError> {
        Ok(self.oldest(OWING, doc! {"owes": true}, limit).await?.iter().map(Marks::key).collect())
    }

    async fn settle(&self, key: &RunKey, revision: u64) -> Result<(), StoreError> {
        let filter = doc! {"_id": key.to_string(), "revision": signed(STORE, revision)?};
        self.write(update(&self.runs, filter, doc! {"$set": {"owes": false}}), 0).await.map(drop)
    }

    async fn owned_by(&self, owner: &RunnerId) -> Result<Vec<(RunKey, bool)>, StoreError> {
        let query = find(&self.runs, BY_OWNER, doc! {"owner": owner.as_str()});
        let runs = all::<Marks>(query.projection(Marks::projection())).await?;
        Ok(runs.iter().map(|run| (run.key(), run.has_request)).collect())
    }

    async fn owners(&self) -> Result<Vec<(RunnerId, u64)>, StoreError> {
        let owners = groups(&self.runs, BY_OWNER, doc! {"owner": {"$gt": ""}}, "owner").await?;
        Ok(owners.into_iter().map(|owner| (owner.value, owner.count)).collect())
    }

    async fn open_lease(&self, runner: &RunnerId, term: Duration) -> Result<(), StoreError> {
        let long_ago = doc! {"$subtract": ["$$NOW", millis(LAPSED_LEASE_KEPT)]};
        ask(self.leases.delete_many(doc! {"$expr": {"$lt": ["$expires_at", long_ago]}})).await?;
        let fresh = doc! {"format": FORMAT, "expires_at": from_now(term), "ended": false};
        let unless_stored = vec![doc! {"$replaceWith": {"$mergeObjects": [fresh, "$$ROOT"]}}];
        let open = self.leases.update_one(doc! {"_id": runner.as_str()}, unless_stored);
        ask(open.upsert(true)).await.map(drop)
    }

    async fn renew_lease(&self, runner: &RunnerId, term: Duration) -> Result<Written, StoreError> {
        let unexpired = doc! {"$gt": ["$expires_at", "$$NOW"]};
        let live = doc! {"_id": runner.as_str(), "ended": false, "$expr": unexpired};
        let extend = vec![doc! {"$set": {"expires_at": from_now(term)}}];
        let renewed = ask(self.leases.update_one(live, extend)).await?;
        Ok(Written::applied_if(renewed.matched_count == 1))
    }

    async fn close_lease(&self, runner: &RunnerId) -> Result<(), StoreError> {
        let end = doc! {"$set": {"ended": true}};
        ask(self.leases.update_one(doc! {"_id": runner.as_str()}, end)).await.map(drop)
    }

    async fn lease_is_live(&self, runner: &RunnerId) -> Result<bool, StoreError> {
        // A lapse is written down. A plain read could miss a renewal that is still replicating, and
        // a new primary's clock may be behind: either would bring a lapsed lease back.
        let ended = doc! {"$or": ["$ended", {"$lte": ["$expires_at", "$$NOW"]}]};
        let judge = vec![doc! {"$set": {"ended": ended}}];
        let judged = self.leases.find_one_and_update(doc! {"_id": runner.as_str()}, judge);
        match ask(judged.return_document(ReturnDocument::After)).await? {
            Some(lease) => Ok(!decode::<Judged>(&lease)?.ended),
            None => Ok(false),
        }
    }

    async fn describe_lease(&self, runner: &RunnerId, about: String) -> Result<(), StoreError> {
        let describe = doc! {"$set": {"about": about}};
        ask(self.leases.update_one(doc! {"_id": runner.as_str()}, describe)).await.map(drop)
    }

    async fn leases(&self, which: Leases) -> Result<Vec<Lease>, StoreError> {
        let unexpired = doc! {"$gt": ["$expires_at", "$$NOW"]};
        let mut filter = doc! {"about": {"$exists": true}};
        if which == Leases::Live {
            filter.extend(doc! {"ended": false, "$expr": &unexpired});
        }
        let is_live = doc! {"$and": [{"$not": "$ended"}, unexpired]};
        let fields = doc! {"format": 1, "holder": "$_id", "about": 1, "is_live": is_live};
        all(find(&self.leases, BY_EXPIRY, filter).projection(fields)).await
    }

    async fn fleet(&self) -> Result<Option<String>, StoreError> {
        let mut found = all::<StoredFleet>(find(&self.meta, BY_ID, doc! {"_id": "fleet"})).await?;
        Ok(found.pop().map(|fleet| fleet.body))
    }

    async fn replace_fleet(&self, revision: u64, body: String) -> Result<Written, StoreError> {
        let (revision, bytes) = (signed(STORE, revision)?, body.len());
        let fleet = doc! {"_id": "fleet", "format": FORMAT, "revision": revision, "body": body};
        let outcome = if revision == 1 {
            self.add(&self.meta, fleet, bytes).await?
        } else {
            let previous = doc! {"_id": "fleet", "revision": revision - 1};
            self.write(update(&self.meta, previous, doc! {"$set": fleet}), bytes).await?
        };
        Ok(Written::applied_if(outcome == Outcome::Done))
    }

    async fn touch_blobs(&self, tenant: &Tenant, digests: &[Digest]) -> Result<(), StoreError> {
        let touch = |digest: &Digest| {
            let record =
                doc! {"format": FORMAT, "tenant": tenant.as_str(), "digest": digest.to_string()};
            let change = doc! {
                "$setOnInsert": record,
                "$unset": {"state": ""},
                "$currentDate": {"used_at": true},
            };
            upsert(&self.blobs, blob_id(tenant, digest), change)
        };
        self.update_each(digests.iter().map(touch).collect()).await
    }

    async fn forget_blob(&self, tenant: &Tenant, digest: &Digest) -> Result<(), StoreError> {
        let unmarked = doc! {"$ne": BlobState::Marked.name()};
        ask(self.blobs.delete_one(doc! {"_id": blob_id(tenant, digest), "state": unmarked}))
            .await
            .map(drop)
    }
}
