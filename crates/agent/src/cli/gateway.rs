//! Stands between a vendor's program and its provider, for one call.
//!
//! An agent can read all that its program holds. So the program gets a pass, which opens only the
//! model's own routes and ends with the call. The key is put in its place here, and the runner
//! dials the provider, under the rule for addresses if a tenant chose it.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse as _, Response},
    routing::post,
};
use botferry_egress::EgressError;
use botferry_types::{Coded as _, Digest};
use serde_json::json;

use crate::{Halt, loopback::Loopback};

/// Where the programs put a key, and what goes before it.
const KEY_HEADERS: [(&str, &str); 2] = [("x-api-key", ""), ("authorization", "Bearer ")];

pub struct Upstream {
    /// A route's path is appended to it.
    pub base_url: String,
    pub key: Option<String>,
    pub client: reqwest::Client,
}

pub struct Gateway {
    pub server: Loopback,
    pub pass: String,
}

impl Gateway {
    pub async fn open(upstream: Upstream, paths: &[&str]) -> Result<Self, Halt> {
        let pass = format!("pass-{}", uuid::Uuid::new_v4().simple());
        let router = paths.iter().fold(Router::new(), |all, path| all.route(path, post(forward)));
        let server = Loopback::serve(router.with_state(Arc::new((upstream, pass.clone())))).await;
        let server = server.map_err(|error| Halt::HostLost(format!("cannot listen: {error}")))?;
        Ok(Self { server, pass })
    }
}

async fn forward(State(shared): State<Arc<(Upstream, String)>>, request: Request) -> Response {
    let ((upstream, pass), (head, body)) = (&*shared, request.into_parts());
    let mut headers = head.headers;
    let Some((name, prefix)) = take_pass(&mut headers, pass) else {
        return refusal(StatusCode::UNAUTHORIZED, "this is not the pass of this call");
    };
    for own in [header::HOST, header::CONNECTION, header::TRANSFER_ENCODING] {
        headers.remove(own);
    }
    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let url = format!("{}{}{query}", upstream.base_url, head.uri.path());
    let mut request = upstream.client.post(url).headers(headers);
    if let Some(key) = &upstream.key {
        request = request.header(name, format!("{prefix}{key}"));
    }
    let sent = request.body(reqwest::Body::wrap_stream(body.into_data_stream())).send().await;
    match sent.map_err(EgressError::from) {
        Ok(reply) => axum::http::Response::from(reply).map(Body::new),
        // The programs try again after this status, and not after the other.
        Err(error @ EgressError::Failed(_)) => refusal(StatusCode::BAD_GATEWAY, &error.to_string()),
        Err(error) => refusal(StatusCode::BAD_REQUEST, &error.explained()),
    }
}

/// Removes all credentials, and says in which header the pass came.
fn take_pass(headers: &mut HeaderMap, pass: &str) -> Option<(&'static str, &'static str)> {
    let given = KEY_HEADERS.map(|(name, _)| headers.remove(name));
    KEY_HEADERS.into_iter().zip(given).find_map(|((name, prefix), given)| {
        // Digests are compared, so that the time it takes says nothing of the pass.
        (Digest::of(given?) == Digest::of(format!("{prefix}{pass}"))).then_some((name, prefix))
    })
}

/// In a shape that both programs read.
fn refusal(status: StatusCode, message: &str) -> Response {
    let error = json!({"type": "error", "error": {"type": "api_error", "message": message}});
    (status, Json(error)).into_response()
}
