//! Routes that list the audit log and the invocations, newest first.
//!
//! Each list merges the rows that runs carry with records of their own. Both are named by UUIDs
//! that start with the time.

use std::collections::BTreeMap;

use axum::{Json, extract::State};
use botferry_engine::lifecycle::AuditRow;
use botferry_ledger::{Kind, LedgerError};
use botferry_store::RecordRange;
use botferry_types::{RunId, Tenant};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Routes, Shared,
    extract::{Parameters, page_size},
};
use crate::{
    ApiError, Caller, Publisher,
    access::Role,
    audit::Audited,
    invocations::{InvocationOutcome, InvocationRecord},
};

const PAGE_ITEMS_DEFAULT: usize = 50;
/// A filtered page looks at this many rows, so it may be empty and still have a next one.
const ROWS_READ_MAX: usize = 2000;

pub fn routes(routes: &mut Routes) {
    routes.add("GET /api/audit", Role::Admin, "list_audit", "Who did what", audit);
    let summary = "Requests for runs, admitted or not";
    routes
        .add("GET /api/invocations", Role::View, "list_invocations", summary, invocations)
        .checks_bots();
}

/// One page of a merged list.
struct Reading<'a> {
    tenant: &'a Tenant,
    limit: Option<usize>,
    cursor: Option<RunId>,
    is_filtered: bool,
}

impl Reading<'_> {
    async fn read<T: Kind>(
        self,
        publisher: &Publisher,
        of_run: fn(AuditRow) -> Option<T>,
        wanted: impl Fn(&T) -> bool,
    ) -> Result<(Vec<T>, Option<String>), ApiError> {
        let limit = page_size(self.limit, PAGE_ITEMS_DEFAULT)?;
        let read_max = if self.is_filtered { ROWS_READ_MAX } else { limit };
        // Runs first: retention copies a run's row to the records before it removes the run.
        let carried =
            publisher.ledger.runs.audit_rows(self.tenant, self.cursor.as_ref(), read_max + 1);
        let mut rows = BTreeMap::new();
        for row in carried.await? {
            let row: AuditRow = serde_json::from_str(&row)
                .map_err(|error| LedgerError::unreadable("an audit row", error))?;
            rows.insert(row.id.clone(), of_run(row));
        }
        let after = self.cursor.map(|cursor| cursor.to_string());
        let range =
            RecordRange { prefix: String::new(), after, descending: true, limit: read_max + 1 };
        let records = publisher.ledger.records::<T>(self.tenant, &range).await?;
        rows.extend(records.into_iter().map(|record| (record.name, Some(record.value))));

        let (mut page, mut reached) = (Vec::new(), None);
        for _ in 0..read_max {
            let Some((id, row)) = rows.pop_last() else { break };
            page.extend(row.filter(&wanted));
            reached = Some(id);
            if page.len() == limit {
                break;
            }
        }
        Ok((page, reached.filter(|_| !rows.is_empty())))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AuditParameters {
    /// Such as `run.launched`.
    action: Option<String>,
    actor: Option<String>,
    target: Option<String>,
    limit: Option<usize>,
    cursor: Option<RunId>,
}

#[derive(Serialize, JsonSchema)]
struct AuditPage {
    audit: Vec<AuditRow>,
    next_cursor: Option<String>,
}

async fn audit(
    State(publisher): Shared,
    caller: Caller,
    Parameters(parameters): Parameters<AuditParameters>,
) -> Result<Json<AuditPage>, ApiError> {
    let AuditParameters { action, actor, target, limit, cursor } = parameters;
    let filters = [action, actor, target];
    let is_filtered = filters.iter().any(Option::is_some);
    let wanted = |Audited(row): &Audited| {
        let mut pairs = filters.iter().zip([&row.action, &row.actor, &row.target]);
        pairs.all(|(wanted, value)| wanted.as_ref().is_none_or(|wanted| wanted == value))
    };
    let reading = Reading { tenant: &caller.tenant, limit, cursor, is_filtered };
    let (rows, next_cursor) = reading.read(&publisher, |row| Some(Audited(row)), wanted).await?;
    Ok(Json(AuditPage { audit: rows.into_iter().map(|Audited(row)| row).collect(), next_cursor }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct InvocationParameters {
    outcome: Option<InvocationOutcome>,
    bot: Option<String>,
    limit: Option<usize>,
    cursor: Option<RunId>,
}

#[derive(Serialize, JsonSchema)]
struct InvocationPage {
    invocations: Vec<InvocationRecord>,
    next_cursor: Option<String>,
}

async fn invocations(
    State(publisher): Shared,
    caller: Caller,
    Parameters(parameters): Parameters<InvocationParameters>,
) -> Result<Json<InvocationPage>, ApiError> {
    let InvocationParameters { outcome, bot, limit, cursor } = parameters;
    let is_filtered = outcome.is_some() || bot.is_some() || caller.bots.is_some();
    let wanted = |invocation: &InvocationRecord| {
        outcome.is_none_or(|outcome| outcome == invocation.outcome)
            && (bot.is_none() || bot == invocation.bot)
            && caller.reaches(invocation.bot.as_deref().unwrap_or_default())
    };
    let reading = Reading { tenant: &caller.tenant, limit, cursor, is_filtered };
    let (invocations, next_cursor) =
        reading.read(&publisher, InvocationRecord::admitted, wanted).await?;
    Ok(Json(InvocationPage { invocations, next_cursor }))
}
