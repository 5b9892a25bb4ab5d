//! Routes that say where a run's files came from.

use axum::{Json, extract::State};
use botferry_engine::{
    lifecycle::{Attempt, Event},
    provenance::{
        CHAIN_DEFAULT, CHAIN_MAX, FileRecord, Query, Resolution, Root, Sha256, path_asked,
    },
};
use botferry_ledger::{Found, LedgerError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Routes, Shared,
    extract::{Parameters, Target, page_size, position},
};
use crate::{ApiError, access::Role::View, attempts::attempt_named};

const PAGE_ITEMS_DEFAULT: usize = 25;

pub fn routes(routes: &mut Routes) {
    let (one, all) = ("GET /api/runs/{id}/provenance", "GET /api/runs/{id}/provenance/records");
    routes.add(one, View, "get_provenance", "Whether a run produced these bytes", ask);
    routes.add(all, View, "list_provenance", "The records of a run's files", list);
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ProvenanceParameters {
    /// From the root.
    path: String,
    sha256: Sha256,
    root: Option<Root>,
    /// An attempt's id, or its number from 1. The answer is as of its end.
    attempt: Option<String>,
    /// The most records to show.
    #[schemars(range(min = 1, max = 100))]
    chain: Option<usize>,
}

fn attempt<'a>(found: &'a Found, named: Option<&str>) -> Result<Option<&'a Attempt>, ApiError> {
    named.map(|name| attempt_named(found, name)).transpose()
}

async fn ask(
    State(publisher): Shared,
    Target { key, .. }: Target,
    Parameters(asked): Parameters<ProvenanceParameters>,
) -> Result<Json<Resolution>, ApiError> {
    let path = path_asked(&asked.path)
        .ok_or_else(|| ApiError::invalid("`path` is a relative path without `..`"))?;
    let chain = asked.chain.unwrap_or(CHAIN_DEFAULT);
    if !(1..=CHAIN_MAX).contains(&chain) {
        return Err(ApiError::invalid(format!("`chain` is from 1 to {CHAIN_MAX}")));
    }
    let found = publisher.ledger.find(&key).await?;
    let attempt = attempt(&found, asked.attempt.as_deref())?.map(|attempt| attempt.id);
    let (root, sha256) = (asked.root.unwrap_or_default(), asked.sha256);
    let query =
        Query { tenant: key.tenant, run_id: key.run_id, attempt, root, path, sha256, chain };
    Ok(Json(publisher.ledger.provenance(found.root, query).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RecordParameters {
    /// An attempt's id, or its number from 1.
    attempt: Option<String>,
    cursor: Option<String>,
    limit: Option<usize>,
}

/// Oldest first. A page can be short, or empty, and still have a cursor.
#[derive(Serialize, JsonSchema)]
struct FileRecordPage {
    records: Vec<FileRecord>,
    next_cursor: Option<String>,
}

async fn list(
    State(publisher): Shared,
    Target { key, .. }: Target,
    Parameters(asked): Parameters<RecordParameters>,
) -> Result<Json<FileRecordPage>, ApiError> {
    let limit = page_size(asked.limit, PAGE_ITEMS_DEFAULT)?;
    // The event to go on after, and how many records of the next batch have been shown.
    let mut cursor = asked.cursor.iter().flat_map(|cursor| cursor.splitn(2, '.'));
    let (after, mut shown): (u64, usize) = (position(cursor.next())?, position(cursor.next())?);
    let (ledger, found) = (&publisher.ledger, publisher.ledger.find(&key).await?);
    let attempt = attempt(&found, asked.attempt.as_deref())?;
    let is_wanted = |event: &Event| {
        event.kind.batch().is_some_and(|batch| {
            let mut runs = batch.cause.operations.iter().map(|operation| &operation.run_id);
            attempt.is_none_or(|attempt| attempt.id == batch.cause.attempt)
                && (key.run_id.is_root() || runs.any(|run_id| *run_id == key.run_id))
        })
    };
    let after = after.max(attempt.map_or(0, |attempt| attempt.first_event));
    let last = attempt.and_then(|attempt| found.root.last_event_of(attempt)).unwrap_or(u64::MAX);
    let page = ledger.events(&found, after, limit, is_wanted).await?;
    let mut records = Vec::new();
    for (event, batch) in page.events.iter().filter_map(|it| Some((it, it.kind.batch()?))) {
        let blob = match &batch.blob {
            Some(digest) => Some(ledger.content(&key.tenant, digest).await?),
            None => None,
        };
        let all = batch.read(blob.as_deref()).map_err(LedgerError::from)?;
        let (count, room) = (all.len(), limit - records.len());
        records.extend(batch.show(event, all.into_iter().skip(shown).take(room)));
        if count.saturating_sub(shown) > room {
            let next_cursor = Some(format!("{}.{}", event.seq - 1, shown + room));
            return Ok(Json(FileRecordPage { records, next_cursor }));
        }
        shown = 0;
    }
    let next_cursor = (page.has_more && page.cursor < last).then(|| page.cursor.to_string());
    Ok(Json(FileRecordPage { records, next_cursor }))
}
