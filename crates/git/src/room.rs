//! Bounds what git writes to disk, which git itself does only for a push that it receives.

use std::{
    fs,
    os::unix::fs::MetadataExt as _,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::GitError;

/// A fast disk takes a few hundred megabytes in this time.
const MEASURE_INTERVAL: Duration = Duration::from_secs(1);

/// A directory that git fills, and how far it may.
#[derive(Clone)]
pub(crate) struct Room {
    pub directory: PathBuf,
    pub bytes_max: u64,
}

impl Room {
    pub async fn check(&self) -> Result<(), GitError> {
        let directory = self.directory.clone();
        let bytes = tokio::task::spawn_blocking(move || bytes_in(&directory)).await;
        if bytes.is_ok_and(|bytes| bytes > self.bytes_max) {
            return Err(GitError::NoRoom { bytes_max: self.bytes_max });
        }
        Ok(())
    }

    /// Ends only when the directory has grown too large.
    pub async fn overflow(&self) -> GitError {
        loop {
            tokio::time::sleep(MEASURE_INTERVAL).await;
            if let Err(error) = self.check().await {
                return error;
            }
        }
    }
}

/// A file with several names counts a share for each.
pub(crate) fn bytes_in(path: &Path) -> u64 {
    let (mut bytes, mut pending) = (0, vec![path.to_owned()]);
    while let Some(path) = pending.pop() {
        match fs::symlink_metadata(&path) {
            Ok(found) if found.is_dir() => pending.extend(entries(&path)),
            found => bytes += found.map_or(0, |found| found.len().div_ceil(found.nlink().max(1))),
        }
    }
    bytes
}

pub(crate) fn entries(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
