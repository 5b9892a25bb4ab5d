//! `rollout`, `hold` and `release`.

use axum::http::Method;
use botferry_engine::fleet::{Hold, RolloutStatus};
use botferry_publisher::{ApiError, request::HoldRequest};
use botferry_types::{Digest, PoolName};
use clap::{Args, Subcommand};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    client::{Client, parse, unexpected},
    listing::aligned,
    output::{Exit, Output},
    suggest::doubt_bots,
};

#[derive(Subcommand)]
pub enum Rollout {
    /// Show the fleet's processes, how each build fares, what is queued, and the next safe step
    Status,
    /// Raise the mark, and wait until every process below it has stopped taking work
    Promote { epoch: u64 },
    /// Start writing the newest version. After this, older builds cannot come back
    Finalize,
}

#[derive(Args)]
#[group(multiple = false)]
pub struct Held {
    /// Runs of this bot
    #[arg(long)]
    bot: Option<String>,
    /// Runs of this snapshot
    #[arg(long, value_name = "DIGEST")]
    snapshot: Option<Digest>,
    /// The runners of this pool
    #[arg(long)]
    pool: Option<PoolName>,
    /// The runners of this epoch
    #[arg(long)]
    epoch: Option<u64>,
}

async fn ask<T: DeserializeOwned>(
    client: &Client,
    path: &[&str],
    body: Option<impl Serialize>,
) -> Result<(Value, T), ApiError> {
    let url = client.url(path, &[]);
    let document: Value = match body {
        None => client.get(&url).await?,
        Some(body) => {
            let body = serde_json::to_vec(&body).expect("plain data");
            parse(client.send(Method::POST, &url, &[], body.into()).await?).await?
        }
    };
    let status = T::deserialize(&document).map_err(unexpected)?;
    Ok((document, status))
}

pub async fn rollout(client: &Client, output: &Output, command: Rollout) -> Result<Exit, ApiError> {
    let (path, body): (&[&str], _) = match command {
        Rollout::Status => (&["rollout"], None),
        Rollout::Promote { epoch } => (&["rollout", "promote"], Some(json!({"epoch": epoch}))),
        Rollout::Finalize => (&["rollout", "finalize"], Some(json!({}))),
    };
    let (document, status) = ask(client, path, body).await?;
    output.result(&document, || render(&status));
    Ok(Exit::Done)
}

#[derive(Deserialize)]
struct Holds {
    holds: Vec<Hold>,
}

/// `verb` is `hold` or `release`. Holding nothing lists the holds.
pub async fn brake(
    client: &Client,
    output: &Output,
    verb: &str,
    Held { bot, snapshot, pool, epoch }: Held,
    reason: Option<String>,
) -> Result<Exit, ApiError> {
    let named = bot.clone().filter(|_| verb == "hold");
    let request = HoldRequest { bot, snapshot, pool, epoch, reason };
    let only_lists = verb == "hold" && request == HoldRequest::default();
    let path = ["rollout", if only_lists { "holds" } else { verb }];
    let (document, reply) = ask::<Holds>(client, &path, (!only_lists).then_some(request)).await?;
    output.result(&document, || match holds(&reply.holds) {
        none if none.is_empty() => "Nothing is on hold.\n".into(),
        holds => holds,
    });
    doubt_bots(client, output, named.as_slice()).await;
    Ok(Exit::Done)
}

fn holds(holds: &[Hold]) -> String {
    holds.iter().map(|hold| format!("{hold} (by {} at {})\n", hold.actor, hold.at)).collect()
}

fn table<const N: usize>(titles: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [titles.map(String::from)].into_iter().chain(rows).collect();
    if rows.len() == 1 { String::new() } else { aligned(&rows) }
}

fn render(status: &RolloutStatus) -> String {
    let RolloutStatus { mark, write_version, .. } = status;
    let processes = status.processes.iter().map(|group| {
        let who = &group.identity;
        let standing = match who.epoch.cmp(mark) {
            std::cmp::Ordering::Less => " (retired)",
            std::cmp::Ordering::Equal => "",
            std::cmp::Ordering::Greater => " (canary)",
        };
        let (epoch, ready) =
            (format!("{}{standing}", who.epoch), format!("{}/{}", group.ready, group.count));
        [who.role.to_string(), who.build.clone(), epoch, who.window.to_string(), ready]
    });
    let builds = status.builds.iter().map(|record| {
        let [epoch, completed, failed, lost] =
            [record.epoch, record.completed, record.failed, record.lost_leases]
                .map(|n| n.to_string());
        [record.build.clone(), epoch, completed, failed, lost]
    });
    let queued = status.queued.iter().map(|q| {
        [q.pool.to_string(), q.version.to_string(), q.runs.to_string(), q.kept_back.to_string()]
    });
    let alert = status.alert.as_ref().map(|alert| format!("ALERT: {alert}\n")).unwrap_or_default();
    let sections = [
        format!("The mark is {mark}, and the fleet writes version {write_version}.\n"),
        table(["ROLE", "BUILD", "EPOCH", "VERSIONS", "READY"], processes),
        table(["BUILD", "EPOCH", "COMPLETED", "FAILED", "LOST LEASES"], builds),
        table(["POOL", "VERSION", "QUEUED", "KEPT BACK"], queued),
        holds(&status.holds),
        format!("{alert}Next step: {}\n", status.next_step),
    ];
    Vec::from_iter(sections.into_iter().filter(|section| !section.is_empty())).join("\n")
}
