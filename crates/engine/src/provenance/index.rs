//! Says where the newest record of each path is.
//!
//! The latest entries ride in the run's record. The others lie in sorted leaves, under one
//! directory, all blobs. So a look-up reads at most two blobs, and a write rewrites only the leaves
//! that it touches.

use std::collections::{BTreeMap, HashMap, HashSet, hash_map::Entry as Slot};

use botferry_types::Digest;
use serde::{Deserialize, Serialize};

use super::{
    Baseline, Blobs, Damage, GapCode, Link, Record, Root, Sha256, Source, baseline::Checkout,
    encode, load,
};
use crate::lifecycle::Spill;

/// Rewriting this much at each step still costs less than two uploads.
const RECENT_BYTES_MAX: usize = 8 << 10;
/// The largest workspace makes about 2,000 leaves of this size.
const LEAF_BYTES_MAX: usize = 96 << 10;
/// About what an entry takes besides its path.
const ENTRY_BYTES: usize = 280;

/// What a path holds, as far as the next record needs to know.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum State {
    File(Sha256, Source),
    Gap(GapCode),
    Deleted,
}

impl From<&Record> for State {
    fn from(record: &Record) -> Self {
        match (record.gap, record.sha256) {
            (Some(gap), _) => Self::Gap(gap.code),
            (None, Some(sha256)) => Self::File(sha256, record.source),
            (None, None) => Self::Deleted,
        }
    }
}

pub(super) type Entry = (Link, State);
type Entries = BTreeMap<String, Entry>;
/// Each leaf with its first key, in order.
type Directory = Vec<(String, Digest)>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Index {
    pub(super) batches: u64,
    pub(super) head: Option<Sha256>,
    /// The attempt that wrote the newest batch.
    attempt: Option<Digest>,
    /// The blob of this index as that attempt found it.
    #[serde(skip_serializing_if = "Option::is_none")]
    earlier: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    directory: Option<Digest>,
    recent: Entries,
}

pub(super) fn key(root: Root, path: &str) -> String {
    match root {
        Root::Worktree => format!("w/{path}"),
        Root::RunArtifact => format!("a/{path}"),
    }
}

fn bytes_of(entries: &Entries) -> usize {
    entries.keys().map(|key| key.len() + ENTRY_BYTES).sum()
}

fn leaf_of(directory: &Directory, key: &str) -> usize {
    directory.partition_point(|(first, _)| first.as_str() <= key).saturating_sub(1)
}

impl Index {
    /// The digest of the newest batch.
    pub fn head(&self) -> Option<Sha256> {
        self.head
    }

    pub fn is_empty(&self) -> bool {
        self.head.is_none()
    }

    /// As it was before any of these attempts, which are the run's last.
    pub(super) fn before<B: Blobs>(
        mut self,
        attempts: &[Digest],
        blobs: &mut B,
    ) -> Result<Self, B::Error> {
        while self.attempt.is_some_and(|writer| attempts.contains(&writer)) {
            self = match self.earlier {
                Some(earlier) => load(blobs, &earlier)?,
                None => Self::default(),
            };
        }
        Ok(self)
    }

    /// Reads each of its blobs once, with those of its earlier states, and visits today's entries.
    pub(super) fn read_whole<B: Blobs>(
        &self,
        blobs: &mut B,
        mut visit: impl FnMut(&str, &Entry) -> Result<(), Damage>,
    ) -> Result<(), B::Error> {
        self.recent.iter().try_for_each(|(key, entry)| visit(key, entry))?;
        let (mut next, mut is_earlier, mut read) = (Some(self.clone()), false, HashSet::new());
        while let Some(Self { directory, earlier, .. }) = next {
            let unread = directory.filter(|digest| read.insert(*digest));
            let leaves: Option<Directory> = unread.map(|it| load(blobs, &it)).transpose()?;
            for (_, leaf) in leaves.into_iter().flatten().filter(|(_, leaf)| read.insert(*leaf)) {
                let entries: Entries = load(blobs, &leaf)?;
                (entries.iter())
                    .filter(|(key, _)| !is_earlier && !self.recent.contains_key(*key))
                    .try_for_each(|(key, entry)| visit(key, entry))?;
            }
            next = earlier.map(|digest| load(blobs, &digest)).transpose()?;
            is_earlier = true;
        }
        Ok(())
    }

