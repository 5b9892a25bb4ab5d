//! The collections, their indexes and their documents.

use botferry_types::{Digest, RunId, RunKey, RunnerId, Tenant};
use mongodb::{
    IndexModel,
    bson::{Document, RawDocument, deserialize_from_slice, doc},
    options::IndexOptions,
};
use serde::{Deserialize, de::DeserializeOwned, de::IgnoredAny};

use super::errors::STORE;
use crate::{
    Dispatch, InLine, Outbox, Room, RunRow, Seats, Segment, StoreError,
    limits::signed,
    runs::rules::{FORMAT, check_format},
};

pub(super) const META: &str = "meta";
pub(super) const RUNS: &str = "runs";
pub(super) const SEGMENTS: &str = "segments";
pub(super) const LEASES: &str = "leases";
pub(super) const BLOBS: &str = "blobs";
pub(super) const RECORDS: &str = "records";

// Each query names its index: the planner could prefer `_id`, which also gives the order.
pub(super) const BY_ID: &str = "_id_";
pub(super) const BY_STATUS: &str = "by_status";
pub(super) const BY_BOT: &str = "by_bot";
pub(super) const BY_BOT_AND_STATUS: &str = "by_bot_and_status";
pub(super) const BY_TAG: &str = "by_tag";
pub(super) const BY_IDEMPOTENCY_KEY: &str = "by_tenant_and_idempotency_key";
pub(super) const BY_OWNER: &str = "by_owner";
pub(super) const UNCONFIRMED: &str = "unconfirmed";
pub(super) const CONFIRMED: &str = "confirmed";
pub(super) const BY_EXPIRY: &str = "expires_at_1";
pub(super) const OWING: &str = "owing";

/// Every unique index starts with the tenant, or that could not be the shard key.
pub(super) fn run_indexes() -> Vec<IndexModel> {
    let index = |name: &str, keys, only: Option<Document>| {
        let options = IndexOptions::builder()
            .name(name.to_owned())
            .unique((name == BY_IDEMPOTENCY_KEY).then_some(true))
            .partial_filter_expression(only);
        IndexModel::builder().keys(keys).options(options.build()).build()
    };
    let having = |field: &str| Some(doc! {field: {"$exists": true}});
    vec![
        index(BY_STATUS, doc! {"status": 1, "_id": 1}, None),
        index(BY_BOT, doc! {"bot": 1, "_id": 1}, None),
        index(BY_BOT_AND_STATUS, doc! {"bot": 1, "status": 1, "_id": 1}, None),
        index(
            BY_IDEMPOTENCY_KEY,
            doc! {"tenant": 1, "idempotency_key": 1},
            having("idempotency_key"),
        ),
        index(BY_TAG, doc! {"tags": 1, "_id": 1}, having("tags")),
        index(BY_OWNER, doc! {"owner": 1}, having("owner")),
        index(UNCONFIRMED, doc! {"confirmed": 1, "run_id": 1}, Some(doc! {"confirmed": false})),
        index(
            CONFIRMED,
            doc! {"confirmed": 1, "queue": 1, "run_id": 1},
            Some(doc! {"confirmed": true}),
        ),
        index(OWING, doc! {"owes": 1, "run_id": 1}, Some(doc! {"owes": true})),
    ]
}

pub(super) fn lease_index() -> IndexModel {
    IndexModel::builder().keys(doc! {"expires_at": 1}).build()
}

/// The first text after all that start with `PARENT/`: `0` follows `/`.
pub(super) fn end_of(parent: impl std::fmt::Display) -> String {
    format!("{parent}0")
}

/// The ids of a tenant's runs, below one of them.
pub(super) fn ids_before(tenant: &Tenant, before: Option<&RunId>) -> Document {
    let end = before.map_or_else(|| end_of(tenant), |id| RunKey::new(tenant, id).to_string());
    doc! {"$gt": format!("{tenant}/"), "$lt": end}
}

/// Padded, so that a run's segments sort by `last`.
pub(super) fn segment_id(key: &RunKey, last: u64, first: u64) -> String {
    format!("{key}/{last:020}/{first:020}")
}

pub(super) fn blob_id(tenant: &Tenant, digest: &Digest) -> String {
    format!("{tenant}/{digest}")
}

