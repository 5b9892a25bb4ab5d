//! Files that a run was given: they have an origin, and no record.

use std::collections::BTreeMap;

use botferry_lang::Plan;
use botferry_types::Digest;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Blobs, Sha256, Source, load, names::normalized};
use crate::lifecycle::{Progress, Run};

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "FileBaseline")]
pub struct Baseline {
    pub source: Source,
    pub path: String,
    pub sha256: Sha256,
    pub bytes: u64,
    /// Of a repository's file.
    pub commit: Option<String>,
    /// Of an attachment.
    pub snapshot: Option<Digest>,
}

impl Baseline {
    /// The attachments of a plan, by their paths in the collection.
    pub fn attachments(plan: &Plan, snapshot: Digest) -> BTreeMap<String, Self> {
        let workflows = plan.workflows.iter();
        let files = workflows.flat_map(|workflow| {
            let files = workflow.attachments.values().filter_map(|it| it.default.as_ref());
            files.map(|file| (format!("{}/{}", workflow.bundle_dir, file.path), file))
        });
        let named = files.filter_map(|(path, file)| Some((super::path_asked(&path)?, file)));
        named
            .map(|(path, file)| {
                let baseline = Self {
                    source: Source::AttachmentDerived,
                    path: path.clone(),
                    sha256: Sha256(file.digest),
                    bytes: file.size,
                    commit: None,
                    snapshot: Some(snapshot),
                };
                (path, baseline)
            })
            .collect()
    }
}

/// The regular files of a run's repository, at the pinned commit.
#[derive(Clone)]
pub(super) struct Checkout {
    commit: String,
    listing: Digest,
    /// Each one's digest and size, once they have been read.
    files: Option<BTreeMap<String, (Sha256, u64)>>,
}

impl Checkout {
    pub fn of(run: &Run, progress: &Progress) -> Option<Self> {
        let commit = run.launch.repository.as_ref()?.pin.commit.clone();
        Some(Self { commit, listing: progress.checkout?, files: None })
    }

    pub fn get<B: Blobs>(
        &mut self,
        path: &str,
        blobs: &mut B,
    ) -> Result<Option<Baseline>, B::Error> {
        if self.files.is_none() {
            let files: BTreeMap<String, _> = load(blobs, &self.listing)?;
            self.files = Some(files.into_iter().map(|(path, it)| (normalized(path), it)).collect());
        }
        Ok(self.files.as_ref().and_then(|files| files.get(path)).map(|&(sha256, bytes)| {
            let (source, commit) = (Source::RepositoryBaseline, Some(self.commit.clone()));
            Baseline { source, path: path.into(), sha256, bytes, commit, snapshot: None }
        }))
    }
}
