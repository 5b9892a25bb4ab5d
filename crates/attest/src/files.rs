//! Checks a run's files. A store has them in packs. An export has each under its path instead,
//! because a pack also holds what the run has since deleted.

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, Read},
    path::{Path, PathBuf},
};

use botferry_engine::lifecycle::Run;
use botferry_types::{Digest, error_chain};
use botferry_workspace::{Blobs, Saved, WorkspaceError, blobs_of, list, read_each};
use serde_json::Value;

use crate::{
    Fault::{Altered, Missing},
    Problem, Store,
    archive::file_name,
    walk::{Walk, open_blob},
};

const WORKSPACE: &str = "the workspace";
const SCRATCH: &str = "the scratch directory";

/// The digest and size of each, by path.
pub type Files = BTreeMap<PathBuf, (Digest, u64)>;

struct Reading<F>(F);

/// A blob's problem travels as the error.
impl<F: FnMut(&Digest) -> io::Result<Result<Vec<u8>, Problem>>> Blobs for Reading<F> {
    fn put(&mut self, _: Vec<u8>) -> io::Result<Digest> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn settle(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn get(&mut self, digest: &Digest) -> io::Result<Vec<u8>> {
        self.0(digest)?.map_err(io::Error::other)
    }
}

/// It fetches a bad blob once, however many files lie in it.
fn packs(store: &dyn Store) -> impl Blobs {
    let mut bad = HashMap::<Digest, Problem>::new();
    Reading(move |digest: &Digest| -> io::Result<Result<Vec<u8>, Problem>> {
        if let Some(problem) = bad.get(digest) {
            return Ok(Err(problem.clone()));
        }
        let content = open_blob(store, "workspace pack", digest)?.map(|(_, content)| content);
        Ok(content.inspect_err(|problem| _ = bad.insert(*digest, problem.clone())))
    })
}

fn problem_of(object: &str, error: WorkspaceError) -> io::Result<Problem> {
    match error {
        WorkspaceError::Blobs(cause) => cause.downcast(),
        other => Ok(Altered.of(object, error_chain(&other))),
    }
}

impl Walk<'_> {
    fn saved(&mut self, object: &str, saved: Option<&Value>) -> Saved {
        saved.and_then(|json| self.parsed(object, json.to_string().as_bytes())).unwrap_or_default()
    }

    /// Its files are no result of the run, so an export has only their index.
    pub fn scratch(&mut self, run: &Run) -> io::Result<()> {
        let saved = self.saved(SCRATCH, run.progress.scratch.as_ref());
        let pages = |digest: &Digest| self.fetch("scratch index", digest);
        let blobs = blobs_of(&saved, &mut Reading(pages));
        match blobs {
            Err(error) => self.note(problem_of(SCRATCH, error)?),
            Ok(_) if self.archive.is_some() => {}
            Ok(blobs) => {
                for digest in blobs {
                    if !self.fetched.contains(&digest)
                        && let Err(problem) = open_blob(self.store, "scratch pack", &digest)?
                    {
                        self.note(problem);
                    }
                }
            }
        }
        Ok(())
    }

    pub fn workspace(&mut self, run: &Run) -> io::Result<Files> {
        let saved = self.saved(WORKSPACE, run.progress.workspace.as_ref());
        match self.files(&saved) {
            Ok(files) => Ok(files),
            Err(error) => {
                self.note(problem_of(WORKSPACE, error)?);
                Ok(Files::new())
            }
        }
    }

    fn files(&mut self, saved: &Saved) -> Result<Files, WorkspaceError> {
        let pages = |digest: &Digest| self.fetch("workspace index", digest);
        let entries = list(saved, &mut Reading(pages))?.into_iter();
        let files: Files =
            entries.filter_map(|it| Some((it.path, (it.sha256?, it.bytes)))).collect();
        self.verdict.files = files.len();
        let Some(archive) = self.archive else {
            let mut packs = packs(self.store);
            read_each(saved, &mut packs, |path, content| self.file(path, files[path], content))?;
            return Ok(files);
        };
        for (path, listed) in &files {
            match archive.member(&file_name(path)).map_err(WorkspaceError::Blobs)? {
                Some(mut it) => self.file(path, *listed, &mut it).map_err(WorkspaceError::Blobs)?,
                None => self.note(Missing.of(object(path), "it is not there")),
            }
        }
        Ok(files)
    }

    fn file(&mut self, path: &Path, listed: (Digest, u64), from: &mut dyn Read) -> io::Result<()> {
        let (expected, bytes) = listed;
        match self.stream(&file_name(path), bytes, from) {
            Ok(found) if found == expected => {}
            Ok(found) => {
                let message = format_args!("it has the digest {found}, and not {expected}");
                self.note(Altered.of(object(path), message));
            }
            Err(error) => self.note(error.downcast()?),
        }
        Ok(())
    }
}

fn object(path: &Path) -> String {
    format!("file {}", path.display())
}
