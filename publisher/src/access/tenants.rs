//! The tenants. `default` needs no record, and a name that starts with `_` is Botferry's own.

use axum::{Json, extract::State};
use botferry_ledger::Kind;
use botferry_store::Written;
use botferry_types::{Tenant, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Caller, Role::Platform};
use crate::{
    ApiError, Publisher,
    http::{
        Routes, Shared,
        extract::{JsonBody, Parameters, page_size},
        paging::{Order, Paging},
    },
};

const PAGE_ITEMS_DEFAULT: usize = 100;

pub fn routes(routes: &mut Routes) {
    routes.add("GET /api/tenants", Platform, "list_tenants", "List the tenants", list);
    routes.add("POST /api/tenants", Platform, "create_tenant", "Add a tenant", create);
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TenantRecord {
    name: Tenant,
    /// Null for `default`.
    created_at: Option<Timestamp>,
    created_by: Option<String>,
}

impl Kind for TenantRecord {
    const KIND: &'static str = "tenant";
}

pub(super) fn check_unreserved(tenant: &Tenant) -> Result<(), String> {
    if tenant.as_str().starts_with('_') {
        return Err(format!("`{tenant}` starts with `_`, and such names are reserved"));
    }
    Ok(())
}

impl Publisher {
    pub(crate) async fn check_tenant(&self, tenant: &Tenant) -> Result<(), ApiError> {
        if *tenant == Tenant::default() || self.access.tenants.get(tenant).is_some() {
            return Ok(());
        }
        let record = self.ledger.record::<TenantRecord>(&Tenant::platform(), tenant.as_str()).await;
        if record?.is_none() {
            return Err(ApiError::new(
                "tenant_not_found",
                format!("there is no tenant `{tenant}`"),
            )
            .hint("the platform's admin adds one with `botferry tenants create`"));
        }
        self.access.tenants.insert(tenant.clone(), ());
        Ok(())
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TenantRequest {
    #[schemars(required)]
    name: Option<Tenant>,
}

async fn create(
    State(publisher): Shared,
    caller: Caller,
    JsonBody(request): JsonBody<TenantRequest>,
) -> Result<Json<TenantRecord>, ApiError> {
    let name = request.name.ok_or_else(|| ApiError::invalid("give the tenant's `name`"))?;
    check_unreserved(&name).map_err(ApiError::invalid)?;
    let tenant = TenantRecord {
        name: name.clone(),
        created_at: Some(Timestamp::now()),
        created_by: Some(caller.actor.clone()),
    };
    // The row opens the new tenant's own log, so no other tenant learns the name.
    let row = Caller { tenant: name.clone(), ..caller }.audit("tenant.created", &name, json!({}));
    let writes = vec![tenant.create(&Tenant::platform(), name.as_str()), row];
    if name == Tenant::default() || publisher.ledger.commit(writes).await? == Written::Refused {
        return Err(ApiError::new("tenant_exists", format!("tenant `{name}` exists already")));
    }
    Ok(Json(tenant))
}

#[derive(Serialize, JsonSchema)]
struct TenantPage {
    tenants: Vec<TenantRecord>,
    next_cursor: Option<String>,
}

async fn list(
    State(publisher): Shared,
    _: Caller,
    Parameters(mut paging): Parameters<Paging>,
) -> Result<Json<TenantPage>, ApiError> {
    let (limit, name) = (page_size(paging.limit, PAGE_ITEMS_DEFAULT)?, Tenant::default());
    paging.limit = Some(limit);
    let default_is_to_come = paging.cursor.as_deref().is_none_or(|after| after < name.as_str());
    let (records, more) =
        publisher.page::<TenantRecord>(&Tenant::platform(), "", Order::Ascending, paging).await?;
    let mut tenants: Vec<_> = records.into_iter().map(|record| record.value).collect();
    if default_is_to_come {
        let place = tenants.partition_point(|tenant| tenant.name < name);
        tenants.insert(place, TenantRecord { name, created_at: None, created_by: None });
    }
    let has_more = more.is_some() || tenants.len() > limit;
    let next_cursor = has_more.then(|| tenants[limit - 1].name.to_string());
    tenants.truncate(limit);
    Ok(Json(TenantPage { tenants, next_cursor }))
}
