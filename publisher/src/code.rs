//! From what a caller names to code that is frozen, compiled and durably stored.
//!
//! Results are kept, so launching an unchanged bot reads no file, and compiles and uploads nothing.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use botferry_bundle::{
    Catalog, FreezeError, Frozen, Layer, LayerRef, Snapshot, Witness, compress, freeze_inline,
    freeze_named, thaw,
};
use botferry_engine::lifecycle::{Code, Run};
use botferry_lang::Plan;
use botferry_ledger::{BLOB_GRACE, Blob, Ledger, LedgerError, off_thread, parse_code};
use botferry_queue_schema::{INLINE_BLOBS_MAX, INLINE_BYTES_MAX, InlineBlob};
use botferry_types::{Digest, Tenant, Timestamp};
use bytes::Bytes;
use quick_cache::{Weighter, sync::Cache};
use tokio::sync::Semaphore;

use crate::{
    ApiError,
    bots::{Changes, Lookups, Resolver},
    refusal_of,
    repositories::expectation,
};

/// Counted in bytes of encoded plans and of witnesses.
const SHELF_BYTES_MAX: u64 = 256 << 20;
/// Holds two collections of the largest size.
const ARRIVALS_BYTES_MAX: u64 = 96 << 20;
/// Each freeze holds a collection in memory, twice.
const FREEZES_AT_ONCE: usize = 4;
/// A check of this many files takes less time than waking another thread.
const ON_THREAD_STATS_MAX: usize = 16;
/// Code that rides whole in the message needs the store only for a redelivery, so its records are
/// looked at once in this share of the grace period: a minute. Other code is looked up at each launch.
const INLINE_CHECK_SHARE: u32 = 24 * 60;
/// No real content that is larger compresses to what a message holds.
const INLINE_CONTENT_BYTES_MAX: usize = 16 * INLINE_BYTES_MAX;

#[derive(Clone)]
pub enum Origin {
    Named(String),
    Inline(Arc<str>),
    Uploaded(Arc<Snapshot>),
}

impl Origin {
    /// The one that a request gives, if any.
    pub fn choose(
        bot: Option<String>,
        source: Option<String>,
        snapshot: Option<Snapshot>,
    ) -> Result<Option<Self>, ApiError> {
        match (bot, source, snapshot) {
            (None, None, None) => Ok(None),
            (Some(name), None, None) => Ok(Some(Self::Named(name))),
            (None, Some(source), None) => Ok(Some(Self::Inline(source.into()))),
            (None, None, Some(snapshot)) => Ok(Some(Self::Uploaded(snapshot.into()))),
            _ => Err(ApiError::invalid("give only one of `bot`, `source` and `snapshot`")),
        }
    }

