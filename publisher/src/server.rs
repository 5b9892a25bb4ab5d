//! A publisher as a long-lived server: its API, its probes and its upkeep.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use axum::{
    extract::Request,
    middleware::{Next, from_fn},
    response::IntoResponse as _,
};
use botferry_server::Probes;
use tokio::sync::watch;

use crate::{ApiError, Publisher, Upkeep, http::console};

/// How long a silent broker can delay readiness at the start.
const FIRST_PING_TIME_MAX: Duration = Duration::from_secs(3);

impl Publisher {
    /// Binds now, and gives the URL and a future that serves until the publisher is stopped.
    pub async fn listen(
        self: Arc<Self>,
        address: &str,
    ) -> anyhow::Result<(String, impl Future<Output = anyhow::Result<()>> + use<>)> {
        self.is_member.store(true, Ordering::Relaxed);
        let (set_prepared, prepared) = watch::channel(false);
        let mut metrics = botferry_server::registry();
        self.setbacks.register(&mut metrics);
        metrics.register("launches", "Runs that this publisher created", self.launches.clone());
        let probes =
            Probes { ledger: self.ledger.clone(), membership: self.membership.clone(), metrics };
        // Until the indexes exist, nothing would keep an idempotency key unique.
        let gate = from_fn(move |request: Request, next: Next| {
            let prepared = *prepared.borrow();
            async move {
                if prepared {
                    next.run(request).await
                } else {
                    ApiError::new("service_unavailable", "the publisher is waiting for its stores")
                        .into_response()
                }
            }
        });
        let router = self.router().layer(gate).merge(probes.router()).merge(console::router());
        let (url, server) = botferry_server::serve(address, router, self.stopping.clone()).await?;
        Ok((url, async move {
            let work = async {
                botferry_server::prepare(&self.ledger).await?;
                set_prepared.send_replace(true);
                tokio::select! {
                    never = self.membership.keep(drop) => never,
                    never = self.work_until_retired() => never,
                }
            };
            let served = tokio::select! { served = server => served, failed = work => failed };
            self.membership.leave().await;
            served
        }))
    }

    /// Readiness does not need the broker, and `rollout promote` does. A ping goes first, so that
    /// with a healthy broker the two come together.
    async fn become_ready<Never>(&self) -> Never {
        let _ = tokio::time::timeout(FIRST_PING_TIME_MAX, self.membership.ping_broker()).await;
        self.membership.set_ready(true);
        self.membership.reach_broker().await;
        std::future::pending().await
    }

    /// A retired publisher still answers questions, and leaves the upkeep to its successors.
    async fn work_until_retired<Never>(self: &Arc<Self>) -> Never {
        tokio::select! {
            () = Upkeep::new(self.clone()).run() => {}
            never = self.become_ready() => never,
            () = self.membership.retired() => {}
            () = self.stopping.cancelled() => self.membership.set_leaving(),
        }
        std::future::pending().await
    }
}
