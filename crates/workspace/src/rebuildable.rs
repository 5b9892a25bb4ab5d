//! Which directories stay out of a saved workspace.

use std::{ffi::OsString, path::Path};

use crate::{WorkspaceError, path::RelativePath};

#[derive(Default)]
pub(crate) struct Rebuildable {
    names: Vec<OsString>,
    paths: Vec<RelativePath>,
}

/// Refuses the declarations that [`Tracker::restore`](crate::Tracker::restore) would refuse.
pub fn check_rebuildable(declared: &[String]) -> Result<(), WorkspaceError> {
    Rebuildable::parse(declared).map(drop)
}

/// Whether a file lies in a directory that these declarations leave out.
pub fn is_rebuildable(declared: &[String], file: &Path) -> Result<bool, WorkspaceError> {
    let rebuildable = Rebuildable::parse(declared)?;
    let mut directories = file.ancestors().skip(1).filter_map(RelativePath::parse);
    Ok(directories.any(|directory| rebuildable.covers(&directory)))
}

impl Rebuildable {
    pub fn parse(declared: &[String]) -> Result<Self, WorkspaceError> {
        let mut rebuildable = Self::default();
        for text in declared {
            let path = RelativePath::parse(Path::new(text))
                .filter(|path| path.is_valid() && !text.contains(['*', '?']))
                .ok_or_else(|| WorkspaceError::InvalidRebuildable(text.clone()))?;
            if text.trim_end_matches('/').contains('/') {
                rebuildable.paths.push(path);
            } else {
                rebuildable.names.push(path.name().into());
            }
        }
        Ok(rebuildable)
    }

    pub fn covers(&self, directory: &RelativePath) -> bool {
        let is_named = self.names.iter().any(|name| name == directory.name());
        // A branch `build/fix` lives in a directory `build`, and nothing rebuilds it.
        (is_named && directory.ancestors().all(|name| name != ".git"))
            || self.paths.contains(directory)
    }
}
