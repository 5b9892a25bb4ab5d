//! Finds a run, root or child, and assembles all that the API shows of it.

use std::collections::BTreeMap;

use botferry_engine::{
    graph::{Session, SessionView, is_session, output_node},
    lifecycle::{Child, Run, RunDetail, Status},
};
use botferry_types::{RunId, RunKey};
use serde_json::value::RawValue;

use crate::{Ledger, LedgerError, row};

/// A run shows this many ended operations. The rest are paged.
const OPERATIONS_SHOWN_MAX: usize = 1000;

#[derive(Debug)]
pub struct Found {
    pub root: Run,
    /// Set if the run that was asked for is a child.
    pub child: Option<Child>,
    /// Set to read no event after this one.
    pub until: Option<u64>,
}

impl Found {
    pub fn run_id(&self) -> &RunId {
        self.child.as_ref().map_or(&self.root.run_id, |child| &child.run_id)
    }

    pub fn status(&self) -> Status {
        self.root.status_of(self.child.as_ref())
    }

    /// The first and the last event of the root's journal that can concern this run.
    pub(crate) fn event_span(&self) -> (u64, u64) {
        let child = self.child.as_ref();
        let last = child.and_then(|child| child.last_event).unwrap_or(self.root.journal.last);
        (
            child.map_or(1, |child| child.first_event),
            self.until.map_or(last, |until| until.min(last)),
        )
    }
}

impl Ledger {
    pub async fn find(&self, key: &RunKey) -> Result<Found, LedgerError> {
        let root = self.load(&key.root()).await?.into_run();
        if key.run_id.is_root() {
            return Ok(Found { root, child: None, until: None });
        }
        // The root's copy is the truth for as long as it holds one.
        if let Some(child) = root.children.iter().find(|child| child.run_id == key.run_id) {
            return Ok(Found { child: Some(child.clone()), root, until: None });
        }
        match self.runs.get(key).await? {
            Some(stored) if stored.revision <= root.revision => {
                Ok(Found { root, child: Some(row::to_child(&stored)?), until: None })
            }
            // The child began between the two reads.
            Some(_) => Box::pin(self.find(key)).await,
            None => Err(LedgerError::NoSuchRun(key.run_id.clone())),
        }
    }

    pub async fn detail(&self, found: &Found) -> Result<RunDetail, LedgerError> {
        let mut operations = self.newest_operations(found, OPERATIONS_SHOWN_MAX).await?;
        operations.extend(found.root.open_operations(found.run_id()));
        Ok(RunDetail {
            summary: found.root.summary(found.child.as_ref()),
            attempts: found.root.attempts_of(found.child.as_ref()).to_vec(),
            operations,
            outputs: self.outputs(found).await?,
        })
    }

    /// The sessions that the run has used, by ordinal.
    pub async fn sessions(&self, found: &Found) -> Result<Vec<SessionView>, LedgerError> {
        let checkpoint = self.open_checkpoint(&found.root).await?;
        let mut views = Vec::new();
        for (_, stored) in
            checkpoint.entries().filter(|(key, _)| is_session(key)).collect::<Vec<_>>()
        {
            let session: Session = self.read(&found.root.tenant, stored).await?;
            views.extend(session.view(found.run_id()));
        }
        views.sort_by_key(|view| view.ordinal);
        Ok(views)
    }

    async fn outputs(&self, found: &Found) -> Result<BTreeMap<String, Box<RawValue>>, LedgerError> {
        let root = &found.root;
        if let Some(outputs) = found.child.as_ref().and_then(|child| child.outputs.as_ref()) {
            return self.read(&root.tenant, outputs).await;
        }
        let checkpoint = self.open_checkpoint(root).await?;
        let outputs = checkpoint.entries().filter_map(|(key, stored)| {
            Some((output_node(key, &root.run_id, found.run_id())?, stored))
        });
        self.read_all(&root.tenant, outputs.collect()).await
    }
}
