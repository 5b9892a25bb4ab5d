//! Seats and lines in MongoDB. A run without either is in none of these indexes.

use std::ops::Range;

use async_trait::async_trait;
use botferry_types::{RunId, RunKey, Tenant, Timestamp};
use mongodb::{
    IndexModel,
    bson::{Document, doc},
    options::{Hint, IndexOptions},
};
use serde::Deserialize;

use super::{
    MongoRuns,
    documents::{BY_STATUS, Marks, ids_before},
    errors::{STORE, WAIT_TIME_MAX, ask},
    reads::{all, find, first, groups},
};
use crate::{Room, SeatStore, StoreError};

// Each is a field, and the name of its index.
const KEY_SEAT: &str = "key_seat";
const LINE: &str = "line";

pub(super) fn seat_indexes() -> Vec<IndexModel> {
    let index = |name: &str, keys, only: Document| {
        let options = IndexOptions::builder()
            .name(name.to_owned())
            .unique((name != LINE).then_some(true))
            .partial_filter_expression(doc! {name: only});
        IndexModel::builder().keys(keys).options(options.build()).build()
    };
    let numbered =
        |room: Room| index(room.field(), doc! {"tenant": 1, room.field(): 1}, doc! {"$gte": 0});
    vec![
        index(KEY_SEAT, doc! {"tenant": 1, KEY_SEAT: 1}, doc! {"$gte": ""}),
        numbered(Room::Running),
        numbered(Room::Queued),
        index(LINE, doc! {LINE: 1, "line_queue": 1}, doc! {"$gte": ""}),
    ]
}

fn within(positions: Range<String>) -> Document {
    doc! {LINE: {"$gte": positions.start, "$lt": positions.end}}
}

#[derive(Deserialize)]
struct Numbered {
    #[serde(alias = "running_seat")]
    queued_seat: u32,
}

#[derive(Deserialize)]
struct Standing {
    line: String,
    tenant: Tenant,
    run_id: RunId,
}

#[async_trait]
impl SeatStore for MongoRuns {
    async fn key_holder(&self, tenant: &Tenant, key: &str) -> Result<Option<RunId>, StoreError> {
        let query = find(&self.runs, KEY_SEAT, doc! {"tenant": tenant.as_str(), KEY_SEAT: key});
        let mut found = first::<Marks>(query.projection(Marks::projection()), 1).await?;
        Ok(found.pop().map(|run| run.key().run_id))
    }

    async fn seats_taken(&self, tenant: &Tenant, room: Room) -> Result<Vec<u32>, StoreError> {
        let filter = doc! {"tenant": tenant.as_str(), room.field(): {"$gte": 0}};
        let query = find(&self.runs, room.field(), filter);
        let seats = all::<Numbered>(query.projection(doc! {"_id": 0, room.field(): 1})).await?;
        Ok(seats.into_iter().map(|seat| seat.queued_seat).collect())
    }

    async fn unseated(&self, tenant: &Tenant, room: Room, status: &str) -> Result<u64, StoreError> {
        let count = self.runs.count_documents(doc! {
            "status": status,
            "_id": ids_before(tenant, None),
            "audit": {"$exists": true},
            room.field(): {"$exists": false},
        });
        ask(count.hint(Hint::Name(BY_STATUS.into())).max_time(WAIT_TIME_MAX)).await
    }

    async fn in_line(
        &self,
        positions: Range<String>,
        limit: usize,
    ) -> Result<Vec<(String, RunKey)>, StoreError> {
        let query = find(&self.runs, LINE, within(positions))
            .projection(doc! {LINE: 1, "tenant": 1, "run_id": 1})
            .sort(doc! {LINE: 1});
        let runs = first::<Standing>(query, limit).await?.into_iter();
        Ok(runs
            .map(|Standing { line, tenant, run_id }| (line, RunKey { tenant, run_id }))
            .collect())
    }

    async fn line_counts(
        &self,
        positions: Range<String>,
    ) -> Result<Vec<(String, u64)>, StoreError> {
        let queues = groups(&self.runs, LINE, within(positions), "line_queue").await?;
        Ok(queues.into_iter().map(|queue| (queue.value, queue.count)).collect())
    }

    async fn clock(&self) -> Result<Timestamp, StoreError> {
        let database = self.runs.client().database("admin");
        let hello = ask(database.run_command(doc! {"hello": 1})).await?;
        let now = hello.get_datetime("localTime").map_err(|e| StoreError::unusable(STORE, e))?;
        Ok(Timestamp::from_millis(now.timestamp_millis()))
    }
}
