//! `botferry batch`

use std::path::Path;

use botferry_bundle::Frozen;
use botferry_publisher::ApiError;
use serde_json::Value;

use crate::{
    client::Client,
    input::read_text,
    launch::{post, upload},
    listing::table,
    output::{Exit, Output, local},
};

pub async fn execute(
    client: &Client,
    output: &Output,
    file: &Path,
    idempotency_key: Option<String>,
) -> Result<Exit, ApiError> {
    let text = read_text(file)?;
    let mut batch: serde_json::Map<_, _> =
        serde_json::from_str(&text).map_err(|error| local(file.display(), error))?;
    batch.extend(idempotency_key.map(|key| ("idempotency_key".into(), key.into())));
    submit(client, output, &batch.into(), None).await
}

pub async fn submit(
    client: &Client,
    output: &Output,
    batch: &Value,
    frozen: Option<&Frozen>,
) -> Result<Exit, ApiError> {
    // A batch refuses each launch apart, too late to send what they lack and ask again.
    for layer in frozen.iter().flat_map(|frozen| &frozen.layers) {
        upload(client, layer).await?;
    }
    let reply: Value = post(client, &["runs", "batch"], batch, None).await?;
    let results = reply["results"].as_array().map_or(&[][..], Vec::as_slice);
    let is_listed = results.iter().any(|result| !result["part"].is_null());
    let columns =
        ["run/run_id", if is_listed { "part" } else { "run/bot" }, "status", "refusal/error"];
    output.result(&reply, || table(&columns, results));
    let warnings =
        results.iter().filter_map(|result| result["run"]["warnings"].as_array()).flatten();
    for warning in std::collections::BTreeSet::from_iter(warnings.filter_map(Value::as_str)) {
        output.note(&format!("warning: {warning}"));
    }
    let any_refused = results.iter().any(|result| result["run"].is_null());
    Ok(if any_refused { Exit::Failed } else { Exit::Done })
}
