//! Lists a workspace within its limits. It reads no file, so a refusal is quick.

use std::{
    cmp::Reverse,
    ffi::OsString,
    path::{Path, PathBuf},
};

use rustix::{
    fs::{self, FileType},
    io::Errno,
};

use crate::{
    DEPTH_MAX, ENTRIES_MAX, WORKSPACE_BYTES_MAX, WorkspaceError,
    disk::{Access, Directory, Status, unless_gone},
    error::failed,
    limits::Tally,
    path::RelativePath,
    rebuildable::Rebuildable,
    tree::Node,
};

/// How many culprits a refusal names.
const CULPRITS_MAX: usize = 5;

pub(crate) enum Found {
    /// A regular file, whose content is not known yet.
    File(Status),
    Other(Node),
}

pub(crate) fn open_root(dir: &Path) -> Result<Directory, WorkspaceError> {
    Directory::open_root(dir).map_err(failed("open", &RelativePath::default()))
}

/// Everything beneath `root`, in path order.
pub(crate) fn scan(
    root: &mut Directory,
    rebuildable: &Rebuildable,
) -> Result<Vec<(RelativePath, Found)>, WorkspaceError> {
    let mut scan =
        Scan { rebuildable, tally: Tally::default(), found: Vec::new(), crowds: Vec::new() };
    scan.walk(root, &RelativePath::default(), 0)?;
    let sizes = scan.found.iter().filter_map(|(path, found)| match found {
        Found::File(status) => Some((path, status.bytes)),
        Found::Other(_) => None,
    });
    if !sizes.clone().all(|(_, bytes)| scan.tally.admit_bytes(bytes)) {
        return Err(too_large(sizes));
    }
    Ok(scan.found)
}

pub(crate) fn too_large<'a>(
    sizes: impl Iterator<Item = (&'a RelativePath, u64)>,
) -> WorkspaceError {
    WorkspaceError::TooLarge { bytes_max: WORKSPACE_BYTES_MAX, largest: culprits(sizes) }
}

fn culprits<'a>(sizes: impl Iterator<Item = (&'a RelativePath, u64)>) -> Vec<(PathBuf, u64)> {
    let mut sizes: Vec<_> = sizes.collect();
    sizes.sort_by_key(|&(_, size)| Reverse(size));
    sizes.iter().take(CULPRITS_MAX).map(|(path, size)| (path.to_path_buf(), *size)).collect()
}

struct Scan<'a> {
    rebuildable: &'a Rebuildable,
    tally: Tally,
    found: Vec<(RelativePath, Found)>,
    /// The entries in the root, and beneath each directory in it. The last is being walked.
    crowds: Vec<(RelativePath, u64)>,
}

impl Scan<'_> {
    fn walk(
        &mut self,
        directory: &mut Directory,
        path: &RelativePath,
        depth: usize,
    ) -> Result<(), WorkspaceError> {
        if depth <= 1 {
            self.crowds.push((path.clone(), 0));
        }
        for name in self.sorted_names(directory, path)? {
            let path = path.join(&name);
            if depth == DEPTH_MAX {
                let path = path.to_path_buf();
                return Err(WorkspaceError::TooDeep { depth_max: DEPTH_MAX, path });
            }
            self.tally.add_name(path.bytes())?;
            let found = self.inspect(directory, &path).map_err(failed("inspect", &path))?;
            let Some((found, inner)) = found else { continue };
            if let Found::Other(Node::Symlink { target, .. }) = &found {
                self.tally.add_name(target.len())?;
            }
            self.found.push((path.clone(), found));
            if let Some(mut inner) = inner {
                self.walk(&mut inner, &path, depth + 1)?;
            }
        }
        Ok(())
    }

    fn sorted_names(
        &mut self,
        directory: &mut Directory,
        path: &RelativePath,
    ) -> Result<Vec<OsString>, WorkspaceError> {
        let mut names = Vec::new();
        while let Some(name) = directory.next_name().map_err(failed("list", path))? {
            if let Some((_, entries)) = self.crowds.last_mut() {
                *entries += 1;
            }
            if !self.tally.admit_entry() {
                let fullest = culprits(self.crowds.iter().map(|(path, entries)| (path, *entries)));
                return Err(WorkspaceError::TooManyEntries { entries_max: ENTRIES_MAX, fullest });
            }
            names.push(name);
        }
        names.sort_unstable();
        // A name that is removed and made again during the listing can come twice.
        names.dedup();
        Ok(names)
    }

    /// What `path` is, and the directory to walk next. `None` if it is gone or cannot be saved.
    fn inspect(
        &self,
        parent: &Directory,
        path: &RelativePath,
    ) -> Result<Option<(Found, Option<Directory>)>, Errno> {
        let Some(status) = unless_gone(parent.status(path.name()))? else { return Ok(None) };
        let modified = status.modified;
        Ok(match status.kind {
            FileType::RegularFile => Some((Found::File(status), None)),
            FileType::Directory if self.rebuildable.covers(path) => {
                Some((Found::Other(Node::LeftOut), None))
            }
            FileType::Directory => {
                let node = Node::Directory { mode: status.mode, modified };
                unless_gone(Directory::open(parent.fd()?, path.name(), Access::Read))?
                    .map(|inner| (Found::Other(node), Some(inner)))
            }
            FileType::Symlink => match fs::readlinkat(parent.fd()?, path.name(), Vec::new()) {
                // No longer a link.
                Err(Errno::INVAL) => None,
                target => unless_gone(target)?.map(|target| {
                    (Found::Other(Node::Symlink { modified, target: target.into_bytes() }), None)
                }),
            },
            _ => None,
        })
    }
}
