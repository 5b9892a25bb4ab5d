//! Freezes, packs, verifies and unpacks bot bundles.
//!
//! A collection is a set of sibling directories, with paths such as `report/main.bot`. Freezing
//! turns each directory into a [`Layer`], lists the layers in a [`Snapshot`], and compiles the plan
//! from those same bytes. Digests depend only on paths, contents and executable bits.
//!
//! Everything here blocks, and nothing knows a queue or a store.

mod archive;
mod catalog;
mod composed;
mod disk;
mod error;
mod freeze;
mod gzip;
mod layer;
mod mount;
mod recorder;
mod rules;
mod snapshot;
mod threads;
mod tree;
mod witness;

pub use archive::{ARCHIVE_BYTES_MAX, ARCHIVE_ENTRIES_MAX, Packed, pack};
pub use catalog::{Catalog, StoredBundles, is_bundle_name};
pub use error::{Corrupt, FreezeError, LayerError};
pub use freeze::{Frozen, freeze_inline, freeze_named, freeze_path, thaw};
pub use gzip::{compress, decompress};
pub use layer::{
    LAYER_BYTES_MAX, LAYER_STORED_BYTES_MAX, Layer, LayerFile, read_layer, unpack_layer,
    unpack_stored, verify_stored,
};
pub use rules::{
    COLLECTION_BYTES_MAX, COLLECTION_FILES_MAX, Exclusion, PATH_BYTES_MAX, PATH_DEPTH_MAX,
    PathRule, SCANNED_ENTRIES_MAX,
};
pub use snapshot::{
    InvalidSnapshot, LayerRef, RootKind, SNAPSHOT_BYTES_MAX, SNAPSHOT_FORMAT, Snapshot,
};
pub use tree::{Excluded, FileInfo};
pub use witness::Witness;
