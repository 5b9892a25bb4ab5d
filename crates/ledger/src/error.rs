//! What can go wrong, and which of it passes.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use botferry_broker::BrokerError;
use botferry_engine::{fleet::FleetRefusal, lifecycle::Refusal};
use botferry_secrets::KeyError;
use botferry_store::StoreError;
use botferry_types::{Coded, Digest, RunId, error_chain};
use botferry_workspace::WorkspaceError;

#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Workspace(WorkspaceError),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    OtherVersion(FleetRefusal),
    #[error("there is no run {0}")]
    NoSuchRun(RunId),
    #[error("blob {0} is missing from the blob store")]
    BlobMissing(Digest),
    #[error("blob {0} cannot be stored until garbage collection has finished deleting it")]
    BlobBeingDeleted(Digest),
    #[error("blob {digest} is corrupt: {reason}")]
    BlobCorrupt { digest: Digest, reason: String },
    #[error("{what} is damaged, or was written by a newer Botferry: {reason}")]
    Unreadable { what: String, reason: String },
}

impl LedgerError {
    pub fn is_outage(&self) -> bool {
        matches!(
            self,
            Self::Store(StoreError::Unavailable { .. })
                | Self::Broker(BrokerError::Unavailable(_))
                | Self::BlobBeingDeleted(_)
        )
    }

    pub fn unreadable(what: impl ToString, reason: impl ToString) -> Self {
        Self::Unreadable { what: what.to_string(), reason: reason.to_string() }
    }
}

impl Coded for LedgerError {
    fn code(&self) -> &'static str {
        match self {
            _ if self.is_outage() => "service_unavailable",
            Self::Store(_) | Self::Broker(_) | Self::BlobBeingDeleted(_) => "service_unusable",
            Self::Refused(refusal) => refusal.code(),
            Self::Workspace(error) => error.code(),
            Self::Key(error) => error.code(),
            Self::OtherVersion(refusal) => refusal.code(),
            Self::NoSuchRun(_) => "run_not_found",
            Self::BlobMissing(_) => "blob_missing",
            Self::BlobCorrupt { .. } => "blob_corrupt",
            Self::Unreadable { .. } => "record_unreadable",
        }
    }

    fn hint(&self) -> Option<String> {
        match self {
            Self::NoSuchRun(_) => Some("`botferry runs list` shows the runs".into()),
            Self::Workspace(error) => error.hint(),
            Self::Key(error) => error.hint(),
            Self::OtherVersion(refusal) => refusal.hint(),
            _ => None,
        }
    }
}

/// Waits out an outage, however long it lasts. The caller ends the wait by dropping the future.
pub async fn patiently<T, F>(call: impl FnMut() -> F) -> Result<T, LedgerError>
where
    F: Future<Output = Result<T, LedgerError>>,
{
    call.retry(backoff()).when(LedgerError::is_outage).notify(report_outage).await
}

pub(crate) fn backoff() -> ExponentialBuilder {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(50))
        .with_max_delay(Duration::from_secs(1))
        .with_jitter()
        .without_max_times()
}

pub(crate) fn report_outage(error: &LedgerError, _: Duration) {
    tracing::warn!(error = error_chain(error), "waiting out an outage");
}
