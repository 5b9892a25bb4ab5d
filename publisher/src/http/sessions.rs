//! The route that lists the conversations of a run's agents.

use axum::{Json, extract::State};
use botferry_engine::graph::SessionView;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Routes, Shared,
    extract::{Parameters, Target, page_size},
};
use crate::{ApiError, access::Role::View};

const PAGE_ITEMS_DEFAULT: usize = 1000;

pub fn routes(routes: &mut Routes) {
    routes.add("GET /api/runs/{id}/sessions", View, "list_sessions", "A run's sessions", list);
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SessionParameters {
    cursor: Option<u64>,
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
struct SessionPage {
    sessions: Vec<SessionView>,
    next_cursor: Option<String>,
}

async fn list(
    State(publisher): Shared,
    Target { key, .. }: Target,
    Parameters(parameters): Parameters<SessionParameters>,
) -> Result<Json<SessionPage>, ApiError> {
    let limit = page_size(parameters.limit, PAGE_ITEMS_DEFAULT)?;
    let found = publisher.ledger.find(&key).await?;
    let mut sessions = publisher.ledger.sessions(&found).await?;
    sessions.retain(|session| session.ordinal >= parameters.cursor.unwrap_or(0));
    let next_cursor = sessions.get(limit).map(|next| next.ordinal.to_string());
    sessions.truncate(limit);
    Ok(Json(SessionPage { sessions, next_cursor }))
}
