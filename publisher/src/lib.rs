//! Botferry's publisher: freezes, records and enqueues bots, and answers for their runs.
//!
//! A launch is accepted once its run is in the store. Everything after that is repaired by
//! [`Upkeep`] if it fails, so a publisher can be killed at any moment.

mod code;
mod control;
mod error;
mod http;
mod launch;
mod outbox;
mod relay;
pub mod request;
mod server;
mod sweeper;
mod upkeep;
mod waiters;

use std::sync::Arc;

use botferry_bundle::Catalog;
use botferry_ledger::Ledger;
use botferry_types::{Digest, Tenant};
use prometheus_client::metrics::counter::Counter;
use tokio_util::sync::CancellationToken;

pub use error::{ApiError, refusal_of};
pub use upkeep::Upkeep;

pub struct Options {
    pub catalog: Catalog,
    pub admin_token: String,
    pub epoch: u64,
}

pub struct Publisher {
    ledger: Ledger,
    admin_token: Digest,
    shelf: code::Shelf,
    outbox: Arc<outbox::Outbox>,
    waiters: Arc<waiters::Waiters>,
    listings: http::Listings,
    launches: Counter,
    /// Ends held replies and streams, so that a shutdown need not wait for them.
    stopping: CancellationToken,
}

/// Who is asking.
#[derive(Clone, Debug)]
struct Caller {
    tenant: Tenant,
    actor: String,
}

impl Publisher {
    pub fn new(ledger: Ledger, options: Options, stopping: CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            admin_token: Digest::of(options.admin_token),
            shelf: code::Shelf::new(ledger.clone(), options.catalog),
            outbox: Arc::new(outbox::Outbox::new(ledger.clone(), options.epoch)),
            waiters: waiters::Waiters::start(ledger.broker.listen()),
            listings: http::Listings::default(),
            launches: Counter::default(),
            ledger,
            stopping,
        })
    }
}