/// Absent fields keep a run out of the partial indexes.
pub(super) fn run_document(row: RunRow) -> Result<Document, StoreError> {
    let mut document = doc! {
        "_id": row.key.to_string(),
        "format": FORMAT,
        "tenant": row.key.tenant.as_str(),
        "run_id": row.key.run_id.as_str(),
        "revision": signed(STORE, row.revision)?,
        "status": row.status,
        "bot": row.bot,
        "has_request": row.has_request,
        "owes": row.owes,
    };
    if let Some(idempotency_key) = row.idempotency_key {
        document.insert("idempotency_key", idempotency_key);
    }
    if let Some(outbox) = row.outbox {
        document.insert("queue", outbox.queue);
        document.insert("dispatch", signed(STORE, outbox.dispatch)?);
        document.insert("confirmed", false);
    }
    if let Some(owner) = row.owner {
        document.insert("owner", owner.as_str());
    }
    if !row.tags.is_empty() {
        document.insert("tags", row.tags);
    }
    if let Some(key) = row.seats.key {
        document.insert("key_seat", key);
    }
    for (room, seat) in [(Room::Running, row.seats.running), (Room::Queued, row.seats.queued)] {
        document.extend(seat.map(|seat| (room.field().to_owned(), i64::from(seat).into())));
    }
    if let Some(line) = row.line {
        document.insert("line", line.position);
        document.insert("line_queue", line.queue);
    }
    if let Some(audit) = row.audit {
        document.insert("audit", audit);
    }
    document.insert("summary", row.summary);
    document.insert("body", row.body);
    Ok(document)
}

pub(super) fn segment_document(key: &RunKey, segment: Segment) -> Result<Document, StoreError> {
    Ok(doc! {
        "_id": segment_id(key, segment.last, segment.first),
        "format": FORMAT,
        "tenant": key.tenant.as_str(),
        "first": signed(STORE, segment.first)?,
        "last": signed(STORE, segment.last)?,
        "body": segment.body,
    })
}

/// Looks at the format first, since a newer one explains whatever else is wrong.
pub(super) fn decode<T: DeserializeOwned>(document: &RawDocument) -> Result<T, StoreError> {
    if let Ok(format) = document.get_i32("format") {
        check_format(STORE, format, FORMAT)?;
    }
    deserialize_from_slice(document.as_bytes()).map_err(|error| {
        let id = document.get_str("_id").unwrap_or_default();
        StoreError::unusable(STORE, format!("the document {id:?} is malformed: {error}"))
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StoredRun {
    _id: IgnoredAny,
    #[serde(rename = "format")]
    _format: i32,
    tenant: Tenant,
    run_id: RunId,
    revision: u64,
    status: String,
    bot: String,
    has_request: bool,
    owes: bool,
    idempotency_key: Option<String>,
    queue: Option<String>,
    dispatch: Option<u64>,
    #[serde(rename = "confirmed")]
    _confirmed: Option<bool>,
    owner: Option<RunnerId>,
    #[serde(default)]
    tags: Vec<String>,
    key_seat: Option<String>,
    running_seat: Option<u32>,
    queued_seat: Option<u32>,
    line: Option<String>,
    line_queue: Option<String>,
    audit: Option<String>,
    summary: String,
    body: String,
}

impl From<StoredRun> for RunRow {
    fn from(run: StoredRun) -> Self {
        Self {
            key: RunKey { tenant: run.tenant, run_id: run.run_id },
            revision: run.revision,
            status: run.status,
            bot: run.bot,
            idempotency_key: run.idempotency_key,
            outbox: run.queue.zip(run.dispatch).map(|(queue, dispatch)| Outbox { queue, dispatch }),
            owner: run.owner,
            has_request: run.has_request,
            owes: run.owes,
            tags: run.tags,
            seats: Seats { key: run.key_seat, running: run.running_seat, queued: run.queued_seat },
            line: run.line.zip(run.line_queue).map(|(position, queue)| InLine { position, queue }),
            audit: run.audit,
            summary: run.summary,
            body: run.body,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StoredSegment {
    _id: IgnoredAny,
    #[serde(rename = "format")]
    _format: i32,
    #[serde(rename = "tenant")]
    _tenant: IgnoredAny,
    first: u64,
    last: u64,
    body: String,
}

impl From<StoredSegment> for Segment {
    fn from(StoredSegment { first, last, body, .. }: StoredSegment) -> Self {
        Self { first, last, body }
    }
}

#[derive(Deserialize)]
pub(super) struct Listed {
    pub run_id: RunId,
    pub summary: String,
}

#[derive(Deserialize)]
pub(super) struct Audited {
    pub audit: String,
}

/// What upkeep needs of a run. It leaves the format out, so one bad run cannot block the others.
#[derive(Deserialize)]
pub(super) struct Marks {
    tenant: Tenant,
    run_id: RunId,
    #[serde(default)]
    dispatch: u64,
    pub has_request: bool,
}

impl Marks {
    pub(super) fn projection() -> Document {
        doc! {"tenant": 1, "run_id": 1, "dispatch": 1, "has_request": 1}
    }

    pub(super) fn key(&self) -> RunKey {
        RunKey::new(&self.tenant, &self.run_id)
    }

    pub(super) fn dispatch(&self) -> Dispatch {
        Dispatch { key: self.key(), dispatch: self.dispatch }
    }
}

/// The number of runs with one value of a field.
#[derive(Deserialize)]
pub(super) struct Group<T> {
    #[serde(rename = "_id")]
    pub value: T,
    pub count: u64,
}

#[derive(Deserialize)]
pub(super) struct Judged {
    pub ended: bool,
}

#[derive(Deserialize)]
pub(super) struct StoredFleet {
    pub body: String,
}
