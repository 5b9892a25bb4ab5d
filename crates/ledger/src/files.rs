//! The blob store as the workspace's blocking code sees it.

use std::io;

use botferry_engine::lifecycle::Run;
use botferry_lang::Plan;
use botferry_types::{Digest, Tenant};
use botferry_workspace::{Blobs, Saved, WorkspaceError};
use tokio::{runtime::Handle, task::JoinSet};

use crate::{Blob, Ledger, LedgerError};

/// A capture reads on while these travel. Each holds a pack in memory.
const UPLOADS_AT_ONCE: usize = 3;

/// Use it only off the runtime's own threads.
pub struct BlockingBlobs {
    ledger: Ledger,
    tenant: Tenant,
    runtime: Handle,
    uploads: JoinSet<Result<(), LedgerError>>,
}

impl Ledger {
    pub fn blocking_blobs(&self, tenant: &Tenant) -> BlockingBlobs {
        let (ledger, tenant) = (self.clone(), tenant.clone());
        BlockingBlobs { ledger, tenant, runtime: Handle::current(), uploads: JoinSet::new() }
    }
}

impl BlockingBlobs {
    fn wait_until_left(&mut self, uploads: usize) -> io::Result<()> {
        while self.uploads.len() > uploads {
            let ended = self.runtime.block_on(self.uploads.join_next()).expect("one is left");
            ended?.map_err(io::Error::other)?;
        }
        Ok(())
    }
}

impl Blobs for BlockingBlobs {
    fn put(&mut self, content: Vec<u8>) -> io::Result<Digest> {
        let blob = Blob::new(content);
        let (digest, ledger, tenant) = (blob.digest, self.ledger.clone(), self.tenant.clone());
        self.wait_until_left(UPLOADS_AT_ONCE - 1)?;
        self.uploads
            .spawn_on(async move { ledger.store(&tenant, vec![blob]).await }, &self.runtime);
        Ok(digest)
    }

    fn settle(&mut self) -> io::Result<()> {
        self.wait_until_left(0)
    }

    fn get(&mut self, digest: &Digest) -> io::Result<Vec<u8>> {
        self.runtime.block_on(self.ledger.content(&self.tenant, digest)).map_err(io::Error::other)
    }
}

impl From<WorkspaceError> for LedgerError {
    /// Unwraps what [`BlockingBlobs`] wrapped, so that an outage is still known as one.
    fn from(error: WorkspaceError) -> Self {
        match error {
            WorkspaceError::Blobs(cause) => cause
                .downcast()
                .unwrap_or_else(|other| Self::Workspace(WorkspaceError::Blobs(other))),
            other => Self::Workspace(other),
        }
    }
}

/// The directories that the run's checkpoints leave out, under this plan.
pub fn rebuildable(run: &Run, plan: &Plan) -> Vec<String> {
    [&*run.launch.rebuildable, &plan.entry_workflow().rebuildable].concat()
}

/// The files of the run's last checkpoint.
pub fn saved_workspace(run: &Run) -> Result<Saved, LedgerError> {
    parse_saved(run, run.progress.workspace.clone())
}

/// What `PROJECT_SCRATCH_DIR` held then.
pub fn saved_scratch(run: &Run) -> Result<Saved, LedgerError> {
    parse_saved(run, run.progress.scratch.clone())
}

fn parse_saved(run: &Run, saved: Option<serde_json::Value>) -> Result<Saved, LedgerError> {
    let saved = saved.map(serde_json::from_value).transpose();
    let what = || format!("the workspace of run {}", run.run_id);
    saved.map(Option::unwrap_or_default).map_err(|error| LedgerError::unreadable(what(), error))
}