    fn key(&self) -> OriginKey {
        match self {
            Self::Named(name) => OriginKey::Named(name.clone()),
            Self::Inline(source) => OriginKey::Inline(Digest::of(&**source)),
            Self::Uploaded(snapshot) => OriginKey::Uploaded(snapshot.digest()),
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum OriginKey {
    Named(String),
    Inline(Digest),
    Uploaded(Digest),
}

/// Code whose every blob is stored.
pub struct Prepared {
    pub bot: String,
    pub code: Code,
    pub plan: Arc<Plan>,
    /// What shows that it expects a repository.
    pub expectation: Option<String>,
    pub inline: Vec<InlineBlob>,
    /// Those that are stored with the bot.
    waivers: Vec<String>,
}

impl Prepared {
    pub fn add_waivers_to(&self, without: &mut Vec<String>) {
        for name in &self.waivers {
            if !without.contains(name) {
                without.push(name.clone());
            }
        }
    }
}

struct Shelved {
    prepared: Arc<Prepared>,
    witness: Witness,
    digests: Vec<Digest>,
    /// By the wall clock, which goes on while a machine sleeps.
    records_seen: Mutex<Timestamp>,
    lookups: Lookups,
    /// The count of changes under which `lookups` last held.
    changes_seen: AtomicU64,
    weight: u64,
}

#[derive(Clone)]
struct ByWeight;

impl<K> Weighter<K, Arc<Shelved>> for ByWeight {
    fn weight(&self, _: &K, shelved: &Arc<Shelved>) -> u64 {
        shelved.weight
    }
}

impl<K> Weighter<K, Bytes> for ByWeight {
    fn weight(&self, _: &K, tar: &Bytes) -> u64 {
        tar.len() as u64
    }
}

pub struct Shelf {
    ledger: Ledger,
    catalog: Arc<Catalog>,
    cache: Cache<(Tenant, OriginKey), Arc<Shelved>, ByWeight>,
    /// Verified tars that a request is about to name.
    arrivals: Cache<(Tenant, Digest), Bytes, ByWeight>,
    freezes: Semaphore,
    changes: Changes,
}

impl Shelf {
    pub fn new(ledger: Ledger, catalog: Catalog) -> Self {
        let cache = Cache::with_weighter(256, SHELF_BYTES_MAX, ByWeight);
        Self {
            ledger,
            catalog: catalog.into(),
            cache,
            // So few items make one shard, which can then take the largest layer.
            arrivals: Cache::with_weighter(16, ARRIVALS_BYTES_MAX, ByWeight),
            freezes: Semaphore::new(FREEZES_AT_ONCE),
            changes: Changes::default(),
        }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub async fn prepare(
        &self,
        tenant: &Tenant,
        origin: Origin,
    ) -> Result<Arc<Prepared>, ApiError> {
        let key = (tenant.clone(), origin.key());
        loop {
            match self.cache.get_value_or_guard_async(&key).await {
                // Also checked if it was frozen while this call waited: that freeze began earlier.
                Ok(shelved) if self.is_current(tenant, &shelved).await? => {
                    return Ok(shelved.prepared.clone());
                }
                Ok(outdated) => drop(self.cache.remove_if(&key, |now| Arc::ptr_eq(now, &outdated))),
                Err(vacancy) => {
                    let shelved = Arc::new(self.freeze_and_store(tenant, origin.clone()).await?);
                    let _ = vacancy.insert(shelved.clone());
                    // A push during the freeze could have parted a parent from its child.
                    if self.resolves_the_same(tenant, &shelved).await? {
                        return Ok(shelved.prepared.clone());
                    }
                }
            }
        }
    }

    /// The very bytes that a run has.
    pub async fn recall(&self, run: &Run) -> Result<Arc<Prepared>, ApiError> {
        let Run { tenant, code, .. } = run;
        let (snapshot, plan) = tokio::try_join!(
            self.ledger.content(tenant, &code.snapshot),
            self.ledger.content(tenant, &code.plan)
        )?;
        let (snapshot, plan) = parse_code(&snapshot, &plan)?;
        if let Some(lost) = self.ledger.lacking(tenant, &digests(code, &snapshot)).await?.first() {
            let hint = "launch the same bytes again, which stores them afresh";
            return Err(ApiError::from(LedgerError::BlobMissing(*lost)).hint(hint));
        }
        let bot = run.launch.bot.clone();
        Ok(Arc::new(Prepared {
            expectation: expectation(&plan),
            bot,
            code: code.clone(),
            plan: plan.into(),
            inline: Vec::new(),
            waivers: Vec::new(),
        }))
    }

    async fn is_current(&self, tenant: &Tenant, shelved: &Arc<Shelved>) -> Result<bool, ApiError> {
        let unedited = if shelved.witness.cost() <= ON_THREAD_STATS_MAX {
            shelved.witness.still_holds()
        } else {
            let shelved = shelved.clone();
            off_thread(move || shelved.witness.still_holds()).await
        };
        if !unedited {
            return Ok(false);
        }
        let both = tokio::try_join!(
            self.resolves_the_same(tenant, shelved),
            self.is_stored(tenant, shelved)
        );
        Ok(both? == (true, true))
    }

    async fn resolves_the_same(
        &self,
        tenant: &Tenant,
        shelved: &Shelved,
    ) -> Result<bool, ApiError> {
        if shelved.lookups.is_empty() {
            return Ok(true);
        }
        let changes = self.changes.count(&self.ledger).await?;
        let holds = shelved.changes_seen.load(SeqCst) == changes
            || shelved.lookups.still_hold(&self.ledger, tenant).await?;
        if holds {
            shelved.changes_seen.store(changes, SeqCst);
        }
        Ok(holds)
    }

    async fn is_stored(&self, tenant: &Tenant, shelved: &Shelved) -> Result<bool, ApiError> {
        let records_seen = || shelved.records_seen.lock().expect("no holder panics");
        let rides_whole = shelved.prepared.inline.len() == shelved.digests.len();
        let now = Timestamp::now();
        if rides_whole && now.since(*records_seen()) < *BLOB_GRACE / INLINE_CHECK_SHARE {
            return Ok(true);
        }
        let stored = self.ledger.lacking(tenant, &shelved.digests).await?.is_empty();
        if stored {
            *records_seen() = now;
        }
        Ok(stored)
    }

    /// Runs blocking work that holds a collection in memory.
    pub async fn in_turn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let _turn = self.freezes.acquire().await.expect("never closed");
        off_thread(work).await
    }

    async fn freeze_and_store(&self, tenant: &Tenant, origin: Origin) -> Result<Shelved, ApiError> {
        let changes = self.changes.count(&self.ledger).await?;
        let _turn = self.freezes.acquire().await.expect("never closed");
        let resolver = Arc::new(Resolver::new(&self.ledger, tenant, None));
        let catalog = self.catalog.beneath(resolver.clone());
        let freeze: Box<dyn FnOnce() -> Result<Frozen, FreezeError> + Send> = match origin {
            Origin::Named(name) => Box::new(move || freeze_named(&catalog, &name)),
            Origin::Inline(source) => Box::new(move || freeze_inline(&catalog, &source)),
            Origin::Uploaded(snapshot) => {
                let tars = self.uploaded_layers(tenant, &snapshot.layers).await?;
                Box::new(move || thaw(&snapshot, tars))
            }
        };
        let (shelved, blobs) =
            off_thread(move || shelve(freeze()?, resolver.lookups(), changes)).await?;
        self.ledger.store(tenant, blobs).await?;
        Ok(shelved)
    }

    /// Spares the request that names this layer its download, and stores it then if need be.
    pub fn expect(&self, tenant: &Tenant, layer: Layer) {
        self.arrivals.insert((tenant.clone(), layer.digest), layer.tar);
    }

    pub async fn uploaded_layers(
        &self,
        tenant: &Tenant,
        layers: &[LayerRef],
    ) -> Result<Vec<Bytes>, ApiError> {
        let missing = |digests: Vec<Digest>| {
            ApiError::new("layers_missing", "some of the layers are not stored")
                .hint("send each with PUT /api/layers/{digest}, and then ask again")
                .detail("missing", digests)
        };
        let digests: Vec<Digest> = layers.iter().map(|layer| layer.digest).collect();
        let lacking = self.ledger.lacking(tenant, &digests).await?;
        let at_hand = |digest: &Digest| self.arrivals.get(&(tenant.clone(), *digest));
        let (mut unstored, mut absent) = (Vec::new(), Vec::new());
        for digest in lacking {
            match at_hand(&digest) {
                Some(content) => unstored.push(Blob { digest, content }),
                None => absent.push(digest),
            }
        }
        if !absent.is_empty() {
            return Err(missing(absent));
        }
        self.ledger.store(tenant, unstored).await?;
        let mut tars = Vec::new();
        for layer in layers {
            let tar = match self.arrivals.remove(&(tenant.clone(), layer.digest)) {
                Some((_, tar)) => tar,
                None => match self.ledger.content(tenant, &layer.digest).await {
                    Err(LedgerError::BlobMissing(_) | LedgerError::BlobCorrupt { .. }) => {
                        return Err(missing(vec![layer.digest]));
                    }
                    other => other?.into(),
                },
            };
            // The declared sizes are within the limits, and so they bound what is held here.
            if tar.len() as u64 != layer.bytes {
                let message = format!("layer {} is not of its declared size", layer.digest);
                return Err(ApiError::invalid(message));
            }
            tars.push(tar);
        }
        Ok(tars)
    }
}

fn digests(code: &Code, snapshot: &Snapshot) -> Vec<Digest> {
    let layers = snapshot.layers.iter().map(|layer| layer.digest);
    [code.snapshot, code.plan].into_iter().chain(layers).collect()
}

fn shelve(
    frozen: Frozen,
    lookups: Lookups,
    changes: u64,
) -> Result<(Shelved, Vec<Blob>), ApiError> {
    let Frozen { bot, snapshot, layers, compilation, witness, .. } = frozen;
    let plan = compilation.plan.ok_or_else(|| refusal_of(&bot, &compilation.diagnostics))?;
    let (snapshot_blob, plan_blob) = (Blob::new(snapshot.to_bytes()), Blob::new(plan.to_bytes()));
    let code = Code {
        snapshot: snapshot_blob.digest,
        plan: plan_blob.digest,
        workflow_hash: plan.workflow_hash(),
        bundles: lookups.sources(&snapshot),
    };
    let weight = (plan_blob.content.len() + witness.cost() * 256 + INLINE_BYTES_MAX) as u64;
    let layers = layers.into_iter().map(|layer| Blob { digest: layer.digest, content: layer.tar });
    let blobs: Vec<Blob> = [snapshot_blob, plan_blob].into_iter().chain(layers).collect();
    let shelved = Shelved {
        digests: digests(&code, &snapshot),
        prepared: Arc::new(Prepared {
            expectation: expectation(&plan),
            bot,
            code,
            plan: plan.into(),
            inline: riders(&blobs),
            waivers: lookups.waivers_of(&snapshot.root),
        }),
        witness,
        records_seen: Mutex::new(Timestamp::now()),
        lookups,
        changes_seen: changes.into(),
        weight,
    };
    Ok((shelved, blobs))
}

/// The blobs that fit into a message, taken in order.
fn riders(blobs: &[Blob]) -> Vec<InlineBlob> {
    let mut room = INLINE_BYTES_MAX;
    let small = blobs.iter().filter(|blob| blob.content.len() <= INLINE_CONTENT_BYTES_MAX);
    let fitting = small.take(INLINE_BLOBS_MAX).filter_map(|blob| {
        let gzip = compress(&blob.content);
        room = room.checked_sub(gzip.len())?;
        Some(InlineBlob { digest: blob.digest, gzip: gzip.into() })
    });
    fitting.collect()
}
