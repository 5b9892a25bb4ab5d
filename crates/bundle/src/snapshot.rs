//! The snapshot document: which layers make a collection, and where it starts.
//!
//! It has one spelling, so equal collections have equal digests. Deserializing validates, so a
//! layer's name can go into a path without a second look.

use botferry_types::Digest;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

use crate::{
    error::shown,
    layer::LAYER_BYTES_MAX,
    rules::{COLLECTION_FILES_MAX, MAIN, is_entry_name, is_segment},
};

pub const SNAPSHOT_FORMAT: u32 = 1;
/// Holds a layer for each file, under the longest name with every character escaped.
pub const SNAPSHOT_BYTES_MAX: usize = 2048 * COLLECTION_FILES_MAX;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", deny_unknown_fields)]
#[schemars(!remote)]
pub struct Snapshot {
    pub format: u32,
    /// The name of the layer that holds the entry.
    pub root: String,
    /// The launched file's name, directly in the root.
    pub entry: String,
    pub kind: RootKind,
    /// Sorted by name.
    pub layers: Vec<LayerRef>,
}

/// How the root travelled. Any other directory travelled whole exactly if it holds a `main.bot`,
/// so this is all that compiling from the layers needs to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RootKind {
    Bundle,
    Loose,
    Inline,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LayerRef {
    /// The top-level directory that the layer fills.
    pub name: String,
    /// Of the uncompressed tar.
    pub digest: Digest,
    /// Of the uncompressed tar.
    pub bytes: u64,
    pub files: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("the snapshot is invalid: {0}")]
pub struct InvalidSnapshot(String);

impl InvalidSnapshot {
    pub(crate) fn because(reason: impl AsRef<str>) -> Self {
        Self(shown(reason.as_ref()))
    }
}

impl Snapshot {
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("strings and numbers always serialize")
    }

    /// Accepts only what [`Self::to_bytes`] writes.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, InvalidSnapshot> {
        if bytes.len() > SNAPSHOT_BYTES_MAX {
            return Err(InvalidSnapshot::because(format!("it is over {SNAPSHOT_BYTES_MAX} bytes")));
        }
        let snapshot = Self::deserialize(&mut serde_json::Deserializer::from_slice(bytes))
            .map_err(|error| InvalidSnapshot::because(error.to_string()))?;
        snapshot.validate()?;
        if snapshot.to_bytes() != bytes {
            return Err(InvalidSnapshot::because("it is not in canonical form"));
        }
        Ok(snapshot)
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self.to_bytes())
    }

    /// The entry's path in the collection.
    pub fn entry_path(&self) -> String {
        format!("{}/{}", self.root, self.entry)
    }

    /// The name that users know the bot by: `NAME`, `NAME/FILE.bot` or `inline`.
    pub fn bot(&self) -> String {
        match self.kind {
            RootKind::Inline => "inline".into(),
            _ if self.entry == MAIN => self.root.clone(),
            _ => self.entry_path(),
        }
    }

    pub(crate) fn validate(&self) -> Result<(), InvalidSnapshot> {
        let Self { format, root, entry, layers, .. } = self;
        let files = layers.iter().map(|layer| layer.files).fold(0, usize::saturating_add);
        let bytes = layers.iter().map(|layer| layer.bytes).fold(0, u64::saturating_add);
        let reason = if *format != SNAPSHOT_FORMAT {
            format!("its format is {format}, and this version reads {SNAPSHOT_FORMAT}")
        } else if let Some(layer) = layers.iter().find(|layer| !is_segment(&layer.name)) {
            format!("a layer's name must be one path segment, not {:?}", layer.name)
        } else if let Some(layer) = layers.iter().find(|layer| layer.files == 0) {
            format!("layer {:?} has no files", layer.name)
        } else if !layers.is_sorted_by(|a, b| a.name < b.name) {
            "its layers are repeated or out of order".into()
        } else if !layers.iter().any(|layer| layer.name == *root) {
            format!("no layer holds its root {root:?}")
        } else if !is_entry_name(entry) {
            format!("its entry must be the name of a .bot file, not {entry:?}")
        } else if files > COLLECTION_FILES_MAX {
            format!("it has {files} files, over the limit of {COLLECTION_FILES_MAX}")
        } else if bytes > LAYER_BYTES_MAX {
            format!("its layers have {bytes} bytes, over the limit of {LAYER_BYTES_MAX}")
        } else {
            return Ok(());
        };
        Err(InvalidSnapshot::because(reason))
    }
}

// `remote = "Self"` derives inherent functions, which leaves the traits free to add validation.
impl Serialize for Snapshot {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Snapshot {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let snapshot = Self::deserialize(deserializer)?;
        snapshot.validate().map_err(D::Error::custom)?;
        Ok(snapshot)
    }
}
