//! The time limit on a call, and which of the driver's errors are worth another try.

use std::time::Duration;

use mongodb::error::{Error, ErrorKind, Result};

use crate::{StoreError, limits::within};

pub(super) const STORE: &str = "MongoDB";

/// Long enough for a healthy server under load. Callers wait out an election by trying again.
const CALL_TIME_MAX: Duration = Duration::from_secs(10);
/// For each wait inside a call. Shorter than the call's, so that the error names what was awaited.
pub(super) const WAIT_TIME_MAX: Duration = Duration::from_secs(8);

pub(super) async fn timed<T>(call: impl IntoFuture<Output = Result<T>>) -> Result<T> {
    within(CALL_TIME_MAX, call).await?
}

pub(super) async fn ask<T>(
    call: impl IntoFuture<Output = Result<T>>,
) -> std::result::Result<T, StoreError> {
    timed(call).await.map_err(store_error)
}

/// Keeps the kind alone: the whole error prints the server's reply, which can hold users' text.
pub(super) fn store_error(error: Error) -> StoreError {
    match *error.kind {
        kind @ (ErrorKind::InvalidArgument { .. }
        | ErrorKind::InvalidTlsConfig { .. }
        | ErrorKind::IncompatibleServer { .. }) => StoreError::unusable(STORE, kind),
        kind => StoreError::unavailable(STORE, kind),
    }
}
