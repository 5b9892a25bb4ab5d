//! What a workspace holds: its entries in path order, with the digests of their contents.

use std::{cmp::Ordering, slice};

use botferry_types::Digest;
use serde::{Deserialize, Serialize};

use crate::{
    changes::Identity,
    disk::{Moment, Status},
    path::RelativePath,
};

/// Files are cut at multiples of this, so an append to a large file stores only its end.
pub(crate) const CHUNK_BYTES: u64 = 1 << 20;

/// Without set-user-id and set-group-id: a restored file belongs to the runner, who may be root.
pub(crate) const FILE_MODE_BITS: u32 = 0o1777;
pub(crate) const DIRECTORY_MODE_BITS: u32 = 0o7777;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Node {
    File {
        mode: u32,
        modified: Moment,
        content: Content,
    },
    Directory {
        mode: u32,
        modified: Moment,
    },
    Symlink {
        modified: Moment,
        target: Vec<u8>,
    },
    LeftOut,
    /// The baseline has this entry, and the workspace no longer does.
    Removed,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Content {
    pub bytes: u64,
    pub sha256: Digest,
    /// The digest of each chunk. Empty if there is only one, whose digest is `sha256`.
    pub parts: Vec<Digest>,
}

impl Content {
    pub fn chunks(&self) -> &[Digest] {
        match self.bytes {
            1..=CHUNK_BYTES => slice::from_ref(&self.sha256),
            _ => &self.parts,
        }
    }
}

impl Node {
    pub fn content(&self) -> Option<&Content> {
        match self {
            Self::File { content, .. } => Some(content),
            _ => None,
        }
    }

    pub fn chunks(&self) -> &[Digest] {
        self.content().map_or(&[], Content::chunks)
    }

    pub fn target(&self) -> Option<&[u8]> {
        match self {
            Self::Symlink { target, .. } => Some(target),
            _ => None,
        }
    }
}

pub(crate) struct Item {
    pub path: RelativePath,
    pub node: Node,
    /// A status that proves, for as long as the file keeps it, that the content is still `node`'s.
    /// It is true of one disk only, and never saved.
    pub proof: Option<Status>,
    pub identity: Option<Identity>,
}

/// Sorted by path. The parent of each item is the root or a directory of the tree.
#[derive(Default)]
pub(crate) struct Tree(pub Vec<Item>);

impl Tree {
    pub fn get(&self, path: &RelativePath) -> Option<&Item> {
        self.0.binary_search_by(|item| item.path.cmp(path)).ok().map(|at| &self.0[at])
    }

    /// The paths that were created, changed or deleted since `before`.
    pub fn changes_since(&self, before: &Self) -> Vec<RelativePath> {
        let (mut old, mut new) = (&before.0[..], &self.0[..]);
        let mut changed = Vec::new();
        while let ([was, old_rest @ ..], [is, new_rest @ ..]) = (old, new) {
            let order = was.path.cmp(&is.path);
            if order.is_ne() || was.node != is.node {
                changed.push((&was.path).min(&is.path).clone());
            }
            (old, new) = match order {
                Ordering::Less => (old_rest, new),
                Ordering::Equal => (old_rest, new_rest),
                Ordering::Greater => (old, new_rest),
            };
        }
        changed.extend(old.iter().chain(new).map(|item| item.path.clone()));
        changed
    }
}
