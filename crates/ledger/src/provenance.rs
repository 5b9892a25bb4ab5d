//! The stores as the engine's provenance sees them.

use std::collections::{BTreeMap, HashMap, hash_map::Entry};

use botferry_engine::{
    lifecycle::{Event, Run},
    provenance::{Baseline, Blobs, Damage, Journals, Link, Query, Resolution, resolve},
};
use botferry_lang::Plan;
use botferry_types::{Digest, RunId, RunKey, Tenant};
use botferry_workspace::is_rebuildable;
use tokio::runtime::Handle;

use crate::{Found, Ledger, LedgerError, off_thread, parse_code, rebuildable};

/// Enough for the index's directory, a checkout's files and the leaves of a few steps.
const KEPT_BLOBS_MAX: usize = 8;

impl From<Damage> for LedgerError {
    fn from(damage: Damage) -> Self {
        Self::unreadable("the provenance of the run's files", damage)
    }
}

/// Keeps the blobs that it read last. Use it only off the runtime's own threads.
pub struct ProvenanceBlobs {
    ledger: Ledger,
    tenant: Tenant,
    runtime: Handle,
    kept: HashMap<Digest, Vec<u8>>,
    runs: HashMap<RunId, Found>,
}

impl Ledger {
    pub fn provenance_blobs(&self, tenant: &Tenant) -> ProvenanceBlobs {
        let (ledger, tenant, runtime) = (self.clone(), tenant.clone(), Handle::current());
        ProvenanceBlobs { ledger, tenant, runtime, kept: HashMap::new(), runs: HashMap::new() }
    }

    pub async fn provenance(&self, root: Run, query: Query) -> Result<Resolution, LedgerError> {
        let mut stores = self.provenance_blobs(&root.tenant);
        stores
            .runs
            .insert(root.run_id.clone(), Found { root: root.clone(), child: None, until: None });
        off_thread(move || resolve(&root, query, &mut stores)).await
    }
}

impl Blobs for ProvenanceBlobs {
    type Error = LedgerError;

    fn get(&mut self, digest: &Digest) -> Result<&[u8], LedgerError> {
        if self.kept.len() == KEPT_BLOBS_MAX && !self.kept.contains_key(digest) {
            self.kept.clear();
        }
        Ok(match self.kept.entry(*digest) {
            Entry::Occupied(kept) => kept.into_mut(),
            Entry::Vacant(slot) => {
                slot.insert(self.runtime.block_on(self.ledger.content(&self.tenant, digest))?)
            }
        })
    }
}

impl ProvenanceBlobs {
    fn load(&mut self, run_id: &RunId) -> Result<(), LedgerError> {
        if let Entry::Vacant(slot) = self.runs.entry(run_id.clone()) {
            let key = RunKey::new(&self.tenant, run_id);
            slot.insert(self.runtime.block_on(self.ledger.find(&key))?);
        }
        Ok(())
    }

    /// The snapshot's digest and the plan of an attempt, or else of the run as it is now.
    fn code(
        &mut self,
        run_id: &RunId,
        attempt: Option<Digest>,
    ) -> Result<(Digest, Plan), LedgerError> {
        self.load(run_id)?;
        let run = &self.runs[run_id].root;
        let (snapshot, plan) = match run.attempts.iter().find(|it| Some(it.id) == attempt) {
            Some(attempt) => (attempt.snapshot, attempt.plan),
            None => (run.code.snapshot, run.code.plan),
        };
        let snapshot_bytes = self.get(&snapshot)?.to_vec();
        let (_, plan) = parse_code(&snapshot_bytes, self.get(&plan)?)?;
        Ok((snapshot, plan))
    }
}

impl Journals for ProvenanceBlobs {
    fn event_of(&mut self, link: &Link) -> Result<Option<Event>, LedgerError> {
        match self.load(&link.run_id) {
            Err(LedgerError::NoSuchRun(_)) => return Ok(None),
            loaded => loaded?,
        }
        let reaches_it =
            |event: &Event| event.kind.batch().is_some_and(|it| it.number >= link.batch);
        let (found, mut after) = (&self.runs[&link.run_id], link.after);
        loop {
            let mut page =
                self.runtime.block_on(self.ledger.events(found, after, 1, reaches_it))?;
            match page.events.pop() {
                None if page.has_more => after = page.cursor,
                None => return Err(Damage(format!("batch {} is missing", link.batch)).into()),
                event => return Ok(event),
            }
        }
    }

    fn attachments(
        &mut self,
        run_id: &RunId,
        attempt: Option<Digest>,
    ) -> Result<(BTreeMap<String, Baseline>, String), LedgerError> {
        let (snapshot, plan) = self.code(run_id, attempt)?;
        Ok((Baseline::attachments(&plan, snapshot), plan.entry_workflow().bundle_dir.clone()))
    }

    fn is_rebuildable(
        &mut self,
        run_id: &RunId,
        attempt: Option<Digest>,
        path: &str,
    ) -> Result<bool, LedgerError> {
        let (_, plan) = self.code(run_id, attempt)?;
        Ok(is_rebuildable(&rebuildable(&self.runs[run_id].root, &plan), path.as_ref())?)
    }
}
