//! Routes for rollouts and holds. Each answers with the fleet's status.

use axum::{Json, extract::State};
use botferry_engine::fleet::{Hold, Role, RolloutStatus};
use botferry_types::Timestamp;
use serde_json::json;

use super::{Routes, Shared, extract::JsonBody};
use crate::{
    ApiError, Caller,
    access::Role::Platform,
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
    routes.add("POST /api/rollout/hold", Platform, "hold", "Keep attempts from starting", hold);
    routes.add("POST /api/rollout/release", Platform, "release", "End a hold", release);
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

async fn hold(
    publisher: Shared,
    caller: Caller,
    JsonBody(request): JsonBody<HoldRequest>,
) -> Reply {
    let hold = Hold {
        scope: request.scope()?,
        tenant: caller.tenant.clone(),
        reason: request.reason,
        actor: caller.actor.clone(),
        at: Timestamp::now(),
    };
    let row = caller.audit("hold.set", &hold.scope, json!({"reason": hold.reason}));
    let revision = publisher.change_fleet(row, |census| census.fleet.hold(hold.clone())).await?;
    publisher
        .await_acknowledgments(revision, |member| member.identity.role != Role::Publisher)
        .await?;
    status(publisher, caller).await
}

async fn release(
    publisher: Shared,
    caller: Caller,
    JsonBody(request): JsonBody<HoldRequest>,
) -> Reply {
    let scope = request.scope()?;
    let row = caller.audit("hold.released", &scope, json!({}));
    publisher.change_fleet(row, |census| census.fleet.release(&caller.tenant, &scope)).await?;
    status(publisher, caller).await
}
