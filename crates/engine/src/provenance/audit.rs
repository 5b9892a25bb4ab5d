//! Rechecks the records of a journal: their digests, their chains and their causes.

use std::collections::{HashMap, HashSet};

use botferry_types::{Digest, RunId};

use super::{
    AnswerEvidence, Batch, Blobs, Damage, Index, Sha256,
    index::{State, key},
};
use crate::lifecycle::{Event, EventKind};

#[derive(Debug, thiserror::Error)]
#[error("the provenance of files is broken at event {seq}: {what}")]
pub struct Flaw {
    pub seq: u64,
    pub what: String,
}

/// Takes every event of a root run in order. What the run inherited is taken on trust.
#[derive(Default)]
pub struct Audit {
    seq: u64,
    head: Option<Sha256>,
    runs: HashSet<RunId>,
    /// By key, with the event at which each last ended.
    operations: HashMap<String, Option<u64>>,
    digests: HashSet<Sha256>,
    /// What the index must say, by its keys.
    newest: HashMap<String, (Sha256, State)>,
}

fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

impl Audit {
    /// `blob` is the content of the blob that the event's batch names, if it names one.
    pub fn see(&mut self, event: &Event, blob: Option<&[u8]>) -> Result<(), Flaw> {
        self.check(event, blob).map_err(|what| Flaw { seq: event.seq, what })
    }

    fn check(&mut self, event: &Event, blob: Option<&[u8]>) -> Result<(), String> {
        if event.seq == 1 {
            self.runs.insert(event.run_id.clone());
        } else {
            require(event.seq == self.seq + 1, "the event before it is missing")?;
        }
        self.seq = event.seq;
        match &event.kind {
            EventKind::OperationStarted { key, .. } => {
                _ = self.operations.insert(key.clone(), None)
            }
            EventKind::OperationEnded(ended) => {
                self.operations.insert(ended.key.clone(), Some(event.seq));
            }
            EventKind::QuestionAnswered { evidence: Some(evidence), .. } => {
                let AnswerEvidence { attempt, head, workspace, .. } = *evidence;
                let is_whole = *evidence == AnswerEvidence::new(attempt, head, workspace);
                require(is_whole && self.leads_to(head), "the answer's evidence does not match")?;
            }
            _ => {}
        }
        event.kind.batch().map_or(Ok(()), |batch| self.check_batch(event, batch, blob))
    }

    fn leads_to(&self, head: Option<Sha256>) -> bool {
        self.head.is_none() || self.head == head
    }

    fn check_batch(
        &mut self,
        event: &Event,
        batch: &Batch,
        blob: Option<&[u8]>,
    ) -> Result<(), String> {
        require(self.leads_to(batch.previous), "it does not follow the batch before it")?;
        let is_its_blob = batch.blob.is_none() || batch.blob == blob.map(Digest::of);
        require(is_its_blob, "its blob is missing or altered")?;
        let records = batch.show(event, batch.read(blob).map_err(|damage| damage.0)?);
        let digests: Vec<_> = records.iter().map(|record| record.digest).collect();
        let digest = Batch::digest_of(batch.number, batch.previous, &digests);
        require(digest == batch.digest, "its records do not match its digest")?;
        self.head = Some(digest);
        for operation in &batch.cause.operations {
            let ended_at = self.operations.get(&operation.key).ok_or("its cause never started")?;
            let is_its_end = batch.cause_seq.is_none() || batch.cause_seq == *ended_at;
            require(is_its_end, "its cause ended at another event")?;
        }
        for found in records {
            let link = found.record.predecessor.iter().find(|it| self.runs.contains(&it.run_id));
            let is_linked = link.is_none_or(|link| self.digests.contains(&link.digest));
            require(is_linked, "a record's predecessor is missing")?;
            self.digests.insert(found.digest);
            let entry = (found.digest, State::from(&found.record));
            self.newest.insert(key(found.record.root, &found.record.path), entry);
        }
        Ok(())
    }

    /// Questions believe the index, so it must name the newest record of each path. This reads
    /// all its blobs.
    pub fn finish<B: Blobs>(mut self, index: &Index, blobs: &mut B) -> Result<(), B::Error> {
        if !self.leads_to(index.head()) {
            return Err(Damage("the last batch is not the one that the run names".into()).into());
        }
        let differs = |key: &str| Damage(format!("the index and the journal differ on `{key}`"));
        index.read_whole(blobs, |key, (link, state)| {
            let agrees = match self.newest.remove(key) {
                Some(newest) => newest == (link.digest, *state),
                None => !self.runs.contains(&link.run_id),
            };
            if agrees { Ok(()) } else { Err(differs(key)) }
        })?;
        self.newest.keys().min().map_or(Ok(()), |key| Err(differs(key).into()))
    }
}
