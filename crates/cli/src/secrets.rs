//! `botferry secrets …`

use std::{
    fs::File,
    io::{self, IsTerminal as _, Read},
    path::{Path, PathBuf},
};

use axum::http::Method;
use botferry_lang::saved::decode;
use botferry_publisher::{ApiError, KeyRotation, SECRET_BYTES_MAX};
use bytes::Bytes;
use clap::Subcommand;
use serde_json::{Value, json};

use crate::{
    client::{Client, parse},
    listing::{Listing, Page},
    output::{Exit, Output, local},
};

const BYTE_ORDER_MARK: &str = "\u{feff}";

#[derive(Subcommand)]
pub enum Secrets {
    /// Store a secret, read from stdin. It is never shown again
    Set {
        name: String,
        /// Read it from this file
        #[arg(long)]
        file: Option<PathBuf>,
    },
    /// List the secrets' names
    List(Page),
    /// Remove a secret
    Rm { name: String },
    /// Reseal every tenant's secrets under BOTFERRY_SECRETS_KEY
    Rotate,
    /// Let the tenant use the key that runners have for a provider, such as anthropic
    Grant { provider: String },
    /// Take a grant back
    Revoke { provider: String },
    /// List the tenant's grants
    Grants,
}

pub async fn execute(client: &Client, output: &Output, command: Secrets) -> Result<Exit, ApiError> {
    let send = async |method, path: &[&str], body: Bytes| {
        client.send(method, &client.url(path, &[]), &[], body).await
    };
    let grants = async |method, path: &[&str]| {
        let grants: Value = parse(send(method, path, Bytes::new()).await?).await?;
        let providers = grants["providers"].as_array().into_iter().flatten();
        let lines = providers.filter_map(Value::as_str).map(|provider| format!("{provider}\n"));
        output.result(&grants, || lines.collect());
        Ok::<_, ApiError>(())
    };
    match command {
        Secrets::Set { name, file } => {
            let value = read_value(file.as_deref())?;
            if value.trim_matches([' ', '\t', '\u{a0}']) != value {
                output.note("warning: the value starts or ends with a space, which is kept");
            }
            let body = json!({"value": value}).to_string();
            drop(send(Method::PUT, &["secrets", &name], body.into()).await?);
            output.result(&json!({"name": name}), || format!("Set {name}\n"));
        }
        Secrets::List(page) => {
            let columns = &["name", "set_at", "key"];
            let listing = Listing { path: &["secrets"], filters: &[], items: "secrets", columns };
            return listing.print(client, output, page).await;
        }
        Secrets::Rm { name } => {
            drop(send(Method::DELETE, &["secrets", &name], Bytes::new()).await?);
            output.result(&json!({"name": name}), || format!("Removed {name}\n"));
        }
        Secrets::Rotate => {
            let reply = send(Method::POST, &["secrets-key", "rotate"], Bytes::new()).await?;
            let done: KeyRotation = parse(reply).await?;
            output.result(&done, || {
                let lost = done.unreadable.iter().map(|name| format!("Cannot open {name}\n"));
                format!(
                    "Resealed {} under key {}\n{}",
                    done.resealed,
                    done.key,
                    String::from_iter(lost)
                )
            });
            if !done.unreadable.is_empty() {
                return Ok(Exit::Failed);
            }
        }
        Secrets::Grant { provider } => grants(Method::PUT, &["grants", &provider]).await?,
        Secrets::Revoke { provider } => grants(Method::DELETE, &["grants", &provider]).await?,
        Secrets::Grants => grants(Method::GET, &["grants"]).await?,
    }
    Ok(Exit::Done)
}

/// A single line loses its ending. Several stay as they are, since `ssh` needs the last one's.
pub fn read_value(file: Option<&Path>) -> Result<String, ApiError> {
    let source = file.map_or("stdin".into(), |path| path.display().to_string());
    let failed = |error: io::Error| local(format!("cannot read the value from {source}"), error);
    let reader: Box<dyn Read> = match file {
        Some(path) => Box::new(File::open(path).map_err(failed)?),
        None if io::stdin().is_terminal() => {
            return Err(ApiError::new("invalid_usage", "a terminal would show the value")
                .hint("pipe it in, or give --file"));
        }
        None => Box::new(io::stdin()),
    };
    let (mut bytes, bytes_max) =
        (Vec::new(), BYTE_ORDER_MARK.len() + SECRET_BYTES_MAX + "\r\n".len());
    reader.take(bytes_max as u64 + 1).read_to_end(&mut bytes).map_err(failed)?;
    let invalid = |flaw: &str| ApiError::new("invalid_request", format!("{source} {flaw}"));
    if bytes.len() > bytes_max {
        return Err(invalid(&format!("is over the limit of {SECRET_BYTES_MAX} bytes")));
    }
    let text = decode(&bytes);
    let text = text.map_err(|_| invalid("is not UTF-8 text").hint("store its base64"))?;
    let line = text.trim_end_matches(['\r', '\n']);
    Ok(if line.contains('\n') { &*text } else { line }.to_owned())
}
