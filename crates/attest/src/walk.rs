//! The walk from a run's record to all that it names, and how it reads one object.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    io::{self, Read, Write},
    path::Path,
    str::from_utf8,
};

use botferry_bundle::decompress;
use botferry_engine::lifecycle::{Projection, Run, checked_digest, without_check};
use botferry_types::{BLOB_CONTENT_BYTES_MAX, Digest, Hasher, RunId, error_chain};
use bytes::Bytes;
use serde::de::DeserializeOwned;

use crate::{
    Fault::{Altered, Inconsistent, Missing, Unexpected},
    Problem, Store, Verdict,
    archive::{self, Archive, MANIFEST, STATEMENT},
    chains, statement,
};

pub struct Walk<'a> {
    pub store: &'a dyn Store,
    /// Set if `store` is an export.
    pub archive: Option<&'a Archive>,
    /// Set to write an export.
    pub copy: Option<&'a mut dyn Write>,
    pub verdict: Verdict,
    pub fetched: HashSet<Digest>,
    /// Apart from `fetched`, since one content can play two parts.
    pub checked: HashSet<(&'static str, Digest)>,
    /// By plan.
    pub workflow_hashes: HashMap<Digest, Digest>,
    /// The snapshots, plans and layers, with names for them.
    pub code: BTreeSet<(String, Digest)>,
}

/// A blob as it is stored, and its content.
pub fn open_blob(
    store: &dyn Store,
    part: &str,
    digest: &Digest,
) -> io::Result<Result<(Bytes, Vec<u8>), Problem>> {
    let object = format_args!("{part} {digest}");
    let Some(stored) = store.blob(digest)? else {
        return Ok(Err(Missing.of(object, "it is not there")));
    };
    let content = decompress(&stored, digest, BLOB_CONTENT_BYTES_MAX);
    Ok(content.map(|content| (stored, content)).map_err(|e| Altered.of(object, error_chain(&e))))
}

struct Hashing<'a>(&'a mut dyn Read, Hasher);

impl Read for Hashing<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.update(&buffer[..length]);
        Ok(length)
    }
}

impl<'a> Walk<'a> {
    pub fn new(store: &'a dyn Store, root: &RunId) -> Self {
        let (archive, copy, fetched, checked, workflow_hashes, code) = Default::default();
        let verdict = Verdict::new(root.clone());
        Self { store, archive, copy, verdict, fetched, checked, workflow_hashes, code }
    }

    pub fn finish(mut self) -> io::Result<Verdict> {
        let root = self.verdict.run_id.clone();
        self.keep(MANIFEST, &archive::manifest(&root))?;
        if let Some((run, record)) = self.record::<Run>(&root)? {
            self.run(&run, record)?;
        }
        self.stop_a_spoiled_export()?;
        if let Some(out) = &mut self.copy {
            out.write_all(&archive::END).and_then(|()| out.flush())?;
        }
        Ok(self.verdict)
    }

    fn run(&mut self, run: &Run, record: Digest) -> io::Result<()> {
        if run.run_id != self.verdict.run_id {
            self.note(Inconsistent.of("the record", format_args!("it is of run {}", run.run_id)));
        }
        (self.verdict.attempts, self.verdict.plan_deltas) = (run.attempts.len(), run.deltas.len());
        let history = self.journal(run)?;
        chains::check(run, history.as_ref(), &mut self.verdict);
        self.all_code(run)?;
        let inputs = self.value("inputs", &run.launch.inputs)?;
        self.checkpoint(&run.progress.checkpoint)?;
        if let Some(listing) = &run.progress.checkout {
            self.blob("checkout listing", listing)?;
        }
        self.scratch(run)?;
        if let Some(work) = &run.progress.work {
            self.blob("bundle of commits", &work.bundle)?;
            work.patch.iter().try_for_each(|patch| self.blob("patch", patch).map(drop))?;
        }

        let mut children = history.map(|history| history.children).unwrap_or_default();
        for child in &run.children {
            children.remove(&child.run_id);
            self.outputs(child)?;
        }
        for run_id in children {
            if let Some((Projection::V1(child), _)) = self.record(&run_id)? {
                self.outputs(&child)?;
            }
        }
        let files = self.workspace(run)?;
        // Whatever is wrong by now would make the statement differ too.
        if self.verdict.intact && (self.copy.is_some() || self.archive.is_some()) {
            let inputs = inputs.unwrap_or_default();
            self.statement(&statement::of(run, record, &inputs, &self.code, &files))?;
        }
        Ok(())
    }

