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
    time::{Duration, Instant},
};

use botferry_types::{Digest, Tenant};

/// Each holds a descriptor. A busy runner takes them as fast as they come.
const VACANCIES_MAX: usize = 64;

pub type Owner = (Tenant, Digest);

/// The parts of an attempt's directory that tools can write.
pub const WRITABLE: [&str; 4] = ["workspace", "scratch", "home", "tmp"];
pub const COLLECTION: &str = "collection";

/// Longer than any kernel's tick. A change within one may leave a directory's times as they were.
const CLOCK_GRAIN: Duration = Duration::from_millis(20);

/// The state of an attempt's directory whose parts are empty.
pub struct Bare {
    stamps: Vec<Stamp>,
    made: Instant,
    /// Every change will show in the stamps.
    is_settled: bool,
}

/// Inode, mode and, where only tools make changes, the time of the last one.
type Stamp = (u64, u32, Option<(i64, i64)>);

fn stamps(site: &Path) -> io::Result<Vec<Stamp>> {
    let stamp = |part: &str| {
        let it = fs::symlink_metadata(site.join(part))?;
        Ok((it.ino(), it.mode(), WRITABLE.contains(&part).then(|| (it.ctime(), it.ctime_nsec()))))
    };
    WRITABLE.into_iter().chain([COLLECTION, "."]).map(stamp).collect()
}

impl Bare {
    /// The parts have just been made.
    pub fn of(site: &Path) -> io::Result<Self> {
        Ok(Self { stamps: stamps(site)?, made: Instant::now(), is_settled: false })
    }

    /// Of a directory that no attempt has had since [`Self::holds_after_use`].
    pub fn holds(&self, site: &Path) -> bool {
        stamps(site).is_ok_and(|now| now == self.stamps)
    }

    pub fn holds_after_use(&mut self, site: &Path) -> bool {
        let has = |part: &str, entries: usize| {
            fs::read_dir(site.join(part)).is_ok_and(|it| it.take(entries + 1).count() == entries)
        };
        // Some file systems keep only whole seconds, within which a whole attempt can pass.
        let are_times_fine =
            self.stamps.iter().filter_map(|stamp| stamp.2).all(|(_, nanos)| nanos != 0);
        let is_settled = are_times_fine && self.made.elapsed() > CLOCK_GRAIN;
        let was_settled = std::mem::replace(&mut self.is_settled, is_settled);
        self.holds(site)
            && has(".", WRITABLE.len() + 1)
            && has(COLLECTION, 0)
            && (was_settled || WRITABLE.iter().all(|part| has(part, 0)))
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

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt as _;

    use super::*;

    #[test]
    fn a_directory_is_bare_until_anything_is_left_or_changed() {
        let litter = |path: PathBuf| fs::write(path.join("file"), "").unwrap();
        let close =
            |path: PathBuf| fs::set_permissions(path, fs::Permissions::from_mode(0o500)).unwrap();
        for part in WRITABLE.into_iter().chain([COLLECTION, "."]) {
            for change in [litter, close] {
                let site = tempfile::tempdir().unwrap();
                for part in WRITABLE.into_iter().chain([COLLECTION]) {
                    fs::create_dir(site.path().join(part)).unwrap();
                }
                let mut bare = Bare::of(site.path()).unwrap();
                assert!(bare.holds_after_use(site.path()));
                change(site.path().join(part));
                assert!(!bare.holds_after_use(site.path()), "{part}");
                botferry_workspace::remove_tree(site.path()).unwrap();
            }
        }
    }

    #[test]
    fn times_in_whole_seconds_never_stand_in_for_a_listing() {
        let site = tempfile::tempdir().unwrap();
        let settles = |nanos: i64| {
            let (stamps, made) = (vec![(1, 0, Some((1, nanos)))], Instant::now() - 2 * CLOCK_GRAIN);
            let mut bare = Bare { stamps, made, is_settled: false };
            bare.holds_after_use(site.path());
            bare.is_settled
        };
        assert_eq!([1, 0].map(settles), [true, false]);
    }
}
