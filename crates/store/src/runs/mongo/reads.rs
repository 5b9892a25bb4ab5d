//! Queries. Each names its index and has a time limit on the server too.

use std::collections::HashMap;

use futures::TryStreamExt;
use mongodb::{
    Collection,
    action::Find,
    bson::{Document, RawDocumentBuf, doc},
    error::Result as MongoResult,
    options::Hint,
};
use serde::de::DeserializeOwned;

use super::{
    documents::{BY_ID, Group, StoredRun, decode},
    errors::{WAIT_TIME_MAX, ask},
};
use crate::{RunRow, StoreError, runs::rules::row_limit};

/// The server's default of 101 documents would cost most answers a second round trip.
const REPLY_DOCUMENTS_MAX: u32 = 10_000;

pub(super) type Raw = Collection<RawDocumentBuf>;
pub(super) type Found = Result<Option<RunRow>, StoreError>;

pub(super) fn find<'a>(from: &'a Raw, index: &str, filter: Document) -> Find<'a, RawDocumentBuf> {
    from.find(filter)
        .hint(Hint::Name(index.into()))
        .batch_size(REPLY_DOCUMENTS_MAX)
        .max_time(WAIT_TIME_MAX)
}

pub(super) async fn all<T: DeserializeOwned>(
    query: impl IntoFuture<Output = MongoResult<mongodb::Cursor<RawDocumentBuf>>>,
) -> Result<Vec<T>, StoreError> {
    let documents: Vec<_> = ask(async { query.await?.try_collect().await }).await?;
    documents.iter().map(|document| decode(document)).collect()
}

pub(super) async fn first<T: DeserializeOwned>(
    query: Find<'_, RawDocumentBuf>,
    limit: usize,
) -> Result<Vec<T>, StoreError> {
    // To MongoDB, a limit of zero means no limit.
    if limit == 0 { Ok(Vec::new()) } else { all(query.limit(row_limit(limit))).await }
}

pub(super) async fn groups<T: DeserializeOwned>(
    from: &Raw,
    index: &str,
    filter: Document,
    field: &str,
) -> Result<Vec<Group<T>>, StoreError> {
    let group = doc! {"$group": {"_id": format!("${field}"), "count": {"$sum": 1}}};
    let query = from.aggregate([doc! {"$match": filter}, group]).hint(Hint::Name(index.into()));
    // The groups are few, and a server that may spill them counts twenty times slower.
    all(query.allow_disk_use(false).max_time(WAIT_TIME_MAX).with_type()).await
}

/// One query for a batch of ids. A document that cannot be decoded fails only those who want it.
pub(super) async fn runs_by_id(runs: Raw, ids: Vec<String>) -> MongoResult<Vec<Found>> {
    let query = find(&runs, BY_ID, doc! {"_id": {"$in": &ids}});
    let documents: Vec<RawDocumentBuf> = query.await?.try_collect().await?;
    let by_id: HashMap<_, _> =
        documents.iter().map(|document| (document.get_str("_id").ok(), document)).collect();
    let row = |id: &String| match by_id.get(&Some(id.as_str())) {
        Some(document) => decode::<StoredRun>(document).map(|run| Some(run.into())),
        None => Ok(None),
    };
    Ok(ids.iter().map(row).collect())
}
