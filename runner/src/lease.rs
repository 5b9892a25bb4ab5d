//! One heartbeat for the whole process.
//!
//! The store times the lease on its own clock. This process counts from before it asked, and stops
//! early, so its tools are dead before anyone else may take its runs. A lease that has lapsed is
//! never renewed: the process takes a new name.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use botferry_ledger::{LedgerError, patiently};
use botferry_store::Written;
use botferry_types::{RunnerId, error_chain};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::Runner;

/// The share of the term for which this process trusts its lease. The rest is for killing tools.
const TRUSTED_SHARE: f32 = 0.8;
const RENEWALS_PER_TERM: u32 = 6;

pub const LEASE_DEFAULT: &str = "15s";

/// A shorter term would lapse on any hiccup, and a longer one would strand a dead runner's runs.
pub fn parse_lease(text: &str) -> Result<Duration, String> {
    let term = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let terms = Duration::from_secs(1)..=Duration::from_secs(3600);
    if terms.contains(&term) { Ok(term) } else { Err("a lease is from 1s to 1h".into()) }
}

/// The life of one lease.
pub struct Tenure {
    pub runner: RunnerId,
    pub lapsed: CancellationToken,
    deadline: Mutex<Instant>,
}

pub type CurrentTenure = watch::Receiver<Option<Arc<Tenure>>>;

impl Tenure {
    /// Right even in the first moment after the process was frozen, when `lapsed` may not be.
    pub fn is_live(&self) -> bool {
        !self.lapsed.is_cancelled() && Instant::now() < self.deadline()
    }

    fn deadline(&self) -> Instant {
        *self.deadline.lock().expect("no holder panics")
    }
}

pub async fn live_tenure(current: &mut CurrentTenure) -> Arc<Tenure> {
    let live = current.wait_for(|tenure| tenure.as_ref().is_some_and(|tenure| tenure.is_live()));
    live.await.ok().and_then(|tenure| tenure.clone()).expect("the keeper outlives its readers")
}

/// The host's name tells people where to look, and the rest makes the id unique.
fn new_runner_id() -> RunnerId {
    let host = rustix::system::uname().nodename().to_string_lossy().to_lowercase();
    let safe = |c: char| if c.is_ascii_alphanumeric() { c } else { '-' };
    let host: String = host.chars().take(40).map(safe).collect();
    let unique = uuid::Uuid::now_v7().simple().to_string();
    format!("{host}-{}{}", &unique[4..12], &unique[24..]).parse().expect("only safe characters")
}

impl Runner {
    pub(crate) async fn keep_lease<Never>(
        &self,
        current: &watch::Sender<Option<Arc<Tenure>>>,
    ) -> Never {
        loop {
            match patiently(|| self.open_lease()).await {
                Ok(tenure) => {
                    self.wardens.permit_until(tenure.deadline());
                    current.send_replace(Some(tenure.clone()));
                    self.renew_until_lapsed(&tenure).await;
                    tracing::warn!(runner = %tenure.runner, "the lease has lapsed");
                    self.wardens.permit_until(Instant::now());
                    tenure.lapsed.cancel();
                    current.send_replace(None);
                }
                Err(error) => {
                    tracing::error!(error = error_chain(&error), "cannot take a lease");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    async fn open_lease(&self) -> Result<Arc<Tenure>, LedgerError> {
        let (runner, deadline) = (new_runner_id(), self.trusted_until().into());
        self.ledger.runs.open_lease(&runner, self.lease).await?;
        Ok(Arc::new(Tenure { runner, lapsed: CancellationToken::new(), deadline }))
    }

    fn trusted_until(&self) -> Instant {
        Instant::now() + self.lease.mul_f32(TRUSTED_SHARE)
    }

    async fn renew_until_lapsed(&self, tenure: &Tenure) {
        let renew = || async {
            let deadline = self.trusted_until();
            Ok((self.ledger.runs.renew_lease(&tenure.runner, self.lease).await?, deadline))
        };
        loop {
            let renewal = async {
                tokio::time::sleep(self.lease / RENEWALS_PER_TERM).await;
                patiently(renew).await
            };
            match tokio::time::timeout_at(tenure.deadline().into(), renewal).await {
                Ok(Ok((Written::Applied, deadline))) if tenure.is_live() => {
                    *tenure.deadline.lock().expect("no holder panics") = deadline;
                    self.wardens.permit_until(deadline);
                }
                _ => return,
            }
        }
    }
}
