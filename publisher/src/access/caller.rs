//! The principal behind a request, a schedule or a webhook.

use std::net::SocketAddr;

use axum::{extract::ConnectInfo, http::request::Parts};
use botferry_engine::lifecycle::{Client, Trigger};
use botferry_server::Span;
use botferry_types::Tenant;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ApiError;

/// What a client says of itself is in the record that every step of its run rewrites.
const HEADER_CHARS_KEPT: usize = 200;

/// Each may do all that those before it may.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    View,
    Launch,
    Admin,
    Platform,
}

#[derive(Clone, Debug)]
pub struct Caller {
    pub tenant: Tenant,
    pub actor: String,
    pub role: Role,
    pub trigger: Trigger,
    pub client: Client,
    /// From the request, if that has a valid one.
    pub traceparent: Option<String>,
}

impl Caller {
    pub fn new(tenant: Tenant, actor: impl Into<String>, role: Role) -> Self {
        let (trigger, client) = (Trigger::Api, Client::default());
        Self { tenant, actor: actor.into(), role, trigger, client, traceparent: None }
    }

    #[must_use]
    pub fn of_request(self, parts: &Parts) -> Self {
        let header = |name| parts.headers.get(name).and_then(|value| value.to_str().ok());
        let kept = |name| header(name).map(|text| text.chars().take(HEADER_CHARS_KEPT).collect());
        let peer = parts.extensions.get::<ConnectInfo<SocketAddr>>();
        let client = Client {
            ip: peer.map(|peer| peer.ip().to_canonical().to_string()),
            forwarded_for: kept("x-forwarded-for"),
            user_agent: kept("user-agent"),
        };
        Self { client, traceparent: Span::remote(header("traceparent")).traceparent(), ..self }
    }

    pub fn require(&self, role: Role) -> Result<(), ApiError> {
        if self.role >= role {
            return Ok(());
        }
        let [has, needs] = [self.role, role].map(|role| format!("{role:?}").to_lowercase());
        Err(ApiError::new("forbidden", format!("this needs the role `{needs}`, not `{has}`")))
    }
}
