//! `/healthz`, `/readyz` and `/metrics`.

use std::{error::Error, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use botferry_ledger::Ledger;
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::sync::watch;

/// Under the second that Kubernetes gives a probe by default.
const PING_TIME_MAX: Duration = Duration::from_millis(900);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BrokerNeed {
    Required,
    /// A publisher accepts launches without the broker, so it must stay in its load balancer.
    Optional,
}

pub struct Probes {
    pub ledger: Ledger,
    pub broker_need: BrokerNeed,
    /// Whether the process itself takes work.
    pub serving: watch::Receiver<bool>,
    pub metrics: Registry,
}

impl Probes {
    pub fn router(self) -> Router {
        Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .with_state(Arc::new(self))
    }
}

async fn answers<E: Error>(ping: impl Future<Output = Result<(), E>>) -> bool {
    matches!(tokio::time::timeout(PING_TIME_MAX, ping).await, Ok(Ok(())))
}

/// Anyone may ask, so the reply names no address and quotes no error.
async fn readiness(State(probes): State<Arc<Probes>>) -> impl IntoResponse {
    let Ledger { runs, blobs, broker } = &probes.ledger;
    let (runs, blobs, broker) =
        tokio::join!(answers(runs.ping()), answers(blobs.ping()), answers(broker.ping()));
    let serving = *probes.serving.borrow();
    let ready = serving && runs && blobs && (broker || probes.broker_need == BrokerNeed::Optional);
    let parts =
        [("process", serving), ("run store", runs), ("blob store", blobs), ("broker", broker)];
    let lines =
        parts.map(|(part, up)| format!("{part}: {}\n", if up { "ready" } else { "not ready" }));
    (if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, lines.concat())
}

async fn metrics(State(probes): State<Arc<Probes>>) -> impl IntoResponse {
    let mut text = String::new();
    encode(&mut text, &probes.metrics).expect("a string takes any text");
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
