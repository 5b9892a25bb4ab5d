//! Opens entries of a directory that untrusted tools may be changing.
//!
//! Beneath the root, each call names one component relative to an open directory and follows no
//! link, so nothing that a tool does leads outside. Where a mode shuts the owner out, it is widened
//! for as long as the entry is open.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
    time::{Duration, SystemTime},
};

use rustix::{
    fs::{self, AtFlags, CWD, Dir, FileType, Mode, OFlags, Stat},
    io::{Errno, Result},
};

use crate::path::RelativePath;

/// Never waits for the other end of a FIFO, or adopts a terminal, that took a file's place.
pub(crate) const GUARDED: OFlags =
    OFlags::NOFOLLOW.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

/// How long two changes can share a timestamp. Kernels stamp files from a clock that ticks at least
/// every 10 ms; some file systems keep only whole or even seconds.
const FINE_TICK: Duration = Duration::from_millis(50);
const COARSE_TICK: Duration = Duration::from_millis(2050);

#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Moment {
    pub seconds: i64,
    pub nanos: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Status {
    pub kind: FileType,
    pub mode: u32,
    pub bytes: u64,
    pub modified: Moment,
    /// The kernel sets this on every change, and no tool can set it back.
    changed: Moment,
    /// Device and inode.
    pub identity: (u64, u64),
}

impl From<Stat> for Status {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
    fn from(stat: Stat) -> Self {
        Self {
            kind: FileType::from_raw_mode(stat.st_mode),
            mode: stat.st_mode as u32 & 0o7777,
            bytes: stat.st_size as u64,
            modified: Moment { seconds: stat.st_mtime as i64, nanos: stat.st_mtime_nsec as u32 },
            changed: Moment { seconds: stat.st_ctime as i64, nanos: stat.st_ctime_nsec as u32 },
            identity: (stat.st_dev as u64, stat.st_ino as u64),
        }
    }
}

impl Status {
    pub fn of(fd: impl AsFd) -> Result<Self> {
        fs::fstat(fd).map(Self::from)
    }

    pub fn changed(&self) -> (i64, u32) {
        (self.changed.seconds, self.changed.nanos)
    }

    /// This status, if any change after `now` is sure to alter it. One within the same tick is not.
    pub fn settled(self, now: SystemTime) -> Option<Self> {
        let tick = if self.changed.nanos == 0 { COARSE_TICK } else { FINE_TICK };
        let changed = Duration::new(self.changed.seconds.try_into().ok()?, self.changed.nanos);
        let age = now.duration_since(SystemTime::UNIX_EPOCH).ok()?.checked_sub(changed)?;
        (age > tick).then_some(self)
    }
}

pub(crate) fn mode(bits: u32) -> Mode {
    Mode::from_raw_mode(bits as _)
}

/// Turns "it is gone, or is now of another kind" into `None`.
pub(crate) fn unless_gone<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NXIO) => Ok(None),
        other => other.map(Some),
    }
}

/// A mode that was widened, and what it was before.
struct Widened {
    from: u32,
    to: u32,
}

impl Widened {
    fn undo(&self, fd: impl AsFd) -> Result<()> {
        // Any other mode was set by a tool meanwhile, and stays.
        if Status::of(&fd)?.mode == self.to { fs::fchmod(fd, mode(self.from)) } else { Ok(()) }
    }
}

#[cfg(target_os = "linux")]
fn widen(parent: BorrowedFd, name: &OsStr, bits: u32) -> Result<Widened> {
    use std::os::fd::AsRawFd;

    // Linux's `fchmodat` always follows links. A descriptor's entry in /proc leads only to its inode.
    let pinned = fs::openat(parent, name, OFlags::PATH | GUARDED, Mode::empty())?;
    let status = Status::of(&pinned)?;
    if status.kind == FileType::Symlink {
        return Err(Errno::LOOP);
    }
    let widened = Widened { from: status.mode, to: status.mode | bits };
    // Without /proc this fails with NOENT, which must not pass for a vanished file.
    fs::chmod(format!("/proc/self/fd/{}", pinned.as_raw_fd()), mode(widened.to))
        .map_err(|_| Errno::ACCESS)?;
    Ok(widened)
}

#[cfg(not(target_os = "linux"))]
fn widen(parent: BorrowedFd, name: &OsStr, bits: u32) -> Result<Widened> {
    let from = Status::from(fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?).mode;
    fs::chmodat(parent, name, mode(from | bits), AtFlags::SYMLINK_NOFOLLOW)?;
    Ok(Widened { from, to: from | bits })
}

