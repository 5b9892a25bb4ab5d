//! From a delivery to an attempt: validate, lock, claim, ack.
//!
//! The message only points at a run. What executes is what the run's record says.

use std::{io, sync::Arc};

use botferry_broker::{BrokerError, Delivery};
use botferry_engine::lifecycle::{Command, State};
use botferry_ledger::{LedgerError, Permit, Record, patiently};
use botferry_queue_schema::{Address, DecodeError, RunMessage};
use botferry_types::{RunKey, error_chain};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Runner,
    attempt::{self, Claimed},
    watcher::ActiveEntry,
};

enum Unclaimed {
    /// A duplicate, a stale message, or one that this runner cannot act on now. If the run stays
    /// queued, the relay sends another.
    Passed,
    Damaged(String),
    /// No run could start here, so another runner must have the message.
    ScratchUnusable(io::Error),
}

/// A delivery, with its run as it is being read. That takes no slot, so many share one query.
pub struct Offer {
    delivery: Delivery,
    /// `None` for a dispatch that this process has in hand already.
    opened: Result<Option<Opened>, DecodeError>,
}

struct Opened {
    message: RunMessage,
    /// Held from before the read until the attempt's last write, so that no duplicate takes the
    /// claim for its own.
    entry: ActiveEntry,
    loading: Loading,
}

type Loading = AbortOnDropHandle<Result<Record, LedgerError>>;

impl Offer {
    pub async fn decline(self) -> Result<(), BrokerError> {
        // Or the message, if it came back here, would pass for a duplicate.
        drop(self.opened);
        self.delivery.receipt.requeue().await
    }
}

impl Runner {
    pub(crate) fn open(&self, delivery: Delivery) -> Offer {
        let open = |message: RunMessage| {
            let (ledger, Address { key, dispatch }) =
                (self.ledger.clone(), message.address.clone());
            let entry = self.active.enter(&key, dispatch, self.interrupt.child_token())?;
            let load = async move { patiently(|| ledger.load(&key)).await };
            Some(Opened { message, entry, loading: AbortOnDropHandle::new(tokio::spawn(load)) })
        };
        let decoded = RunMessage::decode(&delivery.message.body, self.ledger.window.versions());
        Offer { opened: decoded.map(open), delivery }
    }

    pub(crate) async fn serve(self: Arc<Self>, offer: Offer, slot: OwnedSemaphorePermit) {
        let Some(permit) =
            self.membership.permit().filter(|permit| self.may_take_runs(&permit.fleet))
        else {
            return drop(offer.decline().await);
        };
        let Offer { delivery, opened } = offer;
        let Opened { message, entry, loading } = match opened {
            Ok(Some(opened)) => opened,
            Ok(None) => return drop(delivery.receipt.ack().await),
            Err(error) => {
                drop(permit);
                let address = delivery.message.id.parse().ok();
                return self.dead_letter(delivery, address, error.to_string()).await;
            }
        };
        let (Address { key, dispatch }, tenure) = (message.address.clone(), permit.tenure.clone());
        match tenure.lapsed.run_until_cancelled(self.claim(&message, loading, permit)).await {
            Some(Ok(claimed)) => {
                // If the ack is lost, the message comes again and claims nothing.
                tokio::spawn(delivery.receipt.ack());
                let inline = message.body.inline;
                attempt::execute(&self, &tenure, claimed, slot, &inline, entry.interrupt()).await;
            }
            Some(Err(Unclaimed::Passed)) => drop(delivery.receipt.ack().await),
            Some(Err(Unclaimed::ScratchUnusable(error))) => {
                tracing::error!(%error, "BOTFERRY_SCRATCH is unusable; no run is taken until it works");
                // Or the message, if it came back here, would pass for a duplicate.
                drop(entry);
                self.is_scratch_unusable.send_replace(true);
                drop(delivery.receipt.requeue().await);
            }
            Some(Err(Unclaimed::Damaged(reason))) => {
                drop(entry);
                self.dead_letter(delivery, Some(message.address), reason).await;
            }
            None => {
                // The claim may have been applied, with its reply lost.
                self.give_up(&key, Command::HandBack { runner: tenure.runner.clone(), dispatch })
                    .await;
                drop(delivery.receipt.requeue().await);
            }
        }
    }

