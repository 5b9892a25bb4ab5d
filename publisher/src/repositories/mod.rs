//! Pins a launch's repository, and gives out the work that a run did there.

mod credentials;
mod expectation;

use axum::{body::Body, extract::State};
use botferry_engine::lifecycle::{PushRequest, Repository, Work};
use botferry_git::{GitError, Purpose, Remote, check_ref, parse_author};
use botferry_types::{Digest, RunKey, Tenant};
use tokio::sync::Semaphore;

pub use self::expectation::{check_none_expected, expectation};
use crate::{
    ApiError, Publisher,
    access::Role::View,
    http::{Routes, Shared, extract::Target, openapi::Download},
    launch::new_run_id,
    places::Places,
    request::LaunchRequest,
};

pub const AUTHOR_DEFAULT: &str = "Botferry <botferry@localhost>";

/// Each pin is a process or two, and a large batch must not start them all together.
static PINS: Semaphore = Semaphore::const_new(64);
/// A host can keep a pin waiting, and must not hold up other tenants by that.
pub type Pins = Places<24>;

pub fn routes(routes: &mut Routes) {
    let summary = "A run's commits, as a git bundle";
    routes.add("GET /api/runs/{id}/bundle", View, "get_bundle", summary, bundle);
    let summary = "What a run changed in its repository, as a patch";
    routes.add("GET /api/runs/{id}/patch", View, "get_patch", summary, patch);
    credentials::routes(routes);
}

impl From<GitError> for ApiError {
    fn from(error: GitError) -> Self {
        Self::of(&error)
    }
}

/// The fields of a launch that concern its repository.
pub struct Wanted {
    remote: Remote,
    name: Option<String>,
    commit: Option<String>,
    author: Option<String>,
    push: Option<PushRequest>,
}

impl LaunchRequest {
    pub(crate) fn take_repository(&mut self) -> Result<Option<Wanted>, ApiError> {
        let (name, commit) = (self.reference.take(), self.commit.take());
        let (author, push) = (self.author.take(), self.push.take());
        let Some(url) = self.repo.take() else {
            if name.or(commit).or(author).is_some() || push.is_some() {
                return Err(ApiError::invalid("`ref`, `commit`, `author` and `push` need `repo`"));
            }
            return Ok(None);
        };
        if let Some(push) = &push {
            let branch = push.branch_for(new_run_id().as_str(), "2000-01-01");
            check_ref("push.branch", &branch)?;
            if branch.starts_with("refs/") || branch == "HEAD" || branch.contains(['{', '}']) {
                return Err(ApiError::invalid("`push.branch` is a branch's plain name")
                    .hint("it may hold `{run_id}` and `{date}`"));
            }
        }
        Ok(Some(Wanted { remote: Remote::parse(&url)?, name, commit, author, push }))
    }
}

impl Publisher {
    pub(crate) async fn pin(
        &self,
        tenant: &Tenant,
        wanted: Wanted,
    ) -> Result<Repository, ApiError> {
        let Wanted { remote, name, commit, author, push } = wanted;
        let author = author.as_deref().map_or_else(|| Ok(self.author.clone()), parse_author)?;
        let (url, key) = (remote.url(), remote.key());
        let credential = self.ledger.git_credential(tenant, &remote).await?;
        let own = self.pins.of(tenant);
        let _turns = (own.acquire().await, PINS.acquire().await);
        let access = self.git.access(remote, credential, Purpose::Read).await?;
        let pin = access.pin(name.as_deref(), commit.as_deref()).await?;
        Ok(Repository { url, key, origin: access.origin().await, pin, author, push })
    }

    async fn work(
        &self,
        key: &RunKey,
        part: fn(&Work) -> Option<Digest>,
    ) -> Result<Download, ApiError> {
        let run = self.ledger.find(key).await?.root;
        let missing =
            |why: &str| ApiError::new("work_not_found", format!("run {} {why}", key.run_id));
        let digest = match (&run.launch.repository, &run.progress.work) {
            (None, _) => Err(missing("has no repository")),
            (_, None) if !run.status().is_settled() => Err(missing("has not ended or paused yet")),
            (_, None) => {
                Err(missing("has no work to give").hint("`botferry runs files` lists what it left"))
            }
            (_, Some(work)) => part(work).ok_or_else(|| missing("changed too much for a patch")),
        };
        Ok(Download(Body::from(self.ledger.content(&key.tenant, &digest?).await?)))
    }
}

async fn bundle(
    State(publisher): Shared,
    Target { key, .. }: Target,
) -> Result<Download, ApiError> {
    publisher.work(&key, |work| Some(work.bundle)).await
}

async fn patch(State(publisher): Shared, Target { key, .. }: Target) -> Result<Download, ApiError> {
    publisher.work(&key, |work| work.patch).await
}
