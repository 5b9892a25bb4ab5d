//! The compiler's view of a collection, which keeps whatever the compiler reaches.
//!
//! A path is looked up at most once, and every answer comes from what was kept. So the plan is
//! compiled from exactly the bytes that travel, and the same code over the layers alone gives the
//! same answers.

use std::collections::{BTreeMap, BTreeSet};

use botferry_lang::{Home, Source, SourceError};
use bytes::Bytes;

use crate::{
    Excluded, Exclusion, FreezeError, RootKind, Witness,
    catalog::Authority,
    rules::{MAIN, ancestors, check_path, split_top},
    tree::{Files, Tree},
};

pub(crate) struct Recorder {
    authority: Box<dyn Authority>,
    trees: BTreeMap<String, Option<Box<dyn Tree>>>,
    pub root: String,
    pub kind: RootKind,
    /// Directories that travel with all they hold.
    whole: BTreeSet<String>,
    /// Paths that had no file. One that appears later belongs to the next freeze.
    absent: BTreeSet<String>,
    /// Ends the freeze. The compiler only learns that a file was refused.
    pub failure: Option<FreezeError>,
    pub files: Files,
    pub excluded: BTreeSet<Excluded>,
    pub witness: Witness,
}

impl Recorder {
    pub fn new(
        root: &str,
        kind: RootKind,
        authority: impl Authority + 'static,
        witness: Witness,
    ) -> Self {
        Self {
            authority: Box::new(authority),
            trees: BTreeMap::new(),
            root: root.into(),
            kind,
            whole: BTreeSet::new(),
            absent: BTreeSet::new(),
            failure: None,
            files: Files::default(),
            excluded: BTreeSet::new(),
            witness,
        }
    }

    /// Takes the root from `tree` instead of from the authority.
    pub fn with_root(mut self, tree: impl Tree + 'static) -> Self {
        self.trees.insert(self.root.clone(), Some(Box::new(tree)));
        self
    }

    /// Keeps the root, whole or only its entry, and tells whether the entry is there.
    pub fn keep_root(&mut self, entry_path: &str) -> Result<bool, FreezeError> {
        if self.kind == RootKind::Bundle && self.size(entry_path)?.is_some() {
            self.keep_whole(&self.root.clone())?;
        }
        self.keep_file(entry_path)?;
        Ok(self.files.get(entry_path).is_some())
    }

    pub fn has_main(&mut self, directory: &str) -> Result<bool, FreezeError> {
        Ok(self.size(&format!("{directory}/{MAIN}"))?.is_some())
    }

    fn is_in_whole(&self, path: &str) -> bool {
        ancestors(path).any(|directory| self.whole.contains(directory))
    }

    fn size(&mut self, path: &str) -> Result<Option<u64>, FreezeError> {
        let kept = self.files.get(path).map(|content| content.size());
        if kept.is_some() || self.absent.contains(path) || self.is_in_whole(path) {
            return Ok(kept);
        }
        let (top, _) = split_top(path);
        if !self.trees.contains_key(top) {
            let tree = self.authority.tree(top, &mut self.witness)?;
            self.trees.insert(top.into(), tree);
        }
        let size = match self.trees.get_mut(top) {
            Some(Some(tree)) => tree.size(path, &mut self.witness)?,
            _ => None,
        };
        if size.is_none() {
            self.absent.insert(path.into());
        }
        Ok(size)
    }

    fn keep_file(&mut self, path: &str) -> Result<(), FreezeError> {
        if self.files.get(path).is_none()
            && let Some(size) = self.size(path)?
            && let Some(Some(tree)) = self.trees.get_mut(split_top(path).0)
        {
            self.files.read_from(tree.as_mut(), vec![(path.into(), size)], &mut self.witness)?;
            if self.files.get(path).is_none() {
                self.absent.insert(path.into());
            }
        }
        Ok(())
    }

    /// `directory` has been seen to hold a file.
    fn keep_whole(&mut self, directory: &str) -> Result<(), FreezeError> {
        if !self.is_in_whole(directory)
            && self.whole.insert(directory.into())
            && let Some(Some(tree)) = self.trees.get_mut(split_top(directory).0)
        {
            let mut listing = tree.scan(directory, Exclusion::of_name, &mut self.witness)?;
            let is_new = |path: &str| self.files.get(path).is_none() && !self.absent.contains(path);
            listing.files.retain(|(path, _)| is_new(path));
            self.excluded.extend(listing.excluded);
            self.files.read_from(tree.as_mut(), listing.files, &mut self.witness)?;
        }
        Ok(())
    }

    /// Keeps every bundle around a workflow file. The innermost is its home.
    fn keep_home(&mut self, path: &str) -> Result<Home, FreezeError> {
        let mut home = Home::Loose;
        for directory in ancestors(path) {
            // What was launched settles the root: a loose one never grows to its neighbours.
            if directory == self.root {
                home = match self.kind {
                    RootKind::Bundle => Home::Bundle(directory.into()),
                    RootKind::Loose => Home::Loose,
                    RootKind::Inline => Home::Inline,
                };
            } else if self.has_main(directory)? {
                self.keep_whole(directory)?;
                if self.has_main(directory)? {
                    home = Home::Bundle(directory.into());
                }
            }
        }
        Ok(home)
    }

    /// Runs a look-up, if `path` may travel and nothing has failed yet.
    fn guarded<T>(
        &mut self,
        path: &str,
        look_up: impl FnOnce(&mut Self, &str) -> Result<T, FreezeError>,
    ) -> Result<T, SourceError> {
        let refuse = |reason: String| Err(SourceError::Refused(reason));
        let (top, rest) = split_top(path);
        let judged = if top == self.root { rest } else { path };
        if let Some(failure) = &self.failure {
            refuse(failure.to_string())
        } else if let Err(rule) = check_path(path) {
            refuse(rule.to_string())
        } else if rest.is_empty() {
            refuse("it is outside the collection, which holds only sibling directories".into())
        } else if let Some((part, rule)) = Exclusion::find(judged, Exclusion::of_name) {
            refuse(format!("{part:?} is excluded from snapshots ({rule})"))
        } else {
            look_up(self, path).or_else(|error| refuse(self.failure.insert(error).to_string()))
        }
    }
}

impl Source for Recorder {
    fn open_workflow(&mut self, path: &str) -> Result<Home, SourceError> {
        self.guarded(path, Self::size)?.ok_or(SourceError::Missing)?;
        self.guarded(path, Self::keep_home)
    }

    fn read(&mut self, path: &str) -> Result<Bytes, SourceError> {
        self.guarded(path, Self::keep_file)?;
        self.files.get(path).map(|content| content.data.clone()).ok_or(SourceError::Missing)
    }

    fn list(&mut self, directory: &str) -> Vec<String> {
        self.files.below(directory).map(|(path, _)| path.into()).collect()
    }
}
