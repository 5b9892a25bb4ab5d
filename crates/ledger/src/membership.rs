//! This process as a member of the fleet: it holds a lease, says what it is, and follows the fleet.
//!
//! Whoever changes the fleet waits until each live lease acknowledges the change. So a process
//! describes itself before it first reads the fleet, starts work only under a [`Permit`], and
//! acknowledges a revision only once every permit of an earlier one is gone.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use botferry_engine::{
    fleet::{Fleet, Identity, Member, Role},
    lifecycle::Status,
};
use botferry_types::error_chain;
use tokio::sync::{Notify, watch};

use crate::{Ledger, LedgerError, Tenure, patiently};

/// What `BOTFERRY_BUILD` was at compile time, such as a commit, or else the version.
pub const BUILD: &str = match option_env!("BOTFERRY_BUILD") {
    Some(build) => build,
    None => env!("CARGO_PKG_VERSION"),
};

const FOLLOW_INTERVAL: Duration = Duration::from_secs(1);
/// While somebody waits for an acknowledgment.
const SETTLING_INTERVAL: Duration = Duration::from_millis(20);
/// A lease that is not given up holds up `promote` and `hold` until it runs out.
const FAREWELL_TIME_MAX: Duration = Duration::from_secs(5);

/// Leave to begin one launch or one claim. Keep it until that write has settled.
#[derive(Clone)]
pub struct Permit {
    pub tenure: Arc<Tenure>,
    pub fleet: Arc<Fleet>,
}

struct Standing {
    /// Set while a lease lives under which the fleet has been read.
    permit: Option<Permit>,
    member: Member,
    /// Whether the registry says that this process is ready.
    is_listed_ready: bool,
}

pub struct Membership {
    ledger: Ledger,
    pub identity: Identity,
    term: Duration,
    standing: watch::Sender<Standing>,
    has_news: Notify,
}

impl Membership {
    pub fn new(ledger: Ledger, role: Role, epoch: u64, term: Duration) -> Arc<Self> {
        let identity = Identity { role, epoch, build: BUILD.into(), window: ledger.window };
        let member = Member {
            identity: identity.clone(),
            ready: false,
            has_reached_broker: false,
            leaving: false,
            acknowledged: 0,
            completed: 0,
            failed: 0,
            secrets_keys: ledger.keys.ids().iter().map(ToString::to_string).collect(),
        };
        let standing =
            watch::Sender::new(Standing { permit: None, member, is_listed_ready: false });
        Arc::new(Self { ledger, identity, term, standing, has_news: Notify::new() })
    }

    /// `None` while the process has no live lease.
    pub fn permit(&self) -> Option<Permit> {
        self.standing.borrow().permit.clone().filter(|permit| permit.tenure.is_live())
    }

    /// Waits for a live lease, and for a fleet that is as `wanted`.
    pub async fn permit_when(&self, wanted: impl Fn(&Fleet) -> bool) -> Permit {
        let mut standing = self.standing.subscribe();
        loop {
            match self.permit() {
                Some(permit) if wanted(&permit.fleet) => return permit,
                unwanted => drop(unwanted),
            }
            standing.changed().await.expect("`self` holds the sender");
        }
    }

    /// Returns once the fleet has left this process behind, which is for good.
    pub async fn retired(&self) {
        self.permit_when(|fleet| fleet.admits(&self.identity).is_err()).await;
    }

    /// What messages are stamped with.
    pub fn mark(&self) -> u64 {
        self.standing.borrow().permit.as_ref().map_or(0, |permit| permit.fleet.mark)
    }

    pub fn set_ready(&self, ready: bool) {
        self.standing.send_modify(|standing| standing.member.ready = ready);
        self.has_news.notify_one();
    }

    /// Tells the fleet if the broker answers, since `rollout promote` needs that.
    pub async fn ping_broker(&self) -> Result<(), LedgerError> {
        self.ledger.broker.ping().await?;
        self.standing.send_modify(|standing| standing.member.has_reached_broker = true);
        self.has_news.notify_one();
        Ok(())
    }

    /// Returns once the broker has answered a ping.
    pub async fn reach_broker(&self) {
        while let Err(error) = patiently(|| self.ping_broker()).await {
            tracing::warn!(error = error_chain(&error), "cannot reach the broker");
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        }
    }

    pub fn set_leaving(&self) {
        self.standing.send_modify(|standing| standing.member.leaving = true);
        self.set_ready(false);
    }

    /// Counts a run that this process has ended, for the record of its build.
    pub fn count(&self, status: Status) {
        self.standing.send_if_modified(|Standing { member, .. }| {
            member.completed += u64::from(status == Status::Completed);
            member.failed += u64::from(matches!(status, Status::Failed | Status::TimedOut));
            false
        });
    }

