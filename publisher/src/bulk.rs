//! Cancels, resumes or retries the runs that a filter matches, a page at a time and newest first.
//!
//! A page keeps nothing between requests, so any publisher can do the next one.

use schemars::JsonSchema;
use std::{collections::BTreeMap, time::Duration};

use botferry_engine::lifecycle::{Command, Relation, Request, Run, RunSummary, Status, decide};
use botferry_ledger::{LedgerError, parse_summary};
use botferry_store::RunQuery;
use botferry_types::{Digest, RunId, RunKey, Tenant, Timestamp};
use futures::{StreamExt as _, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    ApiError, Caller, Publisher,
    filter::{Cursor, Filter, Span},
    request::{BulkRequest, ResumeRequest},
};

/// A page looks at this many runs, whether or not they match.
const PAGE_RUNS_MAX: usize = 500;
/// After this a page starts on no further run, so that a slow store makes it short and not late.
const PAGE_TIME_MAX: Duration = Duration::from_secs(10);
/// Enough for writes to share a batch, and few enough to leave the store to launches.
const RUNS_AT_ONCE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verb {
    Cancel,
    Resume,
    Retry,
}

impl Verb {
    fn statuses(self) -> &'static [Status] {
        use Status::{Cancelled, Failed, Paused, Queued, Running, TimedOut};
        match self {
            // Read in this order, a run that moves on between two reads is in one of them.
            Self::Cancel => &[Queued, Running, Paused, Queued],
            Self::Resume => &[Paused, Failed, Cancelled, TimedOut],
            Self::Retry => &[Failed, Cancelled, TimedOut],
        }
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct BulkPage {
    pub runs: Vec<Handled>,
    /// A page may be empty and still have one.
    pub next_cursor: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Handled {
    pub run_id: RunId,
    pub bot: String,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Outcome {
    Cancelled,
    /// Its runner is stopping its tools.
    Cancelling,
    Resumed,
    Continued {
        continued_as: RunId,
    },
    AlreadyContinued {
        continued_as: RunId,
    },
    /// A dry run found nothing against it.
    Eligible,
    Refused {
        refusal: ApiError,
    },
}

struct Sweep<'a> {
    publisher: &'a Publisher,
    caller: &'a Caller,
    verb: Verb,
    request: &'a BulkRequest,
    statuses: &'a [Status],
    command: Digest,
}

impl Publisher {
    pub(crate) async fn bulk(
        &self,
        caller: &Caller,
        verb: Verb,
        request: BulkRequest,
    ) -> Result<BulkPage, ApiError> {
        if verb != Verb::Resume && (request.force || request.frozen) {
            return Err(ApiError::invalid("only `resume` takes `force` or `frozen`"));
        }
        let cursor = Cursor::parse(request.cursor.as_deref())?;
        let span = request.filter.span(&cursor)?;
        if verb != Verb::Cancel && !request.dry_run {
            // A retired publisher refuses the page, which another can do, and not each run of it.
            self.permit(self.ledger.window.min).await?;
        }
        if !request.dry_run && request.cursor.is_none() {
            let action = format!("runs.bulk_{verb:?}").to_lowercase();
            self.audit_intent(caller, &action, "runs", json!({"filter": request.filter})).await?;
        }
        let statuses = request.filter.status.as_ref().map_or(verb.statuses(), std::slice::from_ref);
        let rows = self.candidates(&caller.tenant, &request.filter, statuses, span).await?;
        let (listed, command) = (rows.len(), cursor.command());
        let sweep = &Sweep { publisher: self, caller, verb, request: &request, statuses, command };
        let rows =
            stream::iter(rows).take(PAGE_RUNS_MAX).take_until(tokio::time::sleep(PAGE_TIME_MAX));
        let visits = rows.map(|run| async move { (run.run_id.clone(), sweep.visit(run).await) });
        let visited: Vec<_> = visits.buffered(RUNS_AT_ONCE).collect().await;
        let last = visited.last().filter(|_| visited.len() < listed);
        let next_cursor = last.map(|(run_id, _)| cursor.after(run_id));
        let runs = visited.into_iter().filter_map(|(_, handled)| handled).collect();
        Ok(BulkPage { runs, next_cursor })
    }

    /// Highest id first: a page's worth and one more, if there are so many.
    async fn candidates(
        &self,
        tenant: &Tenant,
        filter: &Filter,
        statuses: &[Status],
        Span { floor, ceiling }: Span,
    ) -> Result<Vec<RunSummary>, LedgerError> {
        let (mut rows, limit) = (BTreeMap::new(), PAGE_RUNS_MAX + 1);
        for status in statuses {
            let (status, bot) = (Some(status.to_string()), filter.exact_bot());
            let query = RunQuery { status, bot, before: ceiling.clone(), limit, tags: Vec::new() };
            rows.extend(self.ledger.runs.list(tenant, &query).await?);
        }
        let rows = rows.into_iter().rev().take(limit);
        let rows =
            rows.take_while(|(run_id, _)| floor.as_ref().is_none_or(|floor| run_id >= floor));
        rows.map(|(run_id, summary)| parse_summary(&run_id, &summary)).collect()
    }
}

impl Sweep<'_> {
    async fn visit(&self, listed: RunSummary) -> Option<Handled> {
        let (run_id, bot) = (listed.run_id.clone(), listed.bot.clone());
        let outcome = self.handle(listed).await;
        let outcome = outcome.unwrap_or_else(|refusal| Some(Outcome::Refused { refusal }))?;
        Some(Handled { run_id, bot, outcome })
    }

    async fn means(&self, mut run: RunSummary) -> Result<bool, LedgerError> {
        if self.request.filter.reason.is_some() {
            self.publisher.explain(&self.caller.tenant, &mut run).await?;
        }
        Ok(run.run_id.is_root()
            && self.statuses.contains(&run.status)
            && self.request.filter.matches(&run))
    }

    /// `None` for a run that the command does not mean.
    async fn handle(&self, listed: RunSummary) -> Result<Option<Outcome>, ApiError> {
        let key = RunKey::new(&self.caller.tenant, &listed.run_id);
        if !self.means(listed).await? {
            return Ok(None);
        }
        let run = self.publisher.ledger.load(&key).await?.into_run();
        // New ids lie above the cursor, unless this publisher's clock is behind another's.
        let is_own = run.invocation.idempotency.as_ref().is_some_and(|i| i.request == self.command);
        if is_own || !self.means(run.summary(None)).await? {
            return Ok(None);
        }
        let outcome = match self.verb {
            Verb::Cancel => self.cancel(&run).await,
            Verb::Resume | Verb::Retry => self.continue_once(&run).await,
        };
        outcome.map(Some)
    }

    async fn cancel(&self, run: &Run) -> Result<Outcome, ApiError> {
        if self.request.dry_run {
            decide(run, &Command::Request(Request::Cancel), Timestamp::now())
                .map_err(LedgerError::from)?;
            return Ok(Outcome::Eligible);
        }
        Ok(match self.publisher.request(&run.key(), Request::Cancel).await?.status() {
            Status::Cancelled => Outcome::Cancelled,
            _ => Outcome::Cancelling,
        })
    }

    async fn continue_once(&self, run: &Run) -> Result<Outcome, ApiError> {
        if let Some(continued_as) = self.publisher.successor_of(run).await? {
            return Ok(Outcome::AlreadyContinued { continued_as });
        }
        match self.carry_on(run).await {
            // Another command got there first.
            Err(refusal) if refusal.error_code == "run_exists" => {
                let continued_as = self.publisher.successor_of(run).await?.ok_or(refusal)?;
                Ok(Outcome::AlreadyContinued { continued_as })
            }
            outcome => outcome,
        }
    }

    async fn carry_on(&self, run: &Run) -> Result<Outcome, ApiError> {
        let (publisher, key) = (self.publisher, run.key());
        let BulkRequest { force, frozen, dry_run, .. } = *self.request;
        let step = match self.verb {
            Verb::Resume if !run.questions().is_empty() => {
                return Err(ApiError::new("run_asks", "the run waits for a person's answer")
                    .hint(format!("`botferry runs show {}` has the question", run.run_id)));
            }
            Verb::Resume => {
                let request = ResumeRequest { force, frozen, ..ResumeRequest::default() };
                publisher.plan_resume(&key, request).await?
            }
            _ => publisher.plan_repeat(&key, Relation::Retry).await?,
        };
        if dry_run {
            return Ok(Outcome::Eligible);
        }
        let next = publisher.take_step(self.caller, step, Some(self.command)).await?.run_id;
        Ok(if next == run.run_id {
            Outcome::Resumed
        } else {
            Outcome::Continued { continued_as: next }
        })
    }
}
