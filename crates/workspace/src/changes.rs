//! Says what a capture found at each path, with the renames that can be proven.
//!
//! File systems hand out a freed inode number again at once. So a number proves nothing unless the
//! file that has it now was born no later than the one that had it before.

use std::{
    collections::{BTreeSet, HashMap},
    fs::File,
    io,
    os::unix::fs::MetadataExt as _,
    time::SystemTime,
};

pub use botferry_types::{Change, Held};

use crate::{
    baseline::Baseline,
    disk::Status,
    path::RelativePath,
    scan::Found,
    tree::{Content, Node, Tree},
};

/// True of one disk only, and never saved.
#[derive(Clone, Copy)]
pub(crate) struct Identity {
    inode: (u64, u64),
    /// Exact for a file that a capture has read. No tool starts before the file system's clock has
    /// passed it. `None` where births are not kept, or only in whole seconds.
    pub born_by: Option<(i64, u32)>,
    has_other_names: bool,
}

fn if_precise(moment: (i64, u32)) -> Option<(i64, u32)> {
    (moment.1 != 0).then_some(moment)
}

impl Identity {
    pub fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let born = metadata.created().ok();
        let born = born.and_then(|born| born.duration_since(SystemTime::UNIX_EPOCH).ok());
        Ok(Self {
            inode: (metadata.dev(), metadata.ino()),
            born_by: born.and_then(|born| if_precise((born.as_secs() as i64, born.subsec_nanos()))),
            has_other_names: metadata.nlink() > 1,
        })
    }

    /// Of a file that was there before any tool.
    pub fn of_given(status: Status) -> Self {
        let born_by = if_precise(status.changed());
        Self { inode: status.identity, born_by, has_other_names: false }
    }

    /// `None` if only the number is the same, and no birth can tell.
    fn continues(self, earlier: Self) -> Option<bool> {
        if self.inode != earlier.inode {
            return Some(false);
        }
        Some(self.born_by? <= earlier.born_by?)
    }
}

#[derive(Clone, Copy)]
enum Seen<'a> {
    /// Without content, if it is the baseline's.
    File(Option<&'a Content>, Option<Identity>),
    Symlink(&'a [u8]),
}

/// The file or symlink at `path`, with `tree` laid over the baseline.
fn seen<'a>(tree: &'a Tree, baseline: &'a Baseline, path: &RelativePath) -> Option<Seen<'a>> {
    if let Some(item) = tree.get(path) {
        let file = item.node.content().map(|content| Seen::File(Some(content), item.identity));
        return file.or(item.node.target().map(Seen::Symlink));
    }
    let given = match baseline.at_and_below(path).next().filter(|(held, _)| held == path)? {
        (_, Found::File(status)) => Seen::File(None, Some(Identity::of_given(*status))),
        (_, Found::Other(node)) => Seen::Symlink(node.target()?),
    };
    let mut above = std::iter::successors(Some(path.parent()), |directory| {
        (!directory.is_root()).then(|| directory.parent())
    });
    let nearest = above.find_map(|directory| tree.get(&directory));
    nearest.is_none_or(|item| matches!(item.node, Node::Directory { .. })).then_some(given)
}

/// Every file and symlink of the workspace.
pub(crate) fn paths<'a>(
    tree: &'a Tree,
    baseline: &'a Baseline,
) -> impl Iterator<Item = &'a RelativePath> {
    let own =
        tree.0.iter().filter(|it| matches!(it.node, Node::File { .. } | Node::Symlink { .. }));
    let given = baseline.at_and_below(&RelativePath::default()).map(|(path, _)| path);
    let given =
        given.filter(|path| tree.get(path).is_none() && seen(tree, baseline, path).is_some());
    own.map(|item| &item.path).chain(given)
}

/// The trees differ only at `differing`. A new mode or time alone is no change, except in a file of
/// the baseline, whose content was never read.
pub(crate) fn between(
    [before, after]: [&Tree; 2],
    baseline: &Baseline,
    differing: &[RelativePath],
) -> Vec<Change> {
    let is_directory = |tree: &Tree, path| {
        tree.get(path).is_none_or(|item| matches!(item.node, Node::Directory { .. }))
    };
    let mut paths = BTreeSet::from_iter(differing);
    for path in differing.iter().filter(|it| !is_directory(before, it) || !is_directory(after, it))
    {
        paths.extend(baseline.at_and_below(path).map(|(below, _)| below));
    }
    let earlier = paths.iter().filter_map(|path| match seen(before, baseline, path)? {
        Seen::File(_, Some(identity)) => Some((identity.inode, (identity, *path))),
        _ => None,
    });
    let earlier: HashMap<_, _> = earlier.collect();
    let change = |path: &RelativePath| {
        let held = match (seen(before, baseline, path), seen(after, baseline, path)) {
            (None, None) | (_, Some(Seen::File(None, _))) => return None,
            (Some(_), None) => Held::Nothing,
            (Some(Seen::Symlink(was)), Some(Seen::Symlink(is))) if was == is => return None,
            (_, Some(Seen::Symlink(_))) => Held::Symlink,
            (was, Some(Seen::File(Some(content), identity))) => {
                let continues = |earlier: Option<Identity>| identity?.continues(earlier?);
                let moved_from = identity.and_then(|identity| earlier.get(&identity.inode));
                let moved_from = moved_from
                    .filter(|(earlier, from)| {
                        *from != path && continues(Some(*earlier)) == Some(true)
                    })
                    .map(|(_, from)| from.to_path_buf());
                let is_replacement = match was {
                    Some(Seen::File(Some(was), _)) if was == content && moved_from.is_none() => {
                        return None;
                    }
                    Some(Seen::File(_, earlier)) => continues(earlier) == Some(false),
                    other => other.is_some(),
                };
                let has_other_names = identity.is_some_and(|identity| identity.has_other_names);
                let (sha256, bytes) = (content.sha256, content.bytes);
                Held::File { sha256, bytes, has_other_names, moved_from, is_replacement }
            }
        };
        Some(Change { path: path.to_path_buf(), held })
    };
    paths.into_iter().filter_map(change).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_that_is_handed_out_again_is_not_the_same_file() {
        let file = |inode, born_by| Identity { inode: (1, inode), born_by, has_other_names: false };
        let earlier = file(7, Some((100, 5)));
        assert_eq!(earlier.continues(earlier), Some(true));
        assert_eq!(file(7, Some((100, 6))).continues(earlier), Some(false));
        assert_eq!(file(8, Some((100, 5))).continues(earlier), Some(false));
        assert_eq!(file(7, None).continues(earlier), None);
    }
}
