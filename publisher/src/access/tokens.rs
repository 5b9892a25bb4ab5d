//! Botferry's own tokens, written `bft.TENANT.NAME.SECRET`. The store has only their digests.
//!
//! No token makes or revokes one that is stronger than itself, or makes one that outlives it.

use axum::{Json, extract::State, response::NoContent};
use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use botferry_ledger::Kind;
use botferry_store::Written;
use botferry_types::{Digest, Name, Tenant, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Caller,
    Role::{self, Admin, View},
    caller::check_limit,
    identity::invalid_token,
};
use crate::{
    ApiError, Publisher,
    http::{
        Routes, Shared,
        extract::{JsonBody, Parameters, Segments},
        paging::{Order, Paging},
    },
    request::duration,
};

pub const PREFIX: &str = "bft.";
/// Too many to guess, so a fast digest is as good as a slow one.
const SECRET_BYTES: usize = 32;

pub fn routes(routes: &mut Routes) {
    routes.add("GET /api/whoami", View, "whoami", "What this token may do", whoami).checks_bots();
    routes.add("GET /api/tokens", Admin, "list_tokens", "List the tenant's tokens", list);
    routes.add("POST /api/tokens", Admin, "create_token", "Make a token", create);
    routes.add("DELETE /api/tokens/{name}", Admin, "revoke_token", "Revoke a token", revoke);
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TokenInfo {
    name: Name,
    role: Role,
    /// Null if it is not limited to some bots.
    bots: Option<Vec<String>>,
    expires_at: Option<Timestamp>,
    created_at: Timestamp,
    created_by: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Token {
    /// Bare hex, because it names no blob.
    sha256: String,
    info: TokenInfo,
}

impl Kind for Token {
    const KIND: &'static str = "token";
}

fn actor(tenant: &Tenant, name: &Name) -> String {
    format!("token:{tenant}/{name}")
}

fn names_in(token: &str) -> Option<(Tenant, Name)> {
    let mut parts = token.strip_prefix(PREFIX)?.split('.');
    Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}

impl Publisher {
    pub(super) async fn holder_of(&self, token: &str) -> Result<Caller, ApiError> {
        let (tenant, name) = names_in(token).ok_or_else(invalid_token)?;
        let kept = self.ledger.record::<Token>(&tenant, name.as_str()).await?;
        let kept = kept.filter(|kept| kept.value.sha256 == Digest::of(token).hex());
        let TokenInfo { role, bots, expires_at, .. } = kept.ok_or_else(invalid_token)?.value.info;
        let actor = actor(&tenant, &name);
        Ok(Caller { bots, expires_at, ..Caller::new(tenant, actor, role) })
    }
}

#[derive(Serialize, JsonSchema)]
pub struct WhoAmI {
    tenant: Tenant,
    /// As the audit log names the caller.
    actor: String,
    role: Role,
    bots: Option<Vec<String>>,
    expires_at: Option<Timestamp>,
}

impl From<Caller> for WhoAmI {
    fn from(Caller { tenant, actor, role, bots, expires_at, .. }: Caller) -> Self {
        Self { tenant, actor, role, bots, expires_at }
    }
}

async fn whoami(caller: Caller) -> Json<WhoAmI> {
    Json(caller.into())
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TokenRequest {
    #[schemars(required)]
    name: Option<Name>,
    #[schemars(required)]
    role: Option<Role>,
    /// The only bots that it may launch and whose runs it sees.
    #[schemars(length(min = 1, max = crate::request::ITEMS_MAX))]
    bots: Option<Vec<String>>,
    /// A duration such as `30d`. By default it expires with the token that makes it.
    expires_in: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct NewToken {
    /// Shown this once.
    token: String,
    #[serde(flatten)]
    info: TokenInfo,
}

fn expiry(
    expires_in: Option<&str>,
    makers: Option<Timestamp>,
    now: Timestamp,
) -> Result<Option<Timestamp>, ApiError> {
    let Some(text) = expires_in else { return Ok(makers) };
    let at = now.plus(duration("expires_in", text)?);
    match makers {
        _ if at == now => Err(ApiError::invalid("`expires_in` is zero")),
        Some(limit) if at > limit => {
            let message = format!("the new token would outlive yours, which expires at {limit}");
            Err(ApiError::new("forbidden", message).hint("without `expires_in`, both end together"))
        }
        _ => Ok(Some(at)),
    }
}

async fn create(
    State(publisher): Shared,
    caller: Caller,
    JsonBody(request): JsonBody<TokenRequest>,
) -> Result<Json<NewToken>, ApiError> {
    let TokenRequest { name: Some(name), role: Some(role), bots, expires_in } = request else {
        return Err(ApiError::invalid("give the token's `name` and `role`"));
    };
    caller.require(role)?;
    let (bots, created_at) = (bots.map(|bots| check_limit(role, bots)), Timestamp::now());
    let info = TokenInfo {
        bots: bots.transpose()?,
        expires_at: expiry(expires_in.as_deref(), caller.expires_at, created_at)?,
        created_by: caller.actor.clone(),
        name: name.clone(),
        role,
        created_at,
    };
    publisher.check_room::<Token>(&caller.tenant, "tokens", "", name.as_str()).await?;
    let mut secret = [0; SECRET_BYTES];
    aws_lc_rs::rand::fill(&mut secret).expect("the system gives random bytes");
    let (tenant, secret) = (&caller.tenant, BASE64_URL_SAFE_NO_PAD.encode(secret));
    let token = format!("{PREFIX}{tenant}.{name}.{secret}");
    let meta = json!({"role": role, "bots": info.bots, "expires_at": info.expires_at});
    let stored = Token { sha256: Digest::of(&token).hex(), info };
    let row = caller.audit("token.created", &name, meta);
    match publisher.ledger.commit(vec![stored.create(tenant, name.as_str()), row]).await? {
        Written::Applied => Ok(Json(NewToken { token, info: stored.info })),
        Written::Refused => Err(ApiError::new("token_exists", format!("token `{name}` exists"))
            .hint("choose another name, or revoke that token first")),
    }
}

async fn revoke(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
) -> Result<NoContent, ApiError> {
    let name = segments.name()?;
    let absent = || ApiError::new("token_not_found", format!("there is no token `{name}`"));
    let kept = publisher.ledger.record::<Token>(&caller.tenant, name.as_str()).await?;
    let kept = kept.ok_or_else(absent)?;
    caller.require(kept.value.info.role)?;
    let row = caller.audit("token.revoked", &name, json!({}));
    if publisher.ledger.commit(vec![kept.remove(), row]).await? == Written::Refused {
        return Err(absent());
    }
    publisher.access.forget(&actor(&caller.tenant, &name));
    Ok(NoContent)
}

#[derive(Serialize, JsonSchema)]
struct TokenPage {
    tokens: Vec<TokenInfo>,
    next_cursor: Option<String>,
}

async fn list(
    State(publisher): Shared,
    caller: Caller,
    Parameters(paging): Parameters<Paging>,
) -> Result<Json<TokenPage>, ApiError> {
    let (tokens, next_cursor) =
        publisher.page::<Token>(&caller.tenant, "", Order::Ascending, paging).await?;
    let tokens = tokens.into_iter().map(|kept| kept.value.info).collect();
    Ok(Json(TokenPage { tokens, next_cursor }))
}
