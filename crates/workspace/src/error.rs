//! Why a workspace could not be saved, restored or read.

use std::{io, path::PathBuf};

use botferry_types::Coded;

use crate::path::RelativePath;

#[derive(Debug, thiserror::Error)]
pub enum WorkspaceError {
    /// An error of the caller's [`Blobs`](crate::Blobs), unchanged.
    #[error(transparent)]
    Blobs(io::Error),
    #[error("cannot {action} `{}` in the workspace", path.display())]
    Disk { action: &'static str, path: PathBuf, source: io::Error },
    #[error(
        "the workspace holds more than {bytes_max} bytes; the largest files found are {}",
        list(largest, "bytes")
    )]
    TooLarge { bytes_max: u64, largest: Vec<(PathBuf, u64)> },
    #[error(
        "the workspace holds more than {entries_max} entries; the fullest directories found are {}",
        list(fullest, "entries")
    )]
    TooManyEntries { entries_max: usize, fullest: Vec<(PathBuf, u64)> },
    #[error("the paths and link targets in the workspace add up to more than {bytes_max} bytes")]
    NamesTooLarge { bytes_max: usize },
    #[error("`{}` in the workspace is more than {depth_max} levels deep", path.display())]
    TooDeep { depth_max: usize, path: PathBuf },
    #[error("the saved workspace is damaged: {0}")]
    Damaged(String),
    #[error("the workspace was saved in format {0}, which this version cannot read")]
    UnknownFormat(u32),
    #[error("`{0}` cannot be declared rebuildable")]
    InvalidRebuildable(String),
    #[error("the workspace has no regular file `{}`", .0.display())]
    NoSuchFile(PathBuf),
    #[error("cannot write out the file")]
    Output(#[source] io::Error),
}

pub(crate) fn damaged(reason: impl Into<String>) -> WorkspaceError {
    WorkspaceError::Damaged(reason.into())
}

pub(crate) fn failed<E: Into<io::Error>>(
    action: &'static str,
    path: &RelativePath,
) -> impl FnOnce(E) -> WorkspaceError {
    move |source| WorkspaceError::Disk { action, path: path.to_path_buf(), source: source.into() }
}

fn list(paths: &[(PathBuf, u64)], unit: &str) -> String {
    let show = |(path, size): &(PathBuf, u64)| format!("`{}` ({size} {unit})", path.display());
    paths.iter().map(show).collect::<Vec<_>>().join(", ")
}

impl Coded for WorkspaceError {
    fn code(&self) -> &'static str {
        match self {
            Self::Blobs(_) => "workspace_blobs_failed",
            Self::Disk { .. } | Self::Output(_) => "workspace_io_failed",
            Self::TooLarge { .. } | Self::TooManyEntries { .. } | Self::NamesTooLarge { .. } => {
                "workspace_too_large"
            }
            Self::TooDeep { .. } => "workspace_too_deep",
            Self::Damaged(_) => "workspace_damaged",
            Self::UnknownFormat(_) => "workspace_format_unknown",
            Self::InvalidRebuildable(_) => "rebuildable_invalid",
            Self::NoSuchFile(_) => "file_not_found",
        }
    }

    fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::TooLarge { .. }
            | Self::TooManyEntries { .. }
            | Self::NamesTooLarge { .. }
            | Self::TooDeep { .. } => {
                "keep what later steps do not need in `$TMPDIR`, or declare its directory rebuildable"
            }
            Self::Damaged(_) => "replay the run to start it again with fresh files",
            Self::UnknownFormat(_) => "use the version of Botferry that saved it, or a later one",
            Self::InvalidRebuildable(_) => {
                "give a name (`node_modules`) or a path in the workspace (`web/dist`, `./target`), without `..` or wildcards"
            }
            Self::Blobs(_) | Self::Disk { .. } | Self::NoSuchFile(_) | Self::Output(_) => {
                return None;
            }
        };
        Some(hint.into())
    }
}
