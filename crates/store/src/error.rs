//! Why a store gave no answer.

use std::error::Error;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// Worth trying again. A write that ends this way may still have been applied.
    #[error("{store} is unavailable")]
    Unavailable {
        store: &'static str,
        #[source]
        cause: Box<dyn Error + Send + Sync>,
    },
    /// Trying again will not help: a bad setting, or a record that is too large, malformed or of a
    /// newer format.
    #[error("{store} cannot be used: {reason}")]
    Unusable { store: &'static str, reason: String },
}

impl StoreError {
    pub(crate) fn unavailable(
        store: &'static str,
        cause: impl Into<Box<dyn Error + Send + Sync>>,
    ) -> Self {
        Self::Unavailable { store, cause: cause.into() }
    }

    pub(crate) fn unusable(store: &'static str, reason: impl ToString) -> Self {
        Self::Unusable { store, reason: reason.to_string() }
    }
}
