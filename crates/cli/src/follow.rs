//! Waits for a run and shows its progress. Embedded, this is also what executes it.

use botferry_engine::lifecycle::{Event, RunSummary, Status};
use botferry_publisher::ApiError;
use botferry_types::RunId;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    client::{Client, unexpected},
    launch::post,
    output::{Exit, Output, local},
    progress::Progress,
    render,
    terminal::{Busy, is_live},
};

/// Short enough for the proxies between a laptop and a cluster.
const HOLD: &str = "25s";
/// A run that is still queued by then says what it waits for.
const QUEUED_PATIENCE: std::time::Duration = std::time::Duration::from_secs(2);

/// What Ctrl-C does to an embedded run. A remote run always goes on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnInterrupt {
    Cancel,
    Leave,
}

/// Reads one of the lists in a run's journal, page by page.
pub struct Pages<'a> {
    client: &'a Client,
    run_id: &'a RunId,
    list: &'a str,
    scope: &'a str,
    /// Whether to go on until the run has settled.
    follow: bool,
    /// Empty for the whole run.
    pub attempt: &'a str,
    cursor: Option<String>,
}

#[derive(Deserialize)]
struct Page {
    next_cursor: Option<String>,
    cursor: String,
    status: Status,
    #[serde(flatten)]
    lists: Map<String, Value>,
}

impl<'a> Pages<'a> {
    pub fn new(
        client: &'a Client,
        run_id: &'a RunId,
        list: &'a str,
        scope: &'a str,
        follow: bool,
    ) -> Self {
        Self { client, run_id, list, scope, follow, attempt: "", cursor: Some(String::new()) }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<Value>>, ApiError> {
        let Some(cursor) = self.cursor.take() else { return Ok(None) };
        let wait = if self.follow { HOLD } else { "" };
        let query = [
            ("cursor", &*cursor),
            ("scope", self.scope),
            ("wait", wait),
            ("attempt", self.attempt),
        ];
        let url = self.client.url(&["runs", self.run_id.as_str(), self.list], &query);
        let mut page: Page = if self.follow {
            self.client.get_patiently(&url).await?
        } else {
            self.client.get(&url).await?
        };
        let goes_on = page.next_cursor.is_some() || (self.follow && !page.status.is_settled());
        self.cursor = goes_on.then_some(page.cursor);
        serde_json::from_value(page.lists.remove(self.list).unwrap_or_default()).map_err(unexpected)
    }
}

/// Follows the run, and its automatic retries, until one settles. Then prints that one.
pub async fn follow(
    client: &Client,
    output: &Output,
    mut run: RunSummary,
    on_interrupt: OnInterrupt,
) -> Result<Exit, ApiError> {
    let interrupted = botferry_server::termination().map_err(|error| local("signals", error))?;
    let embedded = client.embedded();
    let has_work = !run.status.is_settled() || run.retried_as.is_some();
    let executing =
        embedded.filter(|_| has_work).map(|e| e.execute(output, run.pool.clone())).transpose()?;
    let followed = async {
        loop {
            let run_id = run.run_id.clone();
            output.note(&format!("run {run_id} of {}", run.bot));
            let interruption = async {
                interrupted.cancelled().await;
                if embedded.is_some() && on_interrupt == OnInterrupt::Cancel {
                    output.note("cancelling");
                    // A refusal means that it has ended by itself meanwhile.
                    let _ = post::<RunSummary>(
                        client,
                        &["runs", run_id.as_str(), "cancel"],
                        &json!({}),
                        None,
                    )
                    .await;
                    std::future::pending::<()>().await;
                }
            };
            let detail = tokio::select! {
                detail = tended(client, &run_id, watch(client, output, &run_id)) => detail?,
                () = interruption => return Ok(None),
            };
            run = RunSummary::deserialize(&detail).map_err(unexpected)?;
            if let Some(embedded) = embedded {
                let sending = embedded.send_callbacks(output, &run_id);
                interrupted.run_until_cancelled(sending).await;
            }
            match run.retried_as.take() {
                Some(retry) => run.run_id = retry,
                None => return Ok::<_, ApiError>(Some(detail)),
            }
        }
    };
    let followed = followed.await;
    if let Some(executing) = executing {
        executing.stop().await;
    }
    let Some(detail) = followed? else {
        output.note(&format!(
            "The run is not cancelled: `botferry runs wait {}` takes it up.",
            run.run_id
        ));
        return Ok(Exit::Interrupted);
    };
    output.result(&detail, || render::outcome(&run, &detail));
    crate::repository::outcome(&run).lines().for_each(|line| output.note(line));
    if let Some(hint) = render::way_on(&run) {
        output.note(&hint);
    }
    Ok(run.status.into())
}

/// Does `work`, and embedded meanwhile repairs what a killed command left of the run.
pub async fn tended<T>(
    client: &Client,
    run_id: &RunId,
    work: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    match client.embedded() {
        Some(embedded) => {
            tokio::select! { done = work => done, error = embedded.tend(run_id) => Err(error) }
        }
        None => work.await,
    }
}

async fn watch(client: &Client, output: &Output, run_id: &RunId) -> Result<Value, ApiError> {
    let explain = async {
        tokio::time::sleep(QUEUED_PATIENCE).await;
        let run = client.get::<RunSummary>(&client.url(&["runs", run_id.as_str()], &[])).await;
        if let Ok(RunSummary { status: Status::Queued, reason: Some(reason), .. }) = run {
            output.note(&format!("  queued: {}", reason.message));
        }
        std::future::pending().await
    };
    tokio::select! { detail = show_progress(client, output, run_id) => detail, never = explain => never }
}

async fn show_progress(
    client: &Client,
    output: &Output,
    run_id: &RunId,
) -> Result<Value, ApiError> {
    let mut progress = Progress::new(is_live());
    let busy = Busy::with(&progress.activity());
    let mut pages = Pages::new(client, run_id, "events", "all", true);
    while let Some(events) = pages.next().await? {
        // A newer publisher may know more kinds of event.
        let events = events.iter().filter_map(|event| Event::deserialize(event).ok());
        let lines: Vec<String> = events.filter_map(|event| progress.line(event)).collect();
        busy.say(&progress.activity());
        if !lines.is_empty() {
            output.note(&lines.join("\n"));
        }
    }
    let url = client.url(&["runs", run_id.as_str()], &[("wait", HOLD)]);
    loop {
        // Somebody may have resumed it since its last event was read.
        let detail: Value = client.get_patiently(&url).await?;
        if Status::deserialize(&detail["status"]).map_err(unexpected)?.is_settled() {
            return Ok(detail);
        }
    }
}
