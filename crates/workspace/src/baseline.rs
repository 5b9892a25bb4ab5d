//! What a directory held before anything was restored into it, such as a repository's checkout.
//!
//! Whoever restores the workspace makes the same baseline again, so only what differs from it is
//! saved. Its files are never read: one is unchanged for as long as it keeps its status.

use std::{fs, io, path::Path, thread, time::Duration};

use rustix::fs::{Timespec, Timestamps, UTIME_NOW, futimens};

use crate::{
    WorkspaceError,
    disk::{Directory, Status},
    error::failed,
    path::RelativePath,
    rebuildable::Rebuildable,
    remove_tree,
    scan::{Found, open_root, scan},
    tree::{Node, Tree},
};

const PROBE_INTERVAL: Duration = Duration::from_millis(1);
/// Outlasts the tick of a file system that keeps only even seconds.
const PROBES_MAX: usize = 5000;

type Listing = Vec<(RelativePath, Found)>;

/// In path order.
pub(crate) struct Baseline(Listing);

impl Baseline {
    /// No tool has started.
    pub fn of(dir: &Path, rebuildable: &Rebuildable) -> Result<Self, WorkspaceError> {
        let mut root = open_root(dir)?;
        let listing = scan(&mut root, rebuildable)?;
        let changes = listing.iter().filter_map(|(_, found)| match found {
            Found::File(status) => Some(status),
            Found::Other(_) => None,
        });
        if let Some(newest) = changes.max_by_key(|status| status.changed()) {
            outlast(&root, newest.changed()).map_err(failed("stamp", &RelativePath::default()))?;
        }
        Ok(Self(listing))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn holds(&self, path: &RelativePath) -> bool {
        self.0.binary_search_by(|(held, _)| held.cmp(path)).is_ok()
    }

    pub fn at_and_below<'a>(
        &'a self,
        path: &RelativePath,
    ) -> impl Iterator<Item = &'a (RelativePath, Found)> + use<'a> {
        let rest = &self.0[self.0.partition_point(|(held, _)| held < path)..];
        rest[..rest.partition_point(|(held, _)| held.is_at_or_below(path))].iter()
    }

    /// What a scan has that the baseline has not, and a mark for each topmost entry that is gone,
    /// with the directories that lead to them.
    pub fn differences(&self, scanned: Listing) -> Listing {
        if self.is_empty() {
            return scanned;
        }
        let (mut differences, mut before) = (Differences::default(), self.0.iter().peekable());
        for (path, found) in scanned {
            while let Some((gone, _)) = before.next_if(|(held, _)| *held < path) {
                differences.remove(gone);
            }
            let is_same = match (before.next_if(|(held, _)| *held == path), &found) {
                (Some((_, Found::File(was))), Found::File(is)) => was == is,
                (Some((_, Found::Other(was))), Found::Other(is)) => {
                    was == is && *is != Node::LeftOut
                }
                _ => false,
            };
            differences.visit(path, found, is_same);
        }
        before.for_each(|(gone, _)| differences.remove(gone));
        differences.kept
    }

    /// Removes what `tree` deletes or replaces. A parent comes before what it holds and stays only
    /// if it is a directory, so no path here leads through a link.
    pub fn make_room(&self, dir: &Path, tree: &Tree) -> Result<(), WorkspaceError> {
        for item in tree.0.iter().filter(|item| self.holds(&item.path)) {
            let place = dir.join(item.path.to_path_buf());
            let is_directory = fs::symlink_metadata(&place).is_ok_and(|found| found.is_dir());
            if !(is_directory && matches!(item.node, Node::Directory { .. })) {
                remove_tree(&place).map_err(failed("restore", &item.path))?;
            }
        }
        Ok(())
    }
}

/// Returns once the file system's clock has passed this moment, so that any later change shows.
pub(crate) fn outlast(root: &Directory, moment: (i64, u32)) -> io::Result<()> {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    for _ in 0..PROBES_MAX {
        futimens(root.fd()?, &Timestamps { last_access: now, last_modification: now })?;
        if Status::of(root.fd()?)?.changed() > moment {
            return Ok(());
        }
        thread::sleep(PROBE_INTERVAL);
    }
    Err(io::Error::other("the file system's clock does not advance"))
}

#[derive(Default)]
struct Differences {
    kept: Listing,
    /// The directories that lead to the latest path. Each keeps its entry until it is needed.
    trail: Vec<(RelativePath, Option<Found>)>,
}

impl Differences {
    fn visit(&mut self, path: RelativePath, found: Found, is_same: bool) {
        let is_directory = matches!(found, Found::Other(Node::Directory { .. }));
        if is_same && !is_directory {
            return;
        }
        self.climb_to(&path);
        if is_directory {
            self.trail.push((path, Some(found)));
            if !is_same {
                self.keep_trail();
            }
        } else {
            self.keep_trail();
            self.kept.push((path, found));
        }
    }

    fn remove(&mut self, path: &RelativePath) {
        if self.climb_to(path) {
            self.keep_trail();
            self.kept.push((path.clone(), Found::Other(Node::Removed)));
        }
    }

    /// Leaves the directories that do not hold `path`, and says whether its parent is still there.
    fn climb_to(&mut self, path: &RelativePath) -> bool {
        let depth = path.ancestors().count();
        let leads_there = |(directory, _): &&(RelativePath, _)| {
            directory.names().zip(path.names()).all(|(its, wanted)| its == wanted)
        };
        self.trail.truncate(self.trail.iter().take(depth).take_while(leads_there).count());
        self.trail.len() == depth
    }

    fn keep_trail(&mut self) {
        let unkept = self.trail.iter_mut();
        self.kept.extend(unkept.filter_map(|(path, found)| Some((path.clone(), found.take()?))));
    }
}
