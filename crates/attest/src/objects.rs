//! Checks the blobs that a record names: code, values, the checkpoint and its conversations.

use std::io;

use botferry_bundle::{Snapshot, read_layer};
use botferry_engine::{
    graph::{conversation_blobs, holds_conversations},
    lifecycle::{Checkpoint, Child, OpenCheckpoint, Run, Stored},
};
use botferry_lang::Plan;
use botferry_types::{Digest, error_chain};
use serde_json::Value;

use crate::{
    Fault::{Altered, Inconsistent},
    walk::Walk,
};

impl Walk<'_> {
    pub fn all_code(&mut self, run: &Run) -> io::Result<()> {
        let of_attempts = run.attempts.iter().map(|it| (it.snapshot, it.plan));
        let of_deltas = run.deltas.iter().map(|it| (it.snapshot, it.plan));
        let current = (run.code.snapshot, run.code.plan);
        for (snapshot, plan) in of_attempts.chain(of_deltas).chain([current]) {
            self.snapshot(&snapshot)?;
            self.plan(&plan)?;
        }
        for (number, attempt) in (1..).zip(&run.attempts) {
            let hash = self.workflow_hashes.get(&attempt.plan);
            if hash.is_some_and(|hash| *hash != attempt.workflow_hash) {
                let message = "its workflow hash is not that of its plan";
                self.note(Inconsistent.of(format_args!("attempt {number}"), message));
            }
        }
        Ok(())
    }

    fn snapshot(&mut self, digest: &Digest) -> io::Result<()> {
        let Some(content) = self.blob("snapshot", digest)? else { return Ok(()) };
        self.code.insert(("snapshot".into(), *digest));
        let layers = Snapshot::from_bytes(&content).map(|snapshot| snapshot.layers);
        let invalid = |error| self.note(Altered.of(format_args!("snapshot {digest}"), error));
        for layer in layers.map_err(invalid).unwrap_or_default() {
            self.code.insert((format!("layer {}", layer.name), layer.digest));
            if let Some(tar) = self.blob("layer", &layer.digest)?
                && let Err(error) = read_layer(&tar.into(), &layer)
            {
                self.note(Altered.of(format_args!("layer {}", layer.digest), error_chain(&error)));
            }
        }
        Ok(())
    }

    fn plan(&mut self, digest: &Digest) -> io::Result<()> {
        let Some(content) = self.blob("plan", digest)? else { return Ok(()) };
        self.code.insert(("plan".into(), *digest));
        match Plan::from_bytes(&content) {
            Ok(plan) => _ = self.workflow_hashes.insert(*digest, plan.workflow_hash()),
            Err(error) => self.note(Altered.of(format_args!("plan {digest}"), error_chain(&error))),
        }
        Ok(())
    }

    pub fn value(&mut self, part: &'static str, stored: &Stored) -> io::Result<Option<Value>> {
        Ok(match stored {
            Stored::Json(json) => self.parsed(part, json.get().as_bytes()),
            Stored::Blob(digest) => self.blob(part, digest)?.and_then(|it| self.parsed(part, &it)),
        })
    }

    fn leaf(&mut self, stored: &Stored) -> io::Result<()> {
        let Stored::Blob(digest) = stored else { return Ok(()) };
        self.blob("value", digest).map(drop)
    }

    pub fn outputs(&mut self, child: &Child) -> io::Result<()> {
        child.outputs.iter().try_for_each(|outputs| self.leaf(outputs))
    }

    /// Each part is read by itself. What a later one hides is stored for as long as the part is.
    pub fn checkpoint(&mut self, head: &Checkpoint) -> io::Result<()> {
        const PART: &str = "checkpoint part";
        for digest in &head.parts {
            if let Some(part) = self.blob(PART, digest)?.and_then(|it| self.parsed(PART, &it)) {
                self.entries(&OpenCheckpoint::new(Checkpoint::default(), vec![part]))?;
            }
        }
        self.entries(&OpenCheckpoint::new(head.clone(), Vec::new()))
    }

    fn entries(&mut self, checkpoint: &OpenCheckpoint) -> io::Result<()> {
        for (key, stored) in checkpoint.entries() {
            if !holds_conversations(key) {
                self.leaf(stored)?;
            } else if let Some(entry) = self.value("session", stored)? {
                for digest in conversation_blobs(&entry) {
                    self.blob("conversation", &digest)?;
                }
            }
        }
        Ok(())
    }
}
