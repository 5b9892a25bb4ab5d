//! Routes for rollouts and holds. A tenant's admin sees and changes only the holds on its own code.

use axum::{Json, extract::State};
use botferry_engine::fleet::{Fleet, Hold, Role, RolloutStatus, Scope};
use botferry_types::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::{Routes, Shared, extract::JsonBody};
use crate::{
    ApiError, Caller,
    access::Role::{Admin, Platform},
    request::{HoldRequest, Nothing, PromoteRequest},
};

type Reply = Result<Json<RolloutStatus>, ApiError>;

pub fn routes(routes: &mut Routes) {
    routes.add("GET /api/rollout", Platform, "get_rollout", "Show the fleet", status);
    routes.add("POST /api/rollout/promote", Platform, "promote", "Raise the mark", promote);
    routes.add(
        "POST /api/rollout/finalize",
        Platform,
        "finalize",
        "Raise the write version",
        finalize,
    );
    routes.add("GET /api/rollout/holds", Admin, "list_holds", "List the holds", holds);
    routes.add("POST /api/rollout/hold", Admin, "hold", "Keep attempts from starting", hold);
    routes.add("POST /api/rollout/release", Admin, "release", "End a hold", release);
}

async fn status(State(publisher): Shared, _: Caller) -> Reply {
    Ok(Json(publisher.rollout_status().await?))
}

async fn promote(
    publisher: Shared,
    caller: Caller,
    JsonBody(request): JsonBody<PromoteRequest>,
) -> Reply {
    let epoch = request.epoch.ok_or_else(|| ApiError::invalid("give the `epoch`"))?;
    publisher.promote(epoch, caller.audit("rollout.promoted", epoch, json!({}))).await?;
    status(publisher, caller).await
}

async fn finalize(publisher: Shared, caller: Caller, _: JsonBody<Nothing>) -> Reply {
    let row = caller.audit("rollout.finalized", "fleet", json!({}));
    publisher.change_fleet(row, |census| census.finalize()).await?;
    status(publisher, caller).await
}

#[derive(Serialize, JsonSchema)]
struct Holds {
    holds: Vec<Hold>,
}

async fn holds(State(publisher): Shared, caller: Caller) -> Result<Json<Holds>, ApiError> {
    let mut holds = publisher.ledger.fleet().await?.holds;
    holds.retain(|hold| caller.role == Platform || hold.is_on_code_of(&caller.tenant));
    Ok(Json(Holds { holds }))
}

fn scope_for(caller: &Caller, request: &HoldRequest) -> Result<Scope, ApiError> {
    let scope = request.scope()?;
    caller.require(if scope.is_shared() { Platform } else { Admin })?;
    Ok(scope)
}

async fn hold(
    publisher: Shared,
    caller: Caller,
    JsonBody(request): JsonBody<HoldRequest>,
) -> Result<Json<Holds>, ApiError> {
    let hold = Hold {
        scope: scope_for(&caller, &request)?,
        tenant: caller.tenant.clone(),
        reason: request.reason,
        actor: caller.actor.clone(),
        by_platform: caller.role == Platform,
        at: Timestamp::now(),
    };
    let row = caller.audit("hold.set", &hold.scope, json!({"reason": hold.reason}));
    let set = if hold.by_platform { Fleet::hold } else { Fleet::hold_for_tenant };
    let revision = publisher.change_fleet(row, |census| set(&census.fleet, hold.clone())).await?;
    publisher
        .await_acknowledgments(revision, |member| member.identity.role != Role::Publisher)
        .await?;
    holds(publisher, caller).await
}

async fn release(
    publisher: Shared,
    caller: Caller,
    JsonBody(request): JsonBody<HoldRequest>,
) -> Result<Json<Holds>, ApiError> {
    let scope = scope_for(&caller, &request)?;
    let row = caller.audit("hold.released", &scope, json!({}));
    let end = if caller.role == Platform { Fleet::release } else { Fleet::release_for_tenant };
    publisher.change_fleet(row, |census| end(&census.fleet, &caller.tenant, &scope)).await?;
    holds(publisher, caller).await
}
