//! Routes that keep webhooks and their secrets.

use std::collections::BTreeMap;

use axum::{Json, extract::State, response::NoContent};
use botferry_engine::graph::InputError;
use botferry_ledger::{Kept, Kind as _};
use botferry_store::Written;
use botferry_types::{Name, Tenant, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    SECRETS,
    format::WebhookFormat,
    intake::deliver,
    webhook::{Webhook, WebhookRequest},
};
use crate::{
    ApiError, Caller, Publisher,
    access::Role::{self, Admin, View},
    http::{
        Routes, Shared,
        extract::{JsonBody, Parameters, Segments},
        paging::{Order, Paging},
    },
    request::LaunchRequest,
    signing::{Secrets, SigningSecret, SigningSecretRotation},
};

#[rustfmt::skip]
pub fn routes(routes: &mut Routes) {
    routes.add("POST /api/webhooks", Admin, "create_webhook", "Make a webhook", create);
    routes.add("GET /api/webhooks", View, "list_webhooks", "List webhooks", list);
    routes.add("GET /api/webhooks/{name}", View, "get_webhook", "Show a webhook", show);
    routes.add("PATCH /api/webhooks/{name}", Admin, "update_webhook", "Change a webhook", update);
    routes.add("DELETE /api/webhooks/{name}", Admin, "remove_webhook", "Remove a webhook", remove);
    routes.add("POST /api/webhooks/{name}/rotate", Admin, "rotate_webhook", "Replace its secret", rotate);
    routes.add("POST /api/hooks/{tenant}/{name}", None, "deliver_webhook", "Take a signed delivery", deliver);
}

#[derive(Serialize, JsonSchema)]
struct WebhookView {
    name: String,
    bot: String,
    /// Where deliveries go, below the publisher's address.
    path: String,
    format: WebhookFormat,
    events: Vec<String>,
    when: BTreeMap<String, Vec<String>>,
    map: BTreeMap<String, String>,
    created_at: Timestamp,
    /// Shown to admins alone, and not in lists: vars and URLs can be confidential.
    #[serde(skip_serializing_if = "Option::is_none")]
    launch: Option<LaunchRequest>,
    /// Shown once, when it is made at random.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
}

fn view(tenant: &Tenant, name: &str, webhook: Webhook, role: Role) -> WebhookView {
    let Webhook { format, events, when, map, launch, created_at } = webhook;
    WebhookView {
        name: name.into(),
        bot: launch.title(),
        path: format!("/api/hooks/{tenant}/{name}"),
        format,
        events,
        when,
        map,
        created_at,
        launch: (role >= Admin).then_some(launch),
        secret: None,
    }
}

#[derive(Serialize, JsonSchema)]
struct WebhookPage {
    webhooks: Vec<WebhookView>,
    next_cursor: Option<String>,
}

fn meta(webhook: &Webhook) -> Value {
    json!({"bot": webhook.launch.title(), "format": webhook.format})
}

fn not_found(name: &Name) -> ApiError {
    ApiError::new("webhook_not_found", format!("there is no webhook `{name}`"))
        .hint("`botferry webhooks list` shows the webhooks")
}

impl Publisher {
    async fn webhook(&self, caller: &Caller, name: &Name) -> Result<Kept<Webhook>, ApiError> {
        self.ledger.record(&caller.tenant, name.as_str()).await?.ok_or_else(|| not_found(name))
    }

    async fn check_webhook(
        &self,
        caller: &Caller,
        name: &Name,
        webhook: &Webhook,
    ) -> Result<(), ApiError> {
        let plan = self.check_stored_launch(caller, webhook.labelled_launch(name.as_str())).await?;
        let vars = &plan.entry_workflow().vars;
        match webhook.map.keys().find(|var| !vars.contains_key(*var)) {
            Some(var) => {
                let (name, declared) = (format!("{var:.100}"), vars.keys().cloned().collect());
                Err(InputError::UnknownVar { name, declared }.into())
            }
            None => Ok(()),
        }
    }
}

