//! Takes messages while there is a lease, a usable scratch directory and a free slot.

use std::{
    collections::VecDeque,
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt as _,
    sync::Arc,
    time::Duration,
};

use botferry_broker::{BrokerError, Subscription};
use botferry_engine::fleet::Fleet;
use botferry_ledger::{LedgerError, off_thread, patiently};
use botferry_queue_schema::queue_name;
use botferry_types::error_chain;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep_until},
};
use tokio_util::task::TaskTracker;

use crate::{Runner, claim::Offer};

/// How long a message may wait here for a slot, while another runner might be idle.
const HOLD_TIME_MAX: Duration = Duration::from_millis(300);
/// More would only wait in this process.
const PREFETCH_MAX: u16 = 64;
const RESUBSCRIBE_PAUSE: Duration = Duration::from_millis(200);
const SCRATCH_PROBE_INTERVAL: Duration = Duration::from_secs(1);

impl Runner {
    pub(crate) async fn take_runs<Never>(self: &Arc<Self>, attempts: &TaskTracker) -> Never {
        let (membership, slots) = (&self.membership, Arc::new(Semaphore::new(self.slots.into())));
        let versions = self.ledger.window.versions();
        let queues: Vec<String> = versions.map(|version| queue_name(&self.pool, version)).collect();
        let prefetch = self.slots.min(PREFETCH_MAX);
        let may_take = |fleet: &Fleet| self.may_take_runs(fleet);
        let mut is_scratch_unusable = self.is_scratch_unusable.subscribe();
        membership.reach_broker().await;
        loop {
            if self.is_scratch_unusable.send_replace(false) {
                membership.set_ready(false);
                while self.probe_scratch().await.is_err() {
                    tokio::time::sleep(SCRATCH_PROBE_INTERVAL).await;
                }
            }
            // A hold is the operator's choice, and must not stall a rollout by failing the probe.
            let permit = membership.permit_when(|_| true).await;
            membership.set_ready(permit.fleet.hold_on_process(&membership.identity).is_some());
            drop(permit);
            let tenure = membership.permit_when(may_take).await.tenure;
            let consume = async {
                let subscribe =
                    || async { Ok(self.ledger.broker.subscribe(&queues, prefetch).await?) };
                let mut subscription = patiently(subscribe).await?;
                membership.set_ready(true);
                tracing::info!(runner = %tenure.runner, pool = %self.pool, "taking runs");
                let ended = self.consume(&mut *subscription, &slots, attempts);
                Ok::<_, LedgerError>(ended.await?)
            };
            tokio::select! {
                () = tenure.lapsed.cancelled() => {}
                _ = membership.permit_when(|fleet| !may_take(fleet)) => {}
                _ = async { is_scratch_unusable.wait_for(|is| *is).await.is_ok() } => {}
                Err(error) = consume => {
                    tracing::warn!(error = error_chain(&error), "the subscription has ended");
                    membership.set_ready(false);
                    tokio::time::sleep(RESUBSCRIBE_PAUSE).await;
                }
            }
        }
    }

    /// Makes a directory as an attempt would, with a name that is cleared like an attempt's.
    pub(crate) async fn probe_scratch(&self) -> io::Result<()> {
        let path = self.scratch.root().join(format!("runs/probe.{}", uuid::Uuid::now_v7()));
        off_thread(move || {
            DirBuilder::new().mode(0o700).recursive(true).create(&path)?;
            drop(fs::remove_dir(path));
            Ok(())
        })
        .await
    }

    pub(crate) fn may_take_runs(&self, fleet: &Fleet) -> bool {
        let identity = &self.membership.identity;
        fleet.admits(identity).is_ok() && fleet.hold_on_process(identity).is_none()
    }

    /// Messages wait here for a slot, while their runs are read.
    async fn consume(
        self: &Arc<Self>,
        subscription: &mut dyn Subscription,
        slots: &Arc<Semaphore>,
        attempts: &TaskTracker,
    ) -> Result<(), BrokerError> {
        let mut waiting = VecDeque::<(Instant, Offer)>::new();
        loop {
            let patience = waiting.front().map(|(came_at, _)| *came_at + HOLD_TIME_MAX);
            tokio::select! {
                biased;
                slot = slots.clone().acquire_owned(), if patience.is_some() => {
                    let (_, offer) = waiting.pop_front().expect("one is waiting");
                    attempts.spawn(self.clone().serve(offer, slot.expect("never closed")));
                }
                delivery = subscription.next() => waiting.push_back((Instant::now(), self.open(delivery?))),
                () = sleep_until(patience.unwrap_or_else(Instant::now)), if patience.is_some() => {
                    subscription.pause().await?;
                    // Each goes to the front of its queue.
                    for (_, offer) in waiting.drain(..).rev() {
                        offer.decline().await?;
                    }
                    drop(slots.acquire().await);
                    subscription.resume().await?;
                }
            }
        }
    }
}
