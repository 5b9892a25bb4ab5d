//! How much of the fleet each tenant may use.
//!
//! Limits are part of the fleet's record, so a launch finds them without a read of its own, and a
//! change is in force once every process has acknowledged it.

use std::collections::BTreeMap;

use botferry_types::{PoolName, Tenant};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Fleet, FleetRefusal};
use crate::lifecycle::Run;

/// Every process reads them all each second. Other tenants have the defaults.
pub const TENANTS_WITH_LIMITS_MAX: usize = 1000;

/// As many as a few runners have slots, so that no new tenant can fill a fleet.
const RUNNING_DEFAULT: u32 = 32;
/// Ten of the largest batches.
const QUEUED_DEFAULT: u32 = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "this is neither a valid limit nor \"unlimited\"")]
#[schemars(inline)]
pub enum Limit<T> {
    To(T),
    Lifted(Unlimited),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unlimited {
    Unlimited,
}

impl<T> Limit<T> {
    const NONE: Self = Self::Lifted(Unlimited::Unlimited);

    pub fn get(&self) -> Option<&T> {
        match self {
            Self::To(limit) => Some(limit),
            Self::Lifted(_) => None,
        }
    }
}

/// The limits that are in force.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TenantLimits {
    pub running: Limit<u32>,
    pub queued: Limit<u32>,
    /// The first is the tenant's default.
    pub pools: Limit<Vec<PoolName>>,
    /// What its models may cost in one day, in UTC.
    pub daily_cost_usd: Limit<f64>,
}

/// Limits as the platform's admin sets them. One that is left out stays as it was.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LimitSettings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running: Option<Limit<u32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queued: Option<Limit<u32>>,
    /// The first is the tenant's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pools: Option<Limit<Vec<PoolName>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub daily_cost_usd: Option<Limit<f64>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FleetLimits {
    defaults: LimitSettings,
    tenants: BTreeMap<Tenant, LimitSettings>,
}

impl LimitSettings {
    fn change(&mut self, changes: Self) {
        self.running = changes.running.or(self.running.take());
        self.queued = changes.queued.or(self.queued.take());
        self.pools = changes.pools.or(self.pools.take());
        self.daily_cost_usd = changes.daily_cost_usd.or(self.daily_cost_usd.take());
    }

    fn over(&self, base: TenantLimits) -> TenantLimits {
        let Self { running, queued, pools, daily_cost_usd } = self.clone();
        TenantLimits {
            running: running.unwrap_or(base.running),
            queued: queued.unwrap_or(base.queued),
            pools: pools.unwrap_or(base.pools),
            daily_cost_usd: daily_cost_usd.unwrap_or(base.daily_cost_usd),
        }
    }
}

impl TenantLimits {
    pub fn allows(&self, pool: &PoolName) -> bool {
        self.pools.get().is_none_or(|pools| pools.contains(pool))
    }

    pub fn default_pool(&self) -> PoolName {
        self.pools.get().and_then(|pools| pools.first()).cloned().unwrap_or_default()
    }
}

impl FleetLimits {
    /// For every tenant but `default`, which is the platform's own.
    pub fn defaults(&self) -> TenantLimits {
        self.defaults.over(TenantLimits {
            running: Limit::To(RUNNING_DEFAULT),
            queued: Limit::To(QUEUED_DEFAULT),
            pools: Limit::To(vec![PoolName::default()]),
            daily_cost_usd: Limit::NONE,
        })
    }

    pub fn of(&self, tenant: &Tenant) -> TenantLimits {
        let base = if *tenant == Tenant::default() {
            TenantLimits {
                running: Limit::NONE,
                queued: Limit::NONE,
                pools: Limit::NONE,
                daily_cost_usd: Limit::NONE,
            }
        } else {
            self.defaults()
        };
        self.tenants.get(tenant).unwrap_or(&LimitSettings::default()).over(base)
    }

    /// Those that have limits of their own.
    pub fn tenants(&self) -> impl Iterator<Item = &Tenant> {
        self.tenants.keys()
    }
}

impl Fleet {
    /// Without a tenant, it changes the defaults.
    pub fn limit(
        &self,
        tenant: Option<&Tenant>,
        changes: LimitSettings,
    ) -> Result<Self, FleetRefusal> {
        let mut next = self.next();
        match tenant {
            Some(tenant) => next.limits.tenants.entry(tenant.clone()).or_default().change(changes),
            None => next.limits.defaults.change(changes),
        }
        if next.limits.tenants.len() > TENANTS_WITH_LIMITS_MAX {
            return Err(FleetRefusal::TooManyLimits);
        }
        Ok(next)
    }

    pub fn reset_limits(&self, tenant: &Tenant) -> Self {
        let mut next = self.next();
        if next.limits.tenants.remove(tenant).is_some() { next } else { self.clone() }
    }

    /// Why this run must not start until the fleet changes.
    pub fn bar_on(&self, run: &Run) -> Option<String> {
        let hold = self.hold_on_code(&run.tenant, &run.launch.bot, &run.code.snapshot);
        hold.map(ToString::to_string).or_else(|| self.bar_on_pool(&run.tenant, &run.launch.pool))
    }

    pub fn bar_on_pool(&self, tenant: &Tenant, pool: &PoolName) -> Option<String> {
        (!self.limits.of(tenant).allows(pool))
            .then(|| format!("tenant {tenant} may not use pool {pool}"))
    }

    /// False for a run that was dispatched before its tenant's limit was set or lowered.
    pub fn has_place_for(&self, run: &Run) -> bool {
        let is_within = |limit: &u32| run.seating.running.is_some_and(|place| place < *limit);
        self.limits.of(&run.tenant).running.get().is_none_or(is_within)
    }
}

/// The seats that may be taken, lowest first. Runs without a seat and seats above a lowered limit
/// count too, and leave fewer.
pub fn vacant_seats(limit: u32, mut taken: Vec<u32>, unseated: u64) -> impl Iterator<Item = u32> {
    let room = (limit as usize).saturating_sub(taken.len() + unseated as usize);
    taken.sort_unstable();
    (0..limit).filter(move |seat| taken.binary_search(seat).is_err()).take(room)
}
