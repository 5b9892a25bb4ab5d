//! Takes messages while there is a lease and a free slot.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use botferry_broker::{BrokerError, Subscription};
use botferry_ledger::patiently;
use botferry_queue_schema::{WINDOW, queue_name};
use botferry_types::error_chain;
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, timeout_at},
};
use tokio_util::task::TaskTracker;

use crate::{
    Runner,
    lease::{CurrentTenure, Tenure, live_tenure},
};

/// How long a message may wait here for a slot, while another runner might be idle.
const HOLD_TIME_MAX: Duration = Duration::from_millis(300);
/// More would only wait in this process.
const PREFETCH_MAX: u16 = 64;
const RESUBSCRIBE_PAUSE: Duration = Duration::from_millis(200);

impl Runner {
    pub(crate) async fn take_runs(
        self: &Arc<Self>,
        mut current: CurrentTenure,
        attempts: &TaskTracker,
        serving: &watch::Sender<bool>,
    ) {
        let slots = Arc::new(Semaphore::new(self.slots.into()));
        let queues: Vec<String> = WINDOW.map(|version| queue_name(&self.pool, version)).collect();
        let prefetch = self.slots.min(PREFETCH_MAX);
        loop {
            let tenure = live_tenure(&mut current).await;
            let consume = async {
                let subscribe =
                    || async { Ok(self.ledger.broker.subscribe(&queues, prefetch).await?) };
                let mut subscription = patiently(subscribe).await?;
                serving.send_replace(true);
                tracing::info!(runner = %tenure.runner, pool = %self.pool, "taking runs");
                let ended = self.consume(&mut *subscription, prefetch, &tenure, &slots, attempts);
                Ok::<_, botferry_ledger::LedgerError>(ended.await?)
            };
            if let Some(Err(error)) = tenure.lapsed.run_until_cancelled(consume).await {
                tracing::warn!(error = error_chain(&error), "the subscription has ended");
            }
            serving.send_replace(false);
            tokio::time::sleep(RESUBSCRIBE_PAUSE).await;
        }
    }

    async fn consume(
        self: &Arc<Self>,
        subscription: &mut dyn Subscription,
        prefetch: u16,
        tenure: &Arc<Tenure>,
        slots: &Arc<Semaphore>,
        attempts: &TaskTracker,
    ) -> Result<(), BrokerError> {
        // Each ack lets one more message in, so the oldest one that waits here came no sooner than
        // the `prefetch`-th last one was taken.
        let mut taken_at = VecDeque::from(vec![Instant::now(); prefetch.into()]);
        loop {
            let patience = taken_at[0] + HOLD_TIME_MAX;
            let slot = match timeout_at(patience, slots.clone().acquire_owned()).await {
                Ok(slot) => slot,
                Err(_) => {
                    subscription.pause().await?;
                    let slot = slots.clone().acquire_owned().await;
                    subscription.resume().await?;
                    taken_at.iter_mut().for_each(|at| *at = Instant::now());
                    slot
                }
            };
            let delivery = subscription.next().await?;
            taken_at.pop_front();
            taken_at.push_back(Instant::now());
            let (runner, tenure) = (self.clone(), tenure.clone());
            attempts.spawn(async move {
                runner.serve(delivery, tenure).await;
                drop(slot);
            });
        }
    }
}
