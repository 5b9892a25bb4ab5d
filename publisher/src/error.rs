//! The one shape of every refusal and failure.

use axum::{
    Json,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use botferry_bundle::FreezeError;
use botferry_engine::{fleet::FleetRefusal, graph::InputError};
use botferry_lang::Diagnostic;
use botferry_ledger::LedgerError;
use botferry_store::StoreError;
use botferry_types::{Coded, error_chain};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error, JsonSchema)]
#[error("{error}")]
pub struct ApiError {
    pub error_code: String,
    pub error: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// What some codes add, such as `diagnostics` or `run_id`.
    #[serde(flatten)]
    pub details: Box<Map<String, Value>>,
}

impl ApiError {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { error_code: code.into(), error: message.into(), hint: None, details: Box::default() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new("invalid_request", message)
    }

    pub fn of(error: &impl Coded) -> Self {
        Self { hint: error.hint(), ..Self::new(error.code(), error_chain(error)) }
    }

    #[must_use]
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    #[must_use]
    pub fn detail(mut self, name: &str, value: impl Serialize) -> Self {
        self.details.insert(name.into(), serde_json::to_value(value).expect("plain data"));
        self
    }

    pub(crate) fn status(&self) -> StatusCode {
        match self.error_code.as_str() {
            "invalid_request" => StatusCode::BAD_REQUEST,
            "unauthorized" => StatusCode::UNAUTHORIZED,
            "forbidden" | "pool_forbidden" => StatusCode::FORBIDDEN,
            "queue_full" | "too_many_downloads" => StatusCode::TOO_MANY_REQUESTS,
            "method_not_allowed" => StatusCode::METHOD_NOT_ALLOWED,
            "request_too_large" => StatusCode::PAYLOAD_TOO_LARGE,
            "service_unavailable" | "may_have_started" | "process_retired" => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            "idempotency_conflict"
            | "concurrency_key_busy"
            | "layers_missing"
            | "workflow_changed"
            | "rollout_refused"
            | "version_not_finalized" => StatusCode::CONFLICT,
            "service_unusable" | "record_unreadable" | "blob_missing" | "blob_corrupt"
            | "workspace_damaged" => StatusCode::INTERNAL_SERVER_ERROR,
            "attempt_snapshot_missing" => StatusCode::NOT_FOUND,
            code if code.ends_with("_not_found") => StatusCode::NOT_FOUND,
            code if code.starts_with("run_") || code.ends_with("_exists") => StatusCode::CONFLICT,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        }
    }
}

/// The refusal of a bot that has errors among these diagnostics.
pub fn refusal_of(bot: &str, diagnostics: &[Diagnostic]) -> ApiError {
    let mut errors = diagnostics.iter().filter(|diagnostic| diagnostic.is_error());
    let first = errors.next();
    let place = first.map(|d| format!(": {}:{}:{}: {}", d.file, d.line, d.column, d.message));
    let more = match errors.count() {
        0 => String::new(),
        count => format!(" (and {count} more)"),
    };
    let message = format!("`{bot}` does not compile{}{more}", place.unwrap_or_default());
    ApiError {
        hint: first.map(|first| first.hint.clone()),
        ..ApiError::new("bot_invalid", message)
    }
    .detail("diagnostics", diagnostics)
}

impl From<LedgerError> for ApiError {
    fn from(error: LedgerError) -> Self {
        if error.is_outage() {
            // The cause names the operator's hosts, which are none of the caller's business.
            tracing::warn!(error = error_chain(&error), "a request met an outage");
            return Self::new(error.code(), error.to_string()).hint("try again in a moment");
        }
        Self::of(&error)
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        LedgerError::from(error).into()
    }
}

impl From<FreezeError> for ApiError {
    fn from(error: FreezeError) -> Self {
        match error {
            // So that an outage is still known as one.
            FreezeError::Stored(cause) => cause
                .downcast::<LedgerError>()
                .map_or_else(|other| Self::of(&FreezeError::Stored(other)), Self::from),
            other => Self::of(&other),
        }
    }
}

impl From<FleetRefusal> for ApiError {
    fn from(error: FleetRefusal) -> Self {
        Self::of(&error)
    }
}

impl From<InputError> for ApiError {
    fn from(error: InputError) -> Self {
        Self::of(&error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = self.status();
        let header = match status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::SERVICE_UNAVAILABLE => Some([(header::RETRY_AFTER, "1")]),
            StatusCode::TOO_MANY_REQUESTS => Some([(header::RETRY_AFTER, "5")]),
            _ => None,
        };
        // The client's next connection reaches a publisher that is in service.
        let close =
            (self.error_code == "process_retired").then_some([(header::CONNECTION, "close")]);
        (status, header, close, Json(self)).into_response()
    }
}
