//! Decides whether the mark or the write version may rise, and what a queued run waits for.

use schemars::JsonSchema;
use std::collections::BTreeSet;

use botferry_types::{Coded, PoolName, RunnerId, Tenant};
use serde::{Deserialize, Serialize};

use super::{
    Fleet, HOLDS_MAX, IMAGES_MAX, Identity, Member, Process, Role, Scope, TENANTS_WITH_LIMITS_MAX,
    Window,
};
use crate::{Reason, lifecycle::RunSummary};

/// The fleet and its processes at one moment.
#[derive(Clone, Debug)]
pub struct Census {
    pub fleet: Fleet,
    pub processes: Vec<Process>,
}

/// The runs that wait in one queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Backlog {
    pub pool: PoolName,
    pub version: u32,
    pub runs: u64,
    /// Queued too, but without a message: they wait for a key, a place, a release or a backoff.
    #[serde(default)]
    pub kept_back: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FleetRefusal {
    #[error("this process is of epoch {epoch}, below the fleet's mark of {mark}")]
    BelowMark { epoch: u64, mark: u64 },
    #[error("the fleet writes version {write_version}, and this build reads versions {window}")]
    OutsideWindow { write_version: u32, window: Window },
    #[error("the launch needs version {version}, and the fleet writes version {write_version}")]
    NotFinalized { version: u32, write_version: u32 },
    #[error("the mark is {mark} already, and it never falls")]
    MarkIsHigher { mark: u64 },
    #[error("promoting epoch {epoch} would leave no ready {}", .lacking.join(", and no ready "))]
    WouldStrand { epoch: u64, lacking: Vec<String> },
    #[error("version {version} is not read by {}", .blockers.join(", nor by "))]
    StillNeeded { version: u32, blockers: Vec<String> },
    #[error("{0} is not on hold")]
    NotHeld(Scope),
    #[error("the platform has put {0} on hold")]
    HeldByPlatform(Scope),
    #[error("there are {HOLDS_MAX} holds, which is the limit")]
    TooManyHolds,
    #[error("{TENANTS_WITH_LIMITS_MAX} tenants have limits of their own, which is the limit")]
    TooManyLimits,
    #[error("{IMAGES_MAX} images are mapped, which is the limit")]
    TooManyImages,
    #[error(
        "the tenant has {} holds, or all tenants together have their share",
        super::hold::TENANT_HOLDS_MAX
    )]
    TooManyTenantHolds,
}

/// The way to bring a build back into service once the mark has passed it.
pub(super) fn way_back(highest_epoch: u64) -> String {
    let epoch = highest_epoch.saturating_add(1);
    format!(
        "deploy the build that you want with BOTFERRY_EPOCH={epoch} \
         (`helm upgrade RELEASE CHART --reuse-values --set epoch={epoch}`), \
         and then run `botferry rollout promote {epoch}`"
    )
}

impl FleetRefusal {
    pub fn with_hint(&self) -> String {
        format!("{self}: {}", self.hint().unwrap_or_default())
    }
}

impl Coded for FleetRefusal {
    fn code(&self) -> &'static str {
        match self {
            Self::BelowMark { .. } | Self::OutsideWindow { .. } => "process_retired",
            Self::NotFinalized { .. } => "version_not_finalized",
            Self::MarkIsHigher { .. } | Self::WouldStrand { .. } | Self::StillNeeded { .. } => {
                "rollout_refused"
            }
            Self::NotHeld(_) => "hold_not_found",
            Self::HeldByPlatform(_) => "forbidden",
            Self::TooManyHolds | Self::TooManyTenantHolds => "too_many_holds",
            Self::TooManyLimits => "too_many_limits",
            Self::TooManyImages => "too_many_images",
        }
    }

    fn hint(&self) -> Option<String> {
        Some(match self {
            Self::TooManyImages => "`botferry images unmap` removes one".into(),
            Self::BelowMark { mark, .. } => {
                format!("remove it if newer processes serve; if none does, {}", way_back(*mark))
            }
            Self::OutsideWindow { write_version, .. } => {
                format!("use a build that reads version {write_version}")
            }
            Self::NotFinalized { .. } => "`botferry rollout finalize` raises the version".into(),
            Self::MarkIsHigher { mark } => format!("to roll back, {}", way_back(*mark)),
            Self::WouldStrand { epoch, .. } => {
                format!(
                    "start them with BOTFERRY_EPOCH={epoch}, check their /readyz, \
                 and release any hold on them. If a pool is a mistake, cancel its queued runs"
                )
            }
            Self::TooManyLimits => {
                "`botferry limits reset` returns a tenant to the defaults".into()
            }
            Self::HeldByPlatform(_) => "only the role `platform` can change this hold".into(),
            Self::StillNeeded { .. } => "upgrade or remove those processes first".into(),
            Self::NotHeld(_) | Self::TooManyHolds | Self::TooManyTenantHolds => {
                "`botferry hold` lists the holds".into()
            }
        })
    }
}

impl Census {
    pub(super) fn live(&self) -> impl Iterator<Item = &Member> {
        self.processes.iter().filter(|process| process.is_live).map(|process| &process.member)
    }

