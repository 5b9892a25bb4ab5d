//! A publisher as a long-lived server: its API, its probes and its upkeep.

use std::sync::{Arc, atomic::Ordering};

use axum::{
    extract::Request,
    middleware::{Next, from_fn},
    response::IntoResponse as _,
};
use botferry_server::Probes;
use tokio::sync::watch;

use crate::{ApiError, Publisher, Upkeep};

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
        let router = self.router().layer(gate).merge(probes.router());
        let (url, server) = botferry_server::serve(address, router, self.stopping.clone()).await?;
        Ok((url, async move {
            let work = async {
                botferry_server::prepare(&self.ledger).await?;
                set_prepared.send_replace(true);
                self.membership.set_ready(true);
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

    /// A retired publisher still answers questions, and leaves the upkeep to its successors.
    async fn work_until_retired<Never>(self: &Arc<Self>) -> Never {
        tokio::select! {
            () = Upkeep::new(self.clone()).run() => {}
            () = self.membership.retired() => {}
            () = self.stopping.cancelled() => self.membership.set_leaving(),
        }
        std::future::pending().await
    }
}
