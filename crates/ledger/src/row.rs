//! A run as a row of the run store, and back.

use botferry_engine::lifecycle::{
    Child, Projection, Run, RunSummary, State, with_check, without_check,
};
use botferry_queue_schema::queue_name;
use botferry_store::{InLine, Outbox, RunRow, Seats};
use botferry_types::{RunId, RunKey};
use serde::{Serialize, de::DeserializeOwned};

use crate::{LedgerError, spending::day_tag};

pub fn of_run(run: &Run, position: Option<String>) -> RunRow {
    let queue = || queue_name(&run.launch.pool, run.format);
    let first_of_invocation = run.invocation.id == run.run_id;
    let idempotency = run.invocation.idempotency.as_ref().filter(|_| first_of_invocation);
    let paid_days = run.usage_by_day.keys().filter(|_| !run.launch.rehearsal);
    RunRow {
        key: run.key(),
        revision: run.revision,
        status: run.status().to_string(),
        bot: run.launch.bot.clone(),
        idempotency_key: idempotency.map(|idempotency| idempotency.key.clone()),
        outbox: (run.state == State::Queued)
            .then(|| Outbox { queue: queue(), dispatch: run.dispatch }),
        owner: run.owner().cloned(),
        has_request: run.request().is_some(),
        owes: owes_projections(run) || run.awaits_publisher(),
        tags: tags(run).into_iter().chain(paid_days.map(|day| day_tag(day))).collect(),
        seats: Seats {
            key: run.concurrency_key().filter(|_| run.seating.has_key).map(String::from),
            running: run.seating.running,
            queued: run.seating.queued,
        },
        line: position.map(|position| InLine { position, queue: queue() }),
        audit: Some(json(&run.audit_row())),
        summary: json(&run.summary(None)),
        body: with_check(json(run)).0,
    }
}

/// Neither part holds a newline.
pub fn label_tag(name: &str, value: &str) -> String {
    format!("label\n{name}\n{value}")
}

/// What a run and its children can be listed by.
fn tags(run: &Run) -> Vec<String> {
    let repository =
        run.launch.repository.iter().map(|repository| crate::repo_tag(&repository.key));
    run.launch.labels.iter().map(|(name, value)| label_tag(name, value)).chain(repository).collect()
}

/// A running run has a next write, which makes up for projections that a crash left out.
pub fn owes_projections(run: &Run) -> bool {
    run.owner().is_none() && !run.children.is_empty()
}

pub fn of_child(root: &Run, child: &Child) -> RunRow {
    let summary = root.summary(Some(child));
    RunRow {
        key: RunKey::new(&root.tenant, &child.run_id),
        revision: root.revision,
        status: summary.status.to_string(),
        bot: child.bot.clone(),
        idempotency_key: None,
        outbox: None,
        owner: None,
        has_request: false,
        owes: false,
        tags: tags(root),
        seats: Default::default(),
        line: None,
        audit: None,
        summary: json(&summary),
        body: with_check(json(&Projection::V1(child.clone()))).0,
    }
}

pub fn to_run(row: &RunRow, newest_version: u32) -> Result<Run, LedgerError> {
    let run: Run = parse(row)?;
    if run.format > newest_version {
        let reason = format!("its version is {}", run.format);
        return Err(LedgerError::unreadable(format!("run {}", row.key.run_id), reason));
    }
    Ok(run)
}

pub fn to_child(row: &RunRow) -> Result<Child, LedgerError> {
    parse(row).map(|Projection::V1(child)| child)
}

/// One item of a list of runs.
pub fn parse_summary(run_id: &RunId, summary: &str) -> Result<RunSummary, LedgerError> {
    serde_json::from_str(summary)
        .map_err(|error| LedgerError::unreadable(format!("run {run_id}"), error))
}

fn parse<T: DeserializeOwned>(row: &RunRow) -> Result<T, LedgerError> {
    serde_json::from_str(&without_check(&row.body))
        .map_err(|error| LedgerError::unreadable(format!("run {}", row.key.run_id), error))
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a record is plain data")
}
