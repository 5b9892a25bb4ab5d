//! Reads every file of a saved workspace, in an order that fetches each pack about once.

use std::{
    collections::VecDeque,
    io::{self, Read},
    ops::Range,
    path::Path,
    slice,
};

use botferry_types::Digest;

use crate::{Blobs, Saved, WorkspaceError, index, packs::Locations};

/// The chunks of a file that has been edited alternate between a few packs.
const PACKS_HELD_MAX: usize = 4;

struct Chunks<'a> {
    blobs: &'a mut dyn Blobs,
    locations: &'a Locations,
    /// The one in use comes first.
    packs: VecDeque<(Digest, Vec<u8>)>,
    to_come: slice::Iter<'a, Digest>,
    /// Within the first pack.
    unread: Range<usize>,
}

impl Read for Chunks<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            let Some(chunk) = self.to_come.next() else { return Ok(0) };
            let location = self.locations[chunk];
            let (wanted, start) = (location.pack.digest, location.offset as usize);
            let held = self.packs.iter().position(|(digest, _)| *digest == wanted);
            let pack = match held.and_then(|at| self.packs.remove(at)) {
                Some(pack) => pack,
                None => (wanted, self.blobs.get(&wanted)?),
            };
            self.packs.truncate(PACKS_HELD_MAX - 1);
            self.packs.push_front(pack);
            self.unread = start..start + location.bytes as usize;
        }
        let mut rest = self.packs[0].1.get(self.unread.clone()).unwrap_or_default();
        let length = rest.read(buffer)?;
        self.unread.start += length;
        Ok(length)
    }
}

/// Hands `visit` each regular file's path and content, which it must check against the digest
/// that [`crate::list`] gives. A read fails with the error of [`Blobs::get`].
pub fn read_each(
    saved: &Saved,
    blobs: &mut dyn Blobs,
    mut visit: impl FnMut(&Path, &mut dyn Read) -> io::Result<()>,
) -> Result<(), WorkspaceError> {
    let (tree, locations, _) = index::load(saved, blobs)?;
    let mut files: Vec<_> = tree.0.iter().filter(|item| item.node.content().is_some()).collect();
    files.sort_by_cached_key(|item| item.node.chunks().first().map(|chunk| locations[chunk].pack));
    let (packs, to_come, unread) = Default::default();
    let blobs = &mut saved.carried.over(blobs);
    let mut chunks = Chunks { blobs, locations: &locations, packs, to_come, unread };
    for item in files {
        (chunks.to_come, chunks.unread) = (item.node.chunks().iter(), 0..0);
        visit(&item.path.to_path_buf(), &mut chunks).map_err(WorkspaceError::Blobs)?;
    }
    Ok(())
}
