//! The principal behind a request, a schedule or a webhook.

use std::{collections::BTreeSet, net::SocketAddr};

use axum::{extract::ConnectInfo, http::request::Parts};
use botferry_bundle::Snapshot;
use botferry_engine::lifecycle::{Client, Trigger};
use botferry_server::Span;
use botferry_types::{Tenant, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ApiError,
    request::{LaunchRequest, check_items},
};

/// What a client says of itself is in the record that every step of its run rewrites.
const HEADER_CHARS_KEPT: usize = 200;
/// What a launch may set if its caller is limited to bots. Any other field could bring other code
/// or touch another bot's runs.
const LIMITED_FIELDS: &[&str] = &[
    "bot",
    "vars",
    "preset",
    "budget",
    "labels",
    "pool",
    "timeout",
    "pause_timeout",
    "without",
    "rebuildable",
    "retry",
];

/// Each may do all that those before it may.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "TokenRole")]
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
    /// If set, the only bots that exist for this caller, by the names that their runs bear.
    pub bots: Option<Vec<String>>,
    pub expires_at: Option<Timestamp>,
    pub trigger: Trigger,
    pub client: Client,
    /// From the request, if that has a valid one.
    pub traceparent: Option<String>,
}

impl Caller {
    pub fn new(tenant: Tenant, actor: impl Into<String>, role: Role) -> Self {
        let (trigger, client) = (Trigger::Api, Client::default());
        let actor = actor.into();
        Self {
            tenant,
            actor,
            role,
            bots: None,
            expires_at: None,
            trigger,
            client,
            traceparent: None,
        }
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

    pub fn reaches(&self, bot: &str) -> bool {
        self.bots.as_ref().is_none_or(|bots| bots.iter().any(|name| name == run_name(bot)))
    }

    /// Refuses a caller who is limited to bots. `action` completes "cannot".
    pub fn require_all_bots(&self, action: &str) -> Result<(), ApiError> {
        let Some(bots) = &self.bots else { return Ok(()) };
        let message = format!("a token that is limited to `{}` cannot {action}", bots.join("`, `"));
        Err(ApiError::new("forbidden", message).hint("use a token that was made without `--bot`"))
    }

    /// Whether it may continue a run on the code that its request brings, if that brings any.
    pub fn may_supply(
        &self,
        source: &Option<String>,
        snapshot: &Option<Snapshot>,
    ) -> Result<(), ApiError> {
        match (source, snapshot) {
            (None, None) => Ok(()),
            _ => self.require_all_bots("bring its own source"),
        }
    }

    pub fn may_launch(&self, request: &LaunchRequest) -> Result<(), ApiError> {
        self.require(Role::Launch)?;
        if self.bots.is_none() {
            return Ok(());
        }
        if request.bot.as_deref().is_some_and(|bot| !self.reaches(bot)) {
            return self.require_all_bots("launch another bot");
        }
        let request = serde_json::json!(request);
        let mut given = request.as_object().into_iter().flatten();
        match given
            .find(|(name, value)| !value.is_null() && !LIMITED_FIELDS.contains(&name.as_str()))
        {
            Some((name, _)) => self.require_all_bots(&format!("set `{name}`")),
            None => Ok(()),
        }
    }
}

/// What the runs of a bot are called.
fn run_name(bot: &str) -> &str {
    bot.strip_suffix("/main.bot").filter(|bundle| !bundle.contains('/')).unwrap_or(bot)
}

/// The bots that a token of this role is to be limited to, as [`Caller::bots`] holds them.
pub fn check_limit(role: Role, bots: Vec<String>) -> Result<Vec<String>, ApiError> {
    // An admin could store other code under the bot's name, or make a schedule of any bot.
    if role > Role::Launch {
        return Err(ApiError::invalid("only the roles `view` and `launch` can be limited to bots"));
    }
    check_items("bots", bots.iter())?;
    let names: BTreeSet<_> = bots.iter().map(|bot| run_name(bot).to_owned()).collect();
    if names.is_empty() || names.contains("") {
        return Err(ApiError::invalid("`bots` needs at least one name, and none that is empty"));
    }
    Ok(names.into_iter().collect())
}
