//! `botferry batch`

use std::path::Path;

use botferry_publisher::ApiError;
use serde_json::Value;

use crate::{
    client::Client,
    launch::post,
    listing::table,
    output::{Exit, Output, local},
};

pub async fn execute(
    client: &Client,
    output: &Output,
    file: &Path,
    idempotency_key: Option<String>,
) -> Result<Exit, ApiError> {
    let text = std::fs::read_to_string(file).map_err(|error| local(file.display(), error))?;
    let mut batch: serde_json::Map<_, _> =
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| local(file.display(), error))?;
    batch.extend(idempotency_key.map(|key| ("idempotency_key".into(), key.into())));
    let reply: Value = post(client, &["runs", "batch"], &batch, None).await?;
    let results = reply["results"].as_array().map_or(&[][..], Vec::as_slice);
    output.result(&reply, || table(&["run/run_id", "run/bot", "status", "refusal/error"], results));
    let any_refused = results.iter().any(|result| result["run"].is_null());
    Ok(if any_refused { Exit::Failed } else { Exit::Done })
}
