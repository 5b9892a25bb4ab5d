//! The checks that drivers share, so that what one driver accepts, the other does too.

use std::{io, time::Duration};

use crate::StoreError;

pub(crate) fn check_size(
    store: &'static str,
    what: &str,
    bytes: usize,
    bytes_max: usize,
) -> Result<(), StoreError> {
    if bytes <= bytes_max {
        return Ok(());
    }
    let reason = format!("{what} is {bytes} bytes, over the limit of {bytes_max}");
    Err(StoreError::unusable(store, reason))
}

/// Both databases hold signed integers only.
pub(crate) fn signed(store: &'static str, counter: u64) -> Result<i64, StoreError> {
    i64::try_from(counter).map_err(|_| {
        StoreError::unusable(store, format!("{counter} is over the limit of {}", i64::MAX))
    })
}

pub(crate) async fn within<T>(limit: Duration, call: impl IntoFuture<Output = T>) -> io::Result<T> {
    tokio::time::timeout(limit, call).await.map_err(|_| {
        io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {} s", limit.as_secs()))
    })
}
