//! What may travel: the limits, the shape of a path, and the exclusions.

use std::fmt;

/// File bytes plus path bytes in one collection. A freeze holds all of it in memory.
pub const COLLECTION_BYTES_MAX: u64 = 32 << 20;
/// Files in one collection. Each attempt writes them all.
pub const COLLECTION_FILES_MAX: usize = 4096;
/// Names looked at in one top-level directory, so that a forest of empty or excluded ones ends too.
pub const SCANNED_ENTRIES_MAX: usize = 8 * COLLECTION_FILES_MAX;
/// Leaves room for a scratch directory within the 4,096 bytes that Linux allows.
pub const PATH_BYTES_MAX: usize = 1024;
/// Bounds the recursion of a scan, and the directories that one file can make a runner create.
pub const PATH_DEPTH_MAX: usize = 64;
/// What common file systems allow.
const SEGMENT_BYTES_MAX: usize = 255;

/// The file that makes a directory a bundle.
pub(crate) const MAIN: &str = "main.bot";

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PathRule {
    #[error("a path is relative, with no empty, `.` or `..` segment")]
    Clean,
    #[error("a path is UTF-8, with no backslash or NUL")]
    Characters,
    #[error("a path has at most {PATH_BYTES_MAX} bytes, and a name {SEGMENT_BYTES_MAX}")]
    Length,
    #[error("a path has at most {PATH_DEPTH_MAX} segments")]
    Depth,
    #[error("another file has this name, with its accents encoded in the other way")]
    Accents,
}

pub(crate) fn check_path(path: &str) -> Result<(), PathRule> {
    let segments = || path.split('/');
    if path.len() > PATH_BYTES_MAX || segments().any(|name| name.len() > SEGMENT_BYTES_MAX) {
        Err(PathRule::Length)
    } else if path.contains(['\\', '\0']) {
        Err(PathRule::Characters)
    } else if segments().any(|name| matches!(name, "" | "." | "..")) {
        Err(PathRule::Clean)
    } else if segments().count() > PATH_DEPTH_MAX {
        Err(PathRule::Depth)
    } else {
        Ok(())
    }
}

pub(crate) fn is_segment(name: &str) -> bool {
    check_path(name).is_ok() && !name.contains('/')
}

pub(crate) fn is_entry_name(name: &str) -> bool {
    is_segment(name) && name.ends_with(".bot")
}

/// The directories above a path, outermost first.
pub(crate) fn ancestors(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

/// The top-level directory of a path, and the rest.
pub(crate) fn split_top(path: &str) -> (&str, &str) {
    path.split_once('/').unwrap_or((path, ""))
}

/// Why something stays behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exclusion {
    GeneratedDirectory,
    GoTest,
    AuthorDocument,
    EmptyDirectory,
    /// Left by an editor, a desktop or an earlier build. Only archives drop these.
    Leftover,
}

impl Exclusion {
    pub(crate) fn of_name(name: &str, is_directory: bool) -> Option<Self> {
        // Whatever their kind: `.git` is a file in a submodule, and `node_modules` often a link.
        if matches!(name, ".git" | ".devbox" | ".iterion" | "node_modules" | "__pycache__") {
            Some(Self::GeneratedDirectory)
        } else if is_directory {
            None
        } else if name.ends_with("_test.go") {
            Some(Self::GoTest)
        } else {
            name.ends_with(".bot.yaml").then_some(Self::AuthorDocument)
        }
    }

    /// The outermost part of a file's path that `rule` excludes.
    pub(crate) fn find(path: &str, rule: ExclusionRule) -> Option<(&str, Self)> {
        ancestors(path).chain([path]).find_map(|part| {
            let name = part.rsplit('/').next()?;
            Some((part, rule(name, part.len() < path.len())?))
        })
    }
}

/// Judges a name, given whether it is a directory's.
pub(crate) type ExclusionRule = fn(&str, bool) -> Option<Exclusion>;

impl fmt::Display for Exclusion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::GeneratedDirectory => "generated_directory",
            Self::GoTest => "go_test",
            Self::AuthorDocument => "author_document",
            Self::EmptyDirectory => "empty_directory",
            Self::Leftover => "leftover",
        })
    }
}

impl serde::Serialize for Exclusion {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
