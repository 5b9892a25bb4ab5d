//! Control records in MongoDB. A single write joins a batch, and several share a transaction.

use async_trait::async_trait;
use botferry_types::{Tenant, Timestamp};
use futures::FutureExt as _;
use mongodb::{
    ClientSession, IndexModel,
    bson::{Document, doc},
    error::{Error, ErrorKind, WriteFailure},
    options::{IndexOptions, InsertOneModel, ReplaceOneModel},
};
use serde::Deserialize;

use super::{
    MongoRuns,
    bulk::{DUPLICATE_KEY, Outcome},
    documents::BY_ID,
    errors::{STORE, ask},
    reads::{find, first},
};
use crate::{
    RecordKey, RecordRange, RecordRow, RecordStore, RecordWrite, StoreError, Written,
    limits::signed, runs::rules::FORMAT,
};

const BY_DUE: &str = "by_due";

pub(super) fn record_index() -> IndexModel {
    let options = IndexOptions::builder()
        .name(BY_DUE.to_owned())
        .partial_filter_expression(doc! {"due": {"$exists": true}});
    IndexModel::builder().keys(doc! {"kind": 1, "due": 1}).options(options.build()).build()
}

fn record_id(tenant: &Tenant, kind: &str, name: &str) -> String {
    format!("{tenant}/{kind}/{name}")
}

fn within(tenant: &Tenant, kind: &str, range: &RecordRange) -> Document {
    let (from, below) = range.bounds();
    doc! {"_id": {"$gte": record_id(tenant, kind, &from), "$lt": record_id(tenant, kind, &below)}}
}

impl RecordKey {
    pub(super) fn id(&self) -> String {
        record_id(&self.tenant, &self.kind, &self.name)
    }
}

#[derive(Deserialize)]
pub(super) struct StoredRecord {
    tenant: Tenant,
    kind: String,
    name: String,
    revision: u64,
    due: Option<i64>,
    body: String,
}

impl From<StoredRecord> for RecordRow {
    fn from(StoredRecord { tenant, kind, name, revision, due, body }: StoredRecord) -> Self {
        let due = due.map(Timestamp::from_millis);
        Self { key: RecordKey { tenant, kind, name }, revision, due, body }
    }
}

/// A write in MongoDB's terms.
enum Change {
    Insert(Document),
    Replace { condition: Document, document: Document },
    Delete { condition: Document },
}

impl TryFrom<RecordWrite> for Change {
    type Error = StoreError;

    fn try_from(write: RecordWrite) -> Result<Self, StoreError> {
        write.check(STORE)?;
        let is_new = matches!(write, RecordWrite::Create(_));
        let RecordRow { key, revision, due, body } = match write {
            RecordWrite::Create(row) | RecordWrite::Replace(row) => row,
            RecordWrite::Remove(key, revision) => {
                let condition = doc! {"_id": key.id(), "revision": signed(STORE, revision)?};
                return Ok(Self::Delete { condition });
            }
        };
        let (id, revision) = (key.id(), signed(STORE, revision)?);
        let mut document = doc! {
            "_id": &id,
            "format": FORMAT,
            "tenant": key.tenant.as_str(),
            "kind": key.kind,
            "name": key.name,
            "revision": revision,
            "body": body,
        };
        document.extend(due.map(|due| ("due".to_owned(), due.as_millis().into())));
        Ok(match is_new {
            true => Self::Insert(document),
            false => {
                Self::Replace { condition: doc! {"_id": id, "revision": revision - 1}, document }
            }
        })
    }
}

/// Aborts a transaction, one of whose conditions does not hold.
struct Unmet;

