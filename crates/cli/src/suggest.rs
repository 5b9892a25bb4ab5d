//! Says which name was probably meant, from what the publisher lists and what lies on disk.

use std::{fs, path::Path};

use botferry_publisher::ApiError;
use botferry_types::nearest;
use clap::ArgMatches;
use serde_json::Value;

use crate::{args::Target, client::Client, output::Output};

/// One page of the largest size. A name beyond it is not suggested.
const NAMES_MAX: &str = "1000";

/// A refusal's code, the list that has the right names, and the arguments that may hold the wrong one.
const LISTS: [(&str, &str, &[&str]); 7] = [
    ("bot_not_found", "bots", &["source", "bot", "directory", "name"]),
    ("schedule_not_found", "schedules", &["name"]),
    ("webhook_not_found", "webhooks", &["name"]),
    ("secret_not_found", "secrets", &["name"]),
    ("token_not_found", "tokens", &["name"]),
    ("credential_not_found", "credentials", &["host"]),
    ("tenant_not_found", "tenants", &["tenant"]),
];

/// These take no stored bot.
const LOCAL_COMMANDS: [&str; 4] = ["validate", "freeze", "graph", "pack"];

/// None if the caller may not see them.
async fn names(client: &Client, list: &str) -> Vec<String> {
    let page: Result<Value, _> = client.get(&client.url(&[list], &[("limit", NAMES_MAX)])).await;
    let page = page.unwrap_or_default();
    let items = page[list].as_array().into_iter().flatten();
    items.filter_map(|item| Some(item["name"].as_str().or(item["host"].as_str())?.into())).collect()
}

fn bot_beside(path: &Path) -> Option<String> {
    let entries = fs::read_dir(Path::new(".").join(path.parent()?)).ok()?.flatten();
    let bots = entries.filter(|entry| {
        let path = entry.path();
        path.join("main.bot").exists()
            || path.extension().is_some_and(|it| it == "bot" || it == "botz")
    });
    let names = bots.filter_map(|entry| entry.file_name().into_string().ok());
    let meant = nearest(path.file_name()?.to_str()?, names)?;
    Some(path.with_file_name(meant).display().to_string())
}

async fn meant(error: &ApiError, mut matches: &ArgMatches, mut target: Target) -> Option<String> {
    let (_, list, arguments) = LISTS.iter().find(|(code, ..)| *code == error.error_code)?;
    let is_local = LOCAL_COMMANDS.contains(&matches.subcommand_name()?);
    while let Some((_, below)) = matches.subcommand() {
        matches = below;
    }
    let typed = arguments.iter().find_map(|id| matches.try_get_raw(id).ok()??.next())?.to_str()?;
    match *list {
        "bots" if let Some(path) = bot_beside(typed.as_ref()) => {
            return Some(path).filter(|it| it != typed);
        }
        "bots" if is_local => return None,
        "tenants" => target.tenant = None,
        _ => {}
    }
    let known = names(&Client::connect(&target).await.ok()?, list).await;
    nearest(typed, known).filter(|name| name != typed)
}

/// Gives the refusal of an unknown name the nearest known one as its hint.
pub async fn improve(error: ApiError, matches: &ArgMatches, target: Target) -> ApiError {
    match meant(&error, matches, target).await {
        Some(name) => error.hint(format!("did you mean `{name}`?")),
        None => error,
    }
}

/// For where any name is accepted, since a bot may be launched by path or pushed later.
pub async fn doubt_bots(client: &Client, output: &Output, typed: &[String]) {
    if typed.is_empty() {
        return;
    }
    let known = names(client, "bots").await;
    for name in typed {
        if let Some(meant) = nearest(name, &known).filter(|meant| meant != name) {
            output.note(&format!(
                "warning: there is no stored bot `{name}`; did you mean `{meant}`?"
            ));
        }
    }
}
