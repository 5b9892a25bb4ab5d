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
use prometheus_client::registry::Registry;

use crate::metrics::Scrapes;

/// Under the second that Kubernetes gives a probe by default.
const PING_TIME_MAX: Duration = Duration::from_millis(900);

pub struct Probes {
    pub ledger: Ledger,
    pub membership: Arc<Membership>,
    pub metrics: Registry,
}

impl Probes {
    pub fn router(self) -> Router {
        let Self { ledger, membership, metrics } = self;
        let scrapes = Arc::new(Scrapes::new(ledger.clone(), membership.clone(), metrics));
        Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness).with_state((ledger, membership)))
            .route("/metrics", get(scrape).with_state(scrapes))
    }
}

pub(crate) struct Health {
    pub is_ready: bool,
    pub services: [(&'static str, bool); 3],
    process: Result<(), String>,
}

impl Health {
    pub(crate) async fn check(ledger: &Ledger, membership: &Membership) -> Self {
        let Ledger { runs, blobs, broker, .. } = ledger;
        let (runs, blobs, broker) =
            tokio::join!(answers(runs.ping()), answers(blobs.ping()), answers(broker.ping()));
        let process = membership.readiness();
        // A publisher accepts launches without the broker, so it must stay in its load balancer.
        let does_without_broker = membership.identity.role == Role::Publisher;
        Self {
            is_ready: process.is_ok() && runs && blobs && (broker || does_without_broker),
            services: [("run store", runs), ("blob store", blobs), ("broker", broker)],
            process,
        }
    }
}

async fn answers<E: Error>(ping: impl Future<Output = Result<(), E>>) -> bool {
    matches!(tokio::time::timeout(PING_TIME_MAX, ping).await, Ok(Ok(())))
}

/// Anyone may ask, so the reply names no address and quotes no error.
async fn readiness(
    State((ledger, membership)): State<(Ledger, Arc<Membership>)>,
) -> impl IntoResponse {
    let Health { is_ready, services, process } = Health::check(&ledger, &membership).await;
    let services =
        services.map(|(part, up)| format!("{part}: {}\n", if up { "ready" } else { "not ready" }));
    let process = process.map_or_else(|why| format!("not ready: {why}"), |()| "ready".into());
    let status = if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, format!("process: {process}\n{}", services.concat()))
}

async fn scrape(State(scrapes): State<Arc<Scrapes>>) -> impl IntoResponse {
    // A task of its own, so that a scraper that hangs up still leaves its sample for the next.
    let text = tokio::spawn(scrapes.text()).await.expect("a scrape does not panic");
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
