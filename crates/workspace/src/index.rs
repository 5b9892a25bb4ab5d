//! Stores a tree as a chain of pages, each of which overrides the ones beneath it.
//!
//! A page is a [`Header`] and then [`Record`]s to its end, in postcard's encoding. A save writes
//! the paths that changed, and takes in the pages on top that are not much heavier. So the chain
//! stays logarithmic in the size of the tree, however many saves there were.
//!
//! Reading trusts nothing: what [`load`] returns is a tree that a scan could have found.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use botferry_types::Digest;
use serde::{Deserialize, Serialize};

use crate::{
    BLOB_BYTES_MAX, Blobs, WorkspaceError,
    carried::{CARRIED_PAGE_WEIGHT_MAX, Carried, Carrier},
    disk::Moment,
    error::damaged,
    limits::Tally,
    packs::{Location, Locations},
    path::RelativePath,
    tree::{CHUNK_BYTES, DIRECTORY_MODE_BITS, FILE_MODE_BITS, Item, Node, Tree},
};

const FORMAT: u32 = 1;

/// The largest tree fills about 16 pages, and under 20 lighter ones lie on top.
const PAGES_MAX: usize = 64;

/// A chain weighs at most twice its tree, and the largest tree weighs under 256 MiB.
const CHAIN_WEIGHT_MAX: usize = 512 << 20;

/// Leaves room for the header.
const PAGE_WEIGHT_MAX: usize = BLOB_BYTES_MAX - 128;

/// A workspace as it was at one capture. Its size is bounded; the default is an empty workspace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Saved {
    format: u32,
    /// The top page.
    index: Option<Digest>,
    #[serde(default, skip_serializing_if = "Carried::is_empty")]
    pub(crate) carried: Carried,
}

impl Default for Saved {
    fn default() -> Self {
        Self { format: FORMAT, index: None, carried: Carried::default() }
    }
}

impl Saved {
    pub fn is_empty(&self) -> bool {
        self.index.is_none()
    }

    /// The one digest that stands in its text.
    pub fn index(&self) -> Option<Digest> {
        self.index
    }
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    beneath: Option<Digest>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    path: RelativePath,
    /// `None` deletes the path.
    node: Option<Node>,
    /// One for each chunk of the node.
    locations: Vec<Location>,
}

/// An upper bound on the encoded size of a record.
fn weight(path: &RelativePath, node: Option<&Node>) -> usize {
    let variable = |node: &Node| 160 * node.chunks().len() + node.target().map_or(0, <[u8]>::len);
    128 + path.bytes() + node.map_or(0, variable)
}

struct Page {
    digest: Digest,
    paths: Vec<RelativePath>,
    weight: usize,
}

/// The stored pages, bottom first.
#[derive(Default)]
pub(crate) struct Chain(Vec<Page>);

impl Chain {
    /// Its pages, and the packs in which these chunks lie.
    pub fn blobs(&self, locations: &Locations) -> Vec<Digest> {
        let packs: BTreeSet<_> = locations.values().map(|location| location.pack.digest).collect();
        self.0.iter().map(|page| page.digest).chain(packs).collect()
    }

    /// Stores `tree`, which differs from the chain only at `changed`. An error changes nothing.
    pub fn save(
        &mut self,
        changed: impl IntoIterator<Item = RelativePath>,
        tree: &Tree,
        locations: &Locations,
        mut blobs: Carrier,
    ) -> Result<Saved, WorkspaceError> {
        let (kept, paths) = self.plan(changed, tree);
        let mut beneath = self.0[..kept].last().map(|page| page.digest);
        let mut pages = Vec::new();
        for (paths, weight) in paginate(paths, tree) {
            let mut blob = encode(&Header { format: FORMAT, beneath }, Vec::new());
            for path in &paths {
                let node = node_at(tree, path);
                let chunks = node.into_iter().flat_map(Node::chunks);
                let locations = chunks.map(|chunk| locations[chunk]).collect();
                blob = encode(&Record { path: path.clone(), node: node.cloned(), locations }, blob);
            }
            let digest = blobs
                .keep(blob, weight <= CARRIED_PAGE_WEIGHT_MAX)
                .map_err(WorkspaceError::Blobs)?;
            beneath = Some(digest);
            pages.push(Page { digest, paths, weight });
        }
        blobs.settle().map_err(WorkspaceError::Blobs)?;
        self.0.splice(kept.., pages);
        let (mut carried, named) = (blobs.carried, self.blobs(locations));
        carried.0.retain(|digest, _| named.contains(digest));
        Ok(Saved { format: FORMAT, index: beneath, carried })
    }

