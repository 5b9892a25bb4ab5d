//! Follows one workspace directory from a restore through its captures.

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::{
    Blobs, Saved, WorkspaceError,
    baseline::{Baseline, outlast},
    capture::read_tree,
    carried::Carried,
    changes::{self, Change},
    index::{self, Chain},
    lent::Lent,
    packs::{Locations, Packer},
    path::RelativePath,
    rebuildable::Rebuildable,
    restore::restore,
    scan::{open_root, scan},
    tree::{Node, Tree},
};

/// A running tool can take a permission away again in the middle of a scan.
const SCANS_MAX: usize = 4;

/// Knows what was last saved of a directory. It holds no descriptor between calls.
pub struct Tracker {
    dir: PathBuf,
    rebuildable: Rebuildable,
    lent: Lent,
    baseline: Baseline,
    tree: Tree,
    locations: Locations,
    chain: Chain,
    carried: Carried,
    carries: bool,
    /// Rebuildable directories that the chain still lists. Their absence alone is no change.
    absent: Vec<RelativePath>,
    left_out: Vec<String>,
    changes: Vec<Change>,
    outlasted: Option<(i64, u32)>,
}

impl Tracker {
    /// Lays the files of `saved` over what `dir` holds, which is its baseline: that is never saved,
    /// and must be the same at every restore. After an error `dir` must not be used.
    ///
    /// Each of `rebuildable` is a directory's name, which matches at any depth, or a path from the
    /// root, which has a `/` before its last name.
    pub fn restore(
        dir: &Path,
        saved: &Saved,
        rebuildable: &[String],
        blobs: &mut dyn Blobs,
    ) -> Result<Self, WorkspaceError> {
        let rebuildable = Rebuildable::parse(rebuildable)?;
        let (mut tree, locations, chain) = index::load(saved, blobs)?;
        let absent = tree.0.extract_if(.., |item| item.node == Node::LeftOut);
        let absent: Vec<_> = absent.map(|item| item.path).collect();
        let left_out = absent.iter().map(|path| path.to_path_buf().display().to_string()).collect();
        let baseline = Baseline::of(dir, &rebuildable)?;
        if !tree.0.is_empty() {
            baseline.make_room(dir, &tree)?;
            restore(dir, &mut tree, &locations, &mut saved.carried.over(blobs))?;
        }
        let mut tracker = Self {
            dir: dir.into(),
            rebuildable,
            lent: Lent::default(),
            baseline,
            tree,
            locations,
            chain,
            carried: saved.carried.clone(),
            carries: false,
            absent,
            left_out,
            changes: Vec::new(),
            outlasted: None,
        };
        tracker.outlast_births();
        Ok(tracker)
    }

    /// Lets a few small files, and small pages, ride in what a capture returns.
    pub fn carry_small_saves(&mut self) {
        self.carries = true;
    }

    /// Keeps these entries of `directory` out of every capture, whatever they come to hold.
    pub fn leave_out<'a>(&mut self, directory: &Path, names: impl Iterator<Item = &'a str>) {
        self.lent = Lent::new(directory, names);
    }

    /// Whether the baseline has this path, whatever has become of it since.
    pub fn is_baseline(&self, path: &Path) -> bool {
        RelativePath::parse(path).is_some_and(|path| self.baseline.holds(&path))
    }

    /// Every file and symlink, as of the last capture.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        changes::paths(&self.tree, &self.baseline).map(RelativePath::to_path_buf)
    }

    /// What the last capture that saved anything found changed.
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// Lets the file system's clock pass every birth, so that no later file can share one.
    fn outlast_births(&mut self) {
        let newest = self.tree.0.iter().filter_map(|item| item.identity?.born_by).max();
        let Some(newest) = newest.filter(|_| newest > self.outlasted) else { return };
        if open_root(&self.dir).is_ok_and(|root| outlast(&root, newest).is_ok()) {
            self.outlasted = Some(newest);
        } else {
            self.tree.0.iter_mut().for_each(|item| item.identity = None);
        }
    }

    /// The rebuildable directories that the saved workspace had, and the restore did not bring.
    pub fn left_out(&self) -> &[String] {
        &self.left_out
    }

    /// Saves the directory. `None` if it is as it was at the last `Some`, or at the restore.
    ///
    /// After an error the tracker is as it was, and the next capture finds the same changes.
    pub fn capture(&mut self, blobs: &mut dyn Blobs) -> Result<Option<Saved>, WorkspaceError> {
        let (tree, packer) = despite_chmod(|| {
            let mut packer = Packer::new(&self.locations);
            let tree = read_tree(
                &self.dir,
                &self.rebuildable,
                &self.lent,
                &self.baseline,
                &self.tree,
                &mut packer,
                blobs,
            )?;
            Ok((tree, packer))
        })?;
        let changed = tree.changes_since(&self.tree);
        if changed.is_empty() {
            // More files may have settled.
            self.tree = tree;
            self.outlast_births();
            return Ok(None);
        }
        let mut blobs = self.carried.over(blobs);
        blobs.takes_more = self.carries;
        let (locations, written) = packer.finish(&tree, &mut blobs)?;
        let moved = (tree.0.iter())
            .filter(|item| item.node.chunks().iter().any(|chunk| written.contains(chunk)))
            .map(|item| item.path.clone());
        let stale = changed.iter().cloned().chain(moved).chain(self.absent.iter().cloned());
        let saved = self.chain.save(stale, &tree, &locations, blobs)?;
        self.changes = changes::between([&self.tree, &tree], &self.baseline, &changed);
        (self.tree, self.locations, self.carried) = (tree, locations, saved.carried.clone());
        self.outlast_births();
        self.absent.clear();
        Ok(Some(saved))
    }

    /// Whether the directory was empty and still is. It costs a few system calls whatever the
    /// directory holds, so an async thread may ask.
    pub fn is_trivially_unchanged(&self) -> bool {
        self.tree.0.is_empty()
            && self.baseline.is_empty()
            && open_root(&self.dir).is_ok_and(|mut root| root.next_name() == Ok(None))
    }

    /// Fails if the directory is over a limit, as a capture would. It reads no file.
    pub fn check_size(&self) -> Result<(), WorkspaceError> {
        despite_chmod(|| scan(&mut open_root(&self.dir)?, &self.rebuildable)).map(drop)
    }
}

fn despite_chmod<T>(
    mut scan: impl FnMut() -> Result<T, WorkspaceError>,
) -> Result<T, WorkspaceError> {
    for _ in 1..SCANS_MAX {
        match scan() {
            Err(WorkspaceError::Disk { source, .. })
                if source.kind() == io::ErrorKind::PermissionDenied => {}
            outcome => return outcome,
        }
    }
    scan()
}
