//! An attempt's repository: the checkout at its start, and the way out for its work at its end.
//!
//! ```text
//! SITE/history/N   what the checkout and each of its submodules borrow
//! SITE/export      where the work is gathered, under the tools' isolation
//! SITE/push        the clean repository that a push is made from
//! ```
//!
//! Once the workspace holds anything that a tool wrote, git runs in it only as a tool does.

mod delivery;
mod isolated;
mod listing;

use std::{collections::VecDeque, path::PathBuf, time::Duration};

use backon::{ExponentialBuilder, Retryable as _};
use botferry_engine::{
    Reason,
    lifecycle::{Author, Pin, Repository},
};
use botferry_git::{Access, Checkout, GitError, Mirrors, Purpose, Remote, Rules};
use botferry_ledger::{Ledger, patiently};
use botferry_types::{Digest, Tenant};
use botferry_workspace::remove_tree;

pub use self::{
    delivery::{Parcel, deliver},
    isolated::settle,
};
use crate::{attempt::Abort, scratch::Site};

/// Rides out a host's restart: about 15 s in all.
const PATIENCE: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_secs(1)).with_max_times(4);

pub struct Repositories {
    pub ledger: Ledger,
    pub rules: Rules,
    pub mirrors: Mirrors,
}

pub struct CheckedOut {
    pub checkout: Checkout,
    /// The blob that lists its files.
    pub listing: Digest,
}

/// One repository of a checkout: the launch's own, or a submodule.
struct Part {
    directory: PathBuf,
    remote: Remote,
    origin: Remote,
    pin: Pin,
}

impl From<GitError> for Abort {
    fn from(error: GitError) -> Self {
        Self::failed(Reason::of(&error))
    }
}

impl Repositories {
    /// The site's workspace is empty.
    pub async fn check_out(
        &self,
        tenant: &Tenant,
        repository: &Repository,
        site: &Site,
    ) -> Result<CheckedOut, Abort> {
        let (remote, origin) =
            (Remote::parse(&repository.url)?, Remote::parse(&repository.origin)?);
        let (directory, pin) = (site.workspace().into(), repository.pin.clone());
        let mut parts = VecDeque::from([Part { directory, remote, origin, pin }]);
        let (histories, mut made) = (PathBuf::from(site.path()).join("history"), Vec::new());
        // An outage can make an attempt begin again.
        remove_tree(&histories).map_err(GitError::Disk)?;
        while let Some(part) = parts.pop_front() {
            let history = histories.join(made.len().to_string());
            let (checkout, note) =
                self.check_out_one(tenant, &part, history, &repository.author).await?;
            let others = made.len() + parts.len();
            let submodules = checkout.submodules(&part.remote, &part.origin, others).await?;
            parts.extend(submodules.into_iter().map(|it| {
                let pin = Pin { commit: it.commit, branch: None, default_branch: None, tags: None };
                Part { directory: it.directory, remote: it.remote, origin: it.origin, pin }
            }));
            made.push((checkout, note));
        }
        let (checkout, note) = made.swap_remove(0);
        Ok(CheckedOut {
            checkout,
            listing: listing::store(&self.ledger, tenant, site, note).await?,
        })
    }

    async fn check_out_one(
        &self,
        tenant: &Tenant,
        Part { directory, remote, origin, pin }: &Part,
        history: PathBuf,
        author: &Author,
    ) -> Result<(Checkout, PathBuf), Abort> {
        let default = pin.default_branch.iter().map(|tip| tip.commit.clone());
        let tips = default.chain([pin.commit.clone()]).collect();
        self.rules.admit(remote)?;
        let cut = self.mirrors.cut(tenant, remote, tips, pin.tags).await?;
        if !cut.exists() {
            self.with_access(tenant, remote, Purpose::Read, |access| {
                let cut = &cut;
                async move { cut.make(&access).await }
            })
            .await??;
            self.mirrors.trim().await;
        }
        let note = cut.note_path(&pin.commit);
        let checkout = Checkout::begin(cut, directory.clone(), history, &pin.commit).await?;
        checkout.fill(pin, &origin.url(), author).await?;
        Ok((checkout, note))
    }

    async fn with_access<Work: Future<Output = Result<(), GitError>>>(
        &self,
        tenant: &Tenant,
        remote: &Remote,
        purpose: Purpose,
        work: impl Fn(Access) -> Work,
    ) -> Result<Result<(), GitError>, Abort> {
        let credential = patiently(|| self.ledger.git_credential(tenant, remote)).await?;
        let once = || async {
            work(self.rules.access(remote.clone(), credential.clone(), purpose).await?).await
        };
        Ok(once.retry(PATIENCE).when(GitError::may_pass).await)
    }
}
