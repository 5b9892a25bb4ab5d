//! Paths inside a workspace.
//!
//! Components are joined by NUL, which no name holds and which sorts first. So byte order is the
//! order of a depth-first walk: a directory, then all that it holds.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use crate::DEPTH_MAX;

/// The default is the workspace's root.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) struct RelativePath(Arc<[u8]>);

impl RelativePath {
    /// Reads a user's path, in which `/` and `.` both name the root. `None` if it holds `..`.
    pub fn parse(path: &Path) -> Option<Self> {
        path.components().try_fold(Self::default(), |path, component| match component {
            Component::RootDir | Component::CurDir => Some(path),
            Component::Normal(name) if !name.as_bytes().contains(&0) => Some(path.join(name)),
            _ => None,
        })
    }

    pub fn join(&self, name: &OsStr) -> Self {
        if self.is_root() {
            return Self(name.as_bytes().into());
        }
        Self([&self.0, name.as_bytes()].join(&0).into())
    }

    pub fn is_at_or_below(&self, directory: &Self) -> bool {
        let rest = self.0.strip_prefix(&*directory.0);
        directory.is_root() || rest.is_some_and(|rest| rest.first().is_none_or(|&byte| byte == 0))
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether this names something beneath the root, within the depth limit.
    pub fn is_valid(&self) -> bool {
        let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/');
        self.names().all(|name| is_name(name.as_bytes())) && self.names().count() <= DEPTH_MAX
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn names(&self) -> impl DoubleEndedIterator<Item = &OsStr> {
        self.0.split(|&byte| byte == 0).map(OsStr::from_bytes)
    }

    pub fn name(&self) -> &OsStr {
        self.names().next_back().unwrap_or_default()
    }

    /// The names of the directories that lead here, outermost first.
    pub fn ancestors(&self) -> impl Iterator<Item = &OsStr> {
        let mut names = self.names();
        names.next_back();
        names
    }

    pub fn parent(&self) -> Self {
        Self(self.0[..self.0.iter().rposition(|&byte| byte == 0).unwrap_or(0)].into())
    }

    pub fn to_path_buf(&self) -> PathBuf {
        if self.is_root() { ".".into() } else { self.names().collect() }
    }
}
