//! Answers whether a run produced these bytes at this path.

use std::collections::BTreeMap;

use botferry_types::{Digest, RunId, Tenant};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    Baseline, Blobs, Damage, FileRecord, Gap, GapCode, GapReason, Link, Origin, Root, Sha256,
    baseline::Checkout, index::OpenIndex, recorder::artifact_path,
};
use crate::lifecycle::{Event, Run};

/// Each link of a chain can cost a read of the journal.
pub const CHAIN_MAX: usize = 100;
pub const CHAIN_DEFAULT: usize = 25;

const EVIDENCE_SCHEMA: &str = "run-file-provenance-approval-evidence/v1";
/// Under this, the root of artifacts shows the launched bot's attachments.
const ATTACHMENTS: &str = "attachments/";

pub trait Journals: Blobs {
    /// The event with the link's batch. `None` if its run is no longer kept.
    fn event_of(&mut self, link: &Link) -> Result<Option<Event>, Self::Error>;

    /// The attachments of an attempt, by their paths in the collection, and its entry's directory.
    fn attachments(
        &mut self,
        run_id: &RunId,
        attempt: Option<Digest>,
    ) -> Result<(BTreeMap<String, Baseline>, String), Self::Error>;

    /// Whether the attempt's scans leave this file of the workspace out.
    fn is_rebuildable(
        &mut self,
        run_id: &RunId,
        attempt: Option<Digest>,
        path: &str,
    ) -> Result<bool, Self::Error>;
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "ProvenanceQuery")]
pub struct Query {
    pub tenant: Tenant,
    pub run_id: RunId,
    /// The answer is as of this attempt's end. Without one, it is as of now.
    pub attempt: Option<Digest>,
    pub root: Root,
    pub path: String,
    pub sha256: Sha256,
    /// The most records to show.
    pub chain: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ProvenanceStatus")]
pub enum Verdict {
    Exact,
    Stale,
    Unknown,
    Gap,
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Provenance")]
pub struct Resolution {
    pub status: Verdict,
    pub query: Query,
    /// The path's newest record, which starts the chain.
    pub current: Option<FileRecord>,
    /// Newest first.
    pub chain: Vec<FileRecord>,
    /// Whether the last record shown has a predecessor that `query.chain` left no room for.
    pub has_more: bool,
    /// Where the chain starts, if that is a file that the run was given.
    pub baseline: Option<Baseline>,
    /// Those of the chain, newest first.
    pub gaps: Vec<Gap>,
    pub evidence: ApprovalEvidence,
}

/// The same question about the same records always gives the same digests.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ApprovalEvidence {
    pub schema: &'static str,
    pub record_digest: Option<Sha256>,
    /// Covers the chain's digests and the baseline.
    pub chain_digest: Sha256,
    pub gaps_digest: Sha256,
    /// Covers all of the above, the query and the status.
    pub digest: Sha256,
}

/// `run` is the root of the run that `query` names, and has its attempt.
pub fn resolve<J: Journals>(
    run: &Run,
    query: Query,
    journals: &mut J,
) -> Result<Resolution, J::Error> {
    let ids = run.attempts.iter().map(|attempt| attempt.id);
    let later: Vec<_> = ids.skip_while(|id| Some(*id) != query.attempt).skip(1).collect();
    let index = run.progress.provenance.clone().before(&later, journals)?;
    let mut open = OpenIndex::new(index, Checkout::of(run, &run.progress), journals);
    let mut path = match query.root {
        Root::Worktree => query.path.clone(),
        Root::RunArtifact => artifact_path(&query.run_id, &query.path),
    };
    let mut next = open.get(query.root, &path)?.map(|(link, _)| link);
    let (mut chain, mut gaps) = (Vec::<FileRecord>::new(), Vec::new());
    while let Some(link) = next.as_ref().filter(|_| chain.len() < query.chain) {
        let Some(found) = follow(link, &path, open.blobs)? else {
            gaps.push(GapCode::CausalEventMissing.because(GapReason::RunRemoved));
            break;
        };
        gaps.extend(found.record.gap);
        path = found.record.earlier_path().unwrap_or_default().into();
        next = found.record.predecessor.clone();
        chain.push(found);
    }
    let baseline = match chain.last().map(|oldest| (&oldest.record.from, &oldest.cause)) {
        _ if next.is_some() => None,
        Some((Some(Origin::Bundle(from)), cause)) => {
            open.blobs.attachments(&cause.root_run_id, Some(cause.attempt))?.0.remove(from)
        }
        // No scan has looked, so nothing says that the file is still the repository's.
        None if query.root == Root::Worktree
            && run.launch.repository.is_some()
            && open.blobs.is_rebuildable(&run.run_id, query.attempt, &path)? =>
        {
            None
        }
        _ if query.root == Root::Worktree && !path.is_empty() => open.baseline(&path)?,
        None if path.starts_with(ATTACHMENTS) => {
            let (mut attachments, entry) = open.blobs.attachments(&run.run_id, query.attempt)?;
            super::path_asked(&format!("{entry}/{path}")).and_then(|path| attachments.remove(&path))
        }
        _ => None,
    };
    let compare = |held| if held == Some(query.sha256) { Verdict::Exact } else { Verdict::Stale };
    let status = match (chain.first(), &baseline) {
        (Some(newest), _) if newest.record.gap.is_some() => Verdict::Gap,
        (Some(newest), _) => compare(newest.record.sha256),
        (None, Some(baseline)) => compare(Some(baseline.sha256)),
        (None, None) if gaps.is_empty() => Verdict::Unknown,
        (None, None) => Verdict::Gap,
    };
    let digests: Vec<_> = chain.iter().map(|record| record.digest).collect();
    let (schema, record_digest) = (EVIDENCE_SCHEMA, digests.first().copied());
    let (chain_digest, gaps_digest) = (Sha256::of(&(&digests, &baseline)), Sha256::of(&gaps));
    let digest = Sha256::of(&(schema, record_digest, chain_digest, gaps_digest, &query, status));
    let evidence = ApprovalEvidence { schema, record_digest, chain_digest, gaps_digest, digest };
    let has_more = next.is_some() && chain.len() == query.chain;
    let current = chain.first().cloned();
    Ok(Resolution { status, query, current, chain, has_more, baseline, gaps, evidence })
}

/// The record of `path` that the link names, checked against the link's digest.
fn follow<J: Journals>(
    link: &Link,
    path: &str,
    journals: &mut J,
) -> Result<Option<FileRecord>, J::Error> {
    let Some(event) = journals.event_of(link)? else { return Ok(None) };
    let altered = || Damage(format!("event {} lacks record {}", event.seq, link.digest));
    let batch = event.kind.batch().ok_or_else(altered)?;
    let blob = batch.blob.map(|digest| journals.get(&digest)).transpose()?;
    let records = batch.read(blob)?.into_iter().filter(|record| record.path == path);
    let found = batch.show(&event, records).into_iter().find(|it| it.digest == link.digest);
    Ok(Some(found.ok_or_else(altered)?))
}
