//! Verifies and exports what is kept of a run.
//!
//! One walk does both: it goes from the run's record to all that the record names, and checks each
//! object as it reads it. An export is a copy of what that walk read, so the same walk verifies it.
//!
//! Everything here blocks, holds few objects at a time, trusts nothing that it reads, and changes
//! nothing.

mod archive;
mod chains;
mod files;
mod journal;
mod objects;
mod statement;
mod verdict;
mod walk;

use std::{
    fs::File,
    io::{self, Write},
};

use botferry_types::{Digest, RunId};
use bytes::Bytes;

pub use archive::InvalidExport;
pub use verdict::{Fault, Problem, Verdict};

use crate::{archive::Archive, walk::Walk};

/// Events `first..=last` of a journal, as the text of a JSON array.
pub struct Stretch {
    pub first: u64,
    pub last: u64,
    pub text: Bytes,
}

/// Gives objects as they are stored, and `None` for one that is absent. An error ends the walk, and
/// comes back unchanged.
pub trait Store {
    /// Of the root run, or of one of its children.
    fn record(&self, run_id: &RunId) -> io::Result<Option<Bytes>>;

    /// The one with the lowest `last` at or above `seq`.
    fn stretch(&self, seq: u64) -> io::Result<Option<Stretch>>;

    fn blob(&self, digest: &Digest) -> io::Result<Option<Bytes>>;
}

pub fn verify(store: &dyn Store, root: &RunId) -> io::Result<Verdict> {
    Walk::new(store, root).finish()
}

/// Stops with an error at the first problem, so only a run that verifies has a whole export.
pub fn export(store: &dyn Store, root: &RunId, out: &mut dyn Write) -> io::Result<()> {
    Walk { copy: Some(out), ..Walk::new(store, root) }.finish().map(drop)
}

pub fn verify_export(file: File) -> Result<Verdict, InvalidExport> {
    let (archive, root) = Archive::open(file)?;
    Ok(Walk { archive: Some(&archive), ..Walk::new(&archive, &root) }.finish()?)
}
