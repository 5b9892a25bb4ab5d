//! One lease for the whole process.
//!
//! The store times the lease on its own clock. This process counts from before it asked, and stops
//! early, so it has stopped before anyone else may act in its place. A lease that has lapsed is
//! never renewed: the process takes a new name.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use botferry_store::Written;
use botferry_types::RunnerId;
use tokio_util::sync::CancellationToken;

use crate::{Ledger, LedgerError, patiently};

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
    term: Duration,
    deadline: Mutex<Instant>,
}

/// The host's name tells people where to look, and the rest makes the id unique.
fn new_name() -> RunnerId {
    let host = rustix::system::uname().nodename().to_string_lossy().to_lowercase();
    let safe = |c: char| if c.is_ascii_alphanumeric() { c } else { '-' };
    let host: String = host.chars().take(40).map(safe).collect();
    let unique = uuid::Uuid::now_v7().simple().to_string();
    format!("{host}-{}{}", &unique[4..12], &unique[24..]).parse().expect("only safe characters")
}

fn trusted_until(term: Duration) -> Instant {
    Instant::now() + term.mul_f32(TRUSTED_SHARE)
}

impl Tenure {
    pub(crate) async fn open(ledger: &Ledger, term: Duration) -> Result<Self, LedgerError> {
        let (runner, deadline) = (new_name(), trusted_until(term).into());
        ledger.runs.open_lease(&runner, term).await?;
        Ok(Self { runner, lapsed: CancellationToken::new(), term, deadline })
    }

    /// Right even in the first moment after the process was frozen, when `lapsed` may not be.
    pub fn is_live(&self) -> bool {
        !self.lapsed.is_cancelled() && Instant::now() < self.deadline()
    }

    fn deadline(&self) -> Instant {
        *self.deadline.lock().expect("no holder panics")
    }

    /// Returns once the lease has lapsed. `permit_until` hears of each deadline.
    pub(crate) async fn keep(&self, ledger: &Ledger, permit_until: &impl Fn(Instant)) {
        let renew = || async {
            let deadline = trusted_until(self.term);
            Ok((ledger.runs.renew_lease(&self.runner, self.term).await?, deadline))
        };
        loop {
            permit_until(self.deadline());
            let renewal = async {
                tokio::time::sleep(self.term / RENEWALS_PER_TERM).await;
                patiently(renew).await
            };
            match tokio::time::timeout_at(self.deadline().into(), renewal).await {
                Ok(Ok((Written::Applied, deadline))) if self.is_live() => {
                    *self.deadline.lock().expect("no holder panics") = deadline;
                }
                _ => break,
            }
        }
        permit_until(Instant::now());
        self.lapsed.cancel();
    }
}
