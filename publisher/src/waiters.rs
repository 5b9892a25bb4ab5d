//! Wakes the requests that wait for a run: at once when a notice says that it has settled, and
//! otherwise from one poll that all of them share. Progress is not announced, and notices get lost.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use botferry_engine::lifecycle::Status;
use botferry_ledger::Ledger;
use botferry_store::RunStore;
use botferry_types::RunKey;
use tokio::sync::{Notify, broadcast, broadcast::error::RecvError, watch};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Only every so many polls ask about the runs of which nobody awaits more than the settling.
const POLLS_PER_SETTLING_POLL: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Awaited {
    /// Any write of the run.
    Progress,
    Settling,
}

/// Holds the revision that a poll has found, or nothing if all should look for themselves.
type Bell = watch::Sender<Option<u64>>;

#[derive(Default)]
pub struct Waiters {
    bells: Mutex<HashMap<(RunKey, Awaited), Bell>>,
    has_any: Notify,
}

/// Hears every notice from its making on, so make it before reading the run.
pub struct Waiter {
    waiters: Arc<Waiters>,
    place: (RunKey, Awaited),
    bell: watch::Receiver<Option<u64>>,
}

impl Waiters {
    pub fn start(ledger: &Ledger) -> Arc<Self> {
        let (waiters, notices) = (Arc::new(Self::default()), ledger.broker.listen());
        let (own, runs) = (waiters.clone(), ledger.runs.clone());
        tokio::spawn(async move {
            tokio::select! { () = own.listen(notices) => {}, () = own.poll(&*runs) => {} }
        });
        waiters
    }

    pub fn watch(self: &Arc<Self>, key: &RunKey, awaited: Awaited) -> Waiter {
        let place = (key.root(), awaited);
        let bell = self.bells().entry(place.clone()).or_default().subscribe();
        self.has_any.notify_one();
        Waiter { waiters: self.clone(), place, bell }
    }

    async fn listen(&self, mut notices: broadcast::Receiver<String>) {
        loop {
            match notices.recv().await {
                Ok(notice) => {
                    let Ok(root) = notice.parse::<RunKey>() else { continue };
                    let (bells, kinds) = (self.bells(), [Awaited::Progress, Awaited::Settling]);
                    kinds
                        .iter()
                        .filter_map(|kind| bells.get(&(root.clone(), *kind)))
                        .for_each(ring);
                }
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => break,
            }
        }
    }

    async fn poll(&self, runs: &dyn RunStore) {
        let unsettled = [Status::Queued, Status::Running].map(|status| status.to_string());
        for round in (0..POLLS_PER_SETTLING_POLL).cycle() {
            while self.bells().is_empty() {
                self.has_any.notified().await;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
            let mut asked: Vec<_> = self.bells().keys().cloned().collect();
            asked.retain(|(_, awaited)| *awaited == Awaited::Progress || round == 0);
            let keys: Vec<_> = asked.iter().map(|(key, _)| key.clone()).collect();
            let glances = runs.glance(&keys).await.unwrap_or_default();
            let glances: HashMap<_, _> = glances.iter().map(|it| (&it.key, it)).collect();
            let bells = self.bells();
            for place in &asked {
                let Some(bell) = bells.get(place) else { continue };
                match glances.get(&place.0) {
                    // Each waiter finds out for itself that the run or the store is gone.
                    None => ring(bell),
                    Some(run)
                        if place.1 == Awaited::Settling && unsettled.contains(&run.status) => {}
                    Some(run) if Some(run.revision) > *bell.borrow() => {
                        _ = bell.send_replace(Some(run.revision))
                    }
                    Some(_) => {}
                }
            }
        }
    }

    fn bells(&self) -> MutexGuard<'_, HashMap<(RunKey, Awaited), Bell>> {
        self.bells.lock().expect("no holder panics")
    }
}

fn ring(bell: &Bell) {
    bell.send_replace(None);
}

impl Waiter {
    /// Returns once the run may be past the revision that the caller has `seen`.
    pub async fn changed(&mut self, seen: u64) {
        loop {
            self.bell.changed().await.expect("a bell outlives its waiters");
            if self.bell.borrow_and_update().is_none_or(|revision| revision > seen) {
                return;
            }
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut bells = self.waiters.bells();
        // Let go under the lock, so that the last of several leavers sees that it is the last.
        self.bell = watch::channel(None).1;
        if bells.get(&self.place).is_some_and(|bell| bell.receiver_count() == 0) {
            bells.remove(&self.place);
        }
    }
}
