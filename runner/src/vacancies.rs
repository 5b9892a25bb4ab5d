//! Directories that an attempt left as it found them, kept for the next attempt of the same bot.
//!
//! Making and removing them costs as much as starting a tool, and a rename costs nothing. A vacancy
//! holds no file. Only the same tenant's same snapshot gets it, because a tool may have passed a
//! descriptor of it to a process that still lives.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt as _,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use botferry_types::{Digest, Tenant};

/// Each holds a descriptor. A busy runner takes them as fast as they come.
const VACANCIES_MAX: usize = 64;

pub type Owner = (Tenant, Digest);

/// The directories that tools can write, and the two that only the runner fills.
pub const WRITABLE: [&str; 4] = ["workspace", "scratch", "home", "tmp"];
pub const COLLECTION: &str = "collection";
const FILLED: [(&str, usize); 2] = [(".", WRITABLE.len() + 1), (COLLECTION, 0)];

/// The state of an attempt's directory that holds only its empty parts.
#[derive(PartialEq)]
pub struct Bare(Vec<(u64, u32, i64, i64)>);

impl Bare {
    /// A change time covers a directory's entries, mode and attributes.
    pub fn of(site: &Path) -> io::Result<Self> {
        let mut state = Vec::new();
        for (part, entries) in WRITABLE.map(|part| (part, 0)).into_iter().chain(FILLED) {
            let path = site.join(part);
            let it = fs::symlink_metadata(&path)?;
            let (seconds, nanos) =
                if WRITABLE.contains(&part) { (it.ctime(), it.ctime_nsec()) } else { (0, 0) };
            state.push((it.ino(), it.mode(), seconds, nanos));
            // A coarse clock could hide an entry that was made just after the directory.
            if fs::read_dir(path)?.take(entries + 1).count() != entries {
                return Err(io::ErrorKind::DirectoryNotEmpty.into());
            }
        }
        Ok(Self(state))
    }

    pub fn holds(&self, site: &Path) -> bool {
        Self::of(site).is_ok_and(|now| now == *self)
    }
}

pub struct Vacancy {
    pub owner: Owner,
    pub path: PathBuf,
    /// Without it the directory is a leftover.
    pub lock: Arc<File>,
    pub bare: Bare,
}

#[derive(Default)]
pub struct Vacancies(Mutex<Vec<Vacancy>>);

impl Vacancies {
    fn all(&self) -> MutexGuard<'_, Vec<Vacancy>> {
        self.0.lock().expect("no holder panics")
    }

    pub fn take(&self, owner: &Owner) -> Option<Vacancy> {
        let mut all = self.all();
        let newest = all.iter().rposition(|vacancy| vacancy.owner == *owner)?;
        Some(all.remove(newest))
    }

    pub fn have_room(&self) -> bool {
        self.all().len() < VACANCIES_MAX
    }

    pub fn add(&self, vacancy: Vacancy) {
        self.all().push(vacancy);
    }

    pub fn give_up(&self) {
        self.all().clear();
    }
}
