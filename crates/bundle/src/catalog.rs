//! The bot authority: where the bundle of a given name comes from.

use std::{
    fmt::Debug,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use botferry_lang::saved::{composed, decomposed};
use bytes::Bytes;

use crate::{
    FreezeError, LayerRef, Witness,
    composed::Composed,
    disk::DiskTree,
    error::shown,
    mount,
    rules::{MAIN, is_entry_name, is_segment},
    tree::{Files, Tree},
};

/// A directory with one bundle in each subdirectory. Without a directory, it has no bots.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    dir: Option<PathBuf>,
    stored: Option<Arc<dyn StoredBundles>>,
}

/// Bundles that hide the catalog's of the same name. A witness says nothing of them.
pub trait StoredBundles: Debug + Send + Sync {
    /// With its tar. `None` only if there truly is none. An error comes back unchanged, as
    /// [`FreezeError::Stored`].
    fn layer(&self, name: &str) -> io::Result<Option<(LayerRef, Bytes)>>;
}

/// Gives the top-level directories of one collection.
pub(crate) trait Authority {
    /// `None` only if there truly is none: a failure to look is an error.
    fn tree(
        &mut self,
        name: &str,
        witness: &mut Witness,
    ) -> Result<Option<Box<dyn Tree>>, FreezeError>;
}

impl Catalog {
    pub fn new(dir: Option<PathBuf>) -> Self {
        Self { dir, stored: None }
    }

    #[must_use]
    pub fn beneath(&self, stored: Arc<dyn StoredBundles>) -> Self {
        Self { dir: self.dir.clone(), stored: Some(stored) }
    }

    pub fn directory(&self) -> Option<&Path> {
        self.dir.as_deref()
    }

    /// The bundles that have a `main.bot`, sorted. For suggestions: what cannot be read is left out.
    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = (self.files().iter().flat_map(fs::read_dir).flatten().flatten())
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .filter(|entry| entry.path().join(MAIN).is_file())
            .filter_map(|entry| entry.file_name().into_string().ok())
            .map(|name| composed(&name).into_owned())
            .filter(|name| parse_name(name).is_ok())
            .collect();
        names.sort();
        names
    }

    fn files(&self) -> Option<PathBuf> {
        self.dir.as_deref().map(mount::files_of)
    }

    /// Gives `freeze` the catalog with the links on the way to it resolved, so that swapping one
    /// cannot give a parent from one release and a child from the next.
    pub(crate) fn pinned<T>(
        &self,
        freeze: impl Fn(Self, Witness) -> Result<T, FreezeError>,
    ) -> Result<T, FreezeError> {
        let once = || {
            let files = self.files();
            let witness = Witness::of_catalog(files.clone());
            let resolve = |dir: PathBuf| {
                dir.canonicalize().map_err(|e| FreezeError::unreadable(&dir.to_string_lossy(), e))
            };
            let dir = files.map(resolve).transpose()?;
            freeze(Self { dir, stored: self.stored.clone() }, witness)
        };
        self.dir.as_ref().map_or_else(once, |dir| mount::unswapped(dir, once))
    }
}

impl Authority for Catalog {
    fn tree(
        &mut self,
        name: &str,
        witness: &mut Witness,
    ) -> Result<Option<Box<dyn Tree>>, FreezeError> {
        let stored = self.stored.as_ref().map(|stored| stored.layer(name)).transpose();
        if let Some((layer, tar)) = stored.map_err(FreezeError::Stored)?.flatten() {
            return Ok(Some(Box::new(Files::of_layer(&layer, &tar)?)));
        }
        let Some(dir) = &self.dir else { return Ok(None) };
        let mut tree = DiskTree::open(name, &dir.join(name), witness)?;
        let spelling = decomposed(name);
        if tree.is_none() && spelling != name && is_segment(&spelling) {
            // If it is there, the witness has two answers for one name, and is never reused.
            tree = DiskTree::open(name, &dir.join(&spelling), witness)?;
            witness.saw_kind(&spelling, None);
        }
        Ok(tree.map(|tree| Box::new(Composed::new(tree)) as _))
    }
}

pub fn is_bundle_name(name: &str) -> bool {
    is_segment(name) && !name.starts_with('.')
}

/// The directory and the entry that `NAME` or `NAME/FILE.bot` stands for.
pub(crate) fn parse_name(name: &str) -> Result<(&str, &str), FreezeError> {
    let (root, entry) = name.split_once('/').unwrap_or((name, MAIN));
    if is_bundle_name(root) && is_entry_name(entry) {
        Ok((root, entry))
    } else {
        Err(FreezeError::InvalidName { name: shown(name) })
    }
}
