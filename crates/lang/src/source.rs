//! How the compiler reads files without knowing where they are.
//!
//! Paths are relative to the collection, clean and `/`-separated. The first segment names a bundle:
//! `report/main.bot`, `report/lib/x.bot`, `summarize/main.bot`.

use bytes::Bytes;

/// Where a workflow file lives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Home {
    /// In this bundle directory, whose manifest, prompts, presets, skills and attachments apply.
    Bundle(String),
    /// Outside any bundle: only what its imports, includes and subbots name belongs to it.
    Loose,
    /// Sent as text, with no files beside it.
    Inline,
}

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    /// The compiler reports this at the place that names the file.
    #[error("no such file")]
    Missing,
    /// The file is there but may not travel, for this reason.
    #[error("{0}")]
    Refused(String),
}

/// A path gives the same bytes every time it is read.
pub trait Source {
    /// Called for the entry and for each file that a subbot names, before it is read.
    fn open_workflow(&mut self, path: &str) -> Result<Home, SourceError>;

    fn read(&mut self, path: &str) -> Result<Bytes, SourceError>;

    /// The paths of all files below a directory of an opened bundle, at any depth, sorted.
    fn list(&mut self, directory: &str) -> Vec<String>;
}

/// A collection held in memory, by path. A directory with a `main.bot` is a bundle.
impl Source for std::collections::BTreeMap<String, Bytes> {
    fn open_workflow(&mut self, path: &str) -> Result<Home, SourceError> {
        Ok(match path.split_once('/') {
            Some((top, _)) if self.contains_key(&format!("{top}/main.bot")) => {
                Home::Bundle(top.into())
            }
            _ => Home::Loose,
        })
    }

    fn read(&mut self, path: &str) -> Result<Bytes, SourceError> {
        self.get(path).cloned().ok_or(SourceError::Missing)
    }

    fn list(&mut self, directory: &str) -> Vec<String> {
        let prefix = format!("{directory}/");
        let paths = self.range(prefix.clone()..).map(|(path, _)| path);
        paths.take_while(|path| path.starts_with(&prefix)).cloned().collect()
    }
}