fn open_as_owner(
    parent: BorrowedFd,
    name: &OsStr,
    flags: OFlags,
    bits: u32,
) -> Result<(OwnedFd, Option<Widened>)> {
    let open = || fs::openat(parent, name, flags | GUARDED, Mode::empty());
    match open() {
        Err(Errno::ACCESS) => {
            let widened = widen(parent, name, bits)?;
            Ok((open()?, Some(widened)))
        }
        opened => Ok((opened?, None)),
    }
}

/// The owner's permission bits that a use of a directory needs.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Read = 0o500,
    Write = 0o700,
}

pub(crate) struct Directory {
    stream: Dir,
    widened: Option<Widened>,
}

impl Directory {
    /// The directories above `path` are trusted; `path` itself must not be a link.
    pub fn open_root(path: &Path) -> Result<Self> {
        Self::open(CWD, without_trailing_slash(path), Access::Read)
    }

    pub fn open(parent: BorrowedFd, name: &OsStr, access: Access) -> Result<Self> {
        let bits = access as u32;
        let (fd, mut widened) = open_as_owner(parent, name, OFlags::DIRECTORY, bits)?;
        let from = Status::of(&fd)?.mode;
        // If this is refused, the directory is another user's, and its other bits decide.
        if from & bits != bits && fs::fchmod(&fd, mode(from | bits)).is_ok() {
            widened = Some(Widened { from, to: from | bits });
        }
        Ok(Self { stream: Dir::new(fd)?, widened })
    }

    pub fn fd(&self) -> Result<BorrowedFd<'_>> {
        self.stream.fd()
    }

    pub fn next_name(&mut self) -> Result<Option<OsString>> {
        while let Some(entry) = self.stream.read().transpose()? {
            let name = entry.file_name().to_bytes();
            if !matches!(name, b"." | b"..") {
                return Ok(Some(OsStr::from_bytes(name).into()));
            }
        }
        Ok(None)
    }

    pub fn status(&self, name: &OsStr) -> Result<Status> {
        fs::statat(self.fd()?, name, AtFlags::SYMLINK_NOFOLLOW).map(Status::from)
    }

    pub fn open_to_read(&self, name: &OsStr) -> Result<File> {
        let (fd, widened) = open_as_owner(self.fd()?, name, OFlags::RDONLY, 0o400)?;
        if let Some(widened) = widened {
            widened.undo(&fd)?;
        }
        Ok(fd.into())
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        if let (Some(widened), Ok(fd)) = (&self.widened, self.fd()) {
            // The owner could widen it, so only a failing disk refuses this.
            let _ = widened.undo(fd);
        }
    }
}

/// `link/` is followed even by a call that follows no link.
pub(crate) fn without_trailing_slash(path: &Path) -> &OsStr {
    path.components().as_path().as_os_str()
}

/// Reaches the parents of many paths, keeping open the directories that neighbours share.
pub(crate) struct Cursor {
    root: Directory,
    trail: Vec<(OsString, Directory)>,
}

impl Cursor {
    pub fn new(root: Directory) -> Self {
        Self { root, trail: Vec::new() }
    }

    pub fn parent_of(&mut self, path: &RelativePath) -> Result<&Directory> {
        let pairs = self.trail.iter().zip(path.ancestors());
        let shared = pairs.take_while(|((open, _), wanted)| open == wanted).count();
        self.trail.truncate(shared);
        for name in path.ancestors().skip(shared) {
            let directory = Directory::open(self.innermost().fd()?, name, Access::Read)?;
            self.trail.push((name.into(), directory));
        }
        Ok(self.innermost())
    }

    fn innermost(&self) -> &Directory {
        self.trail.last().map_or(&self.root, |(_, directory)| directory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_proves_nothing_within_the_tick_of_its_last_change() {
        let status = Status::of(tempfile::tempfile().unwrap()).unwrap();
        let is_settled = |nanos, now_millis| {
            let status = Status { changed: Moment { seconds: 100, nanos }, ..status };
            status.settled(SystemTime::UNIX_EPOCH + Duration::from_millis(now_millis)).is_some()
        };
        assert!(!is_settled(1, 99_000), "a change in the future");
        assert!(!is_settled(1, 100_020));
        assert!(is_settled(1, 100_100));
        assert!(!is_settled(0, 101_999), "a file system that keeps even seconds");
        assert!(is_settled(0, 103_000));
    }
}
