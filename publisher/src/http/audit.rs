//! Routes that list the audit log and the invocations, newest first.
//!
//! Each list merges the rows that runs carry with records of their own. Both are named by UUIDs
//! that start with the time.

use std::collections::BTreeMap;

use axum::{Json, extract::State};
use botferry_engine::lifecycle::AuditRow;
use botferry_ledger::{Kind, LedgerError};
use botferry_store::{RecordRange, RunStore};
use botferry_types::{RunId, RunKey, Tenant};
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
/// A filter that no index serves looks at this many rows, so it may be empty and still have a next one.
const ROWS_READ_MAX: usize = 2000;

pub fn routes(routes: &mut Routes) {
    routes.add("GET /api/audit", Role::Admin, "list_audit", "Who did what", audit);
    let summary = "Requests for runs, admitted or not";
    routes
        .add("GET /api/invocations", Role::View, "list_invocations", summary, invocations)
        .checks_bots();
}

/// The runs whose rows can pass a filter. They outnumber the records by far.
enum Carriers {
    All,
    /// None, if the list is empty.
    OfBots(Vec<String>),
    One(RunId),
}

impl Carriers {
    const NONE: Self = Self::OfBots(Vec::new());
}

/// One page of a merged list.
struct Reading<'a> {
    tenant: &'a Tenant,
    limit: usize,
    cursor: Option<RunId>,
    carriers: Carriers,
}

impl Reading<'_> {
    /// Among them are the first `limit`.
    async fn carried(&self, runs: &dyn RunStore, limit: usize) -> Result<Vec<String>, LedgerError> {
        let (tenant, before, mut rows) = (self.tenant, self.cursor.as_ref(), Vec::new());
        match &self.carriers {
            Carriers::All => rows = runs.audit_rows(tenant, None, before, limit).await?,
            Carriers::OfBots(bots) => {
                for bot in bots {
                    rows.extend(runs.audit_rows(tenant, Some(bot), before, limit).await?);
                }
            }
            Carriers::One(id) if before.is_some_and(|before| id >= before) => {}
            Carriers::One(id) => {
                rows.extend(runs.get(&RunKey::new(tenant, id)).await?.and_then(|run| run.audit));
            }
        }
        Ok(rows)
    }

    async fn read<T: Kind>(
        &self,
        publisher: &Publisher,
        of_run: fn(AuditRow) -> Option<T>,
        wanted: impl Fn(&T) -> bool,
    ) -> Result<(Vec<T>, Option<String>), ApiError> {
        match self.read_up_to(self.limit, publisher, of_run, &wanted).await? {
            (page, Some(_)) if page.len() < self.limit => {
                self.read_up_to(ROWS_READ_MAX, publisher, of_run, &wanted).await
            }
            whole => Ok(whole),
        }
    }

    async fn read_up_to<T: Kind>(
        &self,
        read_max: usize,
        publisher: &Publisher,
        of_run: fn(AuditRow) -> Option<T>,
        wanted: impl Fn(&T) -> bool,
    ) -> Result<(Vec<T>, Option<String>), ApiError> {
        // Runs first: retention copies a run's row to the records before it removes the run.
        let mut rows = BTreeMap::new();
        for row in self.carried(&*publisher.ledger.runs, read_max + 1).await? {
            let row: AuditRow = serde_json::from_str(&row)
                .map_err(|error| LedgerError::unreadable("an audit row", error))?;
            rows.insert(row.id.clone(), of_run(row));
        }
        let after = self.cursor.as_ref().map(RunId::to_string);
        let range =
            RecordRange { prefix: String::new(), after, descending: true, limit: read_max + 1 };
        let records = publisher.ledger.records::<T>(self.tenant, &range).await?;
        rows.extend(records.into_iter().map(|record| (record.name, Some(record.value))));

        let (mut page, mut reached) = (Vec::new(), None);
        for _ in 0..read_max {
            let Some((id, row)) = rows.pop_last() else { break };
            page.extend(row.filter(&wanted));
            reached = Some(id);
            if page.len() == self.limit {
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
    let carriers = match (action.as_deref(), &target) {
        (None | Some(AuditRow::LAUNCHED | AuditRow::FORKED), None) => Carriers::All,
        (_, None) => Carriers::NONE,
        (_, Some(target)) => target.parse().map_or(Carriers::NONE, Carriers::One),
    };
    let (filters, limit) = ([action, actor, target], page_size(limit, PAGE_ITEMS_DEFAULT)?);
    let wanted = |Audited(row): &Audited| {
        let mut pairs = filters.iter().zip([&row.action, &row.actor, &row.target]);
        pairs.all(|(wanted, value)| wanted.as_ref().is_none_or(|wanted| wanted == value))
    };
    let reading = Reading { tenant: &caller.tenant, limit, cursor, carriers };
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
    let limit = page_size(limit, PAGE_ITEMS_DEFAULT)?;
    let carriers = match (outcome, &bot) {
        (Some(InvocationOutcome::Deduplicated | InvocationOutcome::Refused), _) => Carriers::NONE,
        (_, Some(bot)) => Carriers::OfBots(vec![bot.clone()]),
        (_, None) => {
            caller.bots.as_ref().map_or(Carriers::All, |bots| Carriers::OfBots(bots.to_vec()))
        }
    };
    let wanted = |invocation: &InvocationRecord| {
        outcome.is_none_or(|outcome| outcome == invocation.outcome)
            && (bot.is_none() || bot == invocation.bot)
            && caller.reaches(invocation.bot.as_deref().unwrap_or_default())
    };
    let reading = Reading { tenant: &caller.tenant, limit, cursor, carriers };
    let (invocations, next_cursor) =
        reading.read(&publisher, InvocationRecord::admitted, wanted).await?;
    Ok(Json(InvocationPage { invocations, next_cursor }))
}
