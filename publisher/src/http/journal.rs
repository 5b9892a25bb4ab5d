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
use botferry_engine::lifecycle::{Event, EventKind, Log, OperationView, Status, Stored};
use botferry_ledger::{EventPage, Found};
use botferry_types::{RunId, RunKey, Timestamp};
use futures::{StreamExt as _, TryStreamExt as _, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Routes, Shared,
    extract::{Parameters, Segments, Target, page_size, position, wait_time},
    openapi::{Described, Operation},
};
use crate::{ApiError, Publisher, access::Role::View, attempts::attempt_named, waiters::Awaited};

const PAGE_ITEMS_DEFAULT: usize = 1000;
const STREAM_WAIT: Duration = Duration::from_secs(60);

pub fn routes(routes: &mut Routes) {
    routes
        .add("GET /api/runs/{id}/events", View, "list_events", "A run's journal", events)
        .header("Last-Event-ID", "A stream goes on after the event of this `seq`");
    routes.add(
        "GET /api/runs/{id}/operations",
        View,
        "list_operations",
        "A run's operations",
        operations,
    );
    let summary = "One event, with its output however large";
    routes.add("GET /api/runs/{id}/events/{seq}", View, "get_event", summary, event);
    routes.add("GET /api/runs/{id}/logs", View, "list_logs", "What a run printed", logs);
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PageParameters {
    /// The `cursor` of the page before.
    cursor: Option<String>,
    limit: Option<usize>,
    /// Holds the reply for up to this long, such as `30s`, until there is news.
    wait: Option<String>,
    /// `all` adds the events of the run's children.
    scope: Option<Scope>,
    /// Only this attempt's stretch of the journal: its id, or its number from 1.
    attempt: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "JournalScope")]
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
    attempt: Option<String>,
}

impl Reading {
    fn new(
        key: RunKey,
        parameters: PageParameters,
        default_scope: Scope,
    ) -> Result<Self, ApiError> {
        Ok(Self {
            key,
            cursor: position(parameters.cursor.as_deref())?,
            limit: page_size(parameters.limit, PAGE_ITEMS_DEFAULT)?,
            wait: wait_time(parameters.wait.as_deref())?,
            scope: parameters.scope.unwrap_or(default_scope),
            attempt: parameters.attempt,
        })
    }

    /// Ends the journal where the attempt does, and gives the cursor to read from.
    fn narrow(&self, found: &mut Found) -> Result<u64, ApiError> {
        let Some(name) = &self.attempt else { return Ok(self.cursor) };
        let attempt = attempt_named(found, name)?;
        let cursor = self.cursor.max(attempt.first_event.saturating_sub(1));
        found.until = found.root.last_event_of(attempt);
        Ok(cursor)
    }

    /// The run once it has news, and the cursor to read from.
    async fn find(&self, publisher: &Publisher) -> Result<(Found, u64), ApiError> {
        let has_news = |found: &Found| found.root.journal.last > self.cursor;
        let mut found =
            publisher.find_when(&self.key, self.wait, Awaited::Progress, has_news).await?;
        let cursor = self.narrow(&mut found)?;
        Ok((found, cursor))
    }

    /// Within a child's span lie its siblings' events too, so only a root has a wider scope.
    fn is_of_all(&self, found: &Found) -> bool {
        self.scope == Scope::All && found.child.is_none()
    }

    async fn read(
        &self,
        publisher: &Publisher,
        wanted: fn(&EventKind) -> bool,
    ) -> Result<(Found, EventPage), ApiError> {
        let (found, cursor) = self.find(publisher).await?;
        let all = self.is_of_all(&found);
        let wanted =
            |event: &Event| (all || event.run_id == self.key.run_id) && wanted(&event.kind);
        let page = publisher.ledger.events(&found, cursor, self.limit, wanted).await?;
        Ok((found, page))
    }
}

#[derive(Serialize, JsonSchema)]
struct Place {
    /// Null once the journal is read to its present end.
    next_cursor: Option<String>,
    /// Where to go on from, for a reader who follows a live run.
    cursor: String,
    status: Status,
}

impl Place {
    fn of(found: &Found, page: &EventPage) -> Self {
        let cursor = page.cursor.to_string();
        Self { next_cursor: page.has_more.then(|| cursor.clone()), cursor, status: found.status() }
    }
}

#[derive(Serialize, JsonSchema)]
struct JournalPage {
    events: Vec<Event>,
    #[serde(flatten)]
    place: Place,
}

#[derive(Serialize, JsonSchema)]
struct OperationPage {
    operations: Vec<OperationView>,
    #[serde(flatten)]
    place: Place,
}

#[derive(Serialize, JsonSchema)]
struct LogPage {
    logs: Vec<LogEntry>,
    #[serde(flatten)]
    place: Place,
}

#[derive(Serialize, JsonSchema)]
struct LogEntry {
    seq: u64,
    at: Timestamp,
    run_id: RunId,
    #[serde(flatten)]
    log: Log,
}

struct PageOrStream(Response);

