//! Lists and reads a saved workspace without restoring it.

use std::{
    ffi::OsStr,
    io::Write,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use botferry_types::{Digest, Hasher};

use crate::{
    Blobs, Saved, WorkspaceError,
    error::damaged,
    index, packs,
    path::RelativePath,
    tree::{Item, Node},
};

/// Chunks held in memory at once. Neighbours in a file can lie in different packs.
const WINDOW_CHUNKS_MAX: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    File,
    Directory,
    Symlink,
    /// A rebuildable directory, of which nothing else was saved.
    LeftOut,
    /// An entry of the baseline that was deleted, with all that it held.
    Removed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// From the workspace's root. It need not be UTF-8.
    pub path: PathBuf,
    pub kind: Kind,
    /// Zero unless it is a file.
    pub bytes: u64,
    pub mode: u32,
    /// Of a file's content.
    pub sha256: Option<Digest>,
    /// Of a symlink.
    pub target: Option<PathBuf>,
}

/// Every entry, each directory before what it holds.
pub fn list(saved: &Saved, blobs: &mut dyn Blobs) -> Result<Vec<Entry>, WorkspaceError> {
    let (tree, ..) = index::load(saved, blobs)?;
    Ok(tree.0.into_iter().map(describe).collect())
}

/// Every blob that a restore, or a save after it, can need, carried or not. It reads index pages, and no pack.
pub fn blobs_of(saved: &Saved, blobs: &mut dyn Blobs) -> Result<Vec<Digest>, WorkspaceError> {
    let (_, locations, chain) = index::load(saved, blobs)?;
    Ok(chain.blobs(&locations))
}

fn describe(Item { path, node, .. }: Item) -> Entry {
    let (kind, mode) = match node {
        Node::File { mode, .. } => (Kind::File, mode),
        Node::Directory { mode, .. } => (Kind::Directory, mode),
        Node::Symlink { .. } => (Kind::Symlink, 0o777),
        Node::LeftOut => (Kind::LeftOut, 0),
        Node::Removed => (Kind::Removed, 0),
    };
    Entry {
        path: path.to_path_buf(),
        kind,
        bytes: node.content().map_or(0, |content| content.bytes),
        mode,
        sha256: node.content().map(|content| content.sha256),
        target: node.target().map(|target| OsStr::from_bytes(target).into()),
    }
}

/// Writes the content of the regular file at `path` to `out`. It follows no link.
pub fn read(
    saved: &Saved,
    path: &Path,
    blobs: &mut dyn Blobs,
    out: &mut dyn Write,
) -> Result<(), WorkspaceError> {
    let (tree, locations, _) = index::load(saved, blobs)?;
    let content = RelativePath::parse(path)
        .and_then(|path| tree.get(&path)?.node.content())
        .ok_or_else(|| WorkspaceError::NoSuchFile(path.into()))?;
    let (blobs, mut whole) = (&mut saved.carried.over(blobs), Hasher::default());
    for window in content.chunks().chunks(WINDOW_CHUNKS_MAX) {
        let mut chunks = vec![Vec::new(); window.len()];
        packs::fetch(
            window.iter().copied().zip(&mut chunks),
            &locations,
            blobs,
            |slot, chunk, _| {
                slot.extend_from_slice(chunk);
                Ok(())
            },
        )?;
        for chunk in chunks {
            whole.update(&chunk);
            out.write_all(&chunk).map_err(WorkspaceError::Output)?;
        }
    }
    if whole.finish() != content.sha256 {
        return Err(damaged(format!("`{}` does not match its digest", path.display())));
    }
    Ok(())
}
