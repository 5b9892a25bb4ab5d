//! The loops that repair whatever a crash or an outage left undone.
//!
//! One survey a second says which of them have anything to do, so an idle publisher asks no more.

use std::{sync::Arc, time::Duration};

use botferry_engine::lifecycle::State;
use botferry_ledger::{DEBT_NOTICE, Kind as _, LedgerError, Line, PLACE_NOTICE};
use botferry_store::Pending;
use botferry_types::{RunKey, error_chain};
use tokio::sync::watch;

use crate::{
    ApiError, Publisher,
    activity::SAMPLE_INTERVAL,
    callbacks::{Callback, Courier},
    gc::{MARKER_INTERVAL, mark_bucket},
    relay::{LostMessages, Relay},
    schedules::{Occurrence, Schedule, Timekeeper},
    sharing::announced,
    sweeper::Chore,
};

const PASS_INTERVAL: Duration = Duration::from_secs(1);
/// Counting a backlog costs more than the other passes, and is seldom of use.
const LOST_MESSAGE_INTERVAL: Duration = Duration::from_secs(2);
/// A pass is made this often even with nothing to do. One of them declares the default queue.
const IDLE_INTERVAL: Duration = Duration::from_secs(60);

pub struct Upkeep {
    publisher: Arc<Publisher>,
}

/// Runs a pass for ever, and reports the start of a string of failures. Given a list of the
/// survey, it waits before each pass until that has an entry.
macro_rules! repeat {
    ($name:literal, $interval:expr, $surveys:ident.$list:ident, $pass:expr) => {
        repeat!($name, $interval, async {
            let mut surveys = $surveys.subscribe();
            let has_work = surveys.wait_for(|survey| survey.is_none_or(|pending| pending.$list));
            drop(tokio::time::timeout(IDLE_INTERVAL, has_work).await);
            $pass.await
        })
    };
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
        Self { publisher }
    }

    /// Looks after every run, for ever. The loops are apart, so an outage stalls only its own.
    pub(crate) async fn run(self) {
        let Publisher { ledger, outbox, .. } = &*self.publisher;
        let mut unconfirmed = Relay::new(ledger.clone(), outbox.clone());
        let mut lost = LostMessages::new(Relay::new(ledger.clone(), outbox.clone()));
        let (mut debts, mut places) = (ledger.broker.listen(), ledger.broker.listen());
        let mut holds_seen = 0;
        let mut timekeeper = Timekeeper::new(self.publisher.clone());
        let mut courier = Courier::new(self.publisher.clone());
        // Without an answer, every pass looks for itself.
        let surveys = watch::Sender::new(None::<Pending>);
        tokio::join!(
            outbox.record_confirms(),
            self.publisher.collect_garbage_periodically(),
            repeat!("marking the bucket", MARKER_INTERVAL, mark_bucket(ledger, None)),
            repeat!("sampling activity", SAMPLE_INTERVAL, self.publisher.activity.sample(ledger)),
            repeat!(
                "the relay",
                PASS_INTERVAL,
                surveys.unconfirmed,
                unconfirmed.send_unconfirmed()
            ),
            repeat!(
                "the check for lost messages",
                LOST_MESSAGE_INTERVAL,
                surveys.confirmed,
                lost.send()
            ),
            repeat!("firing schedules", PASS_INTERVAL, surveys.due, timekeeper.fire_due()),
            repeat!("sending callbacks", PASS_INTERVAL, surveys.due, courier.send_due()),
            repeat!("recovery", PASS_INTERVAL, surveys.owned, self.publisher.recover_abandoned()),
            repeat!(
                "owed work",
                PASS_INTERVAL,
                surveys.owing,
                self.publisher.sweep_debts(Chore::Pay)
            ),
            repeat!("announced work", Duration::ZERO, async {
                let keys = announced(&mut debts, DEBT_NOTICE).await;
                self.publisher.sweep(Vec::from_iter(keys), Chore::Pay).await;
                Ok(())
            }),
            repeat!(
                "filling places",
                PASS_INTERVAL,
                surveys.in_line,
                self.publisher.fill_all_places()
            ),
            repeat!("filling a freed place", Duration::ZERO, async {
                self.publisher.fill_places(announced(&mut places, PLACE_NOTICE).await).await
            }),
            repeat!(
                "the end of backoffs",
                PASS_INTERVAL,
                surveys.in_line,
                self.publisher.wake_overdue(Line::Backoff)
            ),
            repeat!(
                "the end of pauses",
                PASS_INTERVAL,
                surveys.in_line,
                self.publisher.wake_overdue(Line::Deadline)
            ),
            repeat!(
                "the end of holds",
                PASS_INTERVAL,
                surveys.in_line,
                self.publisher.release_held(&mut holds_seen)
            ),
            repeat!("the survey", PASS_INTERVAL, async {
                let kinds = [Schedule::KIND, Occurrence::KIND, Callback::KIND];
                let pending = ledger.runs.pending(&kinds).await;
                surveys.send_replace(pending.as_ref().ok().copied());
                Ok(pending.map(drop)?)
            }),
        );
    }

    /// What time has done to an embedded store since its last command. It starts no run.
    pub async fn catch_up(&self) -> Result<(), ApiError> {
        self.publisher.wake_overdue(Line::Deadline).await?;
        Ok(self.publisher.sweep_debts(Chore::PassKeyOn).await?)
    }

    /// One pass over one run, for an embedded command, which must execute no other.
    pub async fn tend(&self, key: &RunKey) -> Result<(), ApiError> {
        let publisher = &self.publisher;
        let mut record = publisher.ledger.load(&key.root()).await?;
        publisher.recover_if_abandoned(&mut record).await?;
        publisher.wake_if_overdue(&mut record).await?;
        let run = record.run();
        if run.awaits_publisher() || (run.status().is_settled() && !run.children.is_empty()) {
            publisher.pay(&mut record).await?;
        }
        if matches!(record.run().state, State::Waiting(_)) {
            // The run in its way may be paused past its deadline.
            publisher.wake_overdue(Line::Deadline).await?;
            publisher.fill_places([key.tenant.clone()]).await?;
            record = publisher.ledger.load(&key.root()).await?;
        }
        publisher.outbox.send(record.run(), Vec::new());
        Ok(())
    }
}
