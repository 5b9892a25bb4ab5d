//! Routes for when things have gone wrong: bulk commands, dead letters and the doctor.

use std::sync::atomic::Ordering;

use axum::{Json, extract::State};

use super::{
    Shared,
    extract::{JsonBody, Parameters, Segments},
};
use crate::{
    ApiError, Caller,
    bulk::{BulkPage, Verb},
    dead_letters::{Disposal, Letter, Letters, Settled},
    doctor::{Deployment, Report, examine},
    request::{BulkRequest, LettersRequest, Nothing},
};

type Reply<T> = Result<Json<T>, ApiError>;

pub async fn bulk(
    verb: Verb,
    State(publisher): Shared,
    caller: Caller,
    JsonBody(request): JsonBody<BulkRequest>,
) -> Reply<BulkPage> {
    publisher.bulk(&caller, verb, request).await.map(Json)
}

pub async fn list_letters(
    State(publisher): Shared,
    _: Caller,
    _: Parameters<Nothing>,
) -> Reply<Letters<Letter>> {
    publisher.list_letters().await.map(Json)
}

pub async fn show_letter(
    State(publisher): Shared,
    _: Caller,
    Segments(segments): Segments,
) -> Reply<Letter> {
    publisher.show_letter(&segments["id"]).await.map(Json)
}

pub async fn dispose(
    disposal: Disposal,
    State(publisher): Shared,
    caller: Caller,
    JsonBody(request): JsonBody<LettersRequest>,
) -> Reply<Letters<Settled>> {
    publisher.dispose_of_letters(&caller, disposal, request).await.map(Json)
}

pub async fn doctor(State(publisher): Shared, _: Caller, _: JsonBody<Nothing>) -> Json<Report> {
    let is_member = publisher.is_member.load(Ordering::Relaxed);
    let deployment = if is_member { Deployment::Cluster } else { Deployment::Embedded };
    let catalog = publisher.shelf.catalog().clone();
    Json(examine(&publisher.ledger, catalog, deployment).await.into())
}