    /// How many pages stay, and the paths to write on top of them.
    fn plan(
        &self,
        changed: impl IntoIterator<Item = RelativePath>,
        tree: &Tree,
    ) -> (usize, Vec<RelativePath>) {
        let mut paths = BTreeSet::new();
        let mut include = |path: RelativePath| {
            let weight = weight(&path, node_at(tree, &path));
            if paths.insert(path) { weight } else { 0 }
        };
        let mut new_weight: usize = changed.into_iter().map(&mut include).sum();
        let mut kept = &self.0[..];
        while let [rest @ .., top] = kept
            && top.weight <= 2 * new_weight
        {
            new_weight += top.paths.iter().cloned().map(&mut include).sum::<usize>();
            kept = rest;
        }
        let chain_weight = new_weight + kept.iter().map(|page| page.weight).sum::<usize>();
        let tree_weight: usize =
            tree.0.iter().map(|item| weight(&item.path, Some(&item.node))).sum();
        if kept.is_empty() || chain_weight > 2 * tree_weight {
            return (0, tree.0.iter().map(|item| item.path.clone()).collect());
        }
        (kept.len(), paths.into_iter().collect())
    }
}

fn node_at<'a>(tree: &'a Tree, path: &RelativePath) -> Option<&'a Node> {
    tree.get(path).map(|item| &item.node)
}

/// Cuts `paths` into pages, each with its weight.
fn paginate(paths: Vec<RelativePath>, tree: &Tree) -> Vec<(Vec<RelativePath>, usize)> {
    let mut pages: Vec<(Vec<_>, usize)> = Vec::new();
    for path in paths {
        let weight = weight(&path, node_at(tree, &path));
        match pages.last_mut() {
            Some((paths, sum)) if *sum + weight <= PAGE_WEIGHT_MAX => {
                paths.push(path);
                *sum += weight;
            }
            _ => pages.push((vec![path], weight)),
        }
    }
    pages
}

fn encode(value: &impl Serialize, blob: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(value, blob).expect("postcard encodes these types, and a Vec never fills")
}

fn decode<T: serde::de::DeserializeOwned>(
    rest: &mut &[u8],
    page: &Digest,
) -> Result<T, WorkspaceError> {
    let (value, after) = postcard::take_from_bytes(mem::take(rest))
        .map_err(|_| damaged(format!("{page} is not an index page")))?;
    *rest = after;
    Ok(value)
}