impl IntoResponse for PageOrStream {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Described for PageOrStream {
    fn describe(operation: &mut Operation) {
        operation.answers::<JournalPage>(200, "A page, or a stream if `Accept` asks for one");
        let frames =
            "Server-sent events. Each has an `Event` as its data, and that one's `seq` as its id.";
        operation.answers_as("text/event-stream", json!({"type": "string", "description": frames}));
    }
}

async fn events(
    State(publisher): Shared,
    Target { key, .. }: Target,
    headers: HeaderMap,
    Parameters(parameters): Parameters<PageParameters>,
) -> Result<PageOrStream, ApiError> {
    let mut reading = Reading::new(key, parameters, Scope::Own)?;
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    if !header(ACCEPT.as_str()).is_some_and(|accept| accept.contains("text/event-stream")) {
        let (found, page) = reading.read(&publisher, |_| true).await?;
        let page = JournalPage { place: Place::of(&found, &page), events: page.events };
        return Ok(PageOrStream(Json(page).into_response()));
    }
    if let Some(seen) = header("last-event-id") {
        let invalid = |_| ApiError::invalid("`Last-Event-ID` is not an event's number");
        reading.cursor = seen.parse().map_err(invalid)?;
    }
    reading.narrow(&mut publisher.ledger.find(&reading.key).await?)?;
    Ok(PageOrStream(event_stream(publisher, Reading { wait: STREAM_WAIT, ..reading })))
}

async fn event(
    State(publisher): Shared,
    Target { key, .. }: Target,
    Segments(segments): Segments,
) -> Result<Json<Event>, ApiError> {
    let seq: u64 = segments["seq"].parse().map_err(|_| ApiError::invalid("`seq` is a number"))?;
    let found = publisher.ledger.find(&key).await?;
    let page = publisher.ledger.events(&found, seq.saturating_sub(1), 1, |_| true).await?;
    let event = page.events.into_iter().find(|it| it.seq == seq && it.run_id == key.run_id);
    let mut event = event.ok_or_else(|| {
        ApiError::new("event_not_found", format!("run {} has no event {seq}", key.run_id))
    })?;
    if let EventKind::OperationEnded(operation) = &mut event.kind
        && let Some(digest) = operation.output_blob
    {
        operation.output = Some(publisher.ledger.read(&key.tenant, &Stored::Blob(digest)).await?);
    }
    Ok(Json(event))
}

/// Ends once the run has settled, or the attempt is over, and its last event is sent.
fn event_stream(publisher: Arc<Publisher>, reading: Reading) -> Response {
    let pages = stream::try_unfold(Some(reading), move |reading| {
        let publisher = publisher.clone();
        async move {
            let Some(reading) = reading else { return Ok(None) };
            let (found, page) = reading.read(&publisher, |_| true).await?;
            let is_last = publisher.stopping.is_cancelled()
                || ((found.status().is_settled() || found.until.is_some()) && !page.has_more);
            let next = (!is_last).then_some(Reading { cursor: page.cursor, ..reading });
            let frames = stream::iter(page.events).map(|event| {
                let data = serde_json::to_string(&event).expect("an event is plain data");
                Ok::<_, ApiError>(sse::Event::default().id(event.seq.to_string()).data(data))
            });
            Ok::<_, ApiError>(Some((frames, next)))
        }
    });
    Sse::new(pages.try_flatten()).keep_alive(KeepAlive::default()).into_response()
}

/// In the order in which they ended. The last page adds those that are still open.
async fn operations(
    State(publisher): Shared,
    Target { key, .. }: Target,
    Parameters(parameters): Parameters<PageParameters>,
) -> Result<Json<OperationPage>, ApiError> {
    let reading = Reading::new(key, parameters, Scope::Own)?;
    let (found, cursor) = reading.find(&publisher).await?;
    let of_all = reading.is_of_all(&found);
    let mut page = publisher.ledger.ended_operations(&found, cursor, reading.limit, of_all).await?;
    let ended = page.events.drain(..).filter_map(|event| match event.kind {
        EventKind::OperationEnded(operation) => Some(OperationView::ended(operation, event.at)),
        _ => None,
    });
    let mut operations: Vec<_> = ended.collect();
    if !page.has_more && found.until.is_none() {
        operations.extend(found.root.open_operations(found.run_id()));
    }
    Ok(Json(OperationPage { operations, place: Place::of(&found, &page) }))
}

async fn logs(
    State(publisher): Shared,
    Target { key, .. }: Target,
    Parameters(parameters): Parameters<PageParameters>,
) -> Result<Json<LogPage>, ApiError> {
    let reading = Reading::new(key, parameters, Scope::All)?;
    let (found, page) = reading.read(&publisher, |kind| matches!(kind, EventKind::Log(_))).await?;
    let place = Place::of(&found, &page);
    let logs = page.events.into_iter().filter_map(|Event { seq, at, run_id, kind }| match kind {
        EventKind::Log(log) => Some(LogEntry { seq, at, run_id, log }),
        _ => None,
    });
    Ok(Json(LogPage { logs: logs.collect(), place }))
}
