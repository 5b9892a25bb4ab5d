//! The repository that a run works on, and what became of its work there.

use botferry_types::Digest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Run;

/// All that is needed to make the same checkout again.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Repository {
    pub url: String,
    /// The same for every way to write the URL.
    pub key: String,
    /// What the checkout calls `origin`. For a path, that repository's own origin if it has one.
    pub origin: String,
    pub pin: Pin,
    pub author: Author,
    pub push: Option<PushRequest>,
}

/// What the repository's refs stood for at the launch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    pub commit: String,
    /// None for a tag or a bare commit, which leave `HEAD` detached.
    pub branch: Option<String>,
    pub default_branch: Option<BranchTip>,
    /// Covers every tag, so that a mirror can tell whether it has them.
    pub tags: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BranchTip {
    pub name: String,
    pub commit: String,
}

/// Whose name the bot's commits bear.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Author {
    pub name: String,
    pub email: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PushRequest {
    /// `{run_id}` and `{date}` in it stand for the run's id and the UTC day of its launch.
    pub branch: String,
    /// Also push what the bot left uncommitted, as a last commit.
    #[serde(default)]
    pub uncommitted: bool,
}

impl PushRequest {
    pub fn branch_for(&self, run_id: &str, date: &str) -> String {
        self.branch.replace("{run_id}", run_id).replace("{date}", date)
    }
}

/// How the workspace differed from the pinned commit when the run last stood still.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Work {
    /// Where the bot left `HEAD`.
    pub head: String,
    /// Those of `head` that the pinned commit lacks.
    pub commits: u64,
    /// If any, the bundle and the patch have them, and the bundle as a last commit.
    pub uncommitted_files: u64,
    /// Local branches with commits that `head` lacks. The bundle has them too.
    pub other_branches: Vec<String>,
    pub bundle: Digest,
    /// None if it would be too large.
    pub patch: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PushResult {
    pub branch: String,
    pub status: PushStatus,
    pub commit: Option<String>,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PushStatus {
    Pushed,
    /// There was no commit to push, so no branch was made.
    Nothing,
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RepositoryView {
    pub url: String,
    pub branch: Option<String>,
    /// Pinned at the launch.
    pub commit: String,
    /// None if the run has changed nothing, or has not stood still yet.
    pub work: Option<Work>,
    pub push: Option<PushResult>,
}

impl Run {
    /// A child works in its root's checkout, and delivers nothing of its own.
    pub(super) fn repository_view(&self, is_root: bool) -> Option<RepositoryView> {
        self.launch.repository.as_ref().map(|repository| RepositoryView {
            url: repository.url.clone(),
            branch: repository.pin.branch.clone(),
            commit: repository.pin.commit.clone(),
            work: self.progress.work.as_deref().filter(|_| is_root).cloned(),
            push: self.progress.push.as_deref().filter(|_| is_root).cloned(),
        })
    }
}
