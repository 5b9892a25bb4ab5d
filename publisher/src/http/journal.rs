//! Routes that page through a run's journal, or stream it.

use schemars::JsonSchema;
use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, header::ACCEPT},
    response::{
        IntoResponse, Response,
        sse::{self, KeepAlive, Sse},
    },
};
use botferry_engine::lifecycle::{Event, EventKind, OperationView};
use botferry_ledger::{EventPage, Found, LedgerError};
use botferry_types::RunKey;
use futures::{StreamExt as _, TryStreamExt as _, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Routes, Shared,
    extract::{Parameters, Target, page_size, wait_time},
};
use crate::{ApiError, Publisher, access::Role::View};

/// Only a run's settling is announced, so its progress is polled for.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const PAGE_ITEMS_DEFAULT: usize = 1000;
const STREAM_WAIT: Duration = Duration::from_secs(60);

pub fn routes(routes: &mut Routes) {
    routes.add("GET /api/runs/{id}/events", View, "list_events", "A run's journal", events);
    routes.add(
        "GET /api/runs/{id}/operations",
        View,
        "list_operations",
        "A run's operations",
        operations,
    );
    routes.add("GET /api/runs/{id}/logs", View, "list_logs", "What a run printed", logs);
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PageParameters {
    cursor: Option<u64>,
    limit: Option<usize>,
    wait: Option<String>,
    /// `all` adds the events of the run's children.
    scope: Option<Scope>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Scope {
    Own,
    All,
}

/// One read of a journal.
struct Reading {
    key: RunKey,
    cursor: u64,
    limit: usize,
    wait: Duration,
    scope: Scope,
}

impl Reading {
    fn new(
        key: RunKey,
        parameters: PageParameters,
        default_scope: Scope,
    ) -> Result<Self, ApiError> {
        Ok(Self {
            key,
            cursor: parameters.cursor.unwrap_or(0),
            limit: page_size(parameters.limit, PAGE_ITEMS_DEFAULT)?,
            wait: wait_time(parameters.wait.as_deref())?,
            scope: parameters.scope.unwrap_or(default_scope),
        })
    }

    async fn read(
        &self,
        publisher: &Publisher,
        wanted: fn(&EventKind) -> bool,
    ) -> Result<(Found, EventPage), LedgerError> {
        let has_news = |found: &Found| found.root.journal.last > self.cursor;
        let found = publisher.find_when(&self.key, self.wait, POLL_INTERVAL, has_news).await?;
        // Within a child's span lie its siblings' events too, so only a root has a wider scope.
        let all = self.scope == Scope::All && found.child.is_none();
        let wanted =
            |event: &Event| (all || event.run_id == self.key.run_id) && wanted(&event.kind);
        let page = publisher.ledger.events(&found, self.cursor, self.limit, wanted).await?;
        Ok((found, page))
    }
}

/// `next_cursor` is null once the journal is read to its present end. `cursor` always says where
/// to go on from, for a reader who follows a live run.
fn reply(name: &str, items: impl Serialize, found: &Found, page: &EventPage) -> Json<Value> {
    let cursor = page.cursor.to_string();
    let next_cursor = page.has_more.then_some(&cursor);
    Json(
        json!({name: items, "next_cursor": next_cursor, "cursor": cursor, "status": found.status()}),
    )
}

async fn events(
    State(publisher): Shared,
    Target { key, .. }: Target,
    headers: HeaderMap,
    Parameters(parameters): Parameters<PageParameters>,
) -> Result<Response, ApiError> {
    let mut reading = Reading::new(key, parameters, Scope::Own)?;
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    if !header(ACCEPT.as_str()).is_some_and(|accept| accept.contains("text/event-stream")) {
        let (found, page) = reading.read(&publisher, |_| true).await?;
        return Ok(reply("events", &page.events, &found, &page).into_response());
    }
    if let Some(seen) = header("last-event-id") {
        let invalid = |_| ApiError::invalid("`Last-Event-ID` is not an event's number");
        reading.cursor = seen.parse().map_err(invalid)?;
    }
    publisher.ledger.find(&reading.key).await?;
    Ok(event_stream(publisher, Reading { wait: STREAM_WAIT, ..reading }))
}

/// Ends once the run has settled and its last event is sent.
fn event_stream(publisher: Arc<Publisher>, reading: Reading) -> Response {
    let pages = stream::try_unfold(Some(reading), move |reading| {
        let publisher = publisher.clone();
        async move {
            let Some(reading) = reading else { return Ok(None) };
            let (found, page) = reading.read(&publisher, |_| true).await?;
            let is_last = publisher.stopping.is_cancelled()
                || (found.status().is_settled() && !page.has_more);
            let next = (!is_last).then_some(Reading { cursor: page.cursor, ..reading });
            let frames = stream::iter(page.events).map(|event| {
                let data = serde_json::to_string(&event).expect("an event is plain data");
                Ok::<_, LedgerError>(sse::Event::default().id(event.seq.to_string()).data(data))
            });
            Ok::<_, LedgerError>(Some((frames, next)))
        }
    });
    Sse::new(pages.try_flatten()).keep_alive(KeepAlive::default()).into_response()
}

/// In the order in which they ended. The last page adds those that are still open.
async fn operations(
    State(publisher): Shared,
    Target { key, .. }: Target,
    Parameters(parameters): Parameters<PageParameters>,
) -> Result<Json<Value>, ApiError> {
    let reading = Reading::new(key, parameters, Scope::Own)?;
    let (found, mut page) =
        reading.read(&publisher, |kind| matches!(kind, EventKind::OperationEnded(_))).await?;
    let ended = page.events.drain(..).filter_map(|event| match event.kind {
        EventKind::OperationEnded(operation) => Some(OperationView::ended(operation, event.at)),
        _ => None,
    });
    let mut operations: Vec<_> = ended.collect();
    if !page.has_more {
        operations.extend(found.root.open_operations(found.run_id()));
    }
    Ok(reply("operations", operations, &found, &page))
}

async fn logs(
    State(publisher): Shared,
    Target { key, .. }: Target,
    Parameters(parameters): Parameters<PageParameters>,
) -> Result<Json<Value>, ApiError> {
    let reading = Reading::new(key, parameters, Scope::All)?;
    let (found, page) = reading.read(&publisher, |kind| matches!(kind, EventKind::Log(_))).await?;
    let logs = page.events.iter().filter_map(|Event { seq, at, run_id, kind }| match kind {
        EventKind::Log(log) => Some(json!({
            "seq": seq, "at": at, "run_id": run_id,
            "node": log.node, "stream": log.stream, "text": log.text,
        })),
        _ => None,
    });
    Ok(reply("logs", logs.collect::<Vec<_>>(), &found, &page))
}
