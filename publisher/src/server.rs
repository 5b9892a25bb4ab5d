//! A publisher as a long-lived server: its API, its probes and its upkeep.

use std::sync::Arc;

use axum::{
    extract::Request,
    middleware::{Next, from_fn},
    response::IntoResponse as _,
};
use botferry_server::{BrokerNeed, Probes};
use prometheus_client::registry::Registry;
use tokio::sync::watch;

use crate::{ApiError, Publisher, Upkeep};

impl Publisher {
    /// Binds now, and gives the URL and a future that serves until the publisher is stopped.
    pub async fn listen(
        self: Arc<Self>,
        address: &str,
    ) -> anyhow::Result<(String, impl Future<Output = anyhow::Result<()>> + use<>)> {
        let (set_serving, serving) = watch::channel(false);
        let mut metrics = Registry::with_prefix("botferry");
        metrics.register("launches", "Runs that this publisher created", self.launches.clone());
        let probes = Probes {
            ledger: self.ledger.clone(),
            broker_need: BrokerNeed::Optional,
            serving: serving.clone(),
            metrics,
        };
        // Until the indexes exist, nothing would keep an idempotency key unique.
        let gate = from_fn(move |request: Request, next: Next| {
            let prepared = *serving.borrow();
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
        let upkeep = async move {
            botferry_server::prepare(&self.ledger).await?;
            set_serving.send_replace(true);
            Upkeep::new(self).run().await;
            anyhow::Ok(())
        };
        Ok((url, async {
            tokio::select! { served = server => served, kept = upkeep => kept }
        }))
    }
}
