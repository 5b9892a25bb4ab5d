//! The run store and the blob store, with their drivers.
//!
//! Drivers keep bytes and answer queries. They hold no decisions and never look inside a body.

mod blobs;
mod error;
mod files;
mod limits;
mod records;
mod runs;
mod survey;
mod sweep;

pub use blobs::*;
pub use error::StoreError;
pub use records::*;
pub use runs::*;
pub use survey::*;
pub use sweep::*;
