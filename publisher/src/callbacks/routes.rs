//! Routes that show callbacks, send one again, and give out the secret that signs them.

use axum::{Json, extract::State};
use botferry_engine::Reason;
use botferry_ledger::Kept;
use botferry_types::{Name, RunId, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::delivery::{Callback, CallbackStatus};
use crate::{
    ApiError, Caller, Publisher,
    access::Role::{Admin, Launch, View},
    http::{
        Routes, Shared,
        extract::{JsonBody, Parameters, Segments},
        paging::{Order, Paging},
    },
    request::Nothing,
    signing::{SigningSecret, SigningSecretRotation},
};

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.add("GET /api/callbacks", View, "list_callbacks", "List callbacks, newest run first", list);
    routes.add("GET /api/callbacks/{name}", View, "get_callback", "Show a callback", show);
    routes.add("POST /api/callbacks/{name}/resend", Launch, "resend_callback", "Send it again now", resend);
    routes.add("GET /api/callback-secret", Admin, "get_callback_secret", "The secret that signs callbacks", secret);
    routes.add("POST /api/callback-secret/rotate", Admin, "rotate_callback_secret", "Replace that secret", rotate);
}

#[derive(Serialize, JsonSchema)]
struct CallbackView {
    /// The `webhook-id` of every attempt.
    id: String,
    run_id: RunId,
    event: String,
    /// The URL's scheme, host and port.
    receiver: String,
    status: CallbackStatus,
    attempts: u32,
    created_at: Timestamp,
    attempted_at: Option<Timestamp>,
    next_attempt_at: Option<Timestamp>,
    /// Why the last attempt failed.
    reason: Option<Reason>,
    payload: Value,
}

impl From<Kept<Callback>> for CallbackView {
    fn from(Kept { name, value, .. }: Kept<Callback>) -> Self {
        Self {
            id: name,
            receiver: value.receiver(),
            run_id: value.run_id,
            event: value.event,
            status: value.status,
            attempts: value.attempts,
            created_at: value.created_at,
            attempted_at: value.attempted_at,
            next_attempt_at: value.due.filter(|_| value.status == CallbackStatus::Pending),
            reason: value.reason,
            payload: serde_json::from_str(&value.body).unwrap_or_default(),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CallbackParameters {
    run: Option<RunId>,
    limit: Option<usize>,
    cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct CallbackPage {
    callbacks: Vec<CallbackView>,
    next_cursor: Option<String>,
}

impl Publisher {
    async fn callback(&self, caller: &Caller, id: &Name) -> Result<Kept<Callback>, ApiError> {
        self.ledger.record(&caller.tenant, id.as_str()).await?.ok_or_else(|| {
            ApiError::new("callback_not_found", format!("there is no callback {id}"))
                .hint("`botferry callbacks list` shows the callbacks")
        })
    }
}

async fn list(
    State(publisher): Shared,
    caller: Caller,
    Parameters(CallbackParameters { run, limit, cursor }): Parameters<CallbackParameters>,
) -> Result<Json<CallbackPage>, ApiError> {
    let prefix = run.map(|run_id| format!("{run_id}-")).unwrap_or_default();
    let paging = Paging { limit, cursor };
    let (page, next_cursor) =
        publisher.page::<Callback>(&caller.tenant, &prefix, Order::Descending, paging).await?;
    Ok(Json(CallbackPage { callbacks: page.into_iter().map(Into::into).collect(), next_cursor }))
}

async fn show(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
) -> Result<Json<CallbackView>, ApiError> {
    Ok(Json(publisher.callback(&caller, &segments.name()?).await?.into()))
}

/// Answers after the attempt. One that is being sent already is left to its sender.
async fn resend(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
    _: JsonBody<Nothing>,
) -> Result<Json<CallbackView>, ApiError> {
    let mut kept = publisher.callback(&caller, &segments.name()?).await?;
    let now = publisher.ledger.runs.clock().await?;
    if !kept.value.is_claimed(now) {
        kept.value.attempts = 0;
        let meta = json!({"run_id": kept.value.run_id});
        let _ = publisher.audit_intent(&caller, "callback.resent", &kept.name, meta).await?;
        publisher.attempt(&mut kept).await?;
    }
    Ok(Json(kept.into()))
}

async fn secret(State(publisher): Shared, caller: Caller) -> Result<Json<SigningSecret>, ApiError> {
    Ok(Json(SigningSecret { secret: publisher.callback_secrets(&caller.tenant).await?.current }))
}

async fn rotate(
    State(publisher): Shared,
    caller: Caller,
    JsonBody(rotation): JsonBody<SigningSecretRotation>,
) -> Result<Json<SigningSecret>, ApiError> {
    Ok(Json(SigningSecret { secret: publisher.rotate_callback_secret(&caller, &rotation).await? }))
}
