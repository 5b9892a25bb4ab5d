//! Directories that are replaced whole by swapping a link, as Kubernetes does with a ConfigMap.
//!
//! The kubelet keeps the files behind the link `..data`, and deletes the old ones right after each
//! swap. A freeze that is still reading those would take what is left for the whole bot.

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::FreezeError;

const DATA: &str = "..data";
/// Each further try takes another swap, and the kubelet makes about one a minute.
const TRIES_MAX: usize = 100;

/// Where the files of `directory` lie, through links that are still to be followed.
pub(crate) fn files_of(directory: &Path) -> PathBuf {
    let data = directory.join(DATA);
    // The kubelet's link leads to a directory beside it. Any other is a link like the rest.
    let strays = |target: PathBuf| target.parent() != directory.canonicalize().ok().as_deref();
    if data.is_symlink() && !data.canonicalize().is_ok_and(strays) {
        data
    } else {
        directory.into()
    }
}

/// The outcome of a `read` during which `path` led to one place throughout.
pub(crate) fn unswapped<T>(
    path: &Path,
    mut read: impl FnMut() -> Result<T, FreezeError>,
) -> Result<T, FreezeError> {
    let place = || files_of(path).canonicalize().ok();
    let mut missed = false;
    for _ in 0..TRIES_MAX {
        let (before, outcome) = (place(), read());
        // A look that races with a swap finds nothing too, so nothing must be found twice.
        if before == place() && (before.is_some() || missed) {
            return outcome;
        }
        missed = before.is_none();
    }
    Err(FreezeError::unreadable(
        &path.to_string_lossy(),
        io::Error::other("it keeps being replaced"),
    ))
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn a_read_during_a_swap_is_made_again() {
        let mount = tempfile::tempdir().unwrap();
        let swap = |number: usize| {
            fs::create_dir(mount.path().join(number.to_string())).unwrap();
            symlink(number.to_string(), mount.path().join("next")).unwrap();
            fs::rename(mount.path().join("next"), mount.path().join(DATA)).unwrap();
        };
        swap(0);
        let mut reads = 0;
        let read = || {
            reads += 1;
            if reads < 3 {
                swap(reads);
            }
            Ok(reads)
        };
        assert_eq!(unswapped(mount.path(), read).unwrap(), 3);
    }
}
