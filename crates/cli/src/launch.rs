//! `run` and `launch`, and the sending of any request that carries code from this machine.

use std::path::Path;

use axum::http::Method;
use backon::{ConstantBuilder, Retryable as _};
use botferry_bundle::{Frozen, compress, freeze_path};
use botferry_engine::lifecycle::RunSummary;
use botferry_publisher::{
    ApiError, refusal_of,
    request::{LaunchRequest, RetryRequest},
};
use botferry_types::Digest;
use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::{
    args::{Launch, Pair, Vars},
    client::{Client, parse, unexpected},
    follow::{OnInterrupt, follow},
    input::read_text,
    output::{Exit, Output},
    terminal::Busy,
};

const ELSEWHERE: ConstantBuilder =
    ConstantBuilder::new().with_delay(std::time::Duration::from_millis(250)).with_max_times(12);

pub async fn run(client: &Client, output: &Output, launch: Launch) -> Result<Exit, ApiError> {
    let run = submit(client, output, launch).await?;
    follow(client, output, run, OnInterrupt::Cancel).await
}

pub async fn launch(client: &Client, output: &Output, launch: Launch) -> Result<Exit, ApiError> {
    if launch.repository.repos.is_some() {
        let _busy = Busy::with("launching");
        let (request, frozen) = launch.request()?;
        let batch = serde_json::json!({"launches": [request]});
        return crate::batch::submit(client, output, &batch, frozen.as_ref()).await;
    }
    Ok(detach(client, output, &submit(client, output, launch).await?))
}

/// Reports a run that this command does not wait for.
pub fn detach(client: &Client, output: &Output, run: &RunSummary) -> Exit {
    let run_id = &run.run_id;
    output.result(run, || format!("{run_id}\n"));
    if client.embedded().is_some() && !run.status.is_settled() {
        output.note(&format!("The run is waiting: `botferry runs wait {run_id}` executes it."));
    }
    Exit::Done
}

/// The name that a `BOT` argument gives, or `None` if it is a path. An existing path wins.
pub fn name_in(bot: &Path) -> Option<&str> {
    let could_be_a_name = |text: &&str| {
        !text.starts_with(['.', '/', '~'])
            && !text.ends_with(".botz")
            && text.split_once('/').is_none_or(|(_, file)| file.ends_with(".bot"))
            && text.matches('/').count() < 2
    };
    bot.to_str().filter(could_be_a_name).filter(|_| bot.symlink_metadata().is_err())
}

/// Refuses what does not compile, before anything is sent.
pub fn checked(frozen: Frozen) -> Result<Frozen, ApiError> {
    match frozen.compilation.plan {
        Some(_) => Ok(frozen),
        None => Err(refusal_of(&frozen.bot, &frozen.compilation.diagnostics)),
    }
}

pub fn freeze(path: &Path) -> Result<Frozen, ApiError> {
    checked(freeze_path(path)?)
}

pub fn texts(pairs: Vec<Pair>) -> Map<String, Value> {
    pairs.into_iter().map(|(name, text)| (name, text.into())).collect()
}

impl Vars {
    pub fn read(self) -> Result<Map<String, Value>, ApiError> {
        let mut vars = Map::new();
        for (name, path) in self.files {
            vars.insert(name, read_text(path.as_ref())?.into());
        }
        vars.extend(texts(self.values));
        Ok(vars)
    }
}

fn read_script(path: &Path) -> Result<Value, ApiError> {
    let text = read_text(path)?;
    // So that `no` and `on` stay text.
    let options = serde_saphyr::options! { strict_booleans: true };
    let script = serde_saphyr::from_str_with_options(&text, options).map_err(|error| {
        let message = format!("{}: {}", path.display(), error.without_snippet());
        ApiError::new("invalid_rehearsal", message)
    })?;
    // The API would take null for no rehearsal, and call real models.
    Ok(if script == Value::Null { Map::new().into() } else { script })
}

