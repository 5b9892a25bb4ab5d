//! The scratch directory, which several runners may share.
//!
//! ```text
//! cache/TENANT/DIGEST.tar
//! mirrors/TENANT.DIGEST
//! runs/TENANT.WORKSPACE_ID/{collection,workspace,scratch,home,tmp}
//! trees/TENANT.DIGEST/SEAL
//! vacant/TENANT.ID
//! ```
//!
//! An attempt holds an exclusive lock on its directory, and the directory is removed only under
//! that lock. So one that nobody has locked is a leftover.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt as _, MetadataExt as _},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use backon::{ConstantBuilder, Retryable as _};
use botferry_engine::lifecycle::Run;
use botferry_ledger::off_thread;
use botferry_workspace::remove_tree;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::vacancies::{Bare, COLLECTION, Owner, Vacancies, Vacancy, WRITABLE};

const CLEARING_INTERVAL: Duration = Duration::from_secs(10);
/// A process that looks for leftovers holds each lock for a moment.
const LOCK_PATIENCE: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(20)).with_max_times(10);

pub struct Scratch {
    root: String,
    vacancies: Vacancies,
}

/// The locked directory of one attempt.
pub struct Site {
    path: String,
    pub lock: SiteLock,
    owner: Owner,
    /// As the attempt found it.
    bare: Bare,
}

#[derive(Clone)]
pub struct SiteLock {
    directory: Arc<File>,
}

impl SiteLock {
    /// Blocking work goes on even if its attempt gives up on it. So it keeps the directory locked,
    /// and can never touch the files of a later attempt at the same path.
    pub async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let lock = self.clone();
        off_thread(move || {
            let _held = lock;
            work()
        })
        .await
    }
}

fn private_directory() -> DirBuilder {
    let mut builder = DirBuilder::new();
    builder.mode(0o700);
    builder
}

fn busy() -> io::Error {
    io::Error::new(io::ErrorKind::WouldBlock, "another attempt holds it")
}

fn lock(path: &Path) -> io::Result<File> {
    let vanished = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => busy(),
        _ => error,
    };
    let directory = File::open(path).map_err(vanished)?;
    directory.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => busy(),
        TryLockError::Error(error) => error,
    })?;
    // Its last holder may have removed it between the opening and the locking.
    let is_current =
        fs::symlink_metadata(path).map_err(vanished)?.ino() == directory.metadata()?.ino();
    if is_current { Ok(directory) } else { Err(busy()) }
}

fn remove_leftover(path: &Path) -> io::Result<()> {
    let _lock = lock(path)?;
    remove_tree(path)
}

impl Scratch {
    pub fn open(path: &Path) -> io::Result<Self> {
        for part in ["runs", "vacant", "cache"] {
            private_directory().recursive(true).create(path.join(part))?;
        }
        let root = path.canonicalize()?.into_os_string().into_string();
        let root = root.map_err(|_| io::Error::other("the path is not UTF-8"))?;
        Ok(Self { root, vacancies: Vacancies::default() })
    }

    pub fn root(&self) -> &Path {
        Path::new(&self.root)
    }

    pub fn cache(&self) -> PathBuf {
        self.root().join("cache")
    }

