//! `botferry credentials …`

use std::path::PathBuf;

use axum::http::Method;
use botferry_git::{Credential, parse_host};
use botferry_publisher::ApiError;
use bytes::Bytes;
use clap::Subcommand;
use serde_json::json;

use crate::{
    client::Client,
    listing::{Listing, Page},
    output::{Exit, Output},
    secrets::read_value,
};

#[derive(Subcommand)]
pub enum Credentials {
    /// Store a host's token or private key, read from stdin. It is never shown again
    Set {
        /// Such as github.com or git.example.com:8443
        host: String,
        /// Read it from this file
        #[arg(long)]
        file: Option<PathBuf>,
        /// The user that a token belongs to [default: x-access-token]
        #[arg(long, conflicts_with = "key")]
        username: Option<String>,
        /// Send a token over plain HTTP too
        #[arg(long, conflicts_with = "key")]
        plain_http: bool,
        /// It is an SSH key, and this file has the host's keys as ssh-keyscan prints them
        #[arg(long, value_name = "PATH", group = "key")]
        ssh_known_hosts: Option<PathBuf>,
        /// It is the key of the GitHub App with this id
        #[arg(long, value_name = "ID", group = "key")]
        github_app: Option<String>,
    },
    /// List the hosts that have one
    List(Page),
    /// Remove a host's credential
    Rm { host: String },
}

pub async fn execute(
    client: &Client,
    output: &Output,
    command: Credentials,
) -> Result<Exit, ApiError> {
    let change = async |method, host: &str, body: Bytes, done: &str| {
        let host = parse_host(host)?;
        drop(client.send(method, &client.url(&["credentials", &host], &[]), &[], body).await?);
        output.result(&json!({"host": host}), || format!("{done} the credential for {host}\n"));
        Ok(Exit::Done)
    };
    match command {
        Credentials::Set { host, file, username, plain_http, ssh_known_hosts, github_app } => {
            let value = read_value(file.as_deref())?;
            let credential = match (ssh_known_hosts, github_app) {
                (Some(path), _) => {
                    Credential::Ssh { private_key: value, known_hosts: read_value(Some(&path))? }
                }
                (_, Some(app_id)) => Credential::GithubApp { app_id, private_key: value },
                _ => Credential::Token { token: value, username, plain_http },
            };
            change(Method::PUT, &host, json!({"credential": credential}).to_string().into(), "Set")
                .await
        }
        Credentials::List(page) => {
            let (path, columns) = (&["credentials"], &["host", "set_at"]);
            Listing { path, filters: &[], items: "credentials", columns }
                .print(client, output, page)
                .await
        }
        Credentials::Rm { host } => change(Method::DELETE, &host, Bytes::new(), "Removed").await,
    }
}
