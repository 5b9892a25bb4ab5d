//! The fleet: which processes may work, what they may write, and the steps of a rollout.
//!
//! The mark and the write version only rise. A process below the mark starts nothing, one above it
//! is a canary, and nothing is written above the write version, so an older build can read it all.

mod hold;
mod images;
mod limits;
mod rollout;
mod status;

use schemars::JsonSchema;
use std::{collections::BTreeMap, fmt};

use botferry_types::{PoolName, RunnerId};
use serde::{Deserialize, Serialize};

pub use self::{
    hold::{HOLDS_MAX, Hold, Scope, TENANT_HOLDS_MAX},
    images::IMAGES_MAX,
    limits::{
        FleetLimits, Limit, LimitSettings, TENANTS_WITH_LIMITS_MAX, TenantLimits, vacant_seats,
    },
    rollout::{Backlog, Census, FleetRefusal},
    status::{BuildRecord, Group, RolloutStatus},
};

/// The one record that every process follows. All versions must read it, so it is not strict.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fleet {
    /// Rises with each change. Processes acknowledge it.
    pub revision: u64,
    pub mark: u64,
    pub write_version: u32,
    pub holds: Vec<Hold>,
    #[serde(default)]
    pub limits: FleetLimits,
    /// The pools that stand in for each image.
    #[serde(default)]
    pub images: BTreeMap<String, Vec<PoolName>>,
}

/// The versions that a build reads.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Window {
    pub min: u32,
    pub max: u32,
}

impl Window {
    pub fn versions(self) -> std::ops::RangeInclusive<u32> {
        self.min..=self.max
    }

    pub fn contains(self, version: u32) -> bool {
        self.versions().contains(&version)
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}..{}", self.min, self.max))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Role {
    Publisher,
    Runner { pool: PoolName },
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Publisher => f.pad("publisher"),
            Self::Runner { pool } => f.pad(&format!("runner of pool {pool}")),
        }
    }
}

/// What does not change while a process lives.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    #[serde(flatten)]
    pub role: Role,
    pub epoch: u64,
    pub build: String,
    pub window: Window,
}

/// What a process says of itself, on its lease.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub identity: Identity,
    pub ready: bool,
    /// Its settings for the broker have worked. A publisher serves without that.
    pub has_reached_broker: bool,
    /// It was told to stop, so the end of its lease is no crash.
    pub leaving: bool,
    /// Nothing that it began under an earlier revision of the fleet is still being written.
    pub acknowledged: u64,
    /// Runs that ended so under this lease.
    pub completed: u64,
    pub failed: u64,
    /// The ids of the keys with which it can open secrets.
    #[serde(default)]
    pub secrets_keys: Vec<String>,
}

impl Member {
    /// Whether a rollout can count on it.
    fn is_fit(&self) -> bool {
        self.ready && self.has_reached_broker
    }
}

#[derive(Clone, Debug)]
pub struct Process {
    pub id: RunnerId,
    pub is_live: bool,
    pub member: Member,
}

impl Fleet {
    /// A new fleet has nothing to roll back to.
    pub fn new(founder: Window) -> Self {
        Self {
            revision: 1,
            mark: 0,
            write_version: founder.max,
            holds: Vec::new(),
            limits: FleetLimits::default(),
            images: BTreeMap::new(),
        }
    }

    /// Whether a process of this identity may start attempts and accept launches.
    pub fn admits(&self, identity: &Identity) -> Result<(), FleetRefusal> {
        self.check_window(identity.window)?;
        if identity.epoch < self.mark {
            return Err(FleetRefusal::BelowMark { epoch: identity.epoch, mark: self.mark });
        }
        Ok(())
    }

    pub fn check_window(&self, window: Window) -> Result<(), FleetRefusal> {
        match self.write_version {
            version if window.contains(version) => Ok(()),
            write_version => Err(FleetRefusal::OutsideWindow { write_version, window }),
        }
    }

    /// Refuses a run that needs a version which is not written yet.
    pub fn check_writable(&self, version: u32) -> Result<(), FleetRefusal> {
        match self.write_version {
            write_version if version <= write_version => Ok(()),
            write_version => Err(FleetRefusal::NotFinalized { version, write_version }),
        }
    }

    fn next(&self) -> Self {
        Self { revision: self.revision + 1, ..self.clone() }
    }
}
