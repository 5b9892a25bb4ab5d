//! The emergency brake. A hold keeps attempts from starting, and leaves running ones alone.

use schemars::JsonSchema;
use std::fmt;

use botferry_types::{Digest, PoolName, Tenant, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Fleet, FleetRefusal, Identity, Role};

/// Every process reads them all each second.
pub const HOLDS_MAX: usize = 256;
/// What one tenant's admin may set.
pub const TENANT_HOLDS_MAX: usize = 32;
/// Tenants leave this many to the platform, whose brake must always work.
const RESERVED_HOLDS: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    #[serde(flatten)]
    pub scope: Scope,
    /// Whose bots and snapshots are meant. Pools and epochs belong to all.
    pub tenant: Tenant,
    pub reason: Option<String>,
    pub actor: String,
    /// Then only the platform can change or release it.
    #[serde(default)]
    pub by_platform: bool,
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "HoldScope")]
pub enum Scope {
    Bot(String),
    Snapshot(Digest),
    Pool(PoolName),
    Epoch(u64),
}

impl Scope {
    /// Whether it stops the runs of every tenant.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Pool(_) | Self::Epoch(_))
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bot(bot) => write!(f, "bot {bot}"),
            Self::Snapshot(digest) => write!(f, "snapshot {digest}"),
            Self::Pool(pool) => write!(f, "pool {pool}"),
            Self::Epoch(epoch) => write!(f, "epoch {epoch}"),
        }
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is on hold", self.scope)?;
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}

impl Hold {
    fn is(&self, tenant: &Tenant, scope: &Scope) -> bool {
        self.scope == *scope && (self.tenant == *tenant || scope.is_shared())
    }

    pub fn is_on_code_of(&self, tenant: &Tenant) -> bool {
        self.tenant == *tenant && !self.scope.is_shared()
    }
}

impl Fleet {
    /// Holding the same thing again replaces its reason.
    pub fn hold(&self, hold: Hold) -> Result<Self, FleetRefusal> {
        let mut next = self.next();
        next.holds.retain(|held| !held.is(&hold.tenant, &hold.scope));
        next.holds.push(hold);
        if next.holds.len() > HOLDS_MAX { Err(FleetRefusal::TooManyHolds) } else { Ok(next) }
    }

    /// The same, within a tenant's share of the holds.
    pub fn hold_for_tenant(&self, hold: Hold) -> Result<Self, FleetRefusal> {
        let tenant = hold.tenant.clone();
        self.check_not_platforms(&tenant, &hold.scope)?;
        let next = self.hold(hold)?;
        let own = next.holds.iter().filter(|held| held.is_on_code_of(&tenant)).count();
        let fits = own <= TENANT_HOLDS_MAX && next.holds.len() <= HOLDS_MAX - RESERVED_HOLDS;
        let is_new = next.holds.len() > self.holds.len();
        if fits || !is_new { Ok(next) } else { Err(FleetRefusal::TooManyTenantHolds) }
    }

    pub fn release(&self, tenant: &Tenant, scope: &Scope) -> Result<Self, FleetRefusal> {
        let mut next = self.next();
        next.holds.retain(|held| !held.is(tenant, scope));
        if next.holds == self.holds { Err(FleetRefusal::NotHeld(scope.clone())) } else { Ok(next) }
    }

    pub fn release_for_tenant(&self, tenant: &Tenant, scope: &Scope) -> Result<Self, FleetRefusal> {
        self.check_not_platforms(tenant, scope)?;
        self.release(tenant, scope)
    }

    fn check_not_platforms(&self, tenant: &Tenant, scope: &Scope) -> Result<(), FleetRefusal> {
        if self.holds.iter().any(|held| held.by_platform && held.is(tenant, scope)) {
            return Err(FleetRefusal::HeldByPlatform(scope.clone()));
        }
        Ok(())
    }

    /// A hold on `NAME` covers `NAME/FILE.bot` too.
    pub fn hold_on_code(&self, tenant: &Tenant, bot: &str, snapshot: &Digest) -> Option<&Hold> {
        let bundle = bot.split_once('/').map_or(bot, |(bundle, _)| bundle);
        self.holds.iter().filter(|hold| hold.tenant == *tenant).find(|hold| match &hold.scope {
            Scope::Bot(held) => held == bot || held == bundle,
            Scope::Snapshot(held) => held == snapshot,
            Scope::Pool(_) | Scope::Epoch(_) => false,
        })
    }

    /// A runner under such a hold takes no message. Publishers go on accepting launches.
    pub fn hold_on_process(&self, identity: &Identity) -> Option<&Hold> {
        let Role::Runner { pool } = &identity.role else { return None };
        self.holds.iter().find(|hold| match &hold.scope {
            Scope::Pool(held) => held == pool,
            Scope::Epoch(held) => *held == identity.epoch,
            Scope::Bot(_) | Scope::Snapshot(_) => false,
        })
    }
}