pub(crate) fn load(
    saved: &Saved,
    blobs: &mut dyn Blobs,
) -> Result<(Tree, Locations, Chain), WorkspaceError> {
    if saved.format != FORMAT {
        return Err(WorkspaceError::UnknownFormat(saved.format));
    }
    let (mut blobs, mut newest) = (saved.carried.over(blobs), BTreeMap::new());
    let (mut pages, mut chain_weight) = (Vec::new(), 0);
    let mut next = saved.index;
    while let Some(digest) = next {
        let blob = blobs.get(&digest).map_err(WorkspaceError::Blobs)?;
        if blob.len() > BLOB_BYTES_MAX || pages.len() == PAGES_MAX {
            return Err(damaged("its index is too large"));
        }
        let mut rest = &blob[..];
        let header: Header = decode(&mut rest, &digest)?;
        if header.format != FORMAT {
            return Err(damaged(format!("{digest} is not an index page of format {FORMAT}")));
        }
        let mut page = Page { digest, paths: Vec::new(), weight: 0 };
        while !rest.is_empty() {
            let record: Record = decode(&mut rest, &digest)?;
            if !record.is_valid() || page.paths.last().is_some_and(|last| *last >= record.path) {
                return Err(damaged(format!("index page {digest} has an invalid entry")));
            }
            page.weight += weight(&record.path, record.node.as_ref());
            if chain_weight + page.weight > CHAIN_WEIGHT_MAX {
                return Err(damaged("its index is too large"));
            }
            page.paths.push(record.path.clone());
            newest.entry(record.path).or_insert((record.node, record.locations));
        }
        chain_weight += page.weight;
        pages.push(page);
        next = header.beneath;
    }
    pages.reverse();
    let (tree, locations) = assemble(newest)?;
    let chain = Chain(pages);
    let named = chain.blobs(&locations);
    if !saved.carried.0.keys().all(|digest| named.contains(digest)) {
        return Err(damaged("it carries a blob that its index does not name"));
    }
    Ok((tree, locations, chain))
}

fn assemble(
    records: BTreeMap<RelativePath, (Option<Node>, Vec<Location>)>,
) -> Result<(Tree, Locations), WorkspaceError> {
    let (mut tree, mut locations, mut tally) =
        (Tree::default(), Locations::new(), Tally::default());
    for (path, (node, places)) in records {
        let Some(node) = node else { continue };
        let parent = path.parent();
        if !parent.is_root() && !matches!(node_at(&tree, &parent), Some(Node::Directory { .. })) {
            return Err(damaged("an entry of its index lies in no directory"));
        }
        let is_within_limits = tally.admit_entry()
            && tally.admit_bytes(node.content().map_or(0, |content| content.bytes))
            && tally.add_name(path.bytes() + node.target().map_or(0, <[u8]>::len)).is_ok();
        if !is_within_limits {
            return Err(damaged("it is over the limits of a workspace"));
        }
        for (chunk, place) in node.chunks().iter().zip(places) {
            if *locations.entry(*chunk).or_insert(place) != place {
                return Err(damaged(format!("its index has two places for {chunk}")));
            }
        }
        tree.0.push(Item { path, node, proof: None, identity: None });
    }
    Ok((tree, locations))
}

impl Record {
    fn is_valid(&self) -> bool {
        let is_moment = |moment: &Moment| moment.nanos < 1_000_000_000;
        let is_valid_node = |node: &Node| match node {
            Node::File { mode, modified, content } => {
                mode & !FILE_MODE_BITS == 0
                    && is_moment(modified)
                    && content.parts.is_empty() == (content.bytes <= CHUNK_BYTES)
                    && self.covers(content.bytes)
            }
            Node::Directory { mode, modified } => {
                mode & !DIRECTORY_MODE_BITS == 0 && is_moment(modified)
            }
            Node::Symlink { modified, target } => is_moment(modified) && !target.contains(&0),
            Node::LeftOut | Node::Removed => true,
        };
        self.path.is_valid()
            && self.node.as_ref().is_none_or(is_valid_node)
            && self.node.as_ref().map_or(0, |node| node.chunks().len()) == self.locations.len()
    }

    /// Whether the locations are those of a file of this size: whole chunks, and then the rest.
    fn covers(&self, bytes: u64) -> bool {
        let starts = (0..bytes).step_by(CHUNK_BYTES as usize);
        let lengths = starts.map(|start| CHUNK_BYTES.min(bytes - start));
        lengths.eq(self.locations.iter().map(|location| u64::from(location.bytes)))
            && self.locations.iter().all(|location| location.pack.bytes as usize <= BLOB_BYTES_MAX)
    }
}
