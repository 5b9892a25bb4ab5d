//! Routes by which the platform's admin lets a tenant use the operator's provider keys.

use axum::{Json, extract::State};
use botferry_ledger::{Grants, Kind as _};
use botferry_store::Written;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use crate::{
    ApiError, Caller, Publisher,
    access::Role,
    http::{Routes, Shared, extract::Segments},
};

pub fn routes(routes: &mut Routes) {
    let summary = "The providers whose operator's keys this tenant may use";
    routes.add("GET /api/grants", Role::View, "list_grants", summary, list);
    let summary = "Let this tenant use the operator's key of a provider";
    routes.add("PUT /api/grants/{name}", Role::Platform, "grant_provider", summary, grant);
    let summary = "End that, from each run's next attempt on";
    routes.add("DELETE /api/grants/{name}", Role::Platform, "revoke_provider", summary, revoke);
}

#[derive(Serialize, JsonSchema)]
struct GrantList {
    providers: Vec<String>,
}

type Reply = Result<Json<GrantList>, ApiError>;

fn reply(grants: Grants) -> Reply {
    Ok(Json(GrantList { providers: grants.providers.into_iter().collect() }))
}

async fn list(State(publisher): Shared, caller: Caller) -> Reply {
    reply(publisher.ledger.grants(&caller.tenant).await?)
}

async fn grant(State(publisher): Shared, caller: Caller, segments: Segments) -> Reply {
    let provider = segments.name()?.to_string();
    let change = |grants: &mut Grants| grants.providers.insert(provider.clone());
    reply(publisher.change_grants(&caller, "provider.granted", &provider, change).await?)
}

async fn revoke(State(publisher): Shared, caller: Caller, segments: Segments) -> Reply {
    let provider = segments.name()?.to_string();
    let change = |grants: &mut Grants| grants.providers.remove(&provider);
    reply(publisher.change_grants(&caller, "provider.revoked", &provider, change).await?)
}

impl Publisher {
    /// `change` says whether it changed anything.
    async fn change_grants(
        &self,
        caller: &Caller,
        action: &str,
        provider: &str,
        change: impl Fn(&mut Grants) -> bool,
    ) -> Result<Grants, ApiError> {
        loop {
            let kept = self.ledger.record::<Grants>(&caller.tenant, Grants::NAME).await?;
            let mut grants = kept.as_ref().map(|kept| kept.value.clone()).unwrap_or_default();
            if !change(&mut grants) {
                return Ok(grants);
            }
            let write = grants.put_over(kept.as_ref(), &caller.tenant, Grants::NAME);
            let audit = caller.audit(action, provider, json!({}));
            if self.ledger.commit(vec![write, audit]).await? == Written::Applied {
                return Ok(grants);
            }
        }
    }
}