impl Launch {
    /// With the bytes to upload, if the bot is a path.
    pub fn request(self) -> Result<(LaunchRequest, Option<Frozen>), ApiError> {
        let name = name_in(&self.bot);
        let frozen = name.is_none().then(|| freeze(&self.bot)).transpose()?;
        let request = LaunchRequest {
            bot: name.map(String::from),
            snapshot: frozen.as_ref().map(|frozen| frozen.snapshot.clone()),
            vars: self.vars.read()?,
            preset: self.preset,
            budget: texts(self.allowances.budget),
            labels: self.labels.into_iter().collect(),
            pool: self.pool,
            priority: self.sharing.priority,
            concurrency: self.sharing.concurrency(),
            pause_timeout: self.sharing.pause_timeout,
            timeout: self.timeout,
            without: self.allowances.without,
            rebuildable: self.rebuildable,
            retry: self.retries.map(|retries| RetryRequest { retries, backoff: self.backoff }),
            rehearsal: self.rehearse.as_deref().map(read_script).transpose()?,
            callback: self.callback,
            idempotency_key: self.idempotency_key,
            ..LaunchRequest::default()
        };
        Ok((self.repository.fill(request)?, frozen))
    }
}

async fn submit(
    client: &Client,
    output: &Output,
    mut launch: Launch,
) -> Result<RunSummary, ApiError> {
    launch.repository.prepare(output).await?;
    let _busy = Busy::with("launching");
    let (request, frozen) = launch.request()?;
    let posted = post::<RunSummary>(client, &["runs"], &request, frozen.as_ref()).await;
    for warning in posted.iter().flat_map(|run| &run.warnings) {
        output.note(&format!("warning: {warning}"));
    }
    posted.map_err(|mut error| {
        if request.bot.is_some()
            && matches!(&*error.error_code, "bot_not_found" | "invalid_bot_name")
        {
            error.error.push_str(", and there is no such path here");
        }
        error
    })
}

pub async fn post<T: DeserializeOwned>(
    client: &Client,
    path: &[&str],
    request: &impl Serialize,
    frozen: Option<&Frozen>,
) -> Result<T, ApiError> {
    send(client, Method::POST, path, request, frozen).await
}

/// Sends a request. If it names layers that the publisher lacks, uploads those and sends it again.
pub async fn send<T: DeserializeOwned>(
    client: &Client,
    method: Method,
    path: &[&str],
    request: &impl Serialize,
    frozen: Option<&Frozen>,
) -> Result<T, ApiError> {
    let (url, body) = (client.url(path, &[]), serde_json::to_vec(request).expect("plain data"));
    let (body, headers) = (Bytes::from(body), [("content-type", "application/json")]);
    let mut unsent: Vec<_> = frozen.iter().flat_map(|frozen| &frozen.layers).collect();
    if let Some(embedded) = client.embedded() {
        unsent.iter().for_each(|layer| embedded.hand_over(layer));
    }
    loop {
        // During a rollout, a retired publisher may still be asked. It has changed nothing.
        let send = || client.send(method.clone(), &url, &headers, body.clone());
        let sent = send.retry(ELSEWHERE).when(|refusal| refusal.error_code == "process_retired");
        let refusal = match sent.await {
            Ok(reply) => return parse(reply).await,
            Err(refusal) => refusal,
        };
        let Some(missing) = refusal.details.get("missing").cloned() else { return Err(refusal) };
        let missing: Vec<Digest> = serde_json::from_value(missing).map_err(unexpected)?;
        let layers: Vec<_> =
            unsent.extract_if(.., |layer| missing.contains(&layer.digest)).collect();
        if layers.is_empty() {
            return Err(refusal);
        }
        for layer in layers {
            upload(client, layer).await?;
        }
    }
}

pub async fn upload(client: &Client, layer: &botferry_bundle::Layer) -> Result<(), ApiError> {
    let url = client.url(&["layers", &layer.digest.to_string()], &[]);
    client.send(Method::PUT, &url, &[], compress(&layer.tar).into()).await.map(drop)
}
