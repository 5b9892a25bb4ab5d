//! `botferry bots …`

use std::path::{Path, PathBuf};

use axum::http::Method;
use botferry_bundle::{FreezeError, RootKind, freeze_path};
use botferry_lang::Diagnostic;
use botferry_publisher::ApiError;
use bytes::Bytes;
use clap::{Args, Subcommand};
use serde::Deserialize as _;
use serde_json::{Value, json};

use crate::{
    client::{Client, unexpected},
    launch::post,
    listing::{Listing, Page, table},
    output::{Exit, Output},
};

#[derive(Args)]
pub struct Bots {
    #[command(subcommand)]
    command: BotsCommand,
    /// The platform's bots, which every team can launch, in place of the team's own
    #[arg(long, global = true)]
    platform: bool,
}

#[derive(Subcommand)]
enum BotsCommand {
    /// Store a bundle under its directory's name, as what the next launch runs
    Push {
        /// A bundle directory or a .botz archive
        directory: PathBuf,
        /// Waive a feature for every launch of this version
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        without: Vec<String>,
    },
    /// List the bots that can be launched by name, and where each comes from
    List(Page),
    /// Show where a bot comes from, and its versions
    Show { name: String },
    /// Make an earlier version the current one
    Rollback {
        name: String,
        /// [default: the one before the current one]
        #[arg(long, value_name = "VERSION")]
        to: Option<u64>,
    },
    /// Remove a stored bot with all its versions. Its runs keep their bytes
    Rm { name: String },
}

pub async fn execute(client: &Client, output: &Output, bots: Bots) -> Result<Exit, ApiError> {
    let Bots { command, platform } = bots;
    let url = |name| client.url(&["bots", name], &[("platform", &platform.to_string())]);
    match command {
        BotsCommand::Push { directory, without } => {
            push(client, output, &directory, &without, platform).await?
        }
        BotsCommand::List(page) => {
            let listing = Listing {
                path: &["bots"],
                filters: &[("platform", Some(platform.to_string()))],
                items: "bots",
                columns: &["name", "tier", "version", "hides"],
            };
            return listing.print(client, output, page).await;
        }
        BotsCommand::Show { name } => {
            let bot: Value = client.get(&url(&name)).await?;
            let columns = ["version", "pushed_at", "pushed_by", "files", "without", "digest"];
            let versions = bot["versions"].as_array().filter(|versions| !versions.is_empty());
            let history = versions.map(|versions| format!("\n{}", table(&columns, versions)));
            output.result(&bot, || format!("{}\n{}", title(&bot), history.unwrap_or_default()));
        }
        BotsCommand::Rollback { name, to } => {
            let request = json!({"version": to, "platform": platform});
            let bot: Value = post(client, &["bots", &name, "rollback"], &request, None).await?;
            output.result(&bot, || format!("Rolled back to {}\n", title(&bot)));
        }
        BotsCommand::Rm { name } => {
            let _empty = client.send(Method::DELETE, &url(&name), &[], Bytes::new()).await?;
            output.result(&json!({"removed": name}), || format!("Removed {name}\n"));
        }
    }
    Ok(Exit::Done)
}

/// The publisher judges whether it compiles, since its children are not those that lie beside it.
async fn push(
    client: &Client,
    output: &Output,
    directory: &Path,
    without: &[String],
    platform: bool,
) -> Result<(), ApiError> {
    let frozen = freeze_path(directory)?;
    let snapshot = &frozen.snapshot;
    let is_whole = snapshot.kind == RootKind::Bundle && frozen.bot == snapshot.root;
    let layer = snapshot.layers.iter().find(|layer| is_whole && layer.name == snapshot.root);
    let layer = layer.ok_or_else(|| {
        let error = FreezeError::NotABot { path: directory.display().to_string() };
        let message =
            format!("{} is a file, and only a whole bundle is stored", directory.display());
        ApiError { error: message, ..error.into() }.hint("name the directory that holds main.bot")
    })?;
    let request = json!({
        "digest": layer.digest, "bytes": layer.bytes, "files": layer.files, "platform": platform,
        "without": without,
    });
    let path = ["bots", &layer.name, "versions"];
    let pushed: Value = post(client, &path, &request, Some(&frozen)).await?;
    let warnings = Vec::<Diagnostic>::deserialize(&pushed["warnings"]).map_err(unexpected)?;
    for warning in &warnings {
        output.note(&format!("{warning}\n"));
    }
    let children = snapshot.layers.iter().filter(|other| other.name != layer.name);
    for child in children.filter(|_| !warnings.is_empty()) {
        let path = match directory.file_name() {
            Some(_) => directory.with_file_name(&child.name),
            None => directory.join("..").join(&child.name),
        };
        output
            .note(&format!("hint: a child is stored apart: botferry bots push {}", path.display()));
    }
    let verb = if pushed["changed"] == true { "Pushed" } else { "Unchanged:" };
    output.result(&pushed, || format!("{verb} {}\n", title(&pushed)));
    Ok(())
}

fn title(bot: &Value) -> String {
    let text = |field: &str| bot[field].as_str().unwrap_or_default();
    let version = bot["version"].as_u64().map(|version| format!(", version {version}"));
    format!("{} ({}{})", text("name"), text("tier"), version.unwrap_or_default())
}
