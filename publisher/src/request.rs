//! The bodies of requests. A field that is not known is refused by name.

use schemars::JsonSchema;
use std::{collections::BTreeMap, time::Duration};

use botferry_bundle::Snapshot;
use botferry_engine::{
    fleet::Scope,
    lifecycle::{Concurrency, Priority, PushRequest, RetryPolicy},
};
use botferry_types::{Digest, PoolName};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::ApiError;
pub use crate::{filter::Filter, repo_list::ListedRepo};

/// Labels, waivers and rebuildable directories are in the record that every step rewrites.
pub(crate) const ITEMS_MAX: usize = 32;
const ITEM_BYTES_MAX: usize = 256;
const RETRIES_MAX: u32 = 100;
const BACKOFF_DEFAULT: Duration = Duration::from_secs(1);

/// Exactly one of `bot`, `source` and `snapshot` says what to run.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LaunchRequest {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bot: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// A collection that the caller froze, and whose layers it has uploaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Snapshot>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub vars: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preset: Option<String>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub budget: Map<String, Value>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = ITEMS_MAX))]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<PoolName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = ITEMS_MAX))]
    pub without: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = ITEMS_MAX))]
    pub rebuildable: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<RetryRequest>,
    /// Scripted answers by node. With it, the run is a rehearsal and calls no model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rehearsal: Option<Value>,
    /// A URL that gets a signed request whenever the run pauses or ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub callback: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<Priority>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<Concurrency>,
    /// The run ends as timed out once one of its pauses has lasted this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause_timeout: Option<String>,
    /// A git repository to work in: an https, http or ssh URL, or `user@host:path`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    /// A branch, tag, ref or whole commit id. Default: the default branch.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// Pins this commit, and not the one that `ref` stands for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// Of the bot's commits, as `Name <email>`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
    /// Where the bot's commits go when the run completes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub push: Option<PushRequest>,
    /// In a batch or a schedule, in place of `repo`: one run for each.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = crate::repo_list::REPOS_MAX))]
    pub repos: Vec<ListedRepo>,
    /// In place of the `Idempotency-Key` header.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RetryRequest {
    #[schemars(range(max = RETRIES_MAX))]
    pub retries: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backoff: Option<String>,
}

/// At most one of `source`, `snapshot` and `frozen` may be given.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ResumeRequest {
    pub answers: Map<String, Value>,
    /// Which human node the answers are for, if several wait. By default, the one the run shows.
    pub node: Option<String>,
    /// The pause's `question`. With it, a repeated request cannot answer a later question.
    pub question: Option<String>,
    pub force: bool,
    pub frozen: bool,
    pub source: Option<String>,
    pub snapshot: Option<Snapshot>,
    pub budget: Map<String, Value>,
    #[schemars(length(max = ITEMS_MAX))]
    pub without: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ForkRequest {
    pub vars: Map<String, Value>,
    pub source: Option<String>,
    pub snapshot: Option<Snapshot>,
    pub budget: Map<String, Value>,
    #[schemars(length(max = ITEMS_MAX))]
    pub without: Vec<String>,
}

/// Only a resume takes `force` and `frozen`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BulkRequest {
    pub filter: Filter,
    pub dry_run: bool,
    pub force: bool,
    pub frozen: bool,
    pub cursor: Option<String>,
}

/// One of the two says which dead letters are meant.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LettersRequest {
    pub ids: Vec<String>,
    pub all: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PromoteRequest {
    pub epoch: Option<u64>,
}

/// Exactly one of the first four says what is held.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HoldRequest {
    pub bot: Option<String>,
    pub snapshot: Option<Digest>,
    pub pool: Option<PoolName>,
    pub epoch: Option<u64>,
    pub reason: Option<String>,
}

impl HoldRequest {
    pub(crate) fn scope(&self) -> Result<Scope, ApiError> {
        check_items("bot", self.bot.iter())?;
        check_items("reason", self.reason.iter())?;
        match (self.bot.clone(), self.snapshot, self.pool.clone(), self.epoch) {
            (Some(bot), None, None, None) if !bot.is_empty() => Ok(Scope::Bot(bot)),
            (None, Some(snapshot), None, None) => Ok(Scope::Snapshot(snapshot)),
            (None, None, Some(pool), None) => Ok(Scope::Pool(pool)),
            (None, None, None, Some(epoch)) => Ok(Scope::Epoch(epoch)),
            _ => Err(ApiError::invalid("give one of `bot`, `snapshot`, `pool` and `epoch`")),
        }
    }
}

/// The body of a route that takes no options.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Nothing {}

pub(crate) fn duration(field: &str, text: &str) -> Result<Duration, ApiError> {
    humantime::parse_duration(text).map_err(|error| {
        ApiError::invalid(format!("`{field}` is not a duration: {error}"))
            .hint("write a number and a unit, such as `90s` or `1h30m`")
    })
}

/// A duration that may be left out, and cannot be zero.
pub(crate) fn time_limit(field: &str, text: Option<&str>) -> Result<Option<Duration>, ApiError> {
    match text.map(|text| duration(field, text)).transpose()? {
        Some(Duration::ZERO) => {
            Err(ApiError::invalid(format!("`{field}` is zero")).hint("leave it out for no limit"))
        }
        limit => Ok(limit),
    }
}

pub(crate) fn check_items<'a>(
    field: &str,
    items: impl ExactSizeIterator<Item = &'a String>,
) -> Result<(), ApiError> {
    if items.len() > ITEMS_MAX {
        return Err(ApiError::invalid(format!("`{field}` has more than {ITEMS_MAX} items")));
    }
    for item in items {
        if item.len() > ITEM_BYTES_MAX || item.contains(char::is_control) {
            return Err(ApiError::invalid(format!(
                "`{field}` takes text of at most {ITEM_BYTES_MAX} bytes, without control characters"
            )));
        }
    }
    Ok(())
}

impl RetryRequest {
    pub(crate) fn policy(&self) -> Result<RetryPolicy, ApiError> {
        if self.retries > RETRIES_MAX {
            return Err(ApiError::invalid(format!("`retry.retries` is at most {RETRIES_MAX}")));
        }
        let backoff = self.backoff.as_ref().map(|text| duration("retry.backoff", text));
        let backoff = backoff.transpose()?.unwrap_or(BACKOFF_DEFAULT);
        if backoff > RetryPolicy::BACKOFF_MAX {
            let limit = humantime::format_duration(RetryPolicy::BACKOFF_MAX);
            return Err(ApiError::invalid(format!("`retry.backoff` is at most {limit}")));
        }
        Ok(RetryPolicy { retries: self.retries, backoff })
    }
}
