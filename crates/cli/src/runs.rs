//! `botferry runs …`

use std::{
    io::{IsTerminal as _, Write as _},
    path::PathBuf,
};

use axum::http::Method;
use botferry_bundle::Frozen;
use botferry_engine::lifecycle::RunSummary;
use botferry_publisher::{
    ApiError,
    request::{BulkRequest, ForkRequest, ResumeRequest},
};
use botferry_types::RunId;
use bytes::Bytes;
use http_body_util::BodyExt as _;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    args::{Chosen, Continued, Followed, ListQuery, Runs},
    bulk,
    client::{Client, unexpected},
    follow::{OnInterrupt, Pages, follow, tended},
    launch::{detach, freeze, post, texts},
    listing::Listing,
    output::{Exit, Output, local},
    render, repository,
    suggest::doubt_bots,
    terminal::Busy,
};

/// How long `cancel` and `pause` wait for the run's owner. It outlasts a dead owner's lease.
const REQUEST_HOLD: &str = "20s";

struct Commands<'a> {
    client: &'a Client,
    output: &'a Output,
}

pub async fn execute(client: &Client, output: &Output, command: Runs) -> Result<Exit, ApiError> {
    let commands = Commands { client, output };
    match command {
        Runs::List(query) => commands.list(query).await,
        Runs::Show { run } => commands.show(&run, "").await,
        Runs::Wait { run } => commands.wait(&run).await,
        Runs::Logs(run) => commands.journal(run, "logs", "all", render::log).await,
        Runs::Events(run) => commands.journal(run, "events", "own", render::event).await,
        Runs::Sessions { run, page } => {
            let columns =
                &["ordinal", "role", "session_id", "node", "backend", "revision", "forked_from"];
            let path = &["runs", run.as_str(), "sessions"];
            Listing { path, filters: &[], items: "sessions", columns }
                .print(client, output, page)
                .await
        }
        Runs::Fetch(fetch) => repository::fetch(client, output, fetch).await,
        Runs::Files { run, patch: true, .. } => repository::patch(client, output, &run).await,
        Runs::Files { run, path: None, .. } => commands.list_files(&run).await,
        Runs::Files { run, path: Some(path), output, .. } => {
            commands.fetch_file(&run, &path, output).await
        }
        Runs::Cancel(Chosen { run: Some(run), .. }) => commands.request(&run, "cancel").await,
        Runs::Cancel(chosen) => bulk::execute(client, output, "cancel", chosen.into()).await,
        Runs::Proof(command) => crate::attempts::execute(client, output, command).await,
        Runs::Pause { run } => commands.request(&run, "pause").await,
        Runs::Retry { chosen: Chosen { run: Some(run), .. }, detach } => {
            commands.continue_as(&Continued { run, detach }, "retry", &json!({}), None).await
        }
        Runs::Retry { chosen, .. } => bulk::execute(client, output, "retry", chosen.into()).await,
        Runs::Replay(target) => commands.continue_as(&target, "replay", &json!({}), None).await,
        Runs::Fork { target, vars, source, allowances } => {
            let frozen = source.as_deref().map(freeze).transpose()?;
            let request = ForkRequest {
                vars: vars.read()?,
                source: None,
                snapshot: frozen.as_ref().map(|frozen| frozen.snapshot.clone()),
                budget: texts(allowances.budget),
                without: allowances.without,
            };
            commands.continue_as(&target, "fork", &request, frozen.as_ref()).await
        }
        Runs::Resume {
            chosen: Chosen { run: Some(run), .. },
            detach,
            answers,
            node,
            question,
            force,
            frozen: keep_bytes,
            source,
            allowances,
        } => {
            let target = Continued { run, detach };
            let frozen = source.as_deref().map(freeze).transpose()?;
            let changes_nothing =
                answers.is_empty() && frozen.is_none() && allowances.budget.is_empty();
            let request = ResumeRequest {
                answers: texts(answers),
                node,
                question,
                force,
                frozen: keep_bytes,
                source: None,
                snapshot: frozen.as_ref().map(|frozen| frozen.snapshot.clone()),
                budget: texts(allowances.budget),
                without: allowances.without,
            };
            let may_take_up = changes_nothing && !target.detach && client.embedded().is_some();
            match commands.continue_as(&target, "resume", &request, frozen.as_ref()).await {
                // Embedded, a run that was killed with its command still counts as running.
                Err(refusal) if refusal.error_code == "run_active" && may_take_up => {
                    commands.wait(&target.run).await
                }
                outcome => outcome,
            }
        }
        Runs::Resume { chosen, force, frozen, .. } => {
            let request = BulkRequest { force, frozen, ..chosen.into() };
            bulk::execute(client, output, "resume", request).await
        }
    }
}

impl Runs {
    pub fn runs(&mut self) -> Vec<&mut RunId> {
        match self {
            Self::List(_) => Vec::new(),
            Self::Show { run }
            | Self::Wait { run }
            | Self::Logs(Followed { run, .. })
            | Self::Events(Followed { run, .. })
            | Self::Sessions { run, .. }
            | Self::Files { run, .. }
            | Self::Fetch(repository::Fetch { run, .. })
            | Self::Pause { run }
            | Self::Replay(Continued { run, .. })
            | Self::Fork { target: Continued { run, .. }, .. } => vec![run],
            Self::Cancel(chosen) | Self::Resume { chosen, .. } | Self::Retry { chosen, .. } => {
                chosen.run.iter_mut().collect()
            }
            Self::Proof(command) => command.runs(),
        }
    }
}

impl From<Chosen> for BulkRequest {
    fn from(Chosen { filter, dry_run, .. }: Chosen) -> Self {
        Self { filter, dry_run, ..Self::default() }
    }
}

