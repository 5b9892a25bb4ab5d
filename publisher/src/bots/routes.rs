//! Routes that store bots, and show what each name stands for.

use std::collections::BTreeMap;

use axum::{Json, extract::State, response::NoContent};
use botferry_bundle::{
    COLLECTION_FILES_MAX, FreezeError, LAYER_BYTES_MAX, LayerRef, is_bundle_name,
};
use botferry_engine::lifecycle::Tier;
use botferry_lang::Diagnostic;
use botferry_ledger::off_thread;
use botferry_store::RecordRange;
use botferry_types::{Digest, Tenant};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    authority::tiers,
    history::{BotVersion, StoredBot},
    inputs, tier_of,
};
use crate::{
    ApiError, Caller, Publisher,
    access::Role,
    http::{
        Routes, Shared,
        extract::{JsonBody, Parameters, Segments, page_size},
    },
    request::{ITEMS_MAX, check_items},
};

const PAGE_ITEMS_DEFAULT: usize = 100;

pub fn routes(routes: &mut Routes) {
    routes.add("GET /api/bots", Role::View, "list_bots", "The bots that have a name", list);
    routes.add("GET /api/bots/{name}", Role::View, "get_bot", "A bot and its versions", show);
    let summary = "What a launch of a bot can set";
    routes
        .add("GET /api/bots/{name}/inputs", Role::View, "get_bot_inputs", summary, inputs::show)
        .checks_bots();
    let summary = "Store an uploaded layer as a bot's current version";
    routes.add("POST /api/bots/{name}/versions", Role::Admin, "push_bot", summary, push);
    let summary = "Make another kept version the current one";
    routes.add("POST /api/bots/{name}/rollback", Role::Admin, "roll_back_bot", summary, roll_back);
    routes.add("DELETE /api/bots/{name}", Role::Admin, "remove_bot", "Remove a stored bot", remove);
}

fn name_in(Segments(mut segments): Segments) -> Result<String, ApiError> {
    let name = segments.remove("name").unwrap_or_default();
    if is_bundle_name(&name) && !name.contains(char::is_control) {
        return Ok(name);
    }
    let message = format!("{:?} is not a bot's name", name.chars().take(256).collect::<String>());
    Err(ApiError::new("invalid_bot_name", message)
        .hint("a name is that of a directory, and does not start with a dot"))
}

/// The tenant whose view is asked for. The platform's leaves the team's bots out.
fn viewer(caller: &Caller, platform: bool) -> Tenant {
    if platform { Tenant::platform() } else { caller.tenant.clone() }
}

fn owner(caller: &Caller, platform: bool) -> Result<Tenant, ApiError> {
    if platform {
        caller.require(Role::Platform)?;
    }
    Ok(viewer(caller, platform))
}

fn check_stored(bot: &StoredBot, owner: &Tenant, name: &str) -> Result<(), ApiError> {
    let message = format!("the {} has no stored bot named {name:?}", tier_of(owner));
    let refusal = ApiError::new("bot_not_found", message);
    bot.current().map(drop).ok_or(refusal.hint("`botferry bots list` shows each bot's tier"))
}

#[derive(Serialize, JsonSchema)]
struct BotSummary {
    name: String,
    /// Where a launch finds it.
    tier: Tier,
    /// None in the catalog.
    version: Option<u64>,
    /// The later tiers that have a bot of this name too.
    hides: Vec<Tier>,
}

/// The tiers that have a name, in their order, each with its current version.
type Holders = Vec<(Tier, Option<u64>)>;

impl BotSummary {
    fn of(name: String, holders: Holders) -> Option<Self> {
        let (&(tier, version), hidden) = holders.split_first()?;
        Some(Self { name, tier, version, hides: hidden.iter().map(|(tier, _)| *tier).collect() })
    }
}

fn holder(tier: Tier, bot: &StoredBot) -> Option<(Tier, Option<u64>)> {
    bot.current().map(|current| (tier, Some(current.version)))
}