    pub(super) fn begin(&mut self, attempt: Digest, spill: &mut Spill) {
        if self.attempt.is_some_and(|writer| writer != attempt) {
            self.earlier = Some(spill.add(encode(self)));
        }
        self.attempt = Some(attempt);
    }

    pub(super) fn insert(&mut self, record: &Record, link: Link) {
        self.recent.insert(key(record.root, &record.path), (link, record.into()));
    }
}

/// An index with those of its blobs that have been needed.
pub(super) struct OpenIndex<'a, B> {
    pub index: Index,
    pub blobs: &'a mut B,
    directory: Option<Directory>,
    leaves: HashMap<Digest, Entries>,
    checkout: Option<Checkout>,
}

impl<'a, B: Blobs> OpenIndex<'a, B> {
    pub fn new(index: Index, checkout: Option<Checkout>, blobs: &'a mut B) -> Self {
        Self { index, blobs, directory: None, leaves: HashMap::new(), checkout }
    }

    pub fn get(&mut self, root: Root, path: &str) -> Result<Option<Entry>, B::Error> {
        let key = key(root, path);
        if let Some(entry) = self.index.recent.get(&key) {
            return Ok(Some(entry.clone()));
        }
        let directory = self.directory()?;
        let Some(&(_, leaf)) = directory.get(leaf_of(directory, &key)) else { return Ok(None) };
        Ok(self.leaf(leaf)?.get(&key).cloned())
    }

    pub fn baseline(&mut self, path: &str) -> Result<Option<Baseline>, B::Error> {
        self.checkout.as_mut().map_or(Ok(None), |checkout| checkout.get(path, self.blobs))
    }

    fn directory(&mut self) -> Result<&mut Directory, B::Error> {
        if let (Some(digest), None) = (self.index.directory, &self.directory) {
            self.directory = Some(load(self.blobs, &digest)?);
        }
        Ok(self.directory.get_or_insert_default())
    }

    fn leaf(&mut self, digest: Digest) -> Result<&mut Entries, B::Error> {
        Ok(match self.leaves.entry(digest) {
            Slot::Occupied(leaf) => leaf.into_mut(),
            Slot::Vacant(slot) => slot.insert(load(self.blobs, &digest)?),
        })
    }

    /// Moves the recent entries to their leaves, if they are too many for the run's record.
    pub fn close(mut self, spill: &mut Spill) -> Result<Index, B::Error> {
        if bytes_of(&self.index.recent) <= RECENT_BYTES_MAX {
            return Ok(self.index);
        }
        let mut directory = std::mem::take(self.directory()?);
        let mut additions = BTreeMap::<usize, Entries>::new();
        for (key, entry) in std::mem::take(&mut self.index.recent) {
            additions.entry(leaf_of(&directory, &key)).or_default().insert(key, entry);
        }
        // From the last, so that a split moves no leaf that is still to come.
        for (at, mut entries) in additions.into_iter().rev() {
            let replaced = at..directory.len().min(at + 1);
            if let Some(&(_, leaf)) = directory.get(at) {
                let mut merged = std::mem::take(self.leaf(leaf)?);
                merged.append(&mut entries);
                entries = merged;
            }
            directory.splice(replaced, store_leaves(entries, spill));
        }
        self.index.directory = Some(spill.add(encode(&directory)));
        Ok(self.index)
    }
}

fn store_leaves(entries: Entries, spill: &mut Spill) -> Directory {
    let bytes = bytes_of(&entries);
    let share = bytes.div_ceil(bytes.div_ceil(LEAF_BYTES_MAX));
    let (mut leaves, mut bytes_before) = (BTreeMap::<usize, Entries>::new(), 0);
    for (key, entry) in entries {
        let leaf = leaves.entry(bytes_before / share).or_default();
        bytes_before += key.len() + ENTRY_BYTES;
        leaf.insert(key, entry);
    }
    let store = |leaf: Entries| Some((leaf.keys().next()?.clone(), spill.add(encode(&leaf))));
    leaves.into_values().filter_map(store).collect()
}
