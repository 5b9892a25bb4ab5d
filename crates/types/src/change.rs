//! What a scan of a workspace finds, as the tracker hands it to the provenance recorder.

use std::path::PathBuf;

use crate::Digest;

pub struct Change {
    pub path: PathBuf,
    pub held: Held,
}

/// What a path holds now. A directory counts as nothing.
pub enum Held {
    Nothing,
    Symlink,
    File {
        sha256: Digest,
        bytes: u64,
        has_other_names: bool,
        /// Where this very file was at the scan before, if that is proven.
        moved_from: Option<PathBuf>,
        /// Another file had the path.
        is_replacement: bool,
    },
}
