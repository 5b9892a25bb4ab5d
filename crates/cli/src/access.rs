//! `botferry tenants …` and `botferry tokens …`

use axum::http::Method;
use botferry_publisher::ApiError;
use botferry_types::{Name, Tenant};
use bytes::Bytes;
use clap::Subcommand;
use serde_json::{Value, json};

use crate::{
    client::Client,
    launch::post,
    listing::{Listing, Page, table},
    output::{Exit, Output},
    suggest::doubt_bots,
};

#[derive(Subcommand)]
pub enum Tenants {
    /// List the tenants
    List(Page),
    /// Add a tenant. `--tenant NAME tokens create` then makes its first token
    Create { name: Tenant },
}

#[derive(Subcommand)]
pub enum Tokens {
    /// List the tenant's tokens
    List(Page),
    /// Make a token, and print it this once
    Create {
        name: Name,
        #[arg(long, value_parser = ["view", "launch", "admin", "platform"])]
        role: String,
        /// Limit it to this bot and its runs. Repeat it for several
        #[arg(long = "bot", value_name = "BOT")]
        bots: Vec<String>,
        /// Such as 30d [default: it expires with your own token]
        #[arg(long, value_name = "DURATION")]
        expires_in: Option<String>,
    },
    /// Revoke a token
    Revoke { name: Name },
    /// Show your token's tenant, role and limits
    Whoami,
}

pub async fn tenants(client: &Client, output: &Output, command: Tenants) -> Result<Exit, ApiError> {
    match command {
        Tenants::List(page) => {
            let columns = &["name", "created_at", "created_by"];
            let listing = Listing { path: &["tenants"], filters: &[], items: "tenants", columns };
            return listing.print(client, output, page).await;
        }
        Tenants::Create { name } => {
            let tenant: Value = post(client, &["tenants"], &json!({"name": name}), None).await?;
            output.result(&tenant, || format!("Tenant {name} is added.\n"));
        }
    }
    Ok(Exit::Done)
}

pub async fn tokens(client: &Client, output: &Output, command: Tokens) -> Result<Exit, ApiError> {
    match command {
        Tokens::List(page) => {
            let columns = &["name", "role", "bots", "expires_at", "created_at", "created_by"];
            let listing = Listing { path: &["tokens"], filters: &[], items: "tokens", columns };
            return listing.print(client, output, page).await;
        }
        Tokens::Create { name, role, bots, expires_in } => {
            doubt_bots(client, output, &bots).await;
            let bots = Some(bots).filter(|bots| !bots.is_empty());
            let body = json!({"name": name, "role": role, "bots": bots, "expires_in": expires_in});
            let made: Value = post(client, &["tokens"], &body, None).await?;
            output.result(&made, || format!("{}\n", made["token"].as_str().unwrap_or_default()));
            output.note("Keep the token now: it cannot be shown again.");
        }
        Tokens::Revoke { name } => {
            let url = client.url(&["tokens", name.as_str()], &[]);
            drop(client.send(Method::DELETE, &url, &[], Bytes::new()).await?);
            output.result(&json!({"revoked": name}), || format!("Token {name} is revoked.\n"));
        }
        Tokens::Whoami => {
            let caller: Value = client.get(&client.url(&["whoami"], &[])).await?;
            let columns = ["tenant", "actor", "role", "bots", "expires_at"];
            output.result(&caller, || table(&columns, std::slice::from_ref(&caller)));
        }
    }
    Ok(Exit::Done)
}
