//! Commits the engine's decisions to the stores and reads them back.
//!
//! Publishers and runners change a run only through [`Ledger::create`] and [`Ledger::apply`]. The
//! run store is the truth. Messages and notices only save somebody from asking it.

mod blobs;
mod code;
mod commit;
mod detail;
mod error;
mod files;
mod journal;
mod message;
mod row;

use std::sync::Arc;

use botferry_broker::Broker;
use botferry_store::{BlobStore, RunStore};

pub use blobs::{Blob, off_thread};
pub use code::parse_code;
pub use commit::Record;
pub use detail::Found;
pub use error::{LedgerError, patiently};
pub use files::{BlockingBlobs, saved_workspace};
pub use journal::EventPage;

/// The three ports, with one driver each.
#[derive(Clone)]
pub struct Ledger {
    pub runs: Arc<dyn RunStore>,
    pub blobs: Arc<dyn BlobStore>,
    pub broker: Arc<dyn Broker>,
}
