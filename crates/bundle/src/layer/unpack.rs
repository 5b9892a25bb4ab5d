//! Writes a layer's files into a new directory. A file costs an open, a write and a close.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    os::fd::OwnedFd,
    path::Path,
};

use rustix::fs::{self, AtFlags, Mode, OFlags};

use super::read::{BUFFER_BYTES, Local, Member, read_listed};
use crate::{Exclusion, LayerError, LayerRef, disk::DIRECTORY_FLAGS, rules::ancestors};

/// Writable, so that removal needs no change of mode.
const DIRECTORY_MODE: Mode = Mode::from_raw_mode(0o755);

/// Checks a layer's tar while it writes the files, read-only, into `into`, which must not exist.
/// After an error, nothing in `into` may be used, and the caller removes it.
pub fn unpack_layer(tar: impl Read, layer: &LayerRef, into: &Path) -> Result<(), LayerError> {
    let mut target = Target::create(into)?;
    let buffer_bytes = layer.bytes.clamp(1, BUFFER_BYTES as u64) as usize;
    read_listed(BufReader::with_capacity(buffer_bytes, Local(tar)), layer, |member| {
        let name = member.path.rsplit('/').next().unwrap_or_default();
        match Exclusion::of_name(name, false) {
            Some(Exclusion::AuthorDocument) => Ok(None),
            _ => target.create_file(member).map(Some),
        }
    })
}

struct Target {
    root: OwnedFd,
    /// Whether the umask takes bits away, which then have to be put back.
    masked: bool,
    previous_path: String,
}

impl Target {
    fn create(path: &Path) -> io::Result<Self> {
        fs::mkdir(path, DIRECTORY_MODE)?;
        let root = fs::open(path, DIRECTORY_FLAGS, Mode::empty())?;
        let masked = !Mode::from_raw_mode(fs::fstat(&root)?.st_mode).contains(DIRECTORY_MODE);
        if masked {
            fs::fchmod(&root, DIRECTORY_MODE)?;
        }
        Ok(Self { root, masked, previous_path: String::new() })
    }

    fn create_file(&mut self, Member { path, executable, .. }: &Member) -> io::Result<File> {
        // Paths are sorted, so a directory exists already exactly if the previous file is in it.
        for directory in ancestors(path) {
            if !self.previous_path.starts_with(&path[..=directory.len()]) {
                fs::mkdirat(&self.root, directory, DIRECTORY_MODE)?;
                if self.masked {
                    fs::chmodat(&self.root, directory, DIRECTORY_MODE, AtFlags::empty())?;
                }
            }
        }
        self.previous_path.clone_from(path);
        let mode = Mode::from_raw_mode(if *executable { 0o555 } else { 0o444 });
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = fs::openat(&self.root, path, flags, mode)?;
        if self.masked {
            fs::fchmod(&file, mode)?;
        }
        Ok(file.into())
    }
}