impl Publisher {
    async fn baked_names(&self) -> Vec<String> {
        let catalog = self.shelf.catalog().clone();
        off_thread(move || catalog.names()).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BotListParameters {
    /// Leaves the team's own bots out.
    #[serde(default)]
    platform: bool,
    limit: Option<usize>,
    cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct BotPage {
    bots: Vec<BotSummary>,
    next_cursor: Option<String>,
}

async fn list(
    State(publisher): Shared,
    caller: Caller,
    Parameters(BotListParameters { platform, limit, cursor }): Parameters<BotListParameters>,
) -> Result<Json<BotPage>, ApiError> {
    let limit = page_size(limit, PAGE_ITEMS_DEFAULT)?;
    let range = RecordRange { after: cursor, limit: limit + 1, ..RecordRange::default() };
    let mut names = BTreeMap::<String, Holders>::new();
    for (tier, owner) in tiers(&viewer(&caller, platform)) {
        for stored in publisher.ledger.records::<StoredBot>(&owner, &range).await? {
            names.entry(stored.name).or_default().extend(holder(tier, &stored.value));
        }
    }
    for name in publisher.baked_names().await {
        if Some(&name) > range.after.as_ref() {
            names.entry(name).or_default().push((Tier::Catalog, None));
        }
    }
    let next_cursor = names.keys().nth(limit - 1).filter(|_| names.len() > limit).cloned();
    let page = names.into_iter().take(limit);
    let bots = page.filter_map(|(name, holders)| BotSummary::of(name, holders)).collect();
    Ok(Json(BotPage { bots, next_cursor }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TierParameters {
    /// The platform's bot, in place of the team's own.
    #[serde(default)]
    platform: bool,
}

#[derive(Serialize, JsonSchema)]
struct BotDetail {
    #[serde(flatten)]
    summary: BotSummary,
    /// Those of its tier, newest first.
    versions: Vec<BotVersion>,
}

async fn show(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
    Parameters(TierParameters { platform }): Parameters<TierParameters>,
) -> Result<Json<BotDetail>, ApiError> {
    let (name, mut holders, mut versions) = (name_in(segments)?, Holders::new(), Vec::new());
    for (tier, owner) in tiers(&viewer(&caller, platform)) {
        if let Some(stored) = publisher.ledger.record::<StoredBot>(&owner, &name).await? {
            holders.extend(holder(tier, &stored.value));
            if versions.is_empty() {
                versions = stored.value.versions;
            }
        }
    }
    holders.extend(publisher.baked_names().await.contains(&name).then_some((Tier::Catalog, None)));
    let summary = BotSummary::of(name.clone(), holders).ok_or(FreezeError::BotNotFound { name })?;
    Ok(Json(BotDetail { summary, versions }))
}

/// A stored bot's current version.
#[derive(Serialize, JsonSchema)]
struct BotChange {
    name: String,
    tier: Tier,
    version: Option<u64>,
    /// False if it was the current one already.
    changed: bool,
    /// What a push found that does not stop it, such as a child that no tier has yet.
    #[schemars(with = "Vec<serde_json::Value>")]
    warnings: Vec<Diagnostic>,
}

impl BotChange {
    fn of(name: String, owner: &Tenant, bot: &StoredBot, changed: bool) -> Self {
        let version = bot.current().map(|current| current.version);
        Self { name, tier: tier_of(owner), version, changed, warnings: Vec::new() }
    }
}

/// A layer, as a snapshot describes it.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct PushRequest {
    digest: Option<Digest>,
    bytes: u64,
    files: usize,
    /// Waivers for every launch of this version.
    #[schemars(length(max = ITEMS_MAX))]
    without: Vec<String>,
    platform: bool,
}

async fn push(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
    JsonBody(PushRequest { digest, bytes, files, without, platform }): JsonBody<PushRequest>,
) -> Result<Json<BotChange>, ApiError> {
    let (owner, name) = (owner(&caller, platform)?, name_in(segments)?);
    check_items("without", without.iter())?;
    let fits =
        (1..=LAYER_BYTES_MAX).contains(&bytes) && (1..=COLLECTION_FILES_MAX).contains(&files);
    let digest = digest.filter(|_| fits).ok_or_else(|| {
        ApiError::invalid(format!(
            "give the layer's `digest`, its `bytes` (at most {LAYER_BYTES_MAX}) and its `files` \
             (at most {COLLECTION_FILES_MAX})"
        ))
    })?;
    let layer = LayerRef { name, digest, bytes, files };
    let (warnings, bot, changed) = publisher.push_bot(&caller, &owner, &layer, &without).await?;
    Ok(Json(BotChange { warnings, ..BotChange::of(layer.name, &owner, &bot, changed) }))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct BotRollbackRequest {
    /// By default, the one before the current one.
    version: Option<u64>,
    platform: bool,
}

async fn roll_back(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
    JsonBody(BotRollbackRequest { version, platform }): JsonBody<BotRollbackRequest>,
) -> Result<Json<BotChange>, ApiError> {
    let (owner, name) = (owner(&caller, platform)?, name_in(segments)?);
    let edit = |bot: &mut StoredBot| {
        check_stored(bot, &owner, &name)?;
        let wanted = version.map_or("earlier version".into(), |number| format!("version {number}"));
        bot.roll_back(version).then_some(()).ok_or_else(|| {
            ApiError::new("version_not_found", format!("{name:?} has no {wanted}"))
                .hint("`botferry bots show` lists the versions that are kept")
        })
    };
    let (bot, changed) =
        publisher.change_bot(&caller, &owner, &name, "bot.rolled_back", edit).await?;
    Ok(Json(BotChange::of(name, &owner, &bot, changed)))
}

async fn remove(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
    Parameters(TierParameters { platform }): Parameters<TierParameters>,
) -> Result<NoContent, ApiError> {
    let (owner, name) = (owner(&caller, platform)?, name_in(segments)?);
    let edit = |bot: &mut StoredBot| check_stored(bot, &owner, &name).map(|()| bot.remove());
    publisher.change_bot(&caller, &owner, &name, "bot.removed", edit).await?;
    Ok(NoContent)
}
