//! Where the bot authority found a bundle.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// In the order in which a name is looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    Team,
    Platform,
    Catalog,
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BundleSource {
    pub tier: Tier,
    /// None in the catalog, which keeps no history.
    pub version: Option<u64>,
}

/// By name. A bundle that the caller supplied has no entry.
pub type BundleSources = BTreeMap<String, BundleSource>;
