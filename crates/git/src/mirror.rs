//! A runner's copies of repositories, which no tool can reach.
//!
//! ```text
//! TENANT.DIGEST/repository     bare, with every branch and tag
//! TENANT.DIGEST/cuts/DIGEST    {pack/, tags/, tips, shallow, note-COMMIT}
//! TENANT.DIGEST/bytes          its size; changed whenever it is used
//! ```
//!
//! A checkout gets a *cut*: packs with the history of its pinned commits and nothing else. git does
//! not write an object that it can already read. So if a checkout saw the whole mirror, a bot's
//! commit could lean on a branch that another runner's mirror lacks.
//!
//! A mirror is used and removed only under the lock on its directory, and a cut appears whole.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::{MetadataExt as _, PermissionsExt as _},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use botferry_types::{Digest, Tenant};
use botferry_workspace::remove_tree;

use crate::{
    Access, Command, GitError, Remote,
    command::init,
    room::{Room, bytes_in, entries},
};

const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(10);
/// Cuts share their packs, so a few more cost little.
const CUTS_MAX: usize = 8;
/// A cut adds a pack to an earlier one's. Past this many files, it starts anew.
const PACK_FILES_MAX: usize = 48;

pub struct Mirrors {
    root: PathBuf,
    bytes_max: u64,
}

/// A mirror, locked for the sake of one of its cuts.
pub struct Cut {
    mirror: PathBuf,
    path: PathBuf,
    /// Sorted and distinct.
    tips: Vec<String>,
    has_tags: bool,
    /// For the repository, and again for a checkout of it.
    pub(crate) bytes_max: u64,
    _lock: File,
}

/// None if another holds it, or has removed it.
fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let locked = File::open(path).and_then(|directory| match directory.try_lock() {
        Ok(()) => {
            Ok((fs::metadata(path)?.ino() == directory.metadata()?.ino()).then_some(directory))
        }
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    });
    locked.or_else(
        |error| if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) },
    )
}

/// By when their file `stamp` last changed.
fn newest_first(directory: &Path, stamp: &str) -> Vec<PathBuf> {
    let mut found = entries(directory);
    let used_at = |path: &PathBuf| fs::metadata(path.join(stamp)).and_then(|it| it.modified()).ok();
    found.sort_by_cached_key(|path| std::cmp::Reverse(used_at(path)));
    found
}

fn link_all(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        // A tool can change the mode of a pack that it was lent.
        fs::set_permissions(entry.path(), fs::Permissions::from_mode(0o444))?;
        fs::hard_link(entry.path(), to.join(entry.file_name()))?;
    }
    Ok(())
}

impl Mirrors {
    pub fn new(root: PathBuf, bytes_max: u64) -> Self {
        Self { root, bytes_max }
    }

    /// Waits for the mirror's lock. With `tags`, the cut has the tags that its history holds.
    pub async fn cut(
        &self,
        tenant: &Tenant,
        remote: &Remote,
        mut tips: Vec<String>,
        tags: Option<Digest>,
    ) -> Result<Cut, GitError> {
        let mirror = self.root.join(format!("{tenant}.{}", Digest::of(remote.url()).hex()));
        let lock = loop {
            fs::create_dir_all(&mirror)?;
            if let Some(lock) = try_lock(&mirror)? {
                break lock;
            }
            tokio::time::sleep(LOCK_RETRY_INTERVAL).await;
        };
        tips.sort();
        tips.dedup();
        let name = tips.iter().cloned().chain(tags.map(|tags| tags.hex())).collect::<String>();
        let path = mirror.join("cuts").join(Digest::of(name).hex());
        for stamp in [mirror.join("bytes"), path.join("tips")] {
            // Neither exists at first.
            let _ = File::open(stamp).and_then(|file| file.set_modified(SystemTime::now()));
        }
        Ok(Cut {
            mirror,
            path,
            tips,
            has_tags: tags.is_some(),
            bytes_max: self.bytes_max,
            _lock: lock,
        })
    }

    /// Removes the mirrors that were used longest ago until the rest fit, but none that is in use.
    pub async fn trim(&self) {
        let (root, bytes_max) = (self.root.clone(), self.bytes_max);
        let trim = move || {
            let mut bytes = 0;
            for mirror in newest_first(&root, "bytes") {
                let noted =
                    fs::read_to_string(mirror.join("bytes")).ok().and_then(|it| it.parse().ok());
                bytes += noted.unwrap_or_else(|| bytes_in(&mirror));
                if bytes > bytes_max
                    && let Ok(Some(_lock)) = try_lock(&mirror)
                {
                    // So that a removal which is cut short leaves no part of a mirror in use.
                    let aside = mirror.with_added_extension("removed");
                    let _ = fs::rename(&mirror, &aside).and_then(|()| remove_tree(&aside));
                }
            }
        };
        let _ = tokio::task::spawn_blocking(trim).await;
    }
}

impl Cut {
    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Where something that follows from this commit alone may be kept for as long as the cut is.
    pub fn note_path(&self, commit: &str) -> PathBuf {
        self.path.join(format!("note-{commit}"))
    }

