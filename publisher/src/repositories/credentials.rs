//! Routes for a tenant's git credentials. No reply holds one.

use axum::{Json, extract::State, response::NoContent};
use botferry_git::{Credential, parse_host};
use botferry_ledger::{Purpose, StoredSecret};

use botferry_types::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    ApiError, Caller,
    access::Role::{Admin, View},
    http::{
        Routes, Shared,
        extract::{JsonBody, Parameters, Segments},
        paging::Paging,
    },
};

pub fn routes(routes: &mut Routes) {
    routes.add(
        "GET /api/credentials",
        View,
        "list_credentials",
        "The git hosts with a credential",
        list,
    );
    routes.add(
        "PUT /api/credentials/{name}",
        Admin,
        "set_credential",
        "Set a git host's credential",
        set,
    );
    let summary = "Remove a git host's credential";
    routes.add("DELETE /api/credentials/{name}", Admin, "remove_credential", summary, remove);
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CredentialRequest {
    /// Required.
    credential: Option<Credential>,
}

#[derive(Serialize, JsonSchema)]
struct CredentialList {
    credentials: Vec<CredentialSummary>,
    next_cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct CredentialSummary {
    host: String,
    set_at: Timestamp,
}

async fn list(
    State(publisher): Shared,
    caller: Caller,
    Parameters(paging): Parameters<Paging>,
) -> Result<Json<CredentialList>, ApiError> {
    let (page, next_cursor) = publisher.sealed_page(&caller.tenant, Purpose::GIT, paging).await?;
    let credentials =
        page.into_iter().map(|(host, stored)| CredentialSummary { host, set_at: stored.set_at });
    Ok(Json(CredentialList { credentials: credentials.collect(), next_cursor }))
}

async fn set(
    State(publisher): Shared,
    caller: Caller,
    Segments(segments): Segments,
    JsonBody(CredentialRequest { credential }): JsonBody<CredentialRequest>,
) -> Result<NoContent, ApiError> {
    let host = parse_host(&segments["name"])?;
    let credential = credential.ok_or_else(|| ApiError::invalid("give `credential`"))?;
    credential.check()?;
    let prefix = Purpose::GIT.record_name("");
    publisher.check_room::<StoredSecret>(&caller.tenant, "credentials", &prefix, &host).await?;
    let value = json!(credential).to_string();
    let audit = caller.audit("credential.set", &host, json!({"kind": credential.kind()}));
    publisher.set_sealed(&caller.tenant, Purpose::GIT, &host, &value, audit).await?;
    Ok(NoContent)
}

async fn remove(
    State(publisher): Shared,
    caller: Caller,
    Segments(segments): Segments,
) -> Result<NoContent, ApiError> {
    let host = parse_host(&segments["name"])?;
    let audit = caller.audit("credential.removed", &host, json!({}));
    if publisher.remove_sealed(&caller.tenant, Purpose::GIT, &host, audit).await? {
        return Ok(NoContent);
    }
    Err(ApiError::new("credential_not_found", format!("there is no credential for `{host}`"))
        .hint("`botferry credentials list` shows the hosts"))
}
