//! Stores chunks of files, each once, end to end in blobs called packs.
//!
//! After every save, no pack is mostly dead weight and few are small. So what a restore reads
//! depends on what the workspace holds, and not on how many checkpoints led there.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io, mem,
};

use botferry_types::Digest;

use crate::{
    BLOB_BYTES_MAX, Blobs, WorkspaceError,
    carried::{CARRIED_FILES_MAX, CARRIED_PACK_BYTES_MAX, Carrier},
    error::damaged,
    tree::Tree,
};

/// A pack with less live content than this is small.
const SMALL_PACK_BYTES: u64 = 4 << 20;

/// Each costs a restore one request; merging them sooner costs saves more uploads.
const SMALL_PACKS_MAX: usize = 16;

/// Downloading this much dead content is cheaper than rewriting its pack.
const DEAD_BYTES_IGNORED: u64 = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) struct Pack {
    pub digest: Digest,
    pub bytes: u32,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Location {
    pub pack: Pack,
    pub offset: u32,
    pub bytes: u32,
}

/// Where each chunk of a tree lies, by its digest.
pub(crate) type Locations = HashMap<Digest, Location>;

/// Hands each wanted chunk, verified, to `receive` with its tag. Reads each pack once, and keeps
/// the order of the chunks within one.
pub(crate) fn fetch<Tag>(
    wanted: impl IntoIterator<Item = (Digest, Tag)>,
    locations: &Locations,
    blobs: &mut dyn Blobs,
    mut receive: impl FnMut(Tag, &[u8], &mut dyn Blobs) -> Result<(), WorkspaceError>,
) -> Result<(), WorkspaceError> {
    let mut by_pack = BTreeMap::<Pack, Vec<_>>::new();
    for (chunk, tag) in wanted {
        by_pack.entry(locations[&chunk].pack).or_default().push((chunk, tag));
    }
    for (pack, chunks) in by_pack {
        let blob = blobs.get(&pack.digest).map_err(WorkspaceError::Blobs)?;
        if blob.len() != pack.bytes as usize {
            return Err(damaged(format!("pack {} has the wrong size", pack.digest)));
        }
        for (chunk, tag) in chunks {
            let Location { offset, bytes, .. } = locations[&chunk];
            let content = blob
                .get(offset as usize..)
                .and_then(|rest| rest.get(..bytes as usize))
                .filter(|content| Digest::of(content) == chunk)
                .ok_or_else(|| damaged(format!("pack {} does not hold {chunk}", pack.digest)))?;
            receive(tag, content, blobs)?;
        }
    }
    Ok(())
}

/// Packs the new chunks of one save.
pub(crate) struct Packer<'a> {
    known: &'a Locations,
    written: Locations,
    open_pack: Vec<u8>,
    /// The offset and length of each chunk in the open pack.
    open_chunks: HashMap<Digest, (u32, u32)>,
}

impl<'a> Packer<'a> {
    pub fn new(known: &'a Locations) -> Self {
        Self { known, written: HashMap::new(), open_pack: Vec::new(), open_chunks: HashMap::new() }
    }

    pub fn add(&mut self, chunk: &[u8], blobs: &mut dyn Blobs) -> Result<Digest, WorkspaceError> {
        let digest = Digest::of(chunk);
        let is_stored = self.known.contains_key(&digest)
            || self.written.contains_key(&digest)
            || self.open_chunks.contains_key(&digest);
        if !is_stored {
            self.append(digest, chunk, blobs)?;
        }
        Ok(digest)
    }

    /// Stores what is left, along with the live chunks of wasteful packs. Returns where the chunks
    /// of `tree` now lie, and which of them were written by this save.
    pub fn finish(
        mut self,
        tree: &Tree,
        blobs: &mut Carrier,
    ) -> Result<(Locations, HashSet<Digest>), WorkspaceError> {
        let chunks = || tree.0.iter().flat_map(|item| item.node.chunks());
        let mut locations = Locations::with_capacity(self.known.len());
        locations.extend(chunks().filter_map(|chunk| Some((*chunk, *self.known.get(chunk)?))));

        let wasteful = wasteful_packs(&locations);
        // So a carried pack never holds what has been deleted.
        let moves =
            |pack: &Pack| wasteful.contains(pack) || blobs.carried.0.contains_key(&pack.digest);
        let mut moving: Vec<_> =
            locations.iter().filter(|(_, location)| moves(&location.pack)).collect();
        moving.sort_unstable_by_key(|(_, location)| location.offset);
        let moving = moving.into_iter().map(|(chunk, _)| (*chunk, *chunk));
        fetch(moving, self.known, blobs, |digest, chunk, blobs| self.append(digest, chunk, blobs))?;

        let is_small = self.open_pack.len() <= CARRIED_PACK_BYTES_MAX
            && chunks().filter(|chunk| self.open_chunks.contains_key(chunk)).count()
                <= CARRIED_FILES_MAX;
        self.flush(|pack| blobs.keep(pack, is_small))?;
        let written = self.written.keys().copied().collect();
        locations.extend(self.written);
        Ok((locations, written))
    }

    fn append(
        &mut self,
        digest: Digest,
        chunk: &[u8],
        blobs: &mut dyn Blobs,
    ) -> Result<(), WorkspaceError> {
        if self.open_pack.len() + chunk.len() > BLOB_BYTES_MAX {
            self.flush(|pack| blobs.put(pack))?;
        }
        self.open_chunks.insert(digest, (self.open_pack.len() as u32, chunk.len() as u32));
        self.open_pack.extend_from_slice(chunk);
        Ok(())
    }

    fn flush(
        &mut self,
        put: impl FnOnce(Vec<u8>) -> io::Result<Digest>,
    ) -> Result<(), WorkspaceError> {
        if self.open_pack.is_empty() {
            return Ok(());
        }
        let bytes = self.open_pack.len() as u32;
        let digest = put(mem::take(&mut self.open_pack)).map_err(WorkspaceError::Blobs)?;
        let pack = Pack { digest, bytes };
        for (chunk, (offset, bytes)) in self.open_chunks.drain() {
            self.written.insert(chunk, Location { pack, offset, bytes });
        }
        Ok(())
    }
}

/// The packs that are mostly dead and, if there are too many small ones, the smallest of those.
fn wasteful_packs(live: &Locations) -> Vec<Pack> {
    let mut live_bytes = BTreeMap::<Pack, u64>::new();
    for location in live.values() {
        *live_bytes.entry(location.pack).or_default() += u64::from(location.bytes);
    }
    let (mut wasteful, mut small) = (Vec::new(), Vec::new());
    for (pack, live) in live_bytes {
        if u64::from(pack.bytes).saturating_sub(live) > live.max(DEAD_BYTES_IGNORED) {
            wasteful.push(pack);
        } else if live < SMALL_PACK_BYTES {
            small.push((live, pack));
        }
    }
    if small.len() > SMALL_PACKS_MAX {
        // A pack joins only if the smaller ones add half to it, so a byte moves few times. The
        // packs that stay triple in size from one to the next, so they are few.
        small.sort_unstable();
        let (mut smaller_bytes, mut merged) = (0, 0);
        for (at, (live, _)) in small.iter().enumerate() {
            if *live <= 2 * smaller_bytes {
                merged = at + 1;
            }
            smaller_bytes += live;
        }
        wasteful.extend(small[..merged].iter().map(|(_, pack)| pack));
    }
    wasteful
}
