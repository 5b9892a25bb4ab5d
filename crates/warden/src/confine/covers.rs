//! Hides directories by mounting over them, on hosts that give the warden a mount namespace.
//!
//! Carving hides them anywhere, but at a price: tools cannot create `/tmp/x` while a hidden path is under `/tmp`.
//! A covered directory needs no carving. It looks empty and read-only, except for the paths of the current cell.
//!
//! Mounting takes rights that the warden's main thread gives up, so a second thread keeps them and does only this.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::{io, thread};

use rustix::fs::{Mode, OFlags, StatVfsMountFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::mount::{mount, mount_bind_recursive, mount_change, mount_remount, unmount};
use rustix::process::{getegid, geteuid};

use crate::{CellSpec, Policy, sys};

pub(super) struct Covers {
    cells: mpsc::Sender<CellSpec>,
    results: mpsc::Receiver<io::Result<Vec<PathBuf>>>,
}

impl Covers {
    /// `None` when nothing needs covering, or the host does not allow it.
    pub fn start(policy: &Policy) -> io::Result<Option<Self>> {
        let is_in_writable_tree =
            |path: &Path| policy.writable.iter().any(|tree| path.starts_with(tree));
        let directories: Vec<PathBuf> = policy
            .hidden
            .iter()
            .filter(|path| is_in_writable_tree(path) && is_directory(path))
            .cloned()
            .collect();
        // Some hosts let a process into a namespace and then refuse it everything, and there is no way back.
        if directories.is_empty() || !sys::succeeds_in_a_copy(enter_namespace)? {
            return Ok(None);
        }
        enter_namespace()?;

        // A mount point cannot be renamed, so no tool can move a hidden directory away from its name.
        let mut above: Vec<&Path> =
            directories.iter().flat_map(|directory| directory.ancestors().skip(1)).collect();
        above.retain(|path| path.parent().is_some_and(is_in_writable_tree));
        above.sort();
        above.dedup();
        above.into_iter().try_for_each(|path| mount_bind_recursive(path, path))?;

        let ((cells, next_cells), (next_results, results)) = (mpsc::channel(), mpsc::channel());
        thread::Builder::new().spawn(move || {
            let mut covered = Vec::new();
            for cell in next_cells {
                let _ = next_results
                    .send(cover(&directories, &cell, &mut covered).map(|()| covered.clone()));
            }
        })?;
        Ok(Some(Self { cells, results }))
    }

    /// Replaces the last cell's view with this one's, and names the directories that are now covered.
    pub fn show_only(&self, cell: &CellSpec) -> io::Result<Vec<PathBuf>> {
        self.cells.send(cell.clone()).map_err(io::Error::other)?;
        self.results.recv().map_err(io::Error::other)?
    }
}

fn is_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}

fn enter_namespace() -> io::Result<()> {
    let (user, group) = (geteuid(), getegid());
    sys::unshare(if user.is_root() {
        libc::CLONE_NEWNS
    } else {
        libc::CLONE_NEWNS | libc::CLONE_NEWUSER
    })?;
    if !user.is_root() {
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{0} {0} 1", user.as_raw()))?;
        fs::write("/proc/self/gid_map", format!("{0} {0} 1", group.as_raw()))?;
    }
    // The host's mounts still arrive here, and none made here leaves.
    Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

fn cover(directories: &[PathBuf], cell: &CellSpec, covered: &mut Vec<PathBuf>) -> io::Result<()> {
    // This fails only for a directory that was removed, which took its cover along.
    covered.drain(..).for_each(|directory| _ = unmount(directory, UnmountFlags::DETACH));

    let mut own = Vec::new();
    for (paths, writable) in [(&cell.readable, false), (&cell.writable, true)] {
        for path in paths {
            let opened = super::files::open_cell_path(path)?;
            own.push((path.canonicalize()?, writable, File::from(opened)));
        }
    }
    own.sort_by(|(left, ..), (right, ..)| left.cmp(right));

    for directory in directories.iter().filter(|directory| is_directory(directory)) {
        mount("hidden", directory, "tmpfs", MountFlags::empty(), c"mode=0755")?;
        covered.push(directory.clone());
        for (path, writable, source) in own.iter().filter(|(path, ..)| path.starts_with(directory))
        {
            make_mount_point(path, source.metadata()?.is_dir())?;
            mount_bind_recursive(format!("/proc/self/fd/{}", source.as_raw_fd()), path)?;
            if !writable {
                make_read_only(path)?;
            }
        }
        make_read_only(directory)?;
    }
    Ok(())
}

fn make_mount_point(path: &Path, is_directory: bool) -> io::Result<()> {
    if is_directory {
        return fs::create_dir_all(path);
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    Ok(rustix::fs::open(path, OFlags::CREATE | OFlags::CLOEXEC, Mode::empty()).map(drop)?)
}

fn make_read_only(mount_point: &Path) -> io::Result<()> {
    // A user namespace may not clear the restrictions that the host has set.
    let mut flags = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
    flags.set(
        MountFlags::NOEXEC,
        rustix::fs::statvfs(mount_point)?.f_flag.contains(StatVfsMountFlags::NOEXEC),
    );
    Ok(mount_remount(mount_point, flags, "")?)
}
