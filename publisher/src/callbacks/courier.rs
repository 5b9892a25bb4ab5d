//! Sends the callbacks that are due. Each receiver has a lane of its own and each tenant a share,
//! so that neither a slow receiver nor a tenant with many of them holds up others.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use botferry_ledger::{Kept, LedgerError};
use botferry_types::{Tenant, error_chain};
use futures::future::try_join_all;
use tokio::{sync::Semaphore, task::JoinSet};

use super::delivery::Callback;
use crate::{Publisher, places::Places};

const NEW_PER_PASS_MAX: usize = 1000;
const LANE_REQUESTS_MAX: usize = 16;
/// Those that wait in a lane are still due, and are read at each pass. More are put off.
const LANE_CALLBACKS_MAX: usize = 256;
/// A tenant's share, over all its receivers.
const TENANT_REQUESTS_MAX: usize = 8 * LANE_REQUESTS_MAX;
const TENANT_CALLBACKS_MAX: usize = 8 * LANE_CALLBACKS_MAX;
const PUT_OFF_TIME: Duration = Duration::from_secs(10);
/// Each is an open connection.
const REQUESTS_MAX: usize = 512;

/// A tenant, and a receiver's origin.
type Receiver = (Tenant, String);

struct Lane {
    turns: Arc<Semaphore>,
    names: HashSet<String>,
}

impl Default for Lane {
    fn default() -> Self {
        Self { turns: Semaphore::new(LANE_REQUESTS_MAX).into(), names: HashSet::new() }
    }
}

pub struct Courier {
    publisher: Arc<Publisher>,
    lanes: HashMap<Receiver, Lane>,
    /// How many callbacks are in each tenant's lanes.
    counts: HashMap<Tenant, usize>,
    shares: Places<TENANT_REQUESTS_MAX>,
    connections: Arc<Semaphore>,
    attempts: JoinSet<(Receiver, String)>,
}

impl Courier {
    pub fn new(publisher: Arc<Publisher>) -> Self {
        let connections = Semaphore::new(REQUESTS_MAX).into();
        let (lanes, counts, shares) = Default::default();
        Self { publisher, lanes, counts, shares, connections, attempts: JoinSet::new() }
    }

    pub async fn send_due(&mut self) -> Result<(), LedgerError> {
        while let Some(ended) = self.attempts.try_join_next() {
            let (receiver, name) = ended.expect("no attempt panics");
            self.counts.entry(receiver.0.clone()).and_modify(|count| *count -= 1);
            self.lanes.entry(receiver).and_modify(|lane| _ = lane.names.remove(&name));
        }
        self.lanes.retain(|_, lane| !lane.names.is_empty());

        let (now, limit) =
            (self.publisher.ledger.runs.clock().await?, self.attempts.len() + NEW_PER_PASS_MAX);
        let mut put_off = Vec::new();
        for mut kept in self.publisher.ledger.due::<Callback>(now, limit).await? {
            let receiver = (kept.tenant.clone(), kept.value.receiver());
            let lane = self.lanes.entry(receiver.clone()).or_default();
            let count = self.counts.entry(kept.tenant.clone()).or_default();
            let fits = lane.names.len() < LANE_CALLBACKS_MAX && *count < TENANT_CALLBACKS_MAX;
            if fits && lane.names.insert(kept.name.clone()) {
                *count += 1;
                let turns =
                    [lane.turns.clone(), self.shares.of(&kept.tenant), self.connections.clone()];
                let attempt = attempt_in_turn(self.publisher.clone(), kept, turns);
                self.attempts.spawn(async move { (receiver, attempt.await) });
            } else if !lane.names.contains(&kept.name) {
                kept.value.due = Some(now.plus(PUT_OFF_TIME));
                put_off.push(self.publisher.ledger.commit(vec![kept.replace(&kept.value)]));
            }
        }
        try_join_all(put_off).await.map(drop)
    }
}

/// Returns the callback's name.
async fn attempt_in_turn(
    publisher: Arc<Publisher>,
    mut kept: Kept<Callback>,
    [lane, share, connections]: [Arc<Semaphore>; 3],
) -> String {
    let _turns = (lane.acquire().await, share.acquire().await, connections.acquire().await);
    if let Err(error) = publisher.attempt(&mut kept).await {
        let error = error_chain(&error);
        tracing::warn!(tenant = %kept.tenant, callback = kept.name, error, "a callback has to wait");
    }
    kept.name
}
