//! `botferry runs export` and `botferry runs verify`.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::Write as _,
    os::unix::fs::OpenOptionsExt as _,
    path::{Path, PathBuf},
};

use axum::http::Method;
use botferry_attest::{Verdict, verify_export};
use botferry_publisher::ApiError;
use botferry_types::RunId;
use bytes::Bytes;
use http_body_util::BodyExt as _;
use serde_json::json;

use crate::{
    client::Client,
    output::{Exit, Output, local},
};

#[derive(Clone)]
pub enum Subject {
    Run(RunId),
    File(PathBuf),
}

impl From<OsString> for Subject {
    /// An existing file wins.
    fn from(argument: OsString) -> Self {
        let path = PathBuf::from(argument);
        let run = path.to_str().filter(|_| !path.is_file()).and_then(|text| text.parse().ok());
        run.map_or(Self::File(path), Self::Run)
    }
}

fn report(output: &Output, verdict: &Verdict) -> Exit {
    let Verdict { run_id, intact, problems, attempts, plan_deltas, events, blobs, files } = verdict;
    output.result(verdict, || {
        let state = if *intact { "intact" } else { "NOT intact" };
        let summary = format!(
            "Run {run_id} is {state}. Checked: attempts {attempts}, plan deltas {plan_deltas}, \
             events {events}, blobs {blobs}, files {files}\n"
        );
        problems.iter().map(|problem| format!("{problem}\n")).chain([summary]).collect()
    });
    if *intact { Exit::Done } else { Exit::Failed }
}

async fn verdict_of_run(client: &Client, run: &RunId) -> Result<Verdict, ApiError> {
    client.get(&client.url(&["runs", run.as_str(), "verification"], &[])).await
}

fn verdict_of_file(path: &Path) -> Result<Verdict, ApiError> {
    let unreadable = |error| local(path.display(), error);
    // Opening a pipe would wait for a writer.
    if !path.metadata().map_err(unreadable)?.is_file() {
        return Err(ApiError::new("export_invalid", format!("{} is not a file", path.display())));
    }
    verify_export(File::open(path).map_err(unreadable)?).map_err(|error| {
        let refusal = ApiError::of(&error);
        ApiError { error: format!("{}: {refusal}", path.display()), ..refusal }
    })
}

pub async fn verify(client: &Client, output: &Output, run: &RunId) -> Result<Exit, ApiError> {
    Ok(report(output, &verdict_of_run(client, run).await?))
}

pub fn verify_file(output: &Output, path: &Path) -> Result<Exit, ApiError> {
    Ok(report(output, &verdict_of_file(path)?))
}

async fn download(
    client: &Client,
    run: &RunId,
    mut file: File,
    path: &Path,
) -> Result<Verdict, ApiError> {
    let url = client.url(&["runs", run.as_str(), "export"], &[]);
    let mut body = client.send(Method::GET, &url, &[], Bytes::new()).await?;
    let unwritable = |error| local(path.display(), error);
    while let Some(frame) = body.frame().await {
        let broken = |error| ApiError::new("export_incomplete", format!("it broke off: {error}"));
        let bytes = frame.map_err(broken)?.into_data().unwrap_or_default();
        file.write_all(&bytes).map_err(unwritable)?;
    }
    file.sync_all().map_err(unwritable)?;
    verdict_of_file(path)
}

/// It leaves a file only if that verifies.
pub async fn export(
    client: &Client,
    output: &Output,
    run: &RunId,
    path: &Path,
) -> Result<Exit, ApiError> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    let file = file.map_err(|error| local(format!("cannot create {}", path.display()), error))?;
    let outcome = download(client, run, file, path).await;
    if !outcome.as_ref().is_ok_and(|verdict| verdict.intact) {
        fs::remove_file(path).map_err(|error| local(path.display(), error))?;
    }
    match outcome {
        Ok(Verdict { intact: true, files, .. }) => {
            let path = path.to_string_lossy();
            output.result(&json!({"run_id": run, "path": path, "files": files}), || {
                format!("Wrote {path}. `botferry runs verify` checks it on any machine.\n")
            });
            Ok(Exit::Done)
        }
        Ok(damaged) => Ok(report(output, &damaged)),
        // A stream cannot say why it breaks off, which it can do even before its first byte.
        Err(error)
            if matches!(&*error.error_code, "export_incomplete" | "publisher_unreachable") =>
        {
            let verdict = verdict_of_run(client, run).await?;
            if verdict.intact { Err(error) } else { Ok(report(output, &verdict)) }
        }
        Err(error) => Err(error),
    }
}
