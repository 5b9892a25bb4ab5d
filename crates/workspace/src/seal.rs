//! Tells whether anything in a tree has changed, without reading a file.
//!
//! Whatever is done to an entry moves its change time, which no program can set back. That covers
//! its content, mode, owner, times, links and attributes. It does not cover a write through a memory
//! mapping, or what a crash leaves of a file: the caller must rule those out.

use std::{io, os::unix::ffi::OsStrExt as _, path::Path};

use botferry_types::{Digest, Hasher};
use rustix::fs::{FileType, Stat, flistxattr, lstat};

use crate::{
    DEPTH_MAX,
    baseline::outlast,
    disk::{Access, Directory, Status},
};

/// The unit in which common file systems give out space.
const BLOCK_BYTES: u64 = 4096;
/// A longer list of names fails the check.
const ATTRIBUTE_NAMES_BYTES_MAX: usize = 256;

/// The state of one tree. It still holds after the tree is moved within its file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seal {
    pub digest: Digest,
    /// About what the tree takes on disk.
    pub disk_bytes: u64,
}

impl Seal {
    /// Nothing else is using the tree. The seal holds only for the same `subject`.
    pub fn set(tree: &Path, subject: &str) -> io::Result<Self> {
        let mut root = Directory::open_root(tree)?;
        let survey = Survey::of(&mut root, subject)?;
        if survey.newest.1 == 0 {
            return Err(io::Error::other("the file system keeps only whole seconds"));
        }
        outlast(&root, survey.newest)?;
        survey.finish(&root, lstat(tree)?)
    }

    /// False on any change, and on any doubt.
    pub fn holds(&self, tree: &Path, subject: &str) -> bool {
        let found = || {
            // Opening can widen the mode.
            let stat = lstat(tree)?;
            let mut root = Directory::open_root(tree)?;
            Survey::of(&mut root, subject)?.finish(&root, stat)
        };
        found().is_ok_and(|found| found == *self)
    }
}

#[derive(Default)]
struct Survey {
    hasher: Hasher,
    disk_bytes: u64,
    /// The last change beneath the root.
    newest: (i64, u32),
}

impl Survey {
    fn of(root: &mut Directory, subject: &str) -> io::Result<Self> {
        let mut survey = Self::default();
        survey.hasher.update(subject);
        survey.walk(root, 0)?;
        Ok(survey)
    }

    fn walk(&mut self, directory: &mut Directory, depth: usize) -> io::Result<()> {
        if depth == DEPTH_MAX {
            return Err(io::Error::other("the tree is too deep"));
        }
        while let Some(name) = directory.next_name()? {
            let status = directory.status(&name)?;
            let (seconds, nanos) = status.changed();
            self.hasher.update(name.as_bytes());
            self.add(&status, [seconds.cast_unsigned(), nanos.into()]);
            self.newest = self.newest.max((seconds, nanos));
            if status.kind == FileType::Directory {
                self.walk(&mut Directory::open(directory.fd()?, &name, Access::Read)?, depth + 1)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, status: &Status, [seconds, nanos]: [u64; 2]) {
        let (device, inode) = status.identity;
        for number in [device, inode, status.mode.into(), status.bytes, seconds, nanos] {
            self.hasher.update(number.to_le_bytes());
        }
        self.disk_bytes += status.bytes.max(1).next_multiple_of(BLOCK_BYTES);
    }

    /// A move sets the root's change time, so each thing that this time stands for is looked at.
    fn finish(mut self, root: &Directory, stat: Stat) -> io::Result<Seal> {
        let status = Status::from(stat);
        self.add(&status, [status.modified.seconds.cast_unsigned(), status.modified.nanos.into()]);
        self.hasher.update([stat.st_uid, stat.st_gid].map(u32::to_le_bytes).as_flattened());
        let mut names = [0; ATTRIBUTE_NAMES_BYTES_MAX];
        let length = flistxattr(root.fd()?, &mut names[..])?;
        self.hasher.update(&names[..length]);
        Ok(Seal { digest: self.hasher.finish(), disk_bytes: self.disk_bytes })
    }
}
