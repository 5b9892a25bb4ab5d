//! Saves and restores a run's files as content-addressed blobs.
//!
//! A [`Tracker`] restores a [`Saved`] workspace into a directory, and captures what tools change
//! there. Contents go into packs, and entries into a chain of index pages. Everything here blocks,
//! and knows of storage only through [`Blobs`].
//!
//! Neither the directory nor the blobs are trusted: no link is followed, and nothing that is read
//! leads outside the directory or past a limit.

mod baseline;
mod browse;
mod capture;
mod carried;
mod changes;
mod disk;
mod each;
mod error;
mod index;
mod lent;
mod limits;
mod packs;
mod path;
mod rebuildable;
mod remove;
mod restore;
mod scan;
mod seal;
mod tracker;
mod tree;

use std::io;

use botferry_types::Digest;
pub use browse::{Entry, Kind, blobs_of, list, read};
pub use changes::{Change, Held};
pub use each::read_each;
pub use error::WorkspaceError;
pub use index::Saved;
pub use limits::{BLOB_BYTES_MAX, DEPTH_MAX, ENTRIES_MAX, NAME_BYTES_MAX, WORKSPACE_BYTES_MAX};
pub use rebuildable::{check_rebuildable, is_rebuildable};
pub use remove::remove_tree;
pub use seal::Seal;
pub use tracker::Tracker;

/// Content-addressed storage. Its errors come back unchanged, as [`WorkspaceError::Blobs`].
pub trait Blobs {
    /// Starts to store at most [`BLOB_BYTES_MAX`] bytes.
    fn put(&mut self, content: Vec<u8>) -> io::Result<Digest>;

    /// Returns once all that was put is durable.
    fn settle(&mut self) -> io::Result<()>;

    /// Returns what was put and settled, verified against its digest.
    fn get(&mut self, digest: &Digest) -> io::Result<Vec<u8>>;
}
