//! Surveys in MongoDB.

use async_trait::async_trait;
use botferry_types::RunKey;
use mongodb::bson::{Document, doc};
use serde::Deserialize;

use super::{
    MongoRuns,
    documents::{BY_ID, RECORDS, RUNS},
    errors::WAIT_TIME_MAX,
    reads::{all, find},
};
use crate::{Glance, Pending, StoreError, SurveyStore};

/// Keeps a query far below the size of a document.
const IDS_PER_QUERY_MAX: usize = 10_000;

#[derive(Deserialize)]
struct Glanced {
    #[serde(rename = "_id")]
    key: String,
    revision: u64,
    status: String,
}

/// Gives `{flag: true}` if any run matches. A branch takes no hint, so each filter fits one index.
fn any(flag: &str, filter: Document) -> Vec<Document> {
    vec![doc! {"$match": filter}, doc! {"$limit": 1}, doc! {"$replaceWith": {flag: true}}]
}

fn any_due(kinds: &[&str]) -> Vec<Document> {
    vec![
        doc! {"$match": {"kind": {"$in": kinds}, "due": {"$gte": i64::MIN}}},
        doc! {"$sort": {"due": 1}},
        doc! {"$limit": 1},
        doc! {"$replaceWith": {"due": {"$lte": ["$due", {"$toLong": "$$NOW"}]}}},
    ]
}

#[async_trait]
impl SurveyStore for MongoRuns {
    async fn pending(&self, kinds: &[&str]) -> Result<Pending, StoreError> {
        let branches = [
            (RUNS, any("confirmed", doc! {"confirmed": true})),
            (RUNS, any("owned", doc! {"owner": {"$gt": ""}})),
            (RUNS, any("owing", doc! {"owes": true})),
            (RUNS, any("in_line", doc! {"line": {"$gte": ""}})),
            (RECORDS, any_due(kinds)),
        ];
        let mut stages = any("unconfirmed", doc! {"confirmed": false});
        stages.extend(branches.map(|(of, it)| doc! {"$unionWith": {"coll": of, "pipeline": it}}));
        stages.push(doc! {"$group": {"_id": null, "flags": {"$mergeObjects": "$$ROOT"}}});
        stages.push(doc! {"$replaceWith": "$flags"});
        let query = self.runs.aggregate(stages).max_time(WAIT_TIME_MAX).with_type();
        Ok(all(query).await?.pop().unwrap_or_default())
    }

    async fn glance(&self, keys: &[RunKey]) -> Result<Vec<Glance>, StoreError> {
        let mut glances = Vec::new();
        for batch in keys.chunks(IDS_PER_QUERY_MAX) {
            let ids: Vec<_> = batch.iter().map(RunKey::to_string).collect();
            let query = find(&self.runs, BY_ID, doc! {"_id": {"$in": ids}});
            let found = all::<Glanced>(query.projection(doc! {"revision": 1, "status": 1})).await?;
            glances.extend(found.into_iter().filter_map(|Glanced { key, revision, status }| {
                Some(Glance { key: key.parse().ok()?, revision, status })
            }));
        }
        Ok(glances)
    }
}
