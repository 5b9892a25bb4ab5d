//! Wakes the requests that wait for a run when a notice says that it has settled.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use botferry_types::RunKey;
use tokio::sync::{broadcast, broadcast::error::RecvError, watch};

#[derive(Default)]
pub struct Waiters(Mutex<HashMap<String, watch::Sender<()>>>);

/// Hears every notice from its making on, so make it before reading the run.
pub struct Waiter {
    waiters: Arc<Waiters>,
    root: String,
    bell: watch::Receiver<()>,
}

impl Waiters {
    pub fn start(mut notices: broadcast::Receiver<String>) -> Arc<Self> {
        let waiters = Arc::new(Self::default());
        let heard = waiters.clone();
        tokio::spawn(async move {
            loop {
                match notices.recv().await {
                    Ok(root) => heard.bells().get(&root).into_iter().for_each(ring),
                    Err(RecvError::Lagged(_)) => heard.bells().values().for_each(ring),
                    Err(RecvError::Closed) => break,
                }
            }
        });
        waiters
    }

    pub fn watch(self: &Arc<Self>, key: &RunKey) -> Waiter {
        let root = key.root().to_string();
        let bell = self.bells().entry(root.clone()).or_default().subscribe();
        Waiter { waiters: self.clone(), root, bell }
    }

    fn bells(&self) -> MutexGuard<'_, HashMap<String, watch::Sender<()>>> {
        self.0.lock().expect("no holder panics")
    }
}

fn ring(bell: &watch::Sender<()>) {
    bell.send_replace(());
}

impl Waiter {
    /// Notices can be lost, so this returns after `patience` without one too.
    pub async fn changed(&mut self, patience: Duration) {
        let _ = tokio::time::timeout(patience, self.bell.changed()).await;
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut bells = self.waiters.bells();
        // Let go under the lock, so that the last of several leavers sees that it is the last.
        self.bell = watch::channel(()).1;
        if bells.get(&self.root).is_some_and(|bell| bell.receiver_count() == 0) {
            bells.remove(&self.root);
        }
    }
}
