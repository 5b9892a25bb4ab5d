//! Layers: one top-level directory as a canonical tar.
//!
//! A set of files has exactly one layer: regular files only, sorted by path bytes, in GNU headers
//! with no time or owner and mode 644 or 755, then two zero blocks. [`header`] defines that form
//! for the writer and the reader alike.

mod read;
mod unpack;
mod verify;

use std::thread;

use botferry_types::{Digest, Hasher};
use bytes::Bytes;
use tar::{EntryType, Header};

pub use self::{
    unpack::{unpack_layer, unpack_stored},
    verify::{LayerFile, read_layer, verify_stored},
};
pub(crate) use verify::files_of;

use crate::{
    rules::{COLLECTION_BYTES_MAX, COLLECTION_FILES_MAX},
    threads::{SHARED_BYTES_MIN, join},
    tree::Content,
};

const BLOCK: usize = 512;
const SHORT_PATH_BYTES_MAX: usize = 100;

/// The tars of a full collection. A file adds at most two headers, two paddings and, when it is
/// alone in its layer, the two closing blocks.
pub const LAYER_BYTES_MAX: u64 = COLLECTION_BYTES_MAX + (COLLECTION_FILES_MAX * 6 * BLOCK) as u64;
/// The largest layer as stored, by a compressor that spends nine bits on each byte.
pub const LAYER_STORED_BYTES_MAX: u64 = LAYER_BYTES_MAX + LAYER_BYTES_MAX / 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layer {
    /// Of `tar`.
    pub digest: Digest,
    pub tar: Bytes,
}

impl Layer {
    /// `files` are sorted by path.
    pub(crate) fn of(files: &[(&str, &Content)]) -> Self {
        let room = |(path, content): &(&str, &Content)| path.len() + content.data.len() + 4 * BLOCK;
        let room = files.iter().map(room).sum::<usize>() + 2 * BLOCK;
        let assemble = || {
            let mut tar = Vec::with_capacity(room);
            write(files, |part| tar.extend_from_slice(part));
            Bytes::from(tar)
        };
        if room < SHARED_BYTES_MIN {
            let tar = assemble();
            return Self { digest: Digest::of(&tar), tar };
        }
        // Filling fresh memory takes about as long as hashing does.
        thread::scope(|scope| {
            let (tar, mut hasher) = (scope.spawn(assemble), Hasher::default());
            write(files, |part| hasher.update(part));
            Self { digest: hasher.finish(), tar: join(tar) }
        })
    }
}

fn write(files: &[(&str, &Content)], mut out: impl FnMut(&[u8])) {
    let mut head = Vec::new();
    for (path, content) in files {
        head.clear();
        header(&mut head, path, content.size(), content.executable);
        out(&head);
        out(&content.data);
        out(&[0; BLOCK][..content.data.len().next_multiple_of(BLOCK) - content.data.len()]);
    }
    out(&[0; 2 * BLOCK]);
}

/// Appends all that precedes a file's content.
fn header(out: &mut Vec<u8>, path: &str, size: u64, executable: bool) {
    let path = path.as_bytes();
    if path.len() > SHORT_PATH_BYTES_MAX {
        block(out, EntryType::GNULongName, b"././@LongLink", path.len() as u64 + 1, 0o644);
        out.extend_from_slice(path);
        out.push(0);
        pad(out);
    }
    let short = &path[..path.len().min(SHORT_PATH_BYTES_MAX)];
    block(out, EntryType::Regular, short, size, if executable { 0o755 } else { 0o644 });
}

fn block(out: &mut Vec<u8>, kind: EntryType, name: &[u8], size: u64, mode: u32) {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name);
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header.set_cksum();
    out.extend_from_slice(header.as_bytes());
}

fn pad(out: &mut Vec<u8>) {
    out.resize(out.len().next_multiple_of(BLOCK), 0);
}
