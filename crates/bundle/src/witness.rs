//! Tells whether freezing a catalog's bot again would give the same result, mostly without reading.
//!
//! Any edit moves a file's change time, which no program can set back. But a second edit within one
//! tick of the file system's clock leaves it where the first put it. So an entry that changed just
//! before the freeze is also compared by content, until one comparison starts after that tick.

use std::{
    collections::BTreeMap,
    ffi::CString,
    io,
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use botferry_types::{Digest, Hasher};
use rustix::fs::{self, FileType, Mode, OFlags, Stat};

use crate::disk::{FILE_FLAGS, kind, names_in, read_file, stat};

/// Well over the 10 ms of the kernel's coarse clock.
const FINE_TICK: Duration = Duration::from_millis(100);
/// For times without a fraction. The coarsest file systems count in twos of seconds.
const COARSE_TICK: Duration = Duration::from_secs(3);
/// Reading and hashing this much takes about as long as a `stat`.
const BYTES_PER_STAT: usize = 1024;

/// What a freeze saw in the catalog. That of a path or of a thaw never holds.
#[derive(Debug, Default)]
pub struct Witness {
    /// When the freeze began, since the epoch. `None` if nothing is recorded.
    began: Option<Duration>,
    /// As configured, so that a link on the way to it is followed anew.
    catalog: Option<PathBuf>,
    entries: BTreeMap<String, Seen>,
}

#[derive(Debug)]
enum Seen {
    /// Only what was there mattered, if anything was.
    Kind(Option<FileType>),
    /// A file that was read, or a directory that was listed.
    Read { stamp: Stamp, recent: Option<Box<Recent>> },
}

#[derive(Debug)]
struct Recent {
    content: Digest,
    settled: AtomicBool,
}

#[derive(Debug, PartialEq, Eq)]
struct Stamp {
    device: u64,
    inode: u64,
    mode: u32,
    size: u64,
    modified: (i64, i64),
    changed: Duration,
}

impl Stamp {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between platforms")]
    fn of(stat: &Stat) -> Self {
        Self {
            device: stat.st_dev as u64,
            inode: stat.st_ino as u64,
            mode: stat.st_mode as u32,
            size: stat.st_size as u64,
            modified: (stat.st_mtime as i64, stat.st_mtime_nsec as i64),
            changed: Duration::new(stat.st_ctime.max(0) as u64, stat.st_ctime_nsec as u32),
        }
    }

    /// Whether every edit from `instant` on must move the change time.
    fn is_settled_at(&self, instant: Duration) -> bool {
        let tick = if self.changed.subsec_nanos() == 0 { COARSE_TICK } else { FINE_TICK };
        instant.saturating_sub(self.changed) > tick
    }
}

impl Witness {
    pub(crate) fn of_catalog(catalog: Option<PathBuf>) -> Self {
        Self { began: Some(now()), catalog, entries: BTreeMap::new() }
    }

    /// False on any edit, and on any doubt.
    pub fn still_holds(&self) -> bool {
        let Some(catalog) = self.catalog.as_ref().filter(|_| !self.entries.is_empty()) else {
            return self.began.is_some();
        };
        let began = now();
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        fs::open(catalog, flags, Mode::empty()).is_ok_and(|catalog| {
            let holds = |(path, seen): (&String, &Seen)| {
                seen.holds(catalog.as_fd(), Path::new(path), began).unwrap_or(false)
            };
            self.entries.iter().all(holds)
        })
    }

    /// The work of the next [`Self::still_holds`], in `stat` calls. Content that it must still
    /// compare counts too.
    pub fn cost(&self) -> usize {
        let comparing = |seen: &Seen| {
            seen.unsettled().map_or(0, |(stamp, _)| 3 + stamp.size as usize / BYTES_PER_STAT)
        };
        self.entries.len() + self.entries.values().map(comparing).sum::<usize>()
    }

    /// For another thread of the same freeze.
    pub(crate) fn fork(&self) -> Self {
        Self { began: self.began, ..Self::default() }
    }

    pub(crate) fn absorb(&mut self, fork: Self) {
        if fork.began.is_none() {
            *self = fork;
            return;
        }
        for (path, seen) in fork.entries {
            if self.began.is_some() {
                self.record(&path, seen);
            }
        }
    }

    pub(crate) fn saw_kind(&mut self, path: &str, kind: Option<FileType>) {
        if self.began.is_some() {
            self.record(path, Seen::Kind(kind));
        }
    }

    /// `stat` was taken before `data` was read.
    pub(crate) fn saw_file(&mut self, path: &str, stat: &Stat, data: &[u8]) {
        self.saw_content(path, stat, || Digest::of(data));
    }

    /// `stat` was taken before `names` were listed.
    pub(crate) fn saw_directory(&mut self, path: &str, stat: &Stat, names: &[(CString, FileType)]) {
        self.saw_content(path, stat, || digest_names(names));
    }

    fn saw_content(&mut self, path: &str, stat: &Stat, content: impl FnOnce() -> Digest) {
        let Some(began) = self.began else { return };
        let stamp = Stamp::of(stat);
        let recent = (!stamp.is_settled_at(began))
            .then(|| Box::new(Recent { content: content(), settled: false.into() }));
        self.record(path, Seen::Read { stamp, recent });
    }

    fn record(&mut self, path: &str, seen: Seen) {
        match (self.entries.get(path), &seen) {
            // The freeze raced with an edit, so no state of the disk stands for its result.
            (Some(earlier), _) if !earlier.agrees_with(&seen) => *self = Self::default(),
            (None, _) | (Some(Seen::Kind(_)), Seen::Read { .. }) => {
                self.entries.insert(path.into(), seen);
            }
            (Some(_), _) => {}
        }
    }
}

impl Seen {
    fn kind(&self) -> Option<FileType> {
        match self {
            Self::Kind(kind) => *kind,
            Self::Read { stamp, .. } => Some(FileType::from_raw_mode(stamp.mode as _)),
        }
    }

    fn agrees_with(&self, later: &Self) -> bool {
        match (self, later) {
            (Self::Read { stamp, .. }, Self::Read { stamp: later, .. }) => stamp == later,
            _ => self.kind() == later.kind(),
        }
    }

    fn unsettled(&self) -> Option<(&Stamp, &Recent)> {
        let Self::Read { stamp, recent: Some(recent) } = self else { return None };
        (!recent.settled.load(Relaxed)).then_some((stamp, recent))
    }

    fn holds(&self, catalog: BorrowedFd, path: &Path, began: Duration) -> io::Result<bool> {
        let found = stat(catalog, path)?;
        let looks_the_same = match self {
            Self::Kind(expected) => found.as_ref().map(kind) == *expected,
            Self::Read { stamp, .. } => found.is_some_and(|found| Stamp::of(&found) == *stamp),
        };
        let Some((stamp, recent)) = self.unsettled().filter(|_| looks_the_same) else {
            return Ok(looks_the_same);
        };
        let opened = fs::openat(catalog, path, FILE_FLAGS, Mode::empty())?;
        let content = match self.kind() {
            Some(FileType::Directory) => digest_names(&names_in(&opened)?),
            _ => Digest::of(read_file(opened, stamp.size)?),
        };
        if content == recent.content && stamp.is_settled_at(began) {
            recent.settled.store(true, Relaxed);
        }
        Ok(content == recent.content)
    }
}

fn digest_names(names: &[(CString, FileType)]) -> Digest {
    let mut hasher = Hasher::default();
    for (name, kind) in names {
        hasher.update(name.as_bytes_with_nul());
        hasher.update([kind.is_dir().into()]);
    }
    hasher.finish()
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A witness that saw the present stamp of `name` with other content, as happens when two edits
    /// fall within one tick. `delay` is the time from the last edit to the freeze.
    fn witness(catalog: &Path, name: &str, content: Digest, delay: Duration) -> Witness {
        let stat = fs::stat(catalog.join(name)).unwrap();
        let mut witness = Witness::of_catalog(Some(catalog.into()));
        witness.began = Some(Stamp::of(&stat).changed + delay);
        witness.saw_content(name, &stat, || content);
        witness
    }

    fn catalog() -> tempfile::TempDir {
        let catalog = tempfile::tempdir().unwrap();
        std::fs::create_dir(catalog.path().join("bot")).unwrap();
        std::fs::write(catalog.path().join("bot/file"), "new").unwrap();
        catalog
    }

    #[test]
    fn an_edit_that_left_the_stamp_alone_is_found_by_content() {
        let catalog = catalog();
        let holds = |name, content| witness(catalog.path(), name, content, FINE_TICK).still_holds();
        assert!(holds("bot/file", Digest::of("new")));
        assert!(!holds("bot/file", Digest::of("old")));
        assert!(holds("bot", digest_names(&[(c"file".into(), FileType::RegularFile)])));
        assert!(!holds("bot", digest_names(&[])));
    }

    #[test]
    fn an_old_entry_costs_one_stat() {
        let catalog = catalog();
        let witness = witness(catalog.path(), "bot/file", Digest::of("unread"), 2 * COARSE_TICK);
        assert_eq!(witness.cost(), 1);
        assert!(witness.still_holds());
    }

    #[test]
    fn content_is_compared_until_a_matching_comparison_starts_after_the_tick() {
        let catalog = catalog();
        let directory = std::fs::File::open(catalog.path()).unwrap();
        for (content, delay, cost) in
            [("new", FINE_TICK, 4), ("new", 2 * COARSE_TICK, 1), ("old", 2 * COARSE_TICK, 4)]
        {
            let witness = witness(catalog.path(), "bot/file", Digest::of(content), Duration::ZERO);
            let began = witness.began.unwrap() + delay;
            let held =
                witness.entries["bot/file"].holds(directory.as_fd(), "bot/file".as_ref(), began);
            assert_eq!((held.unwrap(), witness.cost()), (content == "new", cost));
        }
    }

    #[test]
    fn a_freeze_that_saw_two_states_is_never_reused() {
        let catalog = catalog();
        let mut witness = Witness::of_catalog(Some(catalog.path().into()));
        witness.saw_kind("bot/file", Some(FileType::RegularFile));
        assert!(witness.still_holds());
        witness.saw_kind("bot/file", None);
        assert!(!witness.still_holds());
    }

    #[test]
    fn what_another_thread_saw_counts_too() {
        let catalog = catalog();
        let holds = |kinds: &[Option<FileType>]| {
            let mut witness = Witness::of_catalog(Some(catalog.path().into()));
            let mut fork = witness.fork();
            kinds.iter().for_each(|kind| fork.saw_kind("bot/file", *kind));
            witness.absorb(fork);
            witness.still_holds()
        };
        assert!(holds(&[Some(FileType::RegularFile)]));
        assert!(!holds(&[None]));
        assert!(!holds(&[Some(FileType::RegularFile), None]));
    }
}