    async fn claim(
        &self,
        message: &RunMessage,
        loading: Loading,
        permit: Permit,
    ) -> Result<Claimed, Unclaimed> {
        let (Address { key, dispatch }, body) = (&message.address, &message.body);
        let loaded = loading.await.map_err(|_| Unclaimed::Passed)?;
        let mut record = loaded.map_err(|error| Unclaimed::Damaged(error_chain(&error)))?;
        let run = record.run();
        if run.state != State::Queued || run.dispatch != *dispatch {
            return Err(Unclaimed::Passed);
        }
        if (run.code.snapshot, run.code.plan) != (body.snapshot, body.plan) {
            return Err(Unclaimed::Damaged("the message names other code than its run".into()));
        }
        if body.pool != self.pool || run.launch.pool != self.pool {
            return Err(Unclaimed::Damaged(format!("the run is not of pool {}", self.pool)));
        }
        let (fleet, keep_back) = (&permit.fleet, Command::KeepBack { dispatch: *dispatch });
        let hold = fleet.bar_on(run).map(|why| Command::Hold { dispatch: *dispatch, why });
        if let Some(command) = hold.or((!fleet.has_place_for(run)).then_some(keep_back)) {
            // If this fails, the run stays queued and comes again.
            let _ = self.ledger.apply(&mut record, &command).await;
            return Err(Unclaimed::Passed);
        }
        self.code.verify_inline(run, &body.inline).map_err(Unclaimed::Damaged)?;
        let site = match self.scratch.occupy(run).await {
            Ok(site) => site,
            Err(error) => {
                // A fault of this run's directory alone must not keep the other runs out.
                self.probe_scratch().await.map_err(Unclaimed::ScratchUnusable)?;
                tracing::warn!(
                    run_id = %key.run_id,
                    tenant = %key.tenant,
                    %error,
                    "cannot take the run's directory; it stays queued"
                );
                return Err(Unclaimed::Passed);
            }
        };
        // A process that was frozen since it got its permit may have been retired meanwhile.
        if !permit.tenure.is_live() {
            drop(site.clear().await);
            return Err(Unclaimed::Passed);
        }
        let (runner, epoch) = (permit.tenure.runner.clone(), self.membership.identity.epoch);
        let queued_at = run.updated_at;
        let claim = Command::Claim { dispatch: *dispatch, runner, epoch };
        match self.ledger.apply_patiently(&mut record, &claim).await {
            Ok(()) => {
                // By two hosts' clocks, so it is only ever shown.
                let queue_wait = record.run().updated_at.since(queued_at);
                Ok(Claimed { record, site, queue_wait })
            }
            Err(error) => {
                if !matches!(error, LedgerError::Refused(_)) {
                    tracing::error!(
                        run_id = %key.run_id,
                        tenant = %key.tenant,
                        error = error_chain(&error),
                        "cannot claim the run"
                    );
                }
                drop(site.clear().await);
                Err(Unclaimed::Passed)
            }
        }
    }

    async fn dead_letter(&self, delivery: Delivery, address: Option<Address>, reason: String) {
        let key = address.as_ref().map(|address| &address.key);
        tracing::warn!(
            run_id = key.map(|key| display(&key.run_id)),
            tenant = key.map(|key| display(&key.tenant)),
            id = ?delivery.message.id,
            ?reason,
            "a message goes to the dead-letter queue"
        );
        self.metrics.dead_letters.inc();
        // If this fails, the message comes again.
        if delivery.receipt.dead_letter(&reason).await.is_ok()
            && let Some(Address { key, dispatch }) = address
        {
            self.give_up(&key, Command::MessageDamaged { dispatch, detail: reason }).await;
        }
    }

    /// Commits a command that leaves the run to some other attempt.
    pub(crate) async fn give_up(&self, key: &RunKey, command: Command) {
        let commit = async {
            let mut record = patiently(|| self.ledger.load(key)).await?;
            self.ledger.apply_patiently(&mut record, &command).await?;
            self.metrics.setbacks.count(&command, &record);
            self.ring(&record).await;
            Ok::<_, LedgerError>(())
        };
        match commit.await {
            Ok(()) | Err(LedgerError::Refused(_) | LedgerError::NoSuchRun(_)) => {}
            Err(error) => {
                tracing::error!(
                    run_id = %key.run_id,
                    tenant = %key.tenant,
                    error = error_chain(&error),
                    "cannot release"
                )
            }
        }
    }

    /// Spares a run that was queued again the wait for the relay, which covers a failure here.
    pub(crate) async fn ring(&self, record: &Record) {
        if record.run().state == State::Queued {
            let _ = self.ledger.dispatch(record.run(), self.membership.mark(), Vec::new()).await;
        }
    }
}
