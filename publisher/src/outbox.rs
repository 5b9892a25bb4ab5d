//! Publishes a queued run's message, and later records that the broker has it.
//!
//! Most runs are claimed before that record is due, and then it changes nothing. Whatever fails
//! here is left to the relay.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use botferry_engine::lifecycle::{Run, State};
use botferry_ledger::{Ledger, LedgerError, Membership};
use botferry_queue_schema::InlineBlob;
use botferry_store::Dispatch;
use botferry_types::error_chain;
use tokio::sync::{Notify, Semaphore};

/// Confirms gather for this long, and then wait as long again. Together that is under the time
/// after which the relay sends a message again.
const CONFIRM_DELAY: Duration = Duration::from_millis(300);
/// Bounds the memory that a broker which blocks its publishers can cost.
const PUBLISHES_IN_FLIGHT_MAX: usize = 4096;

pub struct Outbox {
    ledger: Ledger,
    membership: Arc<Membership>,
    room: Arc<Semaphore>,
    confirmed: Mutex<Vec<Dispatch>>,
    has_confirmed: Notify,
}

impl Outbox {
    pub fn new(ledger: Ledger, membership: Arc<Membership>) -> Self {
        Self {
            ledger,
            membership,
            room: Semaphore::new(PUBLISHES_IN_FLIGHT_MAX).into(),
            confirmed: Mutex::default(),
            has_confirmed: Notify::new(),
        }
    }

    /// Publishes in the background, if the run is waiting for a message.
    pub fn send(self: &Arc<Self>, run: &Run, inline: Vec<InlineBlob>) {
        if run.state != State::Queued {
            return;
        }
        let Ok(turn) = self.room.clone().try_acquire_owned() else { return };
        let dispatch = Dispatch { key: run.key(), dispatch: run.dispatch };
        let publish = self.ledger.dispatch(run, self.membership.mark(), inline);
        let outbox = self.clone();
        tokio::spawn(async move {
            match publish.await {
                Ok(()) => {
                    outbox.confirmed.lock().expect("no holder panics").push(dispatch);
                    outbox.has_confirmed.notify_one();
                }
                Err(error) => {
                    let key = dispatch.key;
                    tracing::debug!(
                        run_id = %key.run_id,
                        tenant = %key.tenant,
                        error = error_chain(&error),
                        "not published"
                    );
                }
            }
            drop(turn);
        });
    }

    /// Publishes from the store alone. Returns the dispatch, if the run was still waiting for it.
    pub async fn send_again(&self, wanted: Dispatch) -> Result<Option<Dispatch>, LedgerError> {
        let run = self.ledger.load(&wanted.key).await?.into_run();
        if run.state != State::Queued || run.dispatch != wanted.dispatch {
            return Ok(None);
        }
        self.ledger.dispatch(&run, self.membership.mark(), Vec::new()).await?;
        Ok(Some(wanted))
    }

    pub async fn record_confirms(&self) {
        let take = || std::mem::take(&mut *self.confirmed.lock().expect("no holder panics"));
        let mut due = Vec::new();
        loop {
            if due.is_empty() {
                self.has_confirmed.notified().await;
            }
            tokio::time::sleep(CONFIRM_DELAY).await;
            let batch = std::mem::replace(&mut due, take());
            if !batch.is_empty()
                && let Err(error) = self.ledger.runs.confirm(&batch).await
            {
                tracing::debug!(error = error_chain(&error), "confirms were not recorded");
            }
        }
    }
}
