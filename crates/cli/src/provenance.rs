//! `botferry provenance`

use botferry_publisher::ApiError;
use botferry_types::RunId;
use clap::Args;
use serde_json::Value;

use crate::{
    client::Client,
    listing::{Listing, Page, table},
    output::{Exit, Output},
};

const COLUMNS: &[&str] = &[
    "cause/at",
    "record/operation",
    "record/path",
    "record/source",
    "cause/operations/0/node",
    "record/gap/code",
    "record/gap/reason",
];

#[derive(Args)]
pub struct Provenance {
    pub run: RunId,
    /// A path in the workspace, or an artifact's name. Without one, list the run's records
    #[arg(requires = "sha256", conflicts_with_all = ["limit", "cursor"])]
    path: Option<String>,
    /// The digest of the bytes that you hold, in hex
    #[arg(long, requires = "path")]
    sha256: Option<String>,
    /// An attempt's id, or its number from 1
    #[arg(long)]
    attempt: Option<String>,
    /// worktree (the default) or run-artifact
    #[arg(long, requires = "path")]
    root: Option<String>,
    /// The most records of the chain to show
    #[arg(long, requires = "path")]
    chain: Option<String>,
    #[command(flatten)]
    page: Page,
}

pub async fn execute(
    client: &Client,
    output: &Output,
    Provenance { run, path, sha256, attempt, root, chain, page }: Provenance,
) -> Result<Exit, ApiError> {
    if path.is_none() {
        let listing = Listing {
            path: &["runs", run.as_str(), "provenance", "records"],
            filters: &[("attempt", attempt)],
            items: "records",
            columns: COLUMNS,
        };
        return listing.print(client, output, page).await;
    }
    let query = [
        ("path", path),
        ("sha256", sha256),
        ("attempt", attempt),
        ("root", root),
        ("chain", chain),
    ];
    let query: Vec<_> =
        query.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?))).collect();
    let answer: Value =
        client.get(&client.url(&["runs", run.as_str(), "provenance"], &query)).await?;
    output.result(&answer, || describe(&answer));
    Ok(if answer["status"] == "exact" { Exit::Done } else { Exit::Failed })
}

fn describe(answer: &Value) -> String {
    let text = |pointer| answer.pointer(pointer).and_then(Value::as_str);
    let status = text("/status").unwrap_or_default();
    let meaning = match (status, text("/chain/0/record/sha256").or(text("/baseline/sha256"))) {
        ("exact", _) => "the path holds these bytes, and their origin is on record".into(),
        ("stale", _) if text("/chain/0/record/operation") == Some("delete") => {
            "the file was deleted".into()
        }
        ("stale", Some(held)) => format!("the path holds other bytes, with SHA-256 {held}"),
        ("gap", _) => {
            let [code, reason] = ["/gaps/0/code", "/gaps/0/reason"].map(text);
            format!("{} ({})", code.unwrap_or_default(), reason.unwrap_or_default())
        }
        _ => "nothing is on record at this path".into(),
    };
    let mut lines = format!("{status}: {meaning}\n");
    if let Some(chain) = answer["chain"].as_array().filter(|chain| !chain.is_empty()) {
        lines += &format!("\n{}\n", table(COLUMNS, chain));
    }
    if answer["has_more"] == true {
        lines += "The chain goes on: raise --chain\n";
    }
    if let Some((path, of)) =
        text("/baseline/path").zip(text("/baseline/commit").or(text("/baseline/snapshot")))
    {
        lines += &format!("Baseline: {path} of {of}\n");
    }
    lines + &format!("Evidence: {}\n", text("/evidence/digest").unwrap_or_default())
}
