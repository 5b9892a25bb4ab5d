//! Removes a tree, whatever modes and depth tools left in it.
//!
//! It only ever descends: `..` could lead outside if a tool moved a directory meanwhile. To keep
//! the stack and the open descriptors few, a deep directory is moved up to the root and removed
//! from there.

use std::{
    ffi::OsStr,
    io,
    os::fd::{AsFd, BorrowedFd},
    path::Path,
};

use rustix::{
    fs::{self, AtFlags, CWD},
    io::{Errno, Result},
};

use crate::disk::{Access, Directory, unless_gone, without_trailing_slash};

const OPEN_DIRECTORIES_MAX: usize = 32;

/// A process that still writes into the tree must not hold the removal for ever.
const PASSES_MAX: usize = 8;

/// Removes `path` and all beneath it, following no link. It is no error if `path` is absent.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let path = without_trailing_slash(path);
    for _ in 0..PASSES_MAX {
        if remove_leaf(CWD, path)? {
            return Ok(());
        }
        if let Some(root) = unless_gone(Directory::open(CWD, path, Access::Write))? {
            empty_root(root)?;
        }
    }
    if remove_leaf(CWD, path)? { Ok(()) } else { Err(Errno::NOTEMPTY.into()) }
}

/// Removes anything but a directory that holds something, and says whether the name is gone.
fn remove_leaf(parent: BorrowedFd, name: &OsStr) -> Result<bool> {
    let removed = match fs::unlinkat(parent, name, AtFlags::REMOVEDIR) {
        Err(Errno::NOTDIR) => fs::unlinkat(parent, name, AtFlags::empty()),
        other => other,
    };
    match removed {
        Ok(()) | Err(Errno::NOENT | Errno::NOTDIR) => Ok(true),
        Err(Errno::NOTEMPTY | Errno::EXIST | Errno::ISDIR) => Ok(false),
        Err(error) => Err(error),
    }
}

fn empty_root(mut root: Directory) -> Result<()> {
    let anchor = rustix::io::fcntl_dupfd_cloexec(root.fd()?, 0)?;
    let mut removal = Removal { root: anchor.as_fd(), hoisted: 0 };
    removal.empty(&mut root, 1)?;
    let mut removed = 0;
    while removed < removal.hoisted {
        removed += 1;
        removal.remove(removal.root, hoisted_name(removed).as_ref(), 1)?;
    }
    Ok(())
}

fn hoisted_name(number: u64) -> String {
    format!(".removing-{number}")
}

struct Removal<'a> {
    root: BorrowedFd<'a>,
    /// The number in the last name given to a directory that was moved to the root.
    hoisted: u64,
}

impl Removal<'_> {
    fn empty(&mut self, directory: &mut Directory, depth: usize) -> Result<()> {
        while let Some(name) = directory.next_name()? {
            self.remove(directory.fd()?, &name, depth)?;
        }
        Ok(())
    }

    /// What a running process adds meanwhile is left to the next pass.
    fn remove(&mut self, parent: BorrowedFd, name: &OsStr, depth: usize) -> Result<()> {
        if remove_leaf(parent, name)? {
            return Ok(());
        }
        // Moving a directory needs write access to it, too.
        let Some(mut directory) = unless_gone(Directory::open(parent, name, Access::Write))? else {
            return Ok(());
        };
        if depth == OPEN_DIRECTORIES_MAX {
            return self.hoist(parent, name);
        }
        self.empty(&mut directory, depth + 1)?;
        remove_leaf(parent, name).map(drop)
    }

    fn hoist(&mut self, parent: BorrowedFd, name: &OsStr) -> Result<()> {
        loop {
            self.hoisted += 1;
            match fs::renameat(parent, name, self.root, hoisted_name(self.hoisted)) {
                // The name is taken.
                Err(Errno::NOTEMPTY | Errno::EXIST | Errno::NOTDIR) => {}
                moved => return unless_gone(moved).map(drop),
            }
        }
    }
}