    /// Says why the process takes no work. Once it is ready, the registry says so too.
    pub fn readiness(&self) -> Result<(), String> {
        let permit = self.permit().ok_or("it holds no lease")?;
        permit.fleet.admits(&self.identity).map_err(|refusal| refusal.with_hint())?;
        match &*self.standing.borrow() {
            Standing { member: Member { leaving: true, .. }, .. } => Err("it is stopping".into()),
            Standing { member: Member { ready: true, .. }, is_listed_ready: true, .. } => Ok(()),
            _ => Err("it is not taking work yet".into()),
        }
    }

    /// Keeps a lease, and takes another whenever one lapses. `permit_until` hears of each deadline.
    pub async fn keep<Never>(&self, permit_until: impl Fn(Instant)) -> Never {
        // Fleets that permits may still hold, whichever lease they were given under.
        let mut earlier = Vec::new();
        loop {
            let tenure = match patiently(|| Tenure::open(&self.ledger, self.term)).await {
                Ok(tenure) => Arc::new(tenure),
                Err(error) => {
                    tracing::error!(error = error_chain(&error), "cannot take a lease");
                    tokio::time::sleep(FOLLOW_INTERVAL).await;
                    continue;
                }
            };
            tokio::select! {
                biased;
                () = tenure.keep(&self.ledger, &permit_until) => {}
                never = self.follow(&tenure, &mut earlier) => never,
            }
            tracing::warn!(lease = %tenure.runner, "the lease has lapsed");
            self.standing.send_modify(|standing| {
                earlier.extend(standing.permit.take().map(|permit| Arc::downgrade(&permit.fleet)));
                standing.is_listed_ready = false;
                (standing.member.completed, standing.member.failed) = (0, 0);
            });
        }
    }

    async fn follow<Never>(&self, tenure: &Arc<Tenure>, earlier: &mut Vec<Weak<Fleet>>) -> Never {
        let mut listed = None;
        loop {
            let round = async {
                self.describe(tenure, &mut listed).await?;
                let fleet = self.ledger.fleet().await?;
                self.adopt(tenure, fleet, earlier);
                self.describe(tenure, &mut listed).await
            };
            if let Err(error) = round.await {
                tracing::debug!(error = error_chain(&error), "cannot follow the fleet");
            }
            let interval = if earlier.is_empty() { FOLLOW_INTERVAL } else { SETTLING_INTERVAL };
            let _ = tokio::time::timeout(interval, self.has_news.notified()).await;
        }
    }

    fn adopt(&self, tenure: &Arc<Tenure>, fleet: Fleet, earlier: &mut Vec<Weak<Fleet>>) {
        self.standing.send_if_modified(|standing| {
            let (revision, admitted) = (fleet.revision, fleet.admits(&self.identity));
            let is_new = standing.permit.as_ref().is_none_or(|permit| *permit.fleet != fleet);
            if is_new {
                let permit = Permit { tenure: tenure.clone(), fleet: fleet.into() };
                earlier
                    .extend(standing.permit.replace(permit).map(|old| Arc::downgrade(&old.fleet)));
            }
            if let Err(refusal) = admitted {
                standing.member.ready = false;
                if is_new {
                    tracing::warn!("{}", refusal.with_hint());
                }
            }
            earlier.retain(|fleet| fleet.strong_count() > 0);
            if earlier.is_empty() {
                standing.member.acknowledged = revision;
            }
            is_new
        });
    }

    /// Writes to the registry, if there is something new to say.
    async fn describe(
        &self,
        tenure: &Tenure,
        listed: &mut Option<Member>,
    ) -> Result<(), LedgerError> {
        let member = self.standing.borrow().member.clone();
        if listed.as_ref() != Some(&member) {
            let about = serde_json::to_string(&member).expect("plain data");
            self.ledger.runs.describe_lease(&tenure.runner, about).await?;
            self.standing.send_modify(|standing| standing.is_listed_ready = member.ready);
            *listed = Some(member);
        }
        Ok(())
    }

    /// Gives the lease up. Call it only once nothing is being done under it.
    pub async fn leave(&self) {
        let Some(Permit { tenure, .. }) = self.permit() else { return };
        self.set_leaving();
        let farewell = async {
            let mut listed = None;
            let close = async { Ok(self.ledger.runs.close_lease(&tenure.runner).await?) };
            tokio::try_join!(self.describe(&tenure, &mut listed), close)
        };
        // If this fails, the lease runs out by itself.
        let _ = tokio::time::timeout(FAREWELL_TIME_MAX, farewell).await;
    }
}
