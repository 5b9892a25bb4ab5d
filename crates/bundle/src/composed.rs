//! Gives a directory's names in NFC, the form of a bot's text.
//!
//! macOS finds a file under either form and stores the other, so without this a bot that works on
//! its author's machine would miss its files on a runner.

use std::{borrow::Cow, collections::BTreeMap};

use botferry_lang::saved::{composed, decomposed};

use crate::{
    FreezeError, PathRule, Witness,
    rules::{ExclusionRule, check_path, split_top},
    tree::{Content, Listing, Tree, read_in_turn},
};

pub(crate) struct Composed<T> {
    tree: T,
    /// How the tree spells a path, where that differs.
    spellings: BTreeMap<String, String>,
}

impl<T> Composed<T> {
    pub fn new(tree: T) -> Self {
        Self { tree, spellings: BTreeMap::new() }
    }
}

impl<T: Tree> Tree for Composed<T> {
    fn size(&mut self, path: &str, witness: &mut Witness) -> Result<Option<u64>, FreezeError> {
        let size = self.tree.size(path, witness)?;
        if size.is_some() || path.is_ascii() {
            return Ok(size);
        }
        let (top, rest) = split_top(path);
        let spelling = format!("{top}/{}", decomposed(rest));
        if check_path(&spelling).is_err() {
            return Ok(None);
        }
        let size = self.tree.size(&spelling, witness)?;
        if size.is_some() {
            // A bundle around the file may be scanned next.
            let directories = path.match_indices('/').zip(spelling.match_indices('/'));
            let ends = directories.map(|((end, _), (spelled, _))| (end, spelled));
            for (end, spelled) in ends.chain([(path.len(), spelling.len())]) {
                self.spellings.insert(path[..end].into(), spelling[..spelled].into());
            }
        }
        Ok(size)
    }

    fn scan(
        &mut self,
        directory: &str,
        rule: ExclusionRule,
        witness: &mut Witness,
    ) -> Result<Listing, FreezeError> {
        let directory = self.spellings.get(directory).map_or(directory, String::as_str);
        let mut listing = self.tree.scan(directory, rule, witness)?;
        let mut has_changed = false;
        for (path, _) in &mut listing.files {
            let Cow::Owned(name) = composed(path) else { continue };
            let spelling = std::mem::replace(path, name);
            check_path(path)
                .map_err(|rule| FreezeError::InvalidPath { path: path.clone(), rule })?;
            self.spellings.insert(path.clone(), spelling);
            has_changed = true;
        }
        if has_changed {
            listing.files.sort();
            if let Some(twins) = listing.files.windows(2).find(|pair| pair[0].0 == pair[1].0) {
                let path = twins[0].0.clone();
                return Err(FreezeError::InvalidPath { path, rule: PathRule::Accents });
            }
        }
        Ok(listing)
    }

    fn read(&mut self, path: &str, witness: &mut Witness) -> Result<Option<Content>, FreezeError> {
        self.tree.read(self.spellings.get(path).map_or(path, String::as_str), witness)
    }

    fn read_all(
        &mut self,
        listed: &[(String, u64)],
        witness: &mut Witness,
    ) -> Result<Vec<(String, Content)>, FreezeError> {
        if self.spellings.is_empty() {
            self.tree.read_all(listed, witness)
        } else {
            read_in_turn(self, listed, witness)
        }
    }
}
