//! Routes for tenants' limits. A change returns once every process has acknowledged it.

use axum::{Json, extract::State};
use botferry_engine::fleet::{Fleet, FleetRefusal, Limit, LimitSettings, TenantLimits};
use botferry_store::RecordWrite;
use botferry_types::Tenant;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use crate::{
    ApiError, Caller, Publisher,
    access::Role::{Platform, View},
    http::{Routes, Shared, extract::JsonBody},
};

/// Each filling of places reads all that are taken.
const RUNNING_MAX: u32 = 10_000;
/// Counting this many still ends within the store's time limit.
const QUEUED_MAX: u32 = 1_000_000;
/// Every process reads each tenant's list each second.
const POOLS_MAX: usize = 32;

pub fn routes(routes: &mut Routes) {
    routes.add("GET /api/limits", View, "get_limits", "Show the tenant's limits", show);
    routes.add("PATCH /api/limits", Platform, "set_limits", "Change the tenant's limits", set);
    routes.add("DELETE /api/limits", Platform, "reset_limits", "Return to the defaults", reset);
    routes.add("GET /api/fleet/limits", Platform, "list_limits", "Show all limits", list);
    routes.add(
        "PATCH /api/fleet/limits",
        Platform,
        "set_default_limits",
        "Change the default limits",
        set_defaults,
    );
}

#[derive(Serialize, JsonSchema)]
struct LimitsView {
    tenant: Tenant,
    #[serde(flatten)]
    limits: TenantLimits,
}

#[derive(Serialize, JsonSchema)]
struct FleetLimitsView {
    defaults: TenantLimits,
    /// Those that have limits of their own.
    tenants: Vec<LimitsView>,
}

impl LimitsView {
    fn of(fleet: &Fleet, tenant: &Tenant) -> Self {
        Self { tenant: tenant.clone(), limits: fleet.limits.of(tenant) }
    }
}

fn check(changes: &LimitSettings) -> Result<(), ApiError> {
    if *changes == LimitSettings::default() {
        return Err(ApiError::invalid("give `running`, `queued`, `pools` or `daily_cost_usd`"));
    }
    if matches!(changes.daily_cost_usd, Some(Limit::To(cap)) if cap < 0.0) {
        return Err(ApiError::invalid("`daily_cost_usd` is 0 or more, or \"unlimited\""));
    }
    let counts =
        [("running", &changes.running, RUNNING_MAX), ("queued", &changes.queued, QUEUED_MAX)];
    for (field, limit, max) in counts {
        if matches!(limit, Some(Limit::To(count)) if *count > max) {
            return Err(ApiError::invalid(format!("`{field}` is at most {max}, or \"unlimited\"")));
        }
    }
    match &changes.pools {
        Some(Limit::To(pools)) if !(1..=POOLS_MAX).contains(&pools.len()) => {
            Err(ApiError::invalid(format!("`pools` has 1 to {POOLS_MAX} names")))
        }
        _ => Ok(()),
    }
}

impl Publisher {
    async fn change_limits(
        &self,
        audit: RecordWrite,
        decide: impl Fn(&Fleet) -> Result<Fleet, FleetRefusal>,
    ) -> Result<(), ApiError> {
        let revision = self.change_fleet(audit, |census| decide(&census.fleet)).await?;
        self.await_acknowledgments(revision, |_| true).await
    }
}

async fn show(State(publisher): Shared, caller: Caller) -> Result<Json<LimitsView>, ApiError> {
    Ok(Json(LimitsView::of(&publisher.ledger.fleet().await?, &caller.tenant)))
}

async fn set(
    publisher: Shared,
    caller: Caller,
    JsonBody(changes): JsonBody<LimitSettings>,
) -> Result<Json<LimitsView>, ApiError> {
    check(&changes)?;
    let (tenant, row) =
        (&caller.tenant, caller.audit("limits.set", &caller.tenant, json!(changes)));
    publisher.change_limits(row, |fleet| fleet.limit(Some(tenant), changes.clone())).await?;
    show(publisher, caller).await
}

async fn reset(publisher: Shared, caller: Caller) -> Result<Json<LimitsView>, ApiError> {
    let row = caller.audit("limits.reset", &caller.tenant, json!({}));
    publisher.change_limits(row, |fleet| Ok(fleet.reset_limits(&caller.tenant))).await?;
    show(publisher, caller).await
}

async fn list(State(publisher): Shared, _: Caller) -> Result<Json<FleetLimitsView>, ApiError> {
    let fleet = publisher.ledger.fleet().await?;
    let tenants = fleet.limits.tenants().map(|tenant| LimitsView::of(&fleet, tenant)).collect();
    Ok(Json(FleetLimitsView { defaults: fleet.limits.defaults(), tenants }))
}

async fn set_defaults(
    publisher: Shared,
    caller: Caller,
    JsonBody(changes): JsonBody<LimitSettings>,
) -> Result<Json<FleetLimitsView>, ApiError> {
    check(&changes)?;
    let row = caller.audit("limits.defaults_set", "fleet", json!(changes));
    publisher.change_limits(row, |fleet| fleet.limit(None, changes.clone())).await?;
    list(publisher, caller).await
}
