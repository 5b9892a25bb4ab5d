//! Routes for a tenant's git credentials. No reply holds one.

use axum::{Json, extract::State, response::NoContent};
use botferry_git::{Credential, parse_host};
use botferry_ledger::{Purpose, StoredSecret};
use botferry_store::Written;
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
        paging::{Order, Paging},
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
    Parameters(mut paging): Parameters<Paging>,
) -> Result<Json<CredentialList>, ApiError> {
    let prefix = Purpose::GIT.record_name("");
    paging.cursor = paging.cursor.map(|host| Purpose::GIT.record_name(&host));
    let (page, next) =
        publisher.page::<StoredSecret>(&caller.tenant, &prefix, Order::Ascending, paging).await?;
    let host = |name: String| name[prefix.len()..].to_owned();
    let credentials = page
        .into_iter()
        .map(|kept| CredentialSummary { host: host(kept.name), set_at: kept.value.set_at });
    Ok(Json(CredentialList { credentials: credentials.collect(), next_cursor: next.map(host) }))
}

async fn set(
    State(publisher): Shared,
    caller: Caller,
    Segments(segments): Segments,
    JsonBody(CredentialRequest { credential }): JsonBody<CredentialRequest>,
) -> Result<NoContent, ApiError> {
    let (ledger, host) = (&publisher.ledger, parse_host(&segments["name"])?);
    let credential = credential.ok_or_else(|| ApiError::invalid("give `credential`"))?;
    credential.check()?;
    let value = json!(credential).to_string();
    loop {
        let write = ledger.seal_secret(&caller.tenant, Purpose::GIT, &host, &value).await?;
        let audit = caller.audit("credential.set", &host, json!({"kind": credential.kind()}));
        if ledger.commit(vec![write, audit]).await? == Written::Applied {
            return Ok(NoContent);
        }
    }
}

async fn remove(
    State(publisher): Shared,
    caller: Caller,
    Segments(segments): Segments,
) -> Result<NoContent, ApiError> {
    let (ledger, host) = (&publisher.ledger, parse_host(&segments["name"])?);
    while let Some(write) = ledger.remove_secret(&caller.tenant, Purpose::GIT, &host).await? {
        let audit = caller.audit("credential.removed", &host, json!({}));
        if ledger.commit(vec![write, audit]).await? == Written::Applied {
            return Ok(NoContent);
        }
    }
    Err(ApiError::new("credential_not_found", format!("there is no credential for `{host}`"))
        .hint("`botferry credentials list` shows the hosts"))
}