    fn statement(&mut self, statement: &[u8]) -> io::Result<()> {
        let Some(archive) = self.archive else { return self.keep(STATEMENT, statement) };
        match archive.member(STATEMENT.as_ref())? {
            None => self.note(Missing.of(STATEMENT, "it is not there")),
            Some(mut member) => {
                if self.stream(STATEMENT.as_ref(), 0, &mut member)? != Digest::of(statement) {
                    self.note(Altered.of(STATEMENT, "it is not what the run's record gives"));
                }
            }
        }
        for name in archive.unread() {
            self.note(Unexpected.of(name.display(), "it is no part of the run"));
        }
        Ok(())
    }

    /// Also gives the digest of its text.
    fn record<T: DeserializeOwned>(&mut self, run_id: &RunId) -> io::Result<Option<(T, Digest)>> {
        let object = format!("record of run {run_id}");
        let Some(stored) = self.store.record(run_id)? else {
            self.note(Missing.of(object, "it is not there"));
            return Ok(None);
        };
        self.keep(&archive::record_name(run_id), &stored)?;
        if from_utf8(&stored).ok().and_then(checked_digest).is_none() {
            self.note(Altered.of(&object, "it does not match its check digits"));
        }
        let text = String::from_utf8_lossy(&stored);
        let record = self.parsed(&object, without_check(&text).as_bytes());
        Ok(record.map(|record| (record, Digest::of(&stored))))
    }

    pub fn note(&mut self, problem: Problem) {
        self.verdict.note(problem);
    }

    pub fn parsed<T: DeserializeOwned>(&mut self, object: &str, json: &[u8]) -> Option<T> {
        let unreadable = |error| Altered.of(object, format_args!("it cannot be read: {error}"));
        serde_json::from_slice(json).map_err(|error| self.note(unreadable(error))).ok()
    }

    /// None if it has a problem, or has been checked as such a part before.
    pub fn blob(&mut self, part: &'static str, digest: &Digest) -> io::Result<Option<Vec<u8>>> {
        if !self.checked.insert((part, *digest)) {
            return Ok(None);
        }
        Ok(self.fetch(part, digest)?.map_err(|problem| self.note(problem)).ok())
    }

    pub fn fetch(&mut self, part: &str, digest: &Digest) -> io::Result<Result<Vec<u8>, Problem>> {
        let opened = open_blob(self.store, part, digest)?;
        if let Ok((stored, _)) = &opened
            && self.fetched.insert(*digest)
        {
            self.verdict.blobs += 1;
            self.keep(&archive::blob_name(digest), stored)?;
        }
        Ok(opened.map(|(_, content)| content))
    }

    /// Adds a member to the export, if one is being written.
    pub fn keep(&mut self, name: &str, content: &[u8]) -> io::Result<()> {
        self.stop_a_spoiled_export()?;
        let Some(out) = &mut self.copy else { return Ok(()) };
        archive::append(*out, name.as_ref(), content.len() as u64, content)
    }

    /// The same for a content of `bytes` bytes that is not in memory. Gives its digest.
    pub fn stream(&mut self, name: &Path, bytes: u64, from: &mut dyn Read) -> io::Result<Digest> {
        self.stop_a_spoiled_export()?;
        let mut content = Hashing(from, Hasher::default());
        match &mut self.copy {
            Some(out) => archive::append(*out, name, bytes, &mut content)?,
            None => _ = io::copy(&mut content, &mut io::sink())?,
        }
        Ok(content.1.finish())
    }

    fn stop_a_spoiled_export(&self) -> io::Result<()> {
        match self.verdict.problems.first().filter(|_| self.copy.is_some()) {
            Some(problem) => Err(io::Error::other(problem.to_string())),
            None => Ok(()),
        }
    }
}
