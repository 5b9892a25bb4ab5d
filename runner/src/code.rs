//! A run's snapshot and plan: from memory, from its message or from the blob store.

use std::sync::Arc;

use botferry_bundle::{LAYER_BYTES_MAX, Snapshot, decompress};
use botferry_engine::lifecycle::Run;
use botferry_lang::Plan;
use botferry_ledger::{Ledger, LedgerError};
use botferry_queue_schema::InlineBlob;
use botferry_types::{Digest, Tenant, error_chain};
use quick_cache::{Weighter, sync::Cache};

use crate::metrics::Lookups;

/// Counted in encoded bytes.
const CACHE_BYTES_MAX: u64 = 64 << 20;

pub struct Code {
    pub snapshot: Snapshot,
    pub plan: Arc<Plan>,
    bytes: usize,
}

#[derive(Clone)]
struct ByBytes;

impl<K> Weighter<K, Arc<Code>> for ByBytes {
    fn weight(&self, _: &K, code: &Arc<Code>) -> u64 {
        code.bytes as u64
    }
}

pub struct CodeCache {
    ledger: Ledger,
    cache: Cache<(Tenant, Digest, Digest), Arc<Code>, ByBytes>,
    lookups: Lookups,
}

fn key(run: &Run) -> (Tenant, Digest, Digest) {
    (run.tenant.clone(), run.code.snapshot, run.code.plan)
}

fn content(blob: &InlineBlob) -> Result<Vec<u8>, String> {
    decompress(&blob.gzip, &blob.digest, LAYER_BYTES_MAX)
        .map_err(|error| format!("inline blob {} is corrupt: {}", blob.digest, error_chain(&error)))
}

impl CodeCache {
    pub fn new(ledger: Ledger, lookups: Lookups) -> Self {
        Self { ledger, cache: Cache::with_weighter(256, CACHE_BYTES_MAX, ByBytes), lookups }
    }

    /// Says what is wrong with a message's blobs. Known code needs none of them.
    pub fn verify_inline(&self, run: &Run, inline: &[InlineBlob]) -> Result<(), String> {
        if self.cache.contains_key(&key(run)) {
            return Ok(());
        }
        inline.iter().try_for_each(|blob| content(blob).map(drop))
    }

    /// Attempts that miss at the same time share one download.
    pub async fn get(&self, run: &Run, inline: &[InlineBlob]) -> Result<Arc<Code>, LedgerError> {
        let read = async |digest: Digest| match inline
            .iter()
            .find(|blob| blob.digest == digest)
            .map(content)
        {
            Some(Ok(content)) => Ok(content),
            _ => self.ledger.content(&run.tenant, &digest).await,
        };
        let mut counter = &self.lookups.hits;
        let load = async {
            counter = &self.lookups.misses;
            let (snapshot, plan) = tokio::try_join!(read(run.code.snapshot), read(run.code.plan))?;
            let bytes = snapshot.len() + plan.len();
            let (snapshot, plan) = botferry_ledger::parse_code(&snapshot, &plan)?;
            Ok(Arc::new(Code { snapshot, plan: plan.into(), bytes }))
        };
        let code = self.cache.get_or_insert_async(&key(run), load).await;
        counter.inc();
        code
    }
}
