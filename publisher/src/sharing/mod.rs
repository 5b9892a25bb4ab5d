//! How tenants and runs share the fleet.
//!
//! The store gives each seat to one run, so publishers need no agreement: each reads what is free,
//! tries to take it in the run's own write, and looks again if it lost.

mod entry;
mod keys;
mod limits;
mod places;
mod room;

use std::collections::HashSet;

use botferry_engine::lifecycle::Sharing;
use tokio::sync::broadcast::{Receiver, error::RecvError};

pub use self::{entry::QueueSeats, limits::routes};
use crate::{
    ApiError,
    request::{LaunchRequest, check_items, time_limit},
};

impl LaunchRequest {
    pub(crate) fn sharing(&self) -> Result<Sharing, ApiError> {
        let key = self.concurrency.as_ref().map(|concurrency| &concurrency.key);
        check_items("concurrency.key", key.into_iter())?;
        if key.is_some_and(String::is_empty) {
            return Err(ApiError::invalid("`concurrency.key` is empty"));
        }
        let pause_timeout = time_limit("pause_timeout", self.pause_timeout.as_deref())?;
        let (priority, concurrency) = (self.priority.unwrap_or_default(), self.concurrency.clone());
        Ok(Sharing { priority, concurrency, pause_timeout })
    }
}

/// Waits for a notice that starts with `prefix`, and gives what it and all since then name. Those
/// that are lost are made up for by the regular passes.
pub async fn announced<T>(notices: &mut Receiver<String>, prefix: &str) -> HashSet<T>
where
    T: std::str::FromStr + std::hash::Hash + Eq,
{
    let mut named = HashSet::new();
    while named.is_empty() {
        let first = match notices.recv().await {
            Err(RecvError::Closed) => std::future::pending().await,
            first => first.ok(),
        };
        let heard = first.into_iter().chain(std::iter::from_fn(|| notices.try_recv().ok()));
        named.extend(heard.filter_map(|notice| notice.strip_prefix(prefix)?.parse().ok()));
    }
    named
}
