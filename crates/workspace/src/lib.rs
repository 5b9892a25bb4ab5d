//! Saves and restores a run's files as content-addressed layers.
#![allow(unused_variables, clippy::todo)]

mod error;

use std::{
    io,
    path::{Path, PathBuf},
};

use botferry_types::Digest;
pub use error::WorkspaceError;

pub const BLOB_BYTES_MAX: usize = 16 << 20;

pub trait Blobs {
    fn put(&mut self, content: Vec<u8>) -> io::Result<Digest>;
    fn get(&mut self, digest: &Digest) -> io::Result<Vec<u8>>;
}

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Saved {}

impl Saved {
    pub fn is_empty(&self) -> bool {
        todo!()
    }
}

pub struct Tracker {}

impl Tracker {
    pub fn restore(
        dir: &Path,
        saved: &Saved,
        rebuildable: &[String],
        blobs: &mut dyn Blobs,
    ) -> Result<Self, WorkspaceError> {
        todo!()
    }
    pub fn left_out(&self) -> &[String] {
        todo!()
    }
    pub fn capture(&mut self, blobs: &mut dyn Blobs) -> Result<Option<Saved>, WorkspaceError> {
        todo!()
    }
    pub fn is_trivially_unchanged(&self) -> bool {
        todo!()
    }
    pub fn check_size(&self) -> Result<(), WorkspaceError> {
        todo!()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    File,
    Directory,
    Symlink,
    LeftOut,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub path: PathBuf,
    pub kind: Kind,
    pub bytes: u64,
    pub mode: u32,
    pub sha256: Option<Digest>,
    pub target: Option<PathBuf>,
}

pub fn list(saved: &Saved, blobs: &mut dyn Blobs) -> Result<Vec<Entry>, WorkspaceError> {
    todo!()
}
pub fn read(
    saved: &Saved,
    path: &Path,
    blobs: &mut dyn Blobs,
    out: &mut dyn io::Write,
) -> Result<(), WorkspaceError> {
    todo!()
}
pub fn remove_tree(path: &Path) -> io::Result<()> {
    todo!()
}
