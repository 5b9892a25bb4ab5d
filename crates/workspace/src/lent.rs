//! Entries that the runner puts into a workspace anew for each attempt, and that are never saved.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    path::Path,
};

use crate::{path::RelativePath, scan::Found, tree::Node};

#[derive(Default)]
pub(crate) struct Lent {
    directory: RelativePath,
    names: BTreeSet<OsString>,
}

impl Lent {
    pub fn new<'a>(directory: &Path, names: impl Iterator<Item = &'a str>) -> Self {
        let directory = RelativePath::parse(directory).expect("the runner names the directory");
        Self { directory, names: names.map(OsString::from).collect() }
    }

    /// Takes them out of a scan, with the directories that hold nothing else.
    pub fn remove_from(&self, found: &mut Vec<(RelativePath, Found)>) {
        if self.names.is_empty() {
            return;
        }
        found.retain(|(path, _)| {
            !first_name_below(path, &self.directory).is_some_and(|name| self.names.contains(name))
        });
        let mut directory = self.directory.clone();
        while let Ok(at) = found.binary_search_by(|(path, _)| path.cmp(&directory))
            && matches!(found[at].1, Found::Other(Node::Directory { .. }))
            && found.get(at + 1).is_none_or(|(next, _)| next.parent() != directory)
        {
            found.remove(at);
            directory = directory.parent();
        }
    }
}

fn first_name_below<'a>(path: &'a RelativePath, directory: &RelativePath) -> Option<&'a OsStr> {
    let mut names = path.names();
    directory.names().all(|name| names.next() == Some(name)).then(|| names.next())?
}