    pub async fn make(&self, access: &Access) -> Result<(), GitError> {
        let (repository, draft) = (self.mirror.join("repository"), self.mirror.join("draft"));
        let is_sound = self.mirror.join("sound");
        // A fetch that was killed leaves its locks behind.
        if fs::remove_file(&is_sound).is_err() {
            remove_tree(&repository)?;
            init(&repository, "--bare", &self.tips[0]).await?;
        }
        let room = Room { directory: repository.clone(), bytes_max: self.bytes_max };
        let fetched = self.fetch(access, &room).await.and(room.check().await);
        if let Err(GitError::NoRoom { .. }) = fetched {
            remove_tree(&repository)?;
        } else {
            File::create(is_sound)?;
        }
        fetched?;
        remove_tree(&draft)?;
        self.pack_history(&draft).await?;
        if self.has_tags {
            self.pack_tags(&draft.join("tags")).await?;
        }
        if repository.join("shallow").exists() {
            fs::copy(repository.join("shallow"), draft.join("shallow"))?;
        }
        fs::write(draft.join("tips"), self.tips.join("\n"))?;
        fs::create_dir_all(self.mirror.join("cuts"))?;
        fs::rename(&draft, &self.path)?;
        for old in newest_first(&self.mirror.join("cuts"), "tips").iter().skip(CUTS_MAX) {
            fs::rename(old, &draft).and_then(|()| remove_tree(&draft))?;
        }
        Ok(fs::write(self.mirror.join("bytes"), bytes_in(&self.mirror).to_string())?)
    }

    fn git(&self, arguments: &[&str]) -> Command {
        Command::new(&self.mirror.join("repository"), arguments)
    }

    async fn fetch(&self, access: &Access, room: &Room) -> Result<(), GitError> {
        let fetch = async |names: &[&str]| {
            let options = [
                "fetch",
                "--quiet",
                "--prune",
                "--no-tags",
                "--update-shallow",
                "--no-write-fetch-head",
            ];
            let command = access.command(&room.directory, &options, names).filling(room.clone());
            let command =
                command.config("gc.autoDetach", "false").config("maintenance.autoDetach", "false");
            access.run(command.config("fetch.unpackLimit", "1")).await
        };
        fetch(&["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]).await?;
        for commit in &self.tips {
            let is_whole = ["rev-list", "--quiet", "--objects", commit, "--not", "--all"];
            if self.git(&is_whole).bytes().await.is_err() {
                fetch(&[commit]).await.map_err(|error| match error {
                    GitError::Failed { .. } => {
                        GitError::Vanished { url: access.remote.url(), commit: commit.clone() }
                    }
                    other => other,
                })?;
            }
        }
        Ok(())
    }

    async fn pack_history(&self, draft: &Path) -> Result<(), GitError> {
        let mut wanted = self.tips.join("\n") + "\n";
        let excluded =
            |tips: &str| tips.lines().flat_map(|tip| ["^", tip, "\n"]).collect::<String>();
        for earlier in newest_first(&self.mirror.join("cuts"), "tips") {
            let tips = fs::read_to_string(earlier.join("tips"))?;
            let beyond = self.git(&["rev-list", "--max-count=1", "--stdin"]);
            let beyond = beyond.input(format!("{tips}\n{}", excluded(&wanted))).text().await;
            let is_short = entries(&earlier.join("pack")).len() < PACK_FILES_MAX;
            if beyond.is_ok_and(|commit| commit.is_empty())
                && is_short
                && !earlier.join("shallow").exists()
            {
                link_all(&earlier.join("pack"), &draft.join("pack"))?;
                wanted += &excluded(&tips);
                break;
            }
        }
        self.pack(&draft.join("pack"), wanted).await
    }

    async fn pack_tags(&self, directory: &Path) -> Result<(), GitError> {
        let merged: Vec<_> = self.tips.iter().map(|tip| format!("--merged={tip}")).collect();
        let mut list = vec!["for-each-ref", "--format=%(objecttype) %(objectname) %(refname)"];
        list.extend(merged.iter().map(String::as_str).chain(["refs/tags"]));
        let listing = self.git(&list).text().await?;
        let tags = listing.lines().filter_map(|line| line.split_once(' '));
        let annotated = tags
            .clone()
            .filter_map(|(kind, tag)| Some(tag.split_once(' ')?.0).filter(|_| kind == "tag"));
        // With the commits left out, this packs the annotations alone.
        let mut wanted: String = annotated.flat_map(|id| [id, "\n"]).collect();
        wanted.extend(self.tips.iter().flat_map(|tip| ["^", tip, "\n"]));
        self.pack(&directory.join("pack"), wanted).await?;
        let refs: String = tags.flat_map(|(_, tag)| [tag, "\n"]).collect();
        Ok(fs::write(directory.join("packed-refs"), refs)?)
    }

    async fn pack(&self, directory: &Path, wanted: String) -> Result<(), GitError> {
        fs::create_dir_all(directory)?;
        let prefix = directory.join("pack").display().to_string();
        let pack =
            ["pack-objects", "--quiet", "--non-empty", "--delta-base-offset", "--revs", &prefix];
        self.git(&pack).input(wanted).bytes().await.map(drop)
    }

    /// What it puts into `history` stays, whatever becomes of the mirror.
    pub(crate) fn lend(&self, history: &Path) -> io::Result<()> {
        link_all(&self.path.join("pack"), &history.join("objects/pack"))?;
        if self.has_tags {
            link_all(&self.path.join("tags/pack"), &history.join("tags"))?;
            fs::copy(self.path.join("tags/packed-refs"), history.join("tag-refs"))?;
        }
        if self.path.join("shallow").exists() {
            fs::copy(self.path.join("shallow"), history.join("shallow"))?;
        }
        Ok(())
    }
}
