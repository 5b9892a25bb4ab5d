//! The loops that repair whatever a crash or an outage left undone.

use std::{sync::Arc, time::Duration};

use botferry_ledger::LedgerError;
use botferry_types::{RunKey, error_chain};

use crate::{
    ApiError, Publisher, callbacks::Courier, relay::Relay, schedules::Timekeeper, sweeper::Sweeper,
};

const PASS_INTERVAL: Duration = Duration::from_secs(1);
/// Counting a backlog costs more than the other passes, and is seldom of use.
const LOST_MESSAGE_INTERVAL: Duration = Duration::from_secs(2);

pub struct Upkeep {
    publisher: Arc<Publisher>,
    sweeper: Sweeper,
}

/// Runs a pass for ever, and reports the start of a string of failures.
macro_rules! repeat {
    ($name:literal, $interval:expr, $pass:expr) => {
        async {
            let mut was_failing = false;
            loop {
                let outcome: Result<(), LedgerError> = $pass.await;
                if let (Err(error), false) = (&outcome, was_failing) {
                    tracing::warn!(error = error_chain(error), concat!($name, " has to wait"));
                }
                was_failing = outcome.is_err();
                tokio::time::sleep($interval).await;
            }
        }
    };
}

impl Upkeep {
    pub fn new(publisher: Arc<Publisher>) -> Self {
        Self { sweeper: Sweeper::new(publisher.clone()), publisher }
    }

    /// Looks after every run, for ever. The loops are apart, so an outage stalls only its own.
    pub(crate) async fn run(mut self) {
        let Publisher { ledger, outbox, .. } = &*self.publisher;
        let mut unconfirmed = Relay::new(ledger.clone(), outbox.clone());
        let mut lost = Relay::new(ledger.clone(), outbox.clone());
        let abandoned = Sweeper::new(self.publisher.clone());
        let mut timekeeper = Timekeeper::new(self.publisher.clone());
        let mut courier = Courier::new(self.publisher.clone());
        tokio::join!(
            outbox.record_confirms(),
            self.publisher.collect_garbage_periodically(),
            repeat!("the relay", PASS_INTERVAL, unconfirmed.send_unconfirmed()),
            repeat!("the check for lost messages", LOST_MESSAGE_INTERVAL, lost.send_lost()),
            repeat!("firing schedules", PASS_INTERVAL, timekeeper.fire_due()),
            repeat!("sending callbacks", PASS_INTERVAL, courier.send_due()),
            repeat!("recovery", PASS_INTERVAL, abandoned.recover_abandoned()),
            repeat!("owed work", PASS_INTERVAL, self.sweeper.pay_debts()),
        );
    }

    /// One pass over one run, for an embedded command, which must leave all others alone.
    pub async fn tend(&mut self, key: &RunKey) -> Result<(), ApiError> {
        let mut record = self.publisher.ledger.load(&key.root()).await?;
        self.publisher.outbox.send(record.run(), Vec::new());
        self.publisher.recover_if_abandoned(&mut record).await?;
        let run = record.run();
        if run.awaits_publisher() || (run.status().is_settled() && !run.children.is_empty()) {
            self.sweeper.pay_all(vec![run.key()]).await?;
        }
        Ok(())
    }
}
