//! One top-level directory of a collection, wherever it is kept.
//!
//! Every path is a collection path, so it starts with the tree's name.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::{
    Exclusion, FreezeError, Witness,
    rules::{COLLECTION_BYTES_MAX, COLLECTION_FILES_MAX, ExclusionRule, split_top},
};

#[derive(Clone)]
pub(crate) struct Content {
    pub data: Bytes,
    pub executable: bool,
}

impl Content {
    pub fn size(&self) -> u64 {
        self.data.len() as u64
    }
}

/// A file that travels.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct FileInfo {
    pub path: String,
    pub bytes: u64,
    pub executable: bool,
}

/// A file, or a directory with all it holds, that stays behind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Excluded {
    pub path: String,
    pub rule: Exclusion,
}

#[derive(Default)]
pub(crate) struct Listing {
    /// Paths and sizes.
    pub files: Vec<(String, u64)>,
    pub excluded: Vec<Excluded>,
}

/// Whatever could later give another answer is told to the witness.
pub(crate) trait Tree {
    /// `None` if no file has this path.
    fn size(&mut self, path: &str, witness: &mut Witness) -> Result<Option<u64>, FreezeError>;

    /// All files below a directory, from metadata alone.
    fn scan(
        &mut self,
        directory: &str,
        rule: ExclusionRule,
        witness: &mut Witness,
    ) -> Result<Listing, FreezeError>;

    /// `None` if the file has gone since it was seen.
    fn read(&mut self, path: &str, witness: &mut Witness) -> Result<Option<Content>, FreezeError>;

    /// Leaves out the files that have gone. It may stop once they cannot fit in a collection.
    fn read_all(
        &mut self,
        listed: &[(String, u64)],
        witness: &mut Witness,
    ) -> Result<Vec<(String, Content)>, FreezeError> {
        read_in_turn(self, listed, witness)
    }
}

pub(crate) fn read_in_turn(
    tree: &mut (impl Tree + ?Sized),
    listed: &[(String, u64)],
    witness: &mut Witness,
) -> Result<Vec<(String, Content)>, FreezeError> {
    let (mut files, mut bytes) = (Vec::with_capacity(listed.len()), 0);
    for (path, _) in listed {
        if let Some(content) = tree.read(path, witness)? {
            bytes += content.size();
            files.push((path.clone(), content));
        }
        // They can grow after they were found to fit.
        if bytes > COLLECTION_BYTES_MAX {
            break;
        }
    }
    Ok(files)
}

/// Files within the limits of a collection, by path.
#[derive(Default)]
pub(crate) struct Files {
    by_path: BTreeMap<String, Content>,
    /// File bytes plus path bytes.
    weight: u64,
}

impl Files {
    pub fn get(&self, path: &str) -> Option<&Content> {
        self.by_path.get(path)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Content)> {
        self.by_path.iter().map(|(path, content)| (path.as_str(), content))
    }

    pub fn below(&self, directory: &str) -> impl Iterator<Item = (&str, &Content)> {
        // `0` is the character after `/`.
        let range = format!("{directory}/")..format!("{directory}0");
        self.by_path.range(range).map(|(path, content)| (path.as_str(), content))
    }

    pub fn infos(&self) -> Vec<FileInfo> {
        let info = |(path, content): (&str, &Content)| FileInfo {
            path: path.into(),
            bytes: content.size(),
            executable: content.executable,
        };
        self.iter().map(info).collect()
    }

    /// Refuses if files of these paths and sizes would not fit.
    pub fn check_room(&self, more: &[(String, u64)]) -> Result<(), FreezeError> {
        if let Some((path, _)) = more.get(COLLECTION_FILES_MAX - self.by_path.len()) {
            return Err(FreezeError::TooManyFiles { path: path.clone() });
        }
        let weights = more.iter().map(|(path, size)| size.saturating_add(path.len() as u64));
        let weight = weights.fold(self.weight, u64::saturating_add);
        if weight > COLLECTION_BYTES_MAX {
            let held = self.iter().map(|(path, content)| (path, content.size()));
            let more = more.iter().map(|(path, size)| (path.as_str(), *size));
            return Err(FreezeError::too_large(weight, held.chain(more)));
        }
        Ok(())
    }

    /// `path` is new.
    pub fn insert(&mut self, path: String, content: Content) -> Result<(), FreezeError> {
        let file = [(path, content.size())];
        self.check_room(&file)?;
        let [(path, size)] = file;
        self.weight += size + path.len() as u64;
        self.by_path.insert(path, content);
        Ok(())
    }

    /// Reads the listed files, but none of them unless all would fit.
    pub fn read_from(
        &mut self,
        tree: &mut dyn Tree,
        listed: Vec<(String, u64)>,
        witness: &mut Witness,
    ) -> Result<(), FreezeError> {
        self.check_room(&listed)?;
        let mut read = tree.read_all(&listed, witness)?.into_iter();
        read.try_for_each(|(path, content)| self.insert(path, content))
    }
}

impl Tree for Files {
    fn size(&mut self, path: &str, _: &mut Witness) -> Result<Option<u64>, FreezeError> {
        Ok(self.get(path).map(Content::size))
    }

    fn scan(
        &mut self,
        directory: &str,
        rule: ExclusionRule,
        _: &mut Witness,
    ) -> Result<Listing, FreezeError> {
        let mut listing = Listing::default();
        for (path, content) in self.below(directory) {
            let (top, rest) = split_top(path);
            match Exclusion::find(rest, rule) {
                Some((part, rule)) => {
                    listing.excluded.push(Excluded { path: format!("{top}/{part}"), rule });
                }
                None => listing.files.push((path.into(), content.size())),
            }
        }
        Ok(listing)
    }

    fn read(&mut self, path: &str, _: &mut Witness) -> Result<Option<Content>, FreezeError> {
        Ok(self.get(path).cloned())
    }
}