async fn create(
    State(publisher): Shared,
    caller: Caller,
    JsonBody(request): JsonBody<WebhookRequest>,
) -> Result<Json<WebhookView>, ApiError> {
    let name = request.name.as_ref().ok_or_else(|| ApiError::invalid("give `name`"))?;
    let (tenant, webhook) = (&caller.tenant, Webhook::new(&request, Timestamp::now())?);
    let secrets = Secrets::new(request.secret.clone());
    webhook.format.check_secret(&secrets.current)?;
    publisher.check_webhook(&caller, name, &webhook).await?;
    publisher.check_room::<Webhook>(tenant, "webhooks", "", name.as_str()).await?;
    let writes = vec![
        webhook.create(tenant, name.as_str()),
        publisher.seal_signing_secrets(tenant, SECRETS, name.as_str(), &secrets).await?,
        caller.audit("webhook.created", name, meta(&webhook)),
    ];
    if publisher.ledger.commit(writes).await? == Written::Refused {
        return Err(ApiError::new("webhook_exists", format!("there is a webhook `{name}`"))
            .hint("`botferry webhooks update` changes it"));
    }
    let secret = request.secret.is_none().then_some(secrets.current);
    Ok(Json(WebhookView { secret, ..view(tenant, name.as_str(), webhook, caller.role) }))
}

async fn list(
    State(publisher): Shared,
    caller: Caller,
    Parameters(paging): Parameters<Paging>,
) -> Result<Json<WebhookPage>, ApiError> {
    let (page, next_cursor) = publisher.page(&caller.tenant, "", Order::Ascending, paging).await?;
    let webhooks = page.into_iter().map(|kept| view(&kept.tenant, &kept.name, kept.value, View));
    Ok(Json(WebhookPage { webhooks: webhooks.collect(), next_cursor }))
}

async fn show(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
) -> Result<Json<WebhookView>, ApiError> {
    let kept = publisher.webhook(&caller, &segments.name()?).await?;
    Ok(Json(view(&kept.tenant, &kept.name, kept.value, caller.role)))
}

async fn update(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
    JsonBody(request): JsonBody<WebhookRequest>,
) -> Result<Json<WebhookView>, ApiError> {
    let name = segments.name()?;
    loop {
        let kept = publisher.webhook(&caller, &name).await?;
        if request.name.is_some() || request.format.is_some() || request.secret.is_some() {
            return Err(ApiError::invalid("an update takes no `name`, `format` or `secret`")
                .hint("`botferry webhooks rotate` replaces the secret"));
        }
        let amended = kept.value.amended(&request)?;
        publisher.check_webhook(&caller, &name, &amended).await?;
        let audit = caller.audit("webhook.updated", &name, meta(&amended));
        if publisher.ledger.commit(vec![kept.replace(&amended), audit]).await? == Written::Applied {
            return Ok(Json(view(&kept.tenant, &kept.name, amended, caller.role)));
        }
    }
}

async fn remove(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
) -> Result<NoContent, ApiError> {
    let name = segments.name()?;
    loop {
        let kept = publisher.webhook(&caller, &name).await?;
        let audit = caller.audit("webhook.removed", &name, meta(&kept.value));
        let mut writes = vec![kept.remove(), audit];
        writes.extend(publisher.ledger.remove_secret(&kept.tenant, SECRETS, &kept.name).await?);
        if publisher.ledger.commit(writes).await? == Written::Applied {
            return Ok(NoContent);
        }
    }
}

async fn rotate(
    State(publisher): Shared,
    caller: Caller,
    segments: Segments,
    JsonBody(rotation): JsonBody<SigningSecretRotation>,
) -> Result<Json<SigningSecret>, ApiError> {
    let (tenant, name) = (&caller.tenant, segments.name()?);
    loop {
        let kept = publisher.webhook(&caller, &name).await?;
        let secrets = publisher.signing_secrets(tenant, SECRETS, &kept.name).await?;
        let secrets =
            secrets.ok_or_else(|| not_found(&name))?.rotate(&rotation, Timestamp::now())?;
        kept.value.format.check_secret(&secrets.current)?;
        // The webhook is rewritten, so that this loses against a removal or another rotation.
        let writes = vec![
            kept.replace(&kept.value),
            publisher.seal_signing_secrets(tenant, SECRETS, &kept.name, &secrets).await?,
            caller.audit("webhook.rotated", &name, meta(&kept.value)),
        ];
        if publisher.ledger.commit(writes).await? == Written::Applied {
            return Ok(Json(SigningSecret { secret: secrets.current }));
        }
    }
}
