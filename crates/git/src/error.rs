//! Why a repository could not be used. No error holds a credential.

use std::io;

use botferry_egress::EgressError;
use botferry_types::Coded;

#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error("{0}")]
    Invalid(String),
    #[error("`{0}` is a path, and this cluster takes only https, http and ssh")]
    TransportRefused(String),
    #[error(transparent)]
    Address(EgressError),
    #[error("cannot use {url} {}: {detail}", if *has_credential { "with its host's credential" } else { "without a credential" })]
    Denied { url: String, has_credential: bool, detail: String },
    /// The only kind that another try may cure.
    #[error("cannot reach {url}: {detail}")]
    Unreachable { url: String, detail: String },
    #[error("{url} has no {what}")]
    RefUnknown { url: String, what: String },
    #[error("{url} no longer has the pinned commit {commit}")]
    Vanished { url: String, commit: String },
    #[error("`git {verb}` failed: {detail}")]
    Failed { verb: String, detail: String },
    #[error("`git {verb}` did not end within {seconds} s")]
    TimedOut { verb: String, seconds: u64 },
    #[error("`git {verb}` listed more than the limit of {} MiB", bytes_max >> 20)]
    PrintedTooMuch { verb: String, bytes_max: u64 },
    #[error("the repository takes more than the limit of {bytes_max} bytes on disk")]
    NoRoom { bytes_max: u64 },
    #[error("cannot start `git`")]
    NotStarted(#[source] io::Error),
    #[error("cannot keep the repository's files")]
    Disk(#[from] io::Error),
}

impl GitError {
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Unreachable { .. })
    }
}

impl Coded for GitError {
    fn code(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "repo_invalid",
            Self::TransportRefused(_) => "repo_transport_refused",
            Self::Address(cause) => cause.code(),
            Self::Denied { .. } => "repo_access_denied",
            Self::Unreachable { .. } => "repo_unreachable",
            Self::RefUnknown { .. } => "repo_ref_unknown",
            Self::Vanished { .. } => "repo_commit_vanished",
            Self::PrintedTooMuch { .. } | Self::NoRoom { .. } => "repo_too_large",
            Self::Failed { .. } | Self::TimedOut { .. } | Self::NotStarted(_) | Self::Disk(_) => {
                "git_failed"
            }
        }
    }

    fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::TransportRefused(_) => {
                "give the repository's URL, or the operator can set BOTFERRY_GIT_ALLOW_PATHS"
            }
            Self::Address(_) => {
                "store a credential for the host, or the operator can list its range in BOTFERRY_ALLOW_ADDRESSES"
            }
            Self::Denied { .. } => {
                "check the repository's name, and store a credential with `botferry credentials set HOST`"
            }
            Self::RefUnknown { .. } => "give a branch, a tag, a ref or a commit's whole id",
            Self::Vanished { .. } => "launch again to pin what the repository has now",
            Self::NoRoom { .. } => "on a runner, the operator can raise BOTFERRY_MIRROR_BYTES",
            Self::NotStarted(_) => "install git 2.37 or later, and put it on the PATH",
            _ => return None,
        };
        Some(hint.into())
    }
}
