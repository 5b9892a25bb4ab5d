//! Commits the engine's decisions to the stores and reads them back.
//!
//! Publishers and runners change a run only through [`Ledger::create`] and [`Ledger::apply`]. The
//! run store is the truth. Messages and notices only save somebody from asking it.

mod accounts;
mod blobs;
mod code;
mod commit;
mod detail;
mod error;
mod files;
mod journal;
mod lines;
mod marks;
mod membership;
mod message;
mod provenance;
mod reach;
mod records;
mod registry;
mod repository;
mod row;
mod secrets;
mod spending;
mod tenure;

use std::sync::Arc;

use botferry_broker::Broker;
use botferry_engine::fleet::Window;
use botferry_queue_schema::{MIN_SCHEMA_VERSION, SCHEMA_VERSION};
use botferry_store::{BlobStore, RunStore};

pub use accounts::Grants;
pub use blobs::{Blob, off_thread};
pub use botferry_secrets::Keyring;
pub use code::parse_code;
pub use commit::Record;
pub use detail::Found;
pub use error::{LedgerError, patiently};
pub use files::{BlockingBlobs, rebuildable, saved_scratch, saved_workspace};
pub use journal::EventPage;
pub use lines::{DEBT_NOTICE, Line, PLACE_NOTICE};
pub use marks::BLOB_GRACE;
pub use membership::{BUILD, Membership, Permit};
pub use provenance::ProvenanceBlobs;
pub use reach::Reach;
pub use records::{Expiry, Kept, Kind};
pub use repository::{CheckoutListing, repo_tag};
pub use row::{label_tag, parse_summary};
pub use secrets::{Purpose, Resealing, StoredSecret};
pub use spending::DailyCosts;
pub use tenure::{LEASE_DEFAULT, Tenure, parse_lease};

/// The versions that this build reads.
pub const WINDOW: Window = Window { min: MIN_SCHEMA_VERSION, max: SCHEMA_VERSION };

/// The three ports, with one driver each, and the versions and keys with which they are read.
#[derive(Clone)]
pub struct Ledger {
    pub runs: Arc<dyn RunStore>,
    pub blobs: Arc<dyn BlobStore>,
    pub broker: Arc<dyn Broker>,
    pub window: Window,
    pub keys: Arc<Keyring>,
}
