//! Routes for rollouts and holds. Each answers with the fleet's status.

use axum::{Json, extract::State};
use botferry_engine::fleet::{Hold, Role, RolloutStatus};
use botferry_types::Timestamp;

use super::{Shared, extract::JsonBody};
use crate::{
    ApiError, Caller,
    request::{HoldRequest, Nothing, PromoteRequest},
};

type Reply = Result<Json<RolloutStatus>, ApiError>;

pub async fn status(State(publisher): Shared, _: Caller) -> Reply {
    Ok(Json(publisher.rollout_status().await?))
}

pub async fn promote(
    publisher: Shared,
    caller: Caller,
    JsonBody(request): JsonBody<PromoteRequest>,
) -> Reply {
    publisher.promote(request.epoch.ok_or_else(|| ApiError::invalid("give the `epoch`"))?).await?;
    status(publisher, caller).await
}

pub async fn finalize(publisher: Shared, caller: Caller, _: JsonBody<Nothing>) -> Reply {
    publisher.change_fleet(|census| census.finalize()).await?;
    status(publisher, caller).await
}

pub async fn hold(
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
    let revision = publisher.change_fleet(|census| census.fleet.hold(hold.clone())).await?;
    publisher
        .await_acknowledgments(revision, |member| member.identity.role != Role::Publisher)
        .await?;
    status(publisher, caller).await
}

pub async fn release(
    publisher: Shared,
    caller: Caller,
    JsonBody(request): JsonBody<HoldRequest>,
) -> Reply {
    let scope = request.scope()?;
    publisher.change_fleet(|census| census.fleet.release(&caller.tenant, &scope)).await?;
    status(publisher, caller).await
}
