//! Routes for when things have gone wrong: bulk commands, dead letters and the doctor.

use std::sync::atomic::Ordering;

use axum::{Json, extract::State};

use super::{
    Routes, Shared,
    extract::{JsonBody, Parameters, Segments},
};
use crate::{
    ApiError, Caller,
    access::Role::{Admin, Platform},
    bulk::{BulkPage, Verb},
    dead_letters::{Disposal, Letter, Letters, Settled},
    doctor::{Deployment, Report, examine},
    request::{BulkRequest, LettersRequest, Nothing},
};

type Reply<T> = Result<Json<T>, ApiError>;

pub fn routes(routes: &mut Routes) {
    let bulk = |verb| move |state, caller, body| bulk(verb, state, caller, body);
    let dispose = |how| move |state, caller, body| dispose(how, state, caller, body);
    routes.add(
        "POST /api/bulk/cancel",
        Admin,
        "bulk_cancel",
        "Cancel many runs",
        bulk(Verb::Cancel),
    );
    routes.add(
        "POST /api/bulk/resume",
        Admin,
        "bulk_resume",
        "Resume many runs",
        bulk(Verb::Resume),
    );
    routes.add("POST /api/bulk/retry", Admin, "bulk_retry", "Retry many runs", bulk(Verb::Retry));
    routes.add("GET /api/dlq", Platform, "list_letters", "List dead letters", list_letters);
    routes.add(
        "GET /api/dlq/letters/{id}",
        Platform,
        "get_letter",
        "Show a dead letter",
        show_letter,
    );
    routes.add(
        "POST /api/dlq/replay",
        Platform,
        "replay_letters",
        "Replay dead letters",
        dispose(Disposal::Replay),
    );
    routes.add(
        "POST /api/dlq/drop",
        Platform,
        "drop_letters",
        "Drop dead letters",
        dispose(Disposal::Drop),
    );
    routes.add("POST /api/doctor", Platform, "run_doctor", "Check the services", doctor);
}

async fn bulk(
    verb: Verb,
    State(publisher): Shared,
    caller: Caller,
    JsonBody(request): JsonBody<BulkRequest>,
) -> Reply<BulkPage> {
    publisher.bulk(&caller, verb, request).await.map(Json)
}

async fn list_letters(
    State(publisher): Shared,
    _: Caller,
    _: Parameters<Nothing>,
) -> Reply<Letters<Letter>> {
    publisher.list_letters().await.map(Json)
}

async fn show_letter(
    State(publisher): Shared,
    _: Caller,
    Segments(segments): Segments,
) -> Reply<Letter> {
    publisher.show_letter(&segments["id"]).await.map(Json)
}

async fn dispose(
    disposal: Disposal,
    State(publisher): Shared,
    caller: Caller,
    JsonBody(request): JsonBody<LettersRequest>,
) -> Reply<Letters<Settled>> {
    publisher.dispose_of_letters(&caller, disposal, request).await.map(Json)
}

async fn doctor(State(publisher): Shared, _: Caller, _: JsonBody<Nothing>) -> Json<Report> {
    let is_member = publisher.is_member.load(Ordering::Relaxed);
    let deployment = if is_member { Deployment::Cluster } else { Deployment::Embedded };
    let catalog = publisher.shelf.catalog().clone();
    Json(examine(&publisher.ledger, catalog, deployment).await.into())
}