impl Commands<'_> {
    async fn list(&self, query: ListQuery) -> Result<Exit, ApiError> {
        let ListQuery { status, bot, repo, labels, limit, cursor } = &query;
        let repo = &match repo {
            Some(repo) => Some(repository::locate(repo).await?),
            None => None,
        };
        let status = &status.map(|status| status.to_string());
        let label = &Some(labels.join(","));
        let query = [
            ("status", status),
            ("bot", bot),
            ("repo", repo),
            ("label", label),
            ("limit", limit),
            ("cursor", cursor),
        ];
        let query = query.map(|(name, value)| (name, value.as_deref().unwrap_or_default()));
        let page: Value = self.client.get(&self.client.url(&["runs"], &query)).await?;
        let runs = Vec::<RunSummary>::deserialize(&page["runs"]).map_err(unexpected)?;
        let list = if std::io::stdout().is_terminal() { render::narrow_list } else { render::list };
        self.output.result(&page, || list(&runs));
        if runs.is_empty() {
            doubt_bots(self.client, self.output, bot.as_slice()).await;
        }
        if let Some(cursor) = page["next_cursor"].as_str().filter(|_| !self.output.json) {
            self.output.note(&format!("There are more: add --cursor {cursor}"));
        }
        Ok(Exit::Done)
    }

    async fn show(&self, run_id: &RunId, wait: &str) -> Result<Exit, ApiError> {
        let url = self.client.url(&["runs", run_id.as_str()], &[("wait", wait)]);
        let detail: Value = self.client.get(&url).await?;
        let run = RunSummary::deserialize(&detail).map_err(unexpected)?;
        self.output.result(&detail, || render::detail(&run, &detail));
        Ok(Exit::Done)
    }

    async fn wait(&self, run_id: &RunId) -> Result<Exit, ApiError> {
        let run = self.client.get(&self.client.url(&["runs", run_id.as_str()], &[])).await?;
        follow(self.client, self.output, run, OnInterrupt::Leave).await
    }

    async fn request(&self, run_id: &RunId, verb: &str) -> Result<Exit, ApiError> {
        let _busy = Busy::with("waiting for the run to stop");
        post::<RunSummary>(self.client, &["runs", run_id.as_str(), verb], &json!({}), None).await?;
        tended(self.client, run_id, self.show(run_id, REQUEST_HOLD)).await
    }

    async fn continue_as(
        &self,
        target: &Continued,
        verb: &str,
        request: &impl Serialize,
        frozen: Option<&Frozen>,
    ) -> Result<Exit, ApiError> {
        let run = post(self.client, &["runs", target.run.as_str(), verb], request, frozen).await?;
        if target.detach {
            return Ok(detach(self.client, self.output, &run));
        }
        follow(self.client, self.output, run, OnInterrupt::Cancel).await
    }

    async fn journal(
        &self,
        Followed { run, follow, attempt }: Followed,
        list: &str,
        scope: &str,
        render: fn(&Value) -> String,
    ) -> Result<Exit, ApiError> {
        let mut pages = Pages::new(self.client, &run, list, scope, follow);
        pages.attempt = attempt.as_deref().unwrap_or_default();
        let mut all = Vec::new();
        while !self.output.is_closed()
            && let Some(items) = pages.next().await?
        {
            if self.output.json {
                all.extend(items);
            } else {
                self.output.text(&items.iter().map(render).collect::<String>());
            }
        }
        self.output.result(&json!({list: all}), String::new);
        Ok(Exit::Done)
    }

    async fn list_files(&self, run_id: &RunId) -> Result<Exit, ApiError> {
        let (mut files, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(from) = cursor {
            let url = self.client.url(&["runs", run_id.as_str(), "files"], &[("cursor", &from)]);
            let mut page: Value = self.client.get(&url).await?;
            files.append(page["files"].as_array_mut().unwrap_or(&mut Vec::new()));
            cursor = page["next_cursor"].as_str().map(String::from);
        }
        self.output.result(&json!({"files": files}), || files.iter().map(render::file).collect());
        if files.is_empty() {
            self.output.note("The run has left no files.");
        }
        Ok(Exit::Done)
    }

    async fn fetch_file(
        &self,
        run_id: &RunId,
        path: &str,
        to: Option<PathBuf>,
    ) -> Result<Exit, ApiError> {
        if self.output.json && to.is_none() {
            return Err(ApiError::new("invalid_usage", "with --json, a file needs --output"));
        }
        let segments = path.trim_start_matches("./").split('/');
        // A URL would drop these, and so name another file.
        if segments.clone().any(|segment| matches!(segment, "" | "." | "..")) {
            let message = format!("{path:?} is not the path of a file within the workspace");
            return Err(ApiError::new("invalid_usage", message)
                .hint(format!("`botferry runs files {run_id}` lists them")));
        }
        let route: Vec<_> =
            ["runs", run_id.as_str(), "files"].into_iter().chain(segments).collect();
        let url = self.client.url(&route, &[]);
        let mut body = self.client.send(Method::GET, &url, &[], Bytes::new()).await?;
        let unwritable = |error| local(to.as_deref().unwrap_or("stdout".as_ref()).display(), error);
        let mut file = to.as_ref().map(std::fs::File::create).transpose().map_err(unwritable)?;
        while !self.output.is_closed()
            && let Some(frame) = body.frame().await
        {
            let frame = frame.map_err(|error| local(format!("{path} is incomplete"), error))?;
            let bytes = frame.into_data().unwrap_or_default();
            match &mut file {
                Some(file) => file.write_all(&bytes).map_err(unwritable)?,
                None => self.output.bytes(&bytes),
            }
        }
        self.output.result(&json!({"path": path, "output": to}), String::new);
        Ok(Exit::Done)
    }
}
