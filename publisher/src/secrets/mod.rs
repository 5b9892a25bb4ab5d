//! Routes for a tenant's secrets, and for the rotation of their key. No reply holds a value.

mod admission;
mod grants;
mod sealed;

use axum::{Json, extract::State, response::NoContent};
use botferry_lang::plan::Secret;
use botferry_ledger::{LedgerError, Purpose, StoredSecret};
use botferry_secrets::MASKED_BYTES_MIN;
use botferry_store::Leases;
use botferry_types::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    ApiError, Caller,
    access::Role,
    http::{
        Routes, Shared,
        extract::{JsonBody, Parameters, Segments},
        paging::Paging,
    },
};

/// Holds a chain of certificates, and is half of what Linux takes in one variable.
pub const SECRET_BYTES_MAX: usize = 64 << 10;

pub fn routes(routes: &mut Routes) {
    routes.add("GET /api/secrets", Role::View, "list_secrets", "The secrets' names", list);
    routes.add("PUT /api/secrets/{name}", Role::Admin, "set_secret", "Set a secret", set);
    let summary = "Remove a secret";
    routes.add("DELETE /api/secrets/{name}", Role::Admin, "remove_secret", summary, remove);
    let summary = "Reseal every tenant's secrets under this publisher's key";
    routes.add("POST /api/secrets-key/rotate", Role::Platform, "rotate_key", summary, rotate);
    grants::routes(routes);
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SecretRequest {
    /// Text of 4 bytes to 64 KiB.
    value: String,
}

#[derive(Serialize, JsonSchema)]
struct SecretList {
    secrets: Vec<SecretSummary>,
    next_cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct SecretSummary {
    name: String,
    set_at: Timestamp,
    /// The id of the key that it is sealed under.
    key: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct KeyRotation {
    /// The id of the key that seals from now on.
    pub key: String,
    pub resealed: u64,
    /// What no key of this publisher opens, as `TENANT/PURPOSE/NAME`.
    pub unreadable: Vec<String>,
}

fn name(Segments(segments): &Segments) -> Result<&str, ApiError> {
    let name = &segments["name"];
    Secret::check_name(name).map(|()| name.as_str()).map_err(ApiError::invalid)
}

fn check_value(value: &str) -> Result<(), ApiError> {
    let flaw = if value.len() > SECRET_BYTES_MAX {
        format!("is over the limit of {SECRET_BYTES_MAX} bytes")
    } else if value.trim().len() < MASKED_BYTES_MIN {
        format!("needs at least {MASKED_BYTES_MIN} bytes, or it could not be masked")
    } else if value.contains('\0') {
        "holds a NUL, which no variable can; store its base64".into()
    } else {
        return Ok(());
    };
    Err(ApiError::invalid(format!("the secret's `value` {flaw}")))
}

async fn list(
    State(publisher): Shared,
    caller: Caller,
    Parameters(paging): Parameters<Paging>,
) -> Result<Json<SecretList>, ApiError> {
    let (page, next_cursor) = publisher.sealed_page(&caller.tenant, Purpose::BOTS, paging).await?;
    let secrets = page.into_iter().map(|(name, stored)| SecretSummary {
        name,
        set_at: stored.set_at,
        key: stored.sealed.key.to_string(),
    });
    Ok(Json(SecretList { secrets: secrets.collect(), next_cursor }))
}

async fn set(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
    JsonBody(SecretRequest { value }): JsonBody<SecretRequest>,
) -> Result<NoContent, ApiError> {
    let name = name(&segments)?;
    check_value(&value)?;
    let prefix = Purpose::BOTS.record_name("");
    publisher.check_room::<StoredSecret>(&caller.tenant, "secrets", &prefix, name).await?;
    let audit = caller.audit("secret.set", name, json!({}));
    publisher.set_sealed(&caller.tenant, Purpose::BOTS, name, &value, audit).await?;
    Ok(NoContent)
}

async fn remove(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
) -> Result<NoContent, ApiError> {
    let name = name(&segments)?;
    let audit = caller.audit("secret.removed", name, json!({}));
    if publisher.remove_sealed(&caller.tenant, Purpose::BOTS, name, audit).await? {
        return Ok(NoContent);
    }
    Err(ApiError::new("secret_not_found", format!("there is no secret `{name}`"))
        .hint("`botferry secrets list` shows the secrets"))
}

async fn rotate(State(publisher): Shared, caller: Caller) -> Result<Json<KeyRotation>, ApiError> {
    let key = publisher.ledger.keys.own().map_err(LedgerError::from)?.to_string();
    let census = publisher.ledger.census(Leases::Live).await?;
    // One without any key loses nothing by a rotation.
    let lacks_it = |held: &[String]| !held.is_empty() && !held.contains(&key);
    if let Some(behind) = census.processes.iter().find(|it| lacks_it(&it.member.secrets_keys)) {
        let (role, id) = (&behind.member.identity.role, &behind.id);
        let message = format!("the {role} {id} lacks the key {key}, and could open no secret");
        return Err(ApiError::new("rollout_refused", message)
            .hint("rotate once every publisher and runner has the new key"));
    }
    publisher.audit_intent(&caller, "secrets_key.rotated", &key, json!({})).await?;
    let done = publisher.ledger.reseal_secrets().await?;
    Ok(Json(KeyRotation { key, resealed: done.resealed, unreadable: done.unreadable }))
}
