//! `/healthz`, `/readyz` and `/metrics`.

use std::{error::Error, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use botferry_engine::fleet::Role;
use botferry_ledger::{Ledger, Membership};
use prometheus_client::{encoding::text::encode, registry::Registry};

/// Under the second that Kubernetes gives a probe by default.
const PING_TIME_MAX: Duration = Duration::from_millis(900);

pub struct Probes {
    pub ledger: Ledger,
    pub membership: Arc<Membership>,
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
    let Ledger { runs, blobs, broker, .. } = &probes.ledger;
    let (runs, blobs, broker) =
        tokio::join!(answers(runs.ping()), answers(blobs.ping()), answers(broker.ping()));
    let process = probes.membership.readiness();
    // A publisher accepts launches without the broker, so it must stay in its load balancer.
    let does_without_broker = probes.membership.identity.role == Role::Publisher;
    let ready = process.is_ok() && runs && blobs && (broker || does_without_broker);
    let services = [("run store", runs), ("blob store", blobs), ("broker", broker)]
        .map(|(part, up)| format!("{part}: {}\n", if up { "ready" } else { "not ready" }));
    let process = process.map_or_else(|why| format!("not ready: {why}"), |()| "ready".into());
    let status = if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, format!("process: {process}\n{}", services.concat()))
}

async fn metrics(State(probes): State<Arc<Probes>>) -> impl IntoResponse {
    let mut text = String::new();
    encode(&mut text, &probes.metrics).expect("a string takes any text");
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
