//! Which stored bundle a name stands for: the team's, or else the platform's.
//!
//! Every change of any stored bot raises one count, in the same commit. While the count stands,
//! whatever was resolved under it is still true, so a launch need read nothing else.

use std::{
    collections::BTreeMap,
    fmt, io,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use botferry_bundle::{LayerRef, Snapshot, StoredBundles};
use botferry_engine::lifecycle::{BundleSource, BundleSources, Tier};
use botferry_ledger::{Kept, Kind, Ledger, LedgerError};
use botferry_store::RecordWrite;
use botferry_types::Tenant;
use bytes::Bytes;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::history::{BotVersion, StoredBot};
use crate::ApiError;

/// Its revision is the count.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ChangeCount {}

impl Kind for ChangeCount {
    const KIND: &'static str = "bot_changes";
}

const COUNT: &str = "count";

async fn stored_count(ledger: &Ledger) -> Result<Option<Kept<ChangeCount>>, LedgerError> {
    ledger.record(&Tenant::platform(), COUNT).await
}

/// The write that goes with each change of a stored bot.
pub async fn raise_count(ledger: &Ledger) -> Result<RecordWrite, LedgerError> {
    Ok(ChangeCount {}.put_over(stored_count(ledger).await?.as_ref(), &Tenant::platform(), COUNT))
}

/// A read that concurrent callers share.
pub struct SharedRead<T> {
    begun: AtomicU64,
    /// The latest answer, with the number of its read.
    latest: tokio::sync::Mutex<Option<(u64, T)>>,
}

impl<T> Default for SharedRead<T> {
    fn default() -> Self {
        Self { begun: 0.into(), latest: None.into() }
    }
}

impl<T: Clone> SharedRead<T> {
    /// The answer of a read that began after this call did.
    async fn fresh(&self, read: impl Future<Output = T>) -> T {
        let begun_before = self.begun.load(SeqCst);
        let mut latest = self.latest.lock().await;
        if let Some((_, answer)) = latest.as_ref().filter(|(number, _)| *number > begun_before) {
            return answer.clone();
        }
        let number = self.begun.fetch_add(1, SeqCst) + 1;
        latest.insert((number, read.await)).1.clone()
    }
}

/// How often stored bots have changed, over all tiers and teams.
#[derive(Default)]
pub struct Changes(SharedRead<Result<u64, ApiError>>);

impl Changes {
    pub async fn count(&self, ledger: &Ledger) -> Result<u64, ApiError> {
        let read = async { Ok(stored_count(ledger).await?.map_or(0, |count| count.revision)) };
        self.0.fresh(read).await
    }
}

/// The tiers that hold stored bots for a tenant, in their order, each with its owner.
pub fn tiers(tenant: &Tenant) -> Vec<(Tier, Tenant)> {
    let team = (*tenant != Tenant::platform()).then(|| (Tier::Team, tenant.clone()));
    team.into_iter().chain([(Tier::Platform, Tenant::platform())]).collect()
}

#[derive(Clone)]
struct Found {
    source: BundleSource,
    owner: Tenant,
    version: BotVersion,
}

/// None only if every tier was read, and has no such bot.
async fn resolve(
    ledger: &Ledger,
    tenant: &Tenant,
    name: &str,
) -> Result<Option<Found>, LedgerError> {
    for (tier, owner) in tiers(tenant) {
        let stored = ledger.record::<StoredBot>(&owner, name).await?;
        if let Some(version) = stored.and_then(|stored| stored.value.current().cloned()) {
            let source = BundleSource { tier, version: Some(version.version) };
            return Ok(Some(Found { source, owner, version }));
        }
    }
    Ok(None)
}

/// Each name that a freeze asked for, with the stored version that it got, if any.
#[derive(Clone, Default)]
pub struct Lookups(BTreeMap<String, Option<Found>>);

impl Lookups {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub async fn still_hold(&self, ledger: &Ledger, tenant: &Tenant) -> Result<bool, LedgerError> {
        let now = try_join_all(self.0.keys().map(|name| resolve(ledger, tenant, name))).await?;
        let source = |found: &Option<Found>| found.as_ref().map(|found| found.source);
        Ok(now.iter().map(source).eq(self.0.values().map(source)))
    }

    pub fn waivers_of(&self, name: &str) -> Vec<String> {
        self.0
            .get(name)
            .into_iter()
            .flatten()
            .flat_map(|found| found.version.without.clone())
            .collect()
    }

    /// Of each layer that came by name. What was not stored came from the catalog.
    pub fn sources(&self, snapshot: &Snapshot) -> BundleSources {
        let baked = BundleSource { tier: Tier::Catalog, version: None };
        let source = |name: &String| {
            Some((name.clone(), self.0.get(name)?.as_ref().map_or(baked, |found| found.source)))
        };
        snapshot.layers.iter().filter_map(|layer| source(&layer.name)).collect()
    }
}

/// The stored bots as one freeze sees them. Use it only off the runtime's own threads.
pub struct Resolver {
    ledger: Ledger,
    tenant: Tenant,
    runtime: Handle,
    /// A bundle that is being pushed, and hides any other of its name.
    candidate: Option<(LayerRef, Bytes)>,
    lookups: Mutex<Lookups>,
}

impl Resolver {
    pub fn new(ledger: &Ledger, tenant: &Tenant, candidate: Option<(LayerRef, Bytes)>) -> Self {
        let (ledger, tenant, runtime) = (ledger.clone(), tenant.clone(), Handle::current());
        Self { ledger, tenant, runtime, candidate, lookups: Mutex::default() }
    }

    pub fn lookups(&self) -> Lookups {
        self.lookups.lock().expect("no holder panics").clone()
    }

    async fn fetch(&self, name: &str) -> Result<Option<(LayerRef, Bytes)>, LedgerError> {
        let found = resolve(&self.ledger, &self.tenant, name).await?;
        self.lookups.lock().expect("no holder panics").0.insert(name.into(), found.clone());
        let Some(Found { owner, version, .. }) = found else { return Ok(None) };
        Ok(Some((version.layer(name), self.ledger.content(&owner, &version.digest).await?.into())))
    }
}

impl StoredBundles for Resolver {
    fn layer(&self, name: &str) -> io::Result<Option<(LayerRef, Bytes)>> {
        match &self.candidate {
            Some(candidate) if candidate.0.name == name => Ok(Some(candidate.clone())),
            _ => self.runtime.block_on(self.fetch(name)).map_err(io::Error::other),
        }
    }
}

impl fmt::Debug for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the stored bots of {}", self.tenant)
    }
}

#[cfg(test)]
mod tests {
    use std::{future::ready, pin::pin};

    use futures::poll;
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn those_who_come_during_a_read_share_the_next_one() {
        let (shared, (finish, finished)) = (SharedRead::default(), oneshot::channel());
        let mut first = pin!(shared.fresh(async { finished.await.unwrap() }));
        let (mut second, mut third) = (pin!(shared.fresh(ready(2))), pin!(shared.fresh(ready(3))));
        assert!(poll!(&mut first).is_pending());
        assert!(poll!(&mut second).is_pending() && poll!(&mut third).is_pending());
        finish.send(1).unwrap();
        assert_eq!(tokio::join!(first, second, third), (1, 2, 2));
        assert_eq!(shared.fresh(ready(4)).await, 4);
    }
}