    /// A locked directory with empty parts, whose path is the same on every runner with this setting.
    pub async fn occupy(&self, run: &Run) -> io::Result<Site> {
        let path = format!("{}/runs/{}.{}", self.root, run.tenant, run.workspace_id);
        let owner = (run.tenant.clone(), run.code.snapshot);
        let moved_in = |vacancy: &Vacancy| {
            vacancy.bare.holds(&vacancy.path)
                && renameat_with(CWD, &vacancy.path, CWD, &path, RenameFlags::NOREPLACE).is_ok()
        };
        if let Some(Vacancy { lock, bare, .. }) = self.vacancies.take(&owner).filter(moved_in) {
            return Ok(Site { path, lock: SiteLock { directory: lock }, owner, bare });
        }
        let take = || async {
            match private_directory().create(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    let leftover = PathBuf::from(&path);
                    off_thread(move || remove_leftover(&leftover)).await?;
                    private_directory().create(&path)?;
                }
                // A cleaner of temporary files may have taken the empty parent.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    private_directory().recursive(true).create(&path)?;
                }
                created => created?,
            }
            lock(path.as_ref())
        };
        let is_busy = |error: &io::Error| error.kind() == io::ErrorKind::WouldBlock;
        let lock = take.retry(LOCK_PATIENCE).when(is_busy).await?;
        for part in WRITABLE.into_iter().chain([COLLECTION]) {
            fs::create_dir(format!("{path}/{part}"))?;
        }
        let bare = Bare::of(path.as_ref())?;
        Ok(Site { path, lock: SiteLock { directory: lock.into() }, owner, bare })
    }

    /// Like [`Site::clear`], for a site in which no process can be left.
    pub async fn vacate(&self, mut site: Site) -> io::Result<()> {
        let path = format!("{}/vacant/{}.{}", self.root, site.owner.0, uuid::Uuid::now_v7());
        // Abandoned work may still be writing there.
        let is_unused = Arc::strong_count(&site.lock.directory) == 1;
        let is_kept = is_unused
            && self.vacancies.have_room()
            && site.bare.holds_after_use(site.path.as_ref())
            && fs::rename(&site.path, &path).is_ok();
        if !is_kept {
            return site.clear().await;
        }
        let Site { lock, owner, bare, .. } = site;
        self.vacancies.add(Vacancy { owner, path: path.into(), lock: lock.directory, bare });
        Ok(())
    }

    /// Removes what dead runners left, what an attempt failed to remove, and vacancies.
    pub async fn keep_clear<Never>(&self) -> Never {
        loop {
            self.vacancies.give_up();
            let places = ["runs", "vacant"].map(|place| self.root().join(place));
            off_thread(move || {
                let entries = places.iter().flat_map(fs::read_dir).flatten().flatten();
                // Scratch may be a directory that holds other things too.
                let is_ours = |name: &str| {
                    name.split_once('.').is_some_and(|(_, id)| uuid::Uuid::try_parse(id).is_ok())
                };
                for entry in entries.filter(|entry| entry.file_name().to_str().is_some_and(is_ours)) {
                    match remove_leftover(&entry.path()) {
                        Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                            tracing::warn!(path = ?entry.path(), %error, "cannot remove a leftover");
                        }
                        _ => {}
                    }
                }
            })
            .await;
            tokio::time::sleep(CLEARING_INTERVAL).await;
        }
    }
}

impl Site {
    /// Tools can read all of it, and write only to `writable`.
    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn collection(&self) -> String {
        format!("{}/{COLLECTION}", self.path)
    }

    pub fn workspace(&self) -> String {
        format!("{}/workspace", self.path)
    }

    pub fn home(&self) -> String {
        format!("{}/home", self.path)
    }

    /// Saved like the workspace, and no part of it.
    pub fn project_scratch(&self) -> String {
        format!("{}/scratch", self.path)
    }

    pub fn writable(&self) -> [String; 4] {
        WRITABLE.map(|part| format!("{}/{part}", self.path))
    }

    pub fn environment(&self) -> [(String, String); 5] {
        let [workspace, scratch, home, tmp] = self.writable();
        let pairs = [
            ("PROJECT_DIR", workspace.clone()),
            ("PWD", workspace),
            ("HOME", home),
            ("PROJECT_SCRATCH_DIR", scratch),
            ("TMPDIR", tmp),
        ];
        pairs.map(|(name, value)| (name.to_owned(), value))
    }

    pub async fn clear(self) -> io::Result<()> {
        let Self { path, lock, .. } = self;
        lock.off_thread(move || remove_tree(path.as_ref())).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn abandoned_work_keeps_its_directory_locked() {
        let directory = tempfile::tempdir().unwrap();
        let held = SiteLock { directory: lock(directory.path()).unwrap().into() };
        let (started, has_started) = tokio::sync::oneshot::channel();
        let (_finish, may_finish) = std::sync::mpsc::channel::<()>();
        tokio::select! {
            _ = held.off_thread(move || (started.send(()), may_finish.recv())) => unreachable!(),
            _ = has_started => {}
        }
        drop(held);
        assert_eq!(lock(directory.path()).unwrap_err().kind(), io::ErrorKind::WouldBlock);
    }
}