    /// Those that are in service, or trying to be.
    pub(super) fn in_service(&self) -> impl Iterator<Item = &Member> {
        self.live().filter(|member| !member.leaving && self.fleet.admits(&member.identity).is_ok())
    }

    /// The fleet with its mark at `epoch`. Promoting the mark itself changes nothing.
    /// `owners` are the runners that have running runs.
    pub fn promote(
        &self,
        epoch: u64,
        backlog: &[Backlog],
        owners: &[RunnerId],
    ) -> Result<Fleet, FleetRefusal> {
        let fleet = &self.fleet;
        if epoch < fleet.mark {
            return Err(FleetRefusal::MarkIsHigher { mark: fleet.mark });
        } else if epoch == fleet.mark {
            return Ok(fleet.clone());
        }
        let lacking = self.lacking(epoch, backlog, owners);
        if lacking.is_empty() {
            Ok(Fleet { mark: epoch, ..fleet.next() })
        } else {
            Err(FleetRefusal::WouldStrand { epoch, lacking })
        }
    }

    /// What the processes of this epoch alone would leave undone.
    pub(super) fn lacking(
        &self,
        epoch: u64,
        backlog: &[Backlog],
        owners: &[RunnerId],
    ) -> Vec<String> {
        let fleet = &self.fleet;
        let mut needs = BTreeSet::from([(Role::Publisher, None)]);
        needs.extend(self.in_service().map(|member| (member.identity.role.clone(), None)));
        for Backlog { pool, version, runs, .. } in backlog {
            let role = Role::Runner { pool: pool.clone() };
            // Runs that are kept back wake no pool that is scaled to zero, so they cannot demand it.
            if *runs > 0 || needs.contains(&(role.clone(), None)) {
                needs.insert((role, Some(*version)));
            }
        }
        // An owner hands its runs over, and they may be of any version that it can have claimed.
        for owner in self.processes.iter().filter(|p| p.is_live && owners.contains(&p.id)) {
            let Identity { role, window, .. } = &owner.member.identity;
            let versions = window.min..=window.max.min(fleet.write_version);
            needs.extend(versions.map(|version| (role.clone(), Some(version))));
        }
        let is_held = fleet.holds.iter().any(|hold| hold.scope == Scope::Epoch(epoch));
        let heirs =
            Vec::from_iter(self.in_service().filter(|m| m.identity.epoch == epoch && !is_held));
        let lack = |(role, version): (Role, Option<u32>)| {
            let of_role = || heirs.iter().filter(|member| member.identity.role == role);
            let fit = || of_role().filter(|member| member.is_fit());
            if fit().next().is_some() {
                let is_unread =
                    |version: &u32| !fit().any(|m| m.identity.window.contains(*version));
                version
                    .filter(is_unread)
                    .map(|version| format!("{role} that reads version {version}"))
            } else if of_role().any(|member| !member.has_reached_broker) {
                Some(format!("{role} that has reached the broker"))
            } else {
                Some(role.to_string())
            }
        };
        let mut lacking = Vec::from_iter(needs.into_iter().filter_map(lack));
        lacking.dedup();
        lacking
    }

    /// The fleet writing the newest version that any live process reads, if all of them do.
    pub fn finalize(&self) -> Result<Fleet, FleetRefusal> {
        let newest = self.live().map(|member| member.identity.window.max).max();
        let Some(version) = newest.filter(|newest| *newest > self.fleet.write_version) else {
            return Ok(self.fleet.clone());
        };
        let behind =
            self.live().map(|member| &member.identity).filter(|who| who.window.max < version);
        let blockers =
            BTreeSet::from_iter(behind.map(|who| format!("a {} of epoch {}", who.role, who.epoch)));
        if blockers.is_empty() {
            Ok(Fleet { write_version: version, ..self.fleet.next() })
        } else {
            Err(FleetRefusal::StillNeeded { version, blockers: blockers.into_iter().collect() })
        }
    }

    /// Why a queued run does not start, unless it only waits for a free slot.
    pub fn waiting_for(&self, tenant: &Tenant, run: &RunSummary) -> Option<Reason> {
        let hold = self.fleet.hold_on_code(tenant, &run.bot, &run.snapshot);
        hold.map(|hold| Reason::new("held", hold.to_string()))
            .or_else(|| {
                Some(Reason::new("pool_forbidden", self.fleet.bar_on_pool(tenant, &run.pool)?))
            })
            .or_else(|| run.reason.clone())
            .or_else(|| self.obstacle(&run.pool, run.schema_version))
    }

    /// Why no runner takes from this queue.
    pub fn obstacle(&self, pool: &PoolName, version: u32) -> Option<Reason> {
        let role = Role::Runner { pool: pool.clone() };
        let of_pool =
            || self.in_service().map(|member| &member.identity).filter(|who| who.role == role);
        let able = || of_pool().filter(|who| who.window.contains(version));
        if of_pool().next().is_none() {
            Some(Reason::new("no_runner", format!("it waits for a {role}")))
        } else if able().next().is_none() {
            Some(Reason::new(
                "version",
                format!("it waits for a {role} that reads version {version}"),
            ))
        } else {
            let holds: Option<Vec<_>> = able().map(|who| self.fleet.hold_on_process(who)).collect();
            holds.map(|holds| Reason::new("held", holds[0].to_string()))
        }
    }
}
