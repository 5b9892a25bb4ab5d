//! Turns scans and published artifacts into batches for one report.

use std::sync::Arc;

use botferry_types::{Digest, RunId, Tenant, Timestamp};
use serde_json::Value;

use super::{
    Batch, Blobs, Cause, FileOperation, Index, Link, Producer, Record, Root, Scan, Sha256, Source,
    baseline::Checkout,
    encode,
    index::OpenIndex,
    judge::{Draft, judge},
    record::BatchSchema,
};
use crate::{
    graph::Operation,
    lifecycle::{Happening, Progress, Run, Spill},
};

/// A question reads a whole batch to find one record.
const BATCH_BYTES_MAX: usize = 192 << 10;
/// A larger batch has its records in a blob.
const INLINE_BYTES_MAX: usize = 4 << 10;
/// About what a record takes besides its paths.
const RECORD_BYTES: usize = 384;

/// The output of a node with `publish`.
#[derive(Clone, Debug)]
pub struct Artifact {
    pub operation: Operation,
    pub name: String,
    pub value: Arc<Value>,
    pub source: Source,
}

/// The attempt that records, what it has recorded so far, and the time.
#[derive(Clone)]
pub struct Occasion {
    tenant: Tenant,
    bot: String,
    run_id: RunId,
    attempt: Digest,
    at: Timestamp,
    last_event: u64,
    index: Index,
    checkout: Option<Checkout>,
}

impl Occasion {
    pub fn of(running: &Run, sealed: &Progress, at: Timestamp) -> Self {
        Self {
            tenant: running.tenant.clone(),
            bot: running.launch.bot.clone(),
            run_id: running.run_id.clone(),
            attempt: running.attempts.last().expect("a running run has an attempt").id,
            at,
            last_event: running.journal.last,
            index: sealed.provenance.clone(),
            checkout: Checkout::of(running, sealed),
        }
    }
}

/// A child's artifacts have names of their own, so they lie under its id.
pub(super) fn artifact_path(run_id: &RunId, name: &str) -> String {
    if run_id.is_root() { name.into() } else { format!("{run_id}/{name}") }
}

pub struct Recorder<'a, B> {
    open: OpenIndex<'a, B>,
    occasion: Occasion,
    happenings: Vec<Happening>,
    spill: Spill,
}

impl<'a, B: Blobs> Recorder<'a, B> {
    pub fn new(mut occasion: Occasion, blobs: &'a mut B) -> Self {
        let (happenings, spill) = Default::default();
        let (index, checkout) = (std::mem::take(&mut occasion.index), occasion.checkout.take());
        Self { open: OpenIndex::new(index, checkout, blobs), occasion, happenings, spill }
    }

    pub fn scan(&mut self, scan: Scan) -> Result<(), B::Error> {
        let operations = scan.authorship.operations.clone();
        let mut drafts = judge(scan, &mut self.open)?.into_iter().peekable();
        while let Some(first) = drafts.next() {
            let (is_gap, mut bytes) = (first.record.gap.is_some(), weight(&first.record));
            let fits = std::iter::from_fn(|| {
                drafts.next_if(|draft| {
                    bytes += weight(&draft.record);
                    bytes <= BATCH_BYTES_MAX && draft.record.gap.is_some() == is_gap
                })
            });
            self.append(operations.clone(), [first].into_iter().chain(fits).collect())?;
        }
        Ok(())
    }

    /// Its bytes are its compact JSON, with sorted keys.
    pub fn publish(&mut self, artifact: &Artifact) -> Result<(), B::Error> {
        let mut value = Value::clone(&artifact.value);
        value.sort_all_objects();
        let json = value.to_string();
        let path = artifact_path(&artifact.operation.run_id, &artifact.name);
        let predecessor = self.open.get(Root::RunArtifact, &path)?.map(|(link, _)| link);
        let operation =
            if predecessor.is_some() { FileOperation::Replace } else { FileOperation::Create };
        let record = Record {
            sha256: Some(Sha256(Digest::of(&json))),
            bytes: Some(json.len() as u64),
            media_type: Some("application/json".into()),
            predecessor,
            ..Record::of(Root::RunArtifact, path, operation, artifact.source)
        };
        let drafts = vec![Draft { record, follows_this_scan: false }];
        self.append(vec![(&artifact.operation).into()], drafts)
    }

    fn append(&mut self, operations: Vec<Producer>, drafts: Vec<Draft>) -> Result<(), B::Error> {
        let Occasion { tenant, bot, run_id, attempt, at, last_event, .. } = self.occasion.clone();
        self.open.index.begin(attempt, &mut self.spill);
        let cause = Cause { tenant, bot, root_run_id: run_id.clone(), attempt, at, operations };
        let (number, previous) = (self.open.index.batches + 1, self.open.index.head);
        let (cause_digest, after) = (Sha256::of(&cause), last_event + self.happenings.len() as u64);
        let (mut records, mut digests) = (Vec::new(), Vec::new());
        for Draft { mut record, follows_this_scan } in drafts {
            if let Some(from) = record.earlier_path().filter(|_| follows_this_scan) {
                record.predecessor = self.open.get(record.root, from)?.map(|(link, _)| link);
            }
            let digest = record.digest(cause_digest);
            let link = Link { digest, run_id: run_id.clone(), batch: number, after };
            self.open.index.insert(&record, link);
            digests.push(digest);
            records.push(record);
        }
        let digest = Batch::digest_of(number, previous, &digests);
        (self.open.index.batches, self.open.index.head) = (number, Some(digest));
        let are_gaps = records.iter().any(|record| record.gap.is_some());
        let is_large = records.iter().map(weight).sum::<usize>() > INLINE_BYTES_MAX;
        let blob = is_large.then(|| self.spill.add(encode(&std::mem::take(&mut records))));
        let (schema, cause_seq) = (BatchSchema::V1, None);
        let batch = Batch { schema, number, previous, digest, cause, cause_seq, records, blob };
        self.happenings.push(Happening::Files { batch: batch.into(), are_gaps });
        Ok(())
    }

    /// What to report, once the spill is stored.
    pub fn finish(mut self) -> Result<(Index, Vec<Happening>, Spill), B::Error> {
        Ok((self.open.close(&mut self.spill)?, self.happenings, self.spill))
    }
}

fn weight(record: &Record) -> usize {
    use super::Origin::{Bundle, Path, Url};
    let from = record.from.as_ref().map_or(0, |(Path(text) | Url(text) | Bundle(text))| text.len());
    RECORD_BYTES + record.path.len() + from
}