impl MongoRuns {
    async fn apply_each(
        &self,
        changes: &[Change],
        session: &mut ClientSession,
    ) -> Result<(), Error> {
        let records = self.records.clone_with_type::<Document>();
        for change in changes {
            let held = match change {
                Change::Insert(document) => {
                    match records.insert_one(document).session(&mut *session).await {
                        Err(error) if is_duplicate(&error) => false,
                        inserted => inserted.map(|_| true)?,
                    }
                }
                Change::Replace { condition, document } => {
                    let replace = records.replace_one(condition.clone(), document);
                    replace.session(&mut *session).await?.matched_count == 1
                }
                Change::Delete { condition } => {
                    let delete = records.delete_one(condition.clone());
                    delete.session(&mut *session).await?.deleted_count == 1
                }
            };
            if !held {
                return Err(Error::custom(Unmet));
            }
        }
        Ok(())
    }

    async fn transact(&self, changes: Vec<Change>) -> Result<Written, Error> {
        let mut session = self.records.client().start_session().await?;
        let ended = session.start_transaction().and_run((self, &changes), |session, context| {
            context.0.apply_each(context.1, session).boxed()
        });
        match ended.await {
            Err(error) if error.get_custom::<Unmet>().is_some() => Ok(Written::Refused),
            ended => ended.map(|()| Written::Applied),
        }
    }

    async fn find_records(
        &self,
        index: &str,
        filter: Document,
        order: Document,
        limit: usize,
    ) -> Result<Vec<RecordRow>, StoreError> {
        let found = first::<StoredRecord>(find(&self.records, index, filter).sort(order), limit);
        Ok(found.await?.into_iter().map(RecordRow::from).collect())
    }
}

fn is_duplicate(error: &Error) -> bool {
    matches!(&*error.kind, ErrorKind::Write(WriteFailure::WriteError(e)) if e.code == DUPLICATE_KEY)
}

#[async_trait]
impl RecordStore for MongoRuns {
    async fn commit(&self, writes: Vec<RecordWrite>) -> Result<Written, StoreError> {
        let bytes = match writes.first() {
            Some(RecordWrite::Create(row) | RecordWrite::Replace(row)) => row.body.len(),
            _ => 0,
        };
        let changes: Vec<_> = writes.into_iter().map(Change::try_from).collect::<Result<_, _>>()?;
        let namespace = self.records.namespace();
        let outcome = match &changes[..] {
            [Change::Insert(document)] => {
                let model = InsertOneModel::builder().namespace(namespace);
                self.write(model.document(document.clone()).build(), bytes).await?
            }
            [Change::Replace { condition, document }] => {
                let model = ReplaceOneModel::builder().namespace(namespace);
                let model = model.filter(condition.clone()).replacement(document.clone());
                self.write(model.build(), bytes).await?
            }
            _ => return ask(self.transact(changes)).await,
        };
        Ok(Written::applied_if(outcome == Outcome::Done))
    }

    async fn record(&self, key: &RecordKey) -> Result<Option<RecordRow>, StoreError> {
        Ok(self.find_records(BY_ID, doc! {"_id": key.id()}, doc! {}, 1).await?.pop())
    }

    async fn records(
        &self,
        tenant: &Tenant,
        kind: &str,
        range: &RecordRange,
    ) -> Result<Vec<RecordRow>, StoreError> {
        let order = doc! {"_id": if range.descending { -1 } else { 1 }};
        self.find_records(BY_ID, within(tenant, kind, range), order, range.limit).await
    }

    async fn count_records(
        &self,
        tenant: &Tenant,
        kind: &str,
        prefix: &str,
    ) -> Result<u64, StoreError> {
        let filter = within(tenant, kind, &RecordRange::starting_with(prefix));
        ask(self.records.count_documents(filter)).await
    }

    async fn due_records(
        &self,
        kind: &str,
        now: Timestamp,
        limit: usize,
    ) -> Result<Vec<RecordRow>, StoreError> {
        let filter = doc! {"kind": kind, "due": {"$lte": now.as_millis()}};
        self.find_records(BY_DUE, filter, doc! {"due": 1}, limit).await
    }
}
