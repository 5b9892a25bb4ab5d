//! The HTTP API. Embedded commands go through this same router, without a socket.

mod emergencies;
mod extract;
mod files;
mod fleet;
mod journal;
mod runs;

use std::sync::Arc;

use axum::{
    Router,
    routing::{get, post, put},
};

pub use self::files::Listings;
use crate::{ApiError, Publisher, bulk::Verb, dead_letters::Disposal};

type Shared = axum::extract::State<Arc<Publisher>>;

impl Publisher {
    /// Every handler learns its tenant from the token, so none can do without one.
    pub fn router(self: &Arc<Self>) -> Router {
        let bulk =
            |verb| post(move |state, caller, body| emergencies::bulk(verb, state, caller, body));
        let dispose =
            |how| post(move |state, caller, body| emergencies::dispose(how, state, caller, body));
        Router::new()
            .route("/api/runs", post(runs::launch).get(runs::list))
            .route("/api/runs/{id}", get(runs::show))
            .route("/api/runs/{id}/cancel", post(runs::cancel))
            .route("/api/runs/{id}/pause", post(runs::pause))
            .route("/api/runs/{id}/resume", post(runs::resume))
            .route("/api/runs/{id}/retry", post(runs::retry))
            .route("/api/runs/{id}/replay", post(runs::replay))
            .route("/api/runs/{id}/fork", post(runs::fork))
            .route("/api/runs/{id}/events", get(journal::events))
            .route("/api/runs/{id}/operations", get(journal::operations))
            .route("/api/runs/{id}/logs", get(journal::logs))
            .route("/api/runs/{id}/files", get(files::list))
            .route("/api/runs/{id}/files/{*path}", get(files::download))
            .route("/api/layers/{digest}", put(files::upload_layer))
            .route("/api/rollout", get(fleet::status))
            .route("/api/rollout/promote", post(fleet::promote))
            .route("/api/rollout/finalize", post(fleet::finalize))
            .route("/api/rollout/hold", post(fleet::hold))
            .route("/api/rollout/release", post(fleet::release))
            .route("/api/bulk/cancel", bulk(Verb::Cancel))
            .route("/api/bulk/resume", bulk(Verb::Resume))
            .route("/api/bulk/retry", bulk(Verb::Retry))
            .route("/api/dlq", get(emergencies::list_letters))
            .route("/api/dlq/letters/{id}", get(emergencies::show_letter))
            .route("/api/dlq/replay", dispose(Disposal::Replay))
            .route("/api/dlq/drop", dispose(Disposal::Drop))
            .route("/api/doctor", post(emergencies::doctor))
            .fallback(async || ApiError::new("route_not_found", "there is no such route"))
            .method_not_allowed_fallback(async || {
                ApiError::new("method_not_allowed", "the route does not take this method")
            })
            .with_state(self.clone())
    }
}
