//! Fetches an attempt's code, and checks all of it against the attempt's id.

use axum::http::Method;
use botferry_bundle::{LAYER_BYTES_MAX, LayerFile, LayerRef, read_layer};
use botferry_publisher::{ApiError, WorkflowView};
use botferry_types::error_chain;
use bytes::Bytes;

use super::Attempted;
use crate::client::Client;

fn mismatch(what: String) -> ApiError {
    ApiError::new("unexpected_reply", format!("the publisher sent {what}"))
}

pub async fn workflow(client: &Client, of: &Attempted) -> Result<WorkflowView, ApiError> {
    let query = [("attempt", of.attempt.as_deref().unwrap_or_default())];
    let url = client.url(&["runs", of.run.as_str(), "workflow"], &query);
    let view: WorkflowView = client.get(&url).await?;
    let is_the_attempts = view.attempt.as_ref().is_none_or(|attempt| {
        attempt.snapshot == view.snapshot && attempt.digest(&of.run.root()) == attempt.id
    });
    if !is_the_attempts || view.collection.digest() != view.snapshot {
        return Err(mismatch("a snapshot that is not the attempt's".into()));
    }
    Ok(view)
}

pub async fn layer(
    client: &Client,
    view: &WorkflowView,
    layer: &LayerRef,
) -> Result<Vec<LayerFile>, ApiError> {
    let attempt = view.attempt.as_ref().map(|attempt| attempt.id.to_string()).unwrap_or_default();
    let query = [("attempt", &*attempt), ("name", &*layer.name)];
    let url = client.url(&["runs", view.run_id.as_str(), "layer"], &query);
    let body = client.send(Method::GET, &url, &[], Bytes::new()).await?;
    let damaged = |error: &dyn std::error::Error| {
        mismatch(format!("a damaged layer `{}`: {}", layer.name, error_chain(error)))
    };
    let tar = axum::body::to_bytes(body, LAYER_BYTES_MAX as usize).await;
    read_layer(&tar.map_err(|error| damaged(&error))?, layer).map_err(|error| damaged(&error))
}
