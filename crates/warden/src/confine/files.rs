//! The Landlock rules of one cell.
//!
//! A rule covers a whole tree, and rules only allow. So a granted tree that holds a hidden path is *carved*: each
//! entry beside the way down to that path gets a rule, and the directories on the way get none.

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{fs, io};

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr,
};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use crate::policy::KERNEL_TREES;
use crate::{CellSpec, Policy, Reach};

/// The newest rights that the tests cover. Older kernels enforce those that they know.
const RIGHTS: ABI = ABI::V9;

/// A granted directory that was replaced is followed within this time.
const RULESET_AGE_MAX: Duration = Duration::from_secs(2);
/// About as many as a runner has attempts at once.
const RULESETS_MAX: usize = 32;

/// Recent rulesets. Rules name inodes, so one fits any cell of the same directories, wherever they have moved.
#[derive(Default)]
pub(super) struct Rulesets(Vec<(Subject, Instant, Rc<OwnedFd>)>);

/// A ruleset keeps its inodes in use, so their numbers name nothing else meanwhile.
#[derive(PartialEq)]
struct Subject {
    readable: Vec<(u64, u64)>,
    writable: Vec<(u64, u64)>,
    barred: Vec<PathBuf>,
}

impl Rulesets {
    /// `None` on a kernel without Landlock. What is `covered` needs no carving.
    pub fn of(
        &mut self,
        policy: &Policy,
        cell: &CellSpec,
        covered: &[PathBuf],
    ) -> io::Result<Option<Rc<OwnedFd>>> {
        // A mounted secret is a link whose target changes when the secret does.
        let targets = policy
            .hidden
            .iter()
            .filter(|path| path.is_symlink())
            .filter_map(|link| link.canonicalize().ok());
        let mut barred: Vec<PathBuf> = policy.hidden.iter().cloned().chain(targets).collect();
        barred.retain(|path| !covered.contains(path));
        let subject =
            Subject { readable: inodes(&cell.readable), writable: inodes(&cell.writable), barred };

        self.0.retain(|(_, made, _)| made.elapsed() < RULESET_AGE_MAX);
        if let Some((.., known)) = self.0.iter().find(|(known, ..)| *known == subject) {
            return Ok(Some(known.clone()));
        }
        let Rules { made, is_carved } = rules(policy, cell, subject.barred.clone())?;
        let Some(ruleset) = Option::<OwnedFd>::from(made).map(Rc::new) else { return Ok(None) };
        // Carving lists directories, whose entries may differ for the next cell.
        if !is_carved && self.0.len() < RULESETS_MAX {
            self.0.push((subject, Instant::now(), ruleset.clone()));
        }
        Ok(Some(ruleset))
    }
}

/// A missing path matches no ruleset, and making one then names it.
fn inodes(paths: &[PathBuf]) -> Vec<(u64, u64)> {
    let inode = |path| fs::metadata(path).map(|it| (it.dev(), it.ino())).unwrap_or_default();
    paths.iter().map(inode).collect()
}

fn rules(policy: &Policy, cell: &CellSpec, mut barred: Vec<PathBuf>) -> io::Result<Rules> {
    let (read, write) = (AccessFs::from_read(RIGHTS), AccessFs::from_all(RIGHTS));
    let created = Ruleset::default().handle_access(write).and_then(Ruleset::create);
    let mut rules = Rules { made: created.map_err(io::Error::other)?, is_carved: false };
    policy.readable.iter().try_for_each(|path| rules.allow_around(path, &barred, read))?;
    barred.extend(KERNEL_TREES.map(PathBuf::from));
    policy.writable.iter().try_for_each(|path| rules.allow_around(path, &barred, write))?;
    if policy.reach == Reach::Host {
        // Or else the home directory, which is above the store, could not be listed.
        rules.allow_around(Path::new("/"), &[], AccessFs::ReadDir.into())?;
    }

    for (paths, access) in [(&cell.readable, read), (&cell.writable, write)] {
        for path in paths {
            rules.allow(open_cell_path(path)?, access)?;
        }
    }
    Ok(rules)
}

pub(super) fn open_cell_path(path: &Path) -> io::Result<OwnedFd> {
    let opened = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    opened.map_err(|errno| io::Error::other(format!("`{}`: {errno}", path.display())))
}

struct Rules {
    made: RulesetCreated,
    is_carved: bool,
}

impl Rules {
    fn allow(&mut self, tree: OwnedFd, access: BitFlags<AccessFs>) -> io::Result<()> {
        (&mut self.made)
            .add_rule(PathBeneath::new(tree, access))
            .map(drop)
            .map_err(io::Error::other)
    }

    /// Allows the tree at `path` except for what is `barred`. Whatever cannot be opened stays forbidden.
    fn allow_around(
        &mut self,
        path: &Path,
        barred: &[PathBuf],
        access: BitFlags<AccessFs>,
    ) -> io::Result<()> {
        if barred.iter().any(|barred| path.starts_with(barred)) {
            return Ok(());
        }
        let below: Vec<PathBuf> =
            barred.iter().filter(|barred| barred.starts_with(path)).cloned().collect();
        if !below.is_empty() {
            self.is_carved = true;
            let mut entries = fs::read_dir(path).into_iter().flatten().flatten();
            return entries.try_for_each(|entry| self.allow_around(&entry.path(), &below, access));
        }
        // A link may lead anywhere, and a tool may have made it.
        match rustix::fs::openat2(
            CWD,
            path,
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
            ResolveFlags::NO_SYMLINKS,
        ) {
            Ok(tree) => self.allow(tree, access),
            Err(_) => Ok(()),
        }
    }
}
