//! Callers other than the platform's admin.

use botferry_harness::{Api, Reply};
use botferry_tests::Site;
use reqwest::Method;
use serde_json::{Value, json};

pub async fn add_tenant(site: &Site, name: &str) {
    site.api().post("/api/tenants", &json!({"name": name})).await.unwrap().success().unwrap();
}

/// Has the platform's admin make a token, and gives a client that holds it.
pub async fn holder(site: &Site, tenant: &str, token: Value) -> Api {
    let request = site.api().request(Method::POST, "/api/tokens").header("Botferry-Tenant", tenant);
    let made = Reply::to(request.json(&token)).await.unwrap().success().unwrap();
    Api::new(site.publisher().url(), made["token"].as_str().unwrap())
}

/// Adds a tenant, and gives its admin.
pub async fn admin_of_new(site: &Site, tenant: &str) -> Api {
    add_tenant(site, tenant).await;
    holder(site, tenant, json!({"name": "boss", "role": "admin"})).await
}

#[track_caller]
pub fn assert_refused(reply: anyhow::Result<Reply>, status: u16, code: &str) -> String {
    let Reply { status: given, body } = reply.unwrap();
    assert_eq!((given, body["error_code"].as_str()), (status, Some(code)), "{body}");
    body["error"].as_str().unwrap().to_owned()
}

#[track_caller]
pub fn done(reply: anyhow::Result<Reply>) -> Value {
    reply.unwrap().success().unwrap()
}
