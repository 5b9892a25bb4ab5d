//! Blobs in memory, and an independent reading of a directory to compare with.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    thread,
    time::{Duration, SystemTime},
};

use botferry_types::Digest;
use botferry_workspace::{BLOB_BYTES_MAX, Blobs, Saved, Tracker, WorkspaceError, remove_tree};

pub const MIB: usize = 1 << 20;

#[derive(Default)]
pub struct Memory {
    pub blobs: HashMap<Digest, Vec<u8>>,
    /// An outage loses these.
    pub unsettled: HashMap<Digest, Vec<u8>>,
    pub puts: Vec<Digest>,
    pub gets: Vec<Digest>,
    /// Calls that succeed before the store goes down.
    pub calls_left: Option<usize>,
}

impl Memory {
    pub fn bytes(&self, digests: &[Digest]) -> usize {
        digests.iter().map(|digest| self.blobs[digest].len()).sum()
    }

    pub fn plant(&mut self, content: Vec<u8>) -> Digest {
        let digest = Digest::of(&content);
        self.blobs.insert(digest, content);
        digest
    }

    fn call(&mut self) -> io::Result<()> {
        if let Some(left) = &mut self.calls_left {
            if *left == 0 {
                self.unsettled.clear();
            }
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the store is down"))?;
        }
        Ok(())
    }
}

impl Blobs for Memory {
    fn put(&mut self, content: Vec<u8>) -> io::Result<Digest> {
        assert!(content.len() <= BLOB_BYTES_MAX);
        self.call()?;
        let digest = Digest::of(&content);
        self.unsettled.insert(digest, content);
        self.puts.push(digest);
        Ok(digest)
    }

    fn settle(&mut self) -> io::Result<()> {
        self.call()?;
        self.blobs.extend(self.unsettled.drain());
        Ok(())
    }

    fn get(&mut self, digest: &Digest) -> io::Result<Vec<u8>> {
        self.call()?;
        self.gets.push(*digest);
        self.blobs.get(digest).cloned().ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}

/// A temporary directory that goes away whatever is in it.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new() -> Self {
        // `TMPDIR` may be closed to the unprivileged user that some tests become.
        Self(tempfile::tempdir_in("/tmp").unwrap().keep())
    }
}

impl std::ops::Deref for Scratch {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove_tree(&self.0).unwrap();
    }
}

pub struct Workspace {
    pub dir: Scratch,
    pub tracker: Tracker,
    pub saved: Saved,
}

impl Workspace {
    pub fn new() -> Self {
        Self::restore(&Saved::default(), &[], &mut Memory::default()).unwrap()
    }

    pub fn restore(
        saved: &Saved,
        rebuildable: &[&str],
        blobs: &mut Memory,
    ) -> Result<Self, WorkspaceError> {
        let dir = Scratch::new();
        let rebuildable: Vec<_> = rebuildable.iter().map(ToString::to_string).collect();
        let saved = serde_json::from_value(serde_json::to_value(saved).unwrap()).unwrap();
        let tracker = Tracker::restore(&dir, &saved, &rebuildable, blobs)?;
        Ok(Self { dir, tracker, saved })
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.dir.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Says whether anything changed. Afterwards `blobs.puts` is what this capture stored.
    pub fn capture(&mut self, blobs: &mut Memory) -> bool {
        blobs.puts.clear();
        let saved = self.tracker.capture(blobs).unwrap();
        assert!(saved.is_some() || blobs.puts.is_empty());
        saved.map(|saved| self.saved = saved).is_some()
    }

    /// Restores the last capture elsewhere, and checks that it is exact. Afterwards `blobs.gets`
    /// is what the restore read.
    #[track_caller]
    pub fn recover(&self, blobs: &mut Memory) -> Self {
        blobs.gets.clear();
        let copy = Self::restore(&self.saved, &[], blobs).unwrap();
        assert_eq!(snapshot(&copy.dir), snapshot(&self.dir));
        copy
    }
}

#[derive(Debug, PartialEq)]
pub struct Seen {
    /// With the bits of its type.
    pub mode: u32,
    pub modified: SystemTime,
    pub sha256: Option<Digest>,
    pub target: Option<PathBuf>,
}

pub fn snapshot(root: &Path) -> BTreeMap<PathBuf, Seen> {
    fn visit(root: &Path, dir: &Path, seen: &mut BTreeMap<PathBuf, Seen>) {
        for entry in fs::read_dir(dir).unwrap() {
            let path = entry.unwrap().path();
            let status = path.symlink_metadata().unwrap();
            if !(status.is_dir() || status.is_file() || status.is_symlink()) {
                continue;
            }
            let (mode, needed) = (status.mode(), if status.is_dir() { 0o500 } else { 0o400 });
            let is_shut = mode & needed != needed;
            if is_shut {
                chmod(&path, mode | needed);
            }
            let sha256 = status.is_file().then(|| Digest::of(fs::read(&path).unwrap()));
            if status.is_dir() {
                visit(root, &path, seen);
            }
            if is_shut {
                chmod(&path, mode);
            }
            let (modified, target) = (status.modified().unwrap(), path.read_link().ok());
            seen.insert(
                path.strip_prefix(root).unwrap().into(),
                Seen { mode, modified, sha256, target },
            );
        }
    }
    let mut seen = BTreeMap::new();
    visit(root, root, &mut seen);
    seen
}

pub fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

pub fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    let mut content = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut content);
    content
}

/// Lets the clock leave the tick of the last change, so that a capture trusts what it then reads.
pub fn let_timestamps_settle() {
    thread::sleep(Duration::from_millis(60));
}

/// Runs `test` as a user whom modes bind. On Linux a thread can have a user of its own.
pub fn unprivileged(test: impl FnOnce() + Send) {
    thread::scope(|scope| {
        scope.spawn(|| {
            #[cfg(target_os = "linux")]
            if rustix::process::geteuid().is_root() {
                rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65534)).unwrap();
            }
            test();
        });
    });
}
