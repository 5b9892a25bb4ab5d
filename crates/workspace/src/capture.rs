//! Turns a scan into a tree, reading only the files that may have changed.

use std::{fs::File, io::Read, path::Path, time::SystemTime};

use botferry_types::{Digest, Hasher};
use rustix::{fs::FileType, io::Errno};

use crate::{
    Blobs, WorkspaceError,
    baseline::Baseline,
    changes::Identity,
    disk::{Cursor, Status, unless_gone},
    error::failed,
    lent::Lent,
    limits::Tally,
    packs::Packer,
    path::RelativePath,
    rebuildable::Rebuildable,
    scan::{Found, open_root, scan, too_large},
    tree::{CHUNK_BYTES, Content, FILE_MODE_BITS, Item, Node, Tree},
};

/// What `dir` holds now, beyond its baseline. New content goes to `packer`.
pub(crate) fn read_tree(
    dir: &Path,
    rebuildable: &Rebuildable,
    lent: &Lent,
    baseline: &Baseline,
    before: &Tree,
    packer: &mut Packer,
    blobs: &mut dyn Blobs,
) -> Result<Tree, WorkspaceError> {
    let mut root = open_root(dir)?;
    let mut found = scan(&mut root, rebuildable)?;
    lent.remove_from(&mut found);
    let found = baseline.differences(found);
    let mut cursor = Cursor::new(root);
    let mut items: Vec<Item> = Vec::with_capacity(found.len());
    // Files may have grown since the scan admitted them.
    let mut tally = Tally::default();
    let mut admit = |items: &[Item], path: &RelativePath, bytes| {
        let sizes = items.iter().filter_map(|item| Some((&item.path, item.node.content()?.bytes)));
        if tally.admit_bytes(bytes) { Ok(()) } else { Err(too_large(sizes.chain([(path, bytes)]))) }
    };
    for (path, found) in found {
        let (node, proof, identity) = match found {
            Found::Other(node) => (node, None, None),
            Found::File(status) => match before.get(&path) {
                Some(known) if known.proof == Some(status) => {
                    admit(&items, &path, status.bytes)?;
                    (known.node.clone(), known.proof, known.identity)
                }
                _ => {
                    // The clock, the status, then the content: a write that the read misses is
                    // later than both, and so voids the proof.
                    let now = SystemTime::now();
                    let opened = open(&mut cursor, &path).map_err(failed("read", &path))?;
                    let Some((file, status)) = opened else { continue };
                    admit(&items, &path, status.bytes)?;
                    let identity = Identity::of(&file).map_err(failed("read", &path))?;
                    let content = read_content(file, status.bytes, &path, packer, blobs)?;
                    let (mode, modified) = (status.mode & FILE_MODE_BITS, status.modified);
                    (Node::File { mode, modified, content }, status.settled(now), Some(identity))
                }
            },
        };
        items.push(Item { path, node, proof, identity });
    }
    Ok(Tree(items))
}

/// `None` if `path` is no longer a regular file.
fn open(cursor: &mut Cursor, path: &RelativePath) -> Result<Option<(File, Status)>, Errno> {
    let file = cursor.parent_of(path).and_then(|parent| parent.open_to_read(path.name()));
    let Some(file) = unless_gone(file)? else { return Ok(None) };
    let status = Status::of(&file)?;
    Ok((status.kind == FileType::RegularFile).then_some((file, status)))
}

/// Reads at most `bytes_max`, so that a file that keeps growing is not chased.
fn read_content(
    file: File,
    bytes_max: u64,
    path: &RelativePath,
    packer: &mut Packer,
    blobs: &mut dyn Blobs,
) -> Result<Content, WorkspaceError> {
    let mut file = file.take(bytes_max);
    let mut chunk = Vec::with_capacity(bytes_max.min(CHUNK_BYTES) as usize);
    let (mut bytes, mut parts, mut whole) = (0, Vec::<Digest>::new(), Hasher::default());
    // A short chunk is the last, even if the file has grown again since.
    while bytes == parts.len() as u64 * CHUNK_BYTES {
        chunk.clear();
        (&mut file).take(CHUNK_BYTES).read_to_end(&mut chunk).map_err(failed("read", path))?;
        if chunk.is_empty() {
            break;
        }
        bytes += chunk.len() as u64;
        parts.push(packer.add(&chunk, blobs)?);
        if bytes_max > CHUNK_BYTES {
            whole.update(&chunk);
        }
    }
    Ok(match parts[..] {
        [sha256] => Content { bytes, sha256, parts: Vec::new() },
        _ => Content { bytes, sha256: whole.finish(), parts },
    })
}
