//! The route that runs a pass, however long that takes.

use std::{convert::Infallible, time::Duration};

use axum::{
    Json,
    body::Body,
    extract::State,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use futures::stream;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::task::JoinHandle;

use super::GcReport;
use crate::{
    Caller,
    access::Role,
    http::{
        Routes, Shared,
        extract::JsonBody,
        openapi::{Described, Operation},
    },
};

/// Below the idle timeouts of common proxies and clients.
const SILENCE_MAX: Duration = Duration::from_secs(10);

pub fn routes(routes: &mut Routes) {
    let summary = "Remove what has expired, and the blobs that nothing needs";
    routes.add("POST /api/gc", Role::Platform, "collect_garbage", summary, collect);
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GcRequest {
    pub dry_run: bool,
    /// Says that no other database needs the bucket. A dry run ignores it.
    pub claim_bucket: bool,
}

/// A JSON body that keeps its connection alive with leading newlines until its value is ready.
struct Awaited<T>(JoinHandle<T>);

impl<T: serde::Serialize + Send + 'static> IntoResponse for Awaited<T> {
    fn into_response(self) -> Response {
        let pieces = stream::unfold(Some(self.0), |task| async move {
            let mut task = task?;
            Some(match tokio::time::timeout(SILENCE_MAX, &mut task).await {
                Ok(value) => (serde_json::to_vec(&value.ok()?).expect("plain data"), None),
                Err(_) => (b"\n".to_vec(), Some(task)),
            })
        });
        let body = Body::from_stream(futures::StreamExt::map(pieces, Ok::<_, Infallible>));
        ([(CONTENT_TYPE, "application/json")], body).into_response()
    }
}

impl<T: JsonSchema> Described for Awaited<T> {
    fn describe(operation: &mut Operation) {
        Json::<T>::describe(operation);
    }
}

/// The pass goes on if the client leaves.
async fn collect(
    State(publisher): Shared,
    caller: Caller,
    JsonBody(request): JsonBody<GcRequest>,
) -> Awaited<GcReport> {
    Awaited(tokio::spawn(async move { publisher.collect_garbage(&caller, request).await }))
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt as _;

    use super::*;

    #[tokio::test]
    async fn a_slow_reply_is_never_silent_for_long_and_is_still_json() {
        let (finish, finished) = tokio::sync::oneshot::channel();
        let task = tokio::spawn(async { finished.await.unwrap() });
        let mut body = Awaited(task).into_response().into_body();
        let first = body.frame().await.unwrap().unwrap().into_data().unwrap();
        finish.send(7).unwrap();
        let all = [first, body.collect().await.unwrap().to_bytes()].concat();
        assert_eq!((all[0], serde_json::from_slice::<u8>(&all).unwrap()), (b'\n', 7));
    }
}
