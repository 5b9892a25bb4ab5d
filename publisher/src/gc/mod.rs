//! Retention and garbage collection, on request and at an interval.
//!
//! Every removal is a compare-and-set, so passes may overlap and may die at any point. Tenants
//! share no blob, so a doubt about one tenant holds up no other.

mod bucket;
mod pass;
mod route;
mod settings;

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use botferry_ledger::{Kind, LedgerError};
use botferry_store::{RecordWrite, Written};
use botferry_types::{Digest, Tenant, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Mutex;

pub use self::{
    bucket::{MARKER_INTERVAL, mark_bucket, shared_bucket},
    route::routes,
    settings::Retention,
};
use self::{pass::Pass, route::GcRequest};
use crate::{ApiError, Caller, Publisher, access::Role};

/// How late a periodic pass can be.
const TURN_CHECK_INTERVAL_MAX: Duration = Duration::from_secs(300);

#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Removed {
    /// Root runs, each with its children and its journal.
    pub runs: usize,
    /// Such as invocations and deliveries.
    pub records: usize,
    pub audit_rows: usize,
    pub blobs: usize,
    /// As stored.
    pub blob_bytes: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GcReport {
    /// If so, `removed` is what would go.
    pub dry_run: bool,
    pub retention: Option<String>,
    pub audit_retention: Option<String>,
    pub removed: Removed,
    /// Where the pass met a doubt, and removed nothing more.
    pub stopped: Vec<GcStop>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct GcStop {
    /// None if the pass could not begin.
    pub tenant: Option<Tenant>,
    pub cause: ApiError,
}

pub struct Collector {
    retention: Retention,
    /// Bounds the memory that passes take.
    one_at_a_time: Mutex<()>,
}

impl Collector {
    pub fn new(retention: Retention) -> Self {
        Self { retention, one_at_a_time: Mutex::new(()) }
    }
}

/// The start of the fleet's latest periodic pass.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Turn {
    at: Timestamp,
}

impl Kind for Turn {
    const KIND: &'static str = "gc";
}

impl Publisher {
    async fn collect_garbage(&self, caller: &Caller, request: GcRequest) -> GcReport {
        let GcRequest { dry_run, claim_bucket } = request;
        let _alone = self.collector.one_at_a_time.lock().await;
        let retention = &self.collector.retention;
        let (mut removed, mut stopped) = (Removed::default(), Vec::new());
        let mut stop = |tenant: Option<Tenant>, cause: ApiError| {
            let name = tenant.as_ref().map(Tenant::as_str);
            tracing::warn!(tenant = name, error = cause.error, "garbage collection has stopped");
            stopped.push(GcStop { tenant, cause });
        };
        let claim = claim_bucket && !dry_run;
        let claim = claim.then(|| caller.audit("gc.bucket_claimed", "store", json!({})));
        let tenants = self.objects_by_tenant(claim).await.map_err(|cause| stop(None, cause));
        for (tenant, objects) in tenants.unwrap_or_default() {
            let pass = Pass::new(&self.ledger, &tenant, objects, retention, dry_run, &mut removed);
            if let Err(error) = pass.run().await {
                stop(Some(tenant), error.into());
            }
        }
        if !dry_run && removed != Removed::default() {
            tracing::info!(?removed, "garbage was collected");
            let row = caller.audit("gc.collected", "store", json!(removed));
            if let Err(error) = self.ledger.commit(vec![row]).await {
                tracing::warn!(%error, "a pass of garbage collection was not audited");
            }
        }
        let shown = |period: Duration| humantime::format_duration(period).to_string();
        GcReport {
            dry_run,
            retention: retention.retention.map(shown),
            audit_retention: retention.audit_retention.map(shown),
            removed,
            stopped,
        }
    }

    /// Every tenant that has anything stored, with the sizes of its objects. Refused unless they
    /// are all this database's.
    async fn objects_by_tenant(
        &self,
        claim: Option<RecordWrite>,
    ) -> Result<BTreeMap<Tenant, HashMap<Digest, u64>>, ApiError> {
        mark_bucket(&self.ledger, claim).await?;
        if let Some(refusal) = shared_bucket(&self.ledger).await? {
            return Err(refusal);
        }
        let tenants = self.ledger.runs.tenants().await?.into_iter();
        let mut tenants: BTreeMap<_, _> = tenants.map(|tenant| (tenant, HashMap::new())).collect();
        for object in self.ledger.blobs.list().await? {
            tenants.entry(object.tenant).or_default().insert(object.digest, object.bytes);
        }
        Ok(tenants)
    }

    /// One publisher of the fleet makes each pass. It never returns, unless passes are turned off.
    pub(crate) async fn collect_garbage_periodically(&self) {
        let interval = self.collector.retention.gc_interval;
        let caller = Caller::new(Tenant::default(), "gc", Role::Platform);
        if interval.is_zero() {
            return;
        }
        loop {
            tokio::time::sleep(interval.min(TURN_CHECK_INTERVAL_MAX)).await;
            match self.take_turn(interval).await {
                Ok(Written::Applied) => {
                    drop(self.collect_garbage(&caller, GcRequest::default()).await)
                }
                Ok(Written::Refused) => {}
                Err(error) => tracing::warn!(%error, "garbage collection has to wait"),
            }
        }
    }

    async fn take_turn(&self, interval: Duration) -> Result<Written, LedgerError> {
        let (owner, name, turn) = (Tenant::platform(), "turn", Turn { at: Timestamp::now() });
        let write = match self.ledger.record::<Turn>(&owner, name).await? {
            Some(last) if turn.at.since(last.value.at) < interval => return Ok(Written::Refused),
            Some(last) => last.replace(&turn),
            None => turn.create(&owner, name),
        };
        self.ledger.commit(vec![write]).await
    }
}
