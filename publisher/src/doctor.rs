//! Tries what Botferry needs of its services, and says how to fix what fails.
//!
//! It needs no running publisher, so the CLI does the same when one will not start. Like a
//! start-up, it creates what is missing. Its own traces are one blob and one empty queue.

use schemars::JsonSchema;
use std::{fmt::Display, time::Duration};

use anyhow::{Context as _, ensure};
use botferry_broker::{DEAD_LETTER_QUEUE, Message};
use botferry_bundle::{Catalog, freeze_named};
use botferry_engine::fleet::Role;
use botferry_ledger::{Ledger, LedgerError, off_thread};
use botferry_queue_schema::queue_name;
use botferry_store::{Fetched, Leases, Put};
use botferry_types::{Coded as _, Digest, PoolName, Tenant, error_chain};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{ApiError, gc::shared_bucket, refusal_of};

/// Above the drivers' own limits for a connection, so that their errors are the ones shown.
const CHECK_TIME_MAX: Duration = Duration::from_secs(15);
const PROBE: &[u8] = b"botferry doctor\n";
const PROBE_TENANT: &str = "_doctor";
const PROBE_QUEUE: &str = "botferry.doctor";

const FIX_HOME: &str = "BOTFERRY_HOME must be writable, on a local disk with free space";
const FIX_MONGO: &str = "check the host, credentials and TLS options in BOTFERRY_MONGO_URL; it must \
    name a replica set of MongoDB 8 with a primary, and a user with readWrite on the database";
const FIX_S3: &str = "check BOTFERRY_S3_BUCKET, BOTFERRY_S3_ENDPOINT, AWS_REGION and the AWS \
    credentials; they need s3:GetObject, s3:PutObject, s3:DeleteObject and s3:ListBucket, and a \
    store that honours `If-None-Match: *`";
const FIX_RABBIT: &str = "check the host, credentials and virtual host in BOTFERRY_AMQP_URL; the \
    user needs configure, write and read there, and `rabbitmq-diagnostics alarms` must show none";

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub ok: bool,
    pub checks: Vec<Check>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub name: String,
    pub status: Verdict,
    pub detail: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    /// It matters only to some bots.
    Note,
    Problem,
}

impl From<Vec<Check>> for Report {
    fn from(checks: Vec<Check>) -> Self {
        Self { ok: checks.iter().all(|check| check.status != Verdict::Problem), checks }
    }
}

impl Check {
    pub fn ok(name: &str, detail: impl Display) -> Self {
        Self { name: name.into(), status: Verdict::Ok, detail: detail.to_string(), fix: None }
    }

    pub fn problem(name: &str, detail: impl Display, fix: impl Display) -> Self {
        Self { status: Verdict::Problem, fix: Some(fix.to_string()), ..Self::ok(name, detail) }
    }

    /// The problems, or else one check that says all is well.
    pub fn unless(problems: Vec<Self>, name: &str, detail: impl Display) -> Vec<Self> {
        if problems.is_empty() { vec![Self::ok(name, detail)] } else { problems }
    }
}

/// An embedded command has no broker to speak of, and its runs wait for no runner.
#[derive(Clone, Copy, PartialEq)]
pub enum Deployment {
    Cluster,
    Embedded,
}

pub async fn examine(ledger: &Ledger, catalog: Catalog, deployment: Deployment) -> Vec<Check> {
    let is_cluster = deployment == Deployment::Cluster;
    let fix = |of_cluster| if is_cluster { of_cluster } else { FIX_HOME };
    let runs = async {
        match try_to("run store", fix(FIX_MONGO), run_store(ledger)).await {
            Ok(mut checks) => {
                let fleet = try_to("fleet", fix(FIX_MONGO), fleet(ledger, is_cluster)).await;
                checks.extend(all(fleet));
                checks
            }
            Err(failed) => vec![failed],
        }
    };
    let broker = async {
        if is_cluster { all(try_to("broker", FIX_RABBIT, broker(ledger)).await) } else { vec![] }
    };
    let (runs, blobs, broker, bots) = tokio::join!(
        runs,
        try_to("blob store", fix(FIX_S3), blob_store(ledger)),
        broker,
        off_thread(move || bots(&catalog))
    );
    [runs, all(blobs), broker, bots].into_iter().flatten().collect()
}

fn all(tried: Result<Vec<Check>, Check>) -> Vec<Check> {
    tried.unwrap_or_else(|failed| vec![failed])
}

async fn try_to(
    name: &str,
    fix: &str,
    checks: impl Future<Output = anyhow::Result<Vec<Check>>>,
) -> Result<Vec<Check>, Check> {
    match tokio::time::timeout(CHECK_TIME_MAX, checks).await {
        Ok(tried) => tried.map_err(|error| {
            let hint = error.downcast_ref().and_then(LedgerError::hint);
            Check::problem(name, error_chain(&*error), hint.as_deref().unwrap_or(fix))
        }),
        Err(_) => Err(Check::problem(name, format!("no answer within {CHECK_TIME_MAX:?}"), fix)),
    }
}

fn probe() -> (Tenant, Digest) {
    (PROBE_TENANT.parse().expect("a valid name"), Digest::of(PROBE))
}

async fn run_store(ledger: &Ledger) -> anyhow::Result<Vec<Check>> {
    let ((tenant, digest), runs) = (probe(), &ledger.runs);
    ledger.prepare_runs().await.context("cannot open it")?;
    runs.touch_blobs(&tenant, &[digest]).await.context("cannot write")?;
    let read = runs.blob_records(&tenant, &[digest]).await.context("cannot read")?;
    ensure!(!read.is_empty(), "a record that it confirmed is not there");
    Ok(vec![Check::ok("run store", "reads and writes")])
}

async fn blob_store(Ledger { blobs, .. }: &Ledger) -> anyhow::Result<Vec<Check>> {
    let ((tenant, digest), content) = (probe(), Bytes::from_static(PROBE));
    blobs.prepare().await.context("cannot open it")?;
    let put = async || blobs.put(&tenant, &digest, content.clone()).await.context("cannot put");
    put().await?;
    ensure!(put().await? == Put::Existed, "it overwrites an object that is to be written once");
    let fetched = blobs.get(&tenant, &digest).await.context("cannot get")?;
    ensure!(fetched == Fetched::Found(content), "it returns other bytes than it was given");
    // Not the probe, which another doctor may be reading.
    blobs.delete(&tenant, &Digest::of("")).await.context("cannot delete")?;
    Ok(vec![Check::ok("blob store", "puts, gets, writes once and deletes")])
}

async fn broker(Ledger { broker, window, .. }: &Ledger) -> anyhow::Result<Vec<Check>> {
    broker.ping().await.context("cannot connect")?;
    let runs = queue_name(&PoolName::default(), window.min);
    let depth = async |queue: &str| {
        broker.depth(queue).await.with_context(|| format!("cannot declare `{queue}`"))
    };
    depth(&runs).await?;
    let dead = depth(DEAD_LETTER_QUEUE).await?;
    // First, so that a user who may not read leaves no message behind.
    let mut echo = broker.subscribe(&[PROBE_QUEUE.into()], 1).await.context("cannot consume")?;
    let message = Message { id: String::new(), body: Bytes::from_static(PROBE) };
    broker.publish(PROBE_QUEUE, message).await.context("cannot publish")?;
    echo.next().await.context("cannot consume")?.receipt.ack().await.context("cannot ack")?;
    let letters = match dead {
        0 => Check::ok("dead letters", "none"),
        count => Check::problem(
            "dead letters",
            format!("`{DEAD_LETTER_QUEUE}` holds {count}"),
            "`botferry dlq list` gives the reasons; then `dlq replay` or `dlq drop`",
        ),
    };
    Ok(vec![Check::ok("broker", "declares, publishes and delivers, with no alarm"), letters])
}

async fn fleet(ledger: &Ledger, is_cluster: bool) -> anyhow::Result<Vec<Check>> {
    let (census, backlog, owners) =
        tokio::try_join!(ledger.census(Leases::Live), ledger.backlog(), ledger.owners())?;
    let holds = census.fleet.holds.iter().map(|hold| {
        Check::problem(
            "holds",
            hold,
            format!("once it is safe, `botferry release --{}`", hold.scope),
        )
    });
    let mut checks = Check::unless(holds.collect(), "holds", "none");
    checks.extend(
        shared_bucket(ledger).await?.map(|refusal| {
            Check::problem("bucket", refusal.error, refusal.hint.unwrap_or_default())
        }),
    );
    if !is_cluster {
        return Ok(checks);
    }
    let mut problems = Vec::new();
    let status = census.status(backlog, &owners);
    problems.extend(status.alert.map(|alert| Check::problem("fleet", alert, status.next_step)));
    for queue in status.queued {
        let obstacle = census.obstacle(&queue.pool, queue.version).filter(|_| queue.runs > 0);
        // A hold has been reported as one.
        problems.extend(obstacle.filter(|reason| reason.code != "held").map(|reason| {
            let (pool, mark) = (&queue.pool, status.mark);
            Check::problem(
                "fleet",
                format!("a queue of {} stands still: {}", queue.runs, reason.message),
                format!(
                    "start one with BOTFERRY_POOL={pool} and a BOTFERRY_EPOCH of at least {mark}"
                ),
            )
        }));
    }
    let detail = format!("live processes: {}; no queue lacks a runner", census.processes.len());
    let is_idle = problems.is_empty()
        && status.processes.iter().all(|group| group.identity.role == Role::Publisher);
    checks.extend(Check::unless(problems, "fleet", detail));
    if is_idle {
        let fix = "start `botferry-runner`, unless the pools are scaled to zero";
        let none = Check::problem("runners", "none is live, so a launch would wait", fix);
        checks.push(Check { status: Verdict::Note, ..none });
    }
    Ok(checks)
}

fn bots(catalog: &Catalog) -> Vec<Check> {
    let Some(directory) = catalog.directory() else {
        return vec![Check::ok("catalog", "BOTFERRY_CATALOG is not set")];
    };
    if let Err(error) = std::fs::read_dir(directory) {
        let detail = format!("cannot read {}: {error}", directory.display());
        return vec![Check::problem(
            "catalog",
            detail,
            "set BOTFERRY_CATALOG to a directory of bundles",
        )];
    }
    let names = catalog.names();
    let problems = names.iter().filter_map(|name| {
        let refusal = match freeze_named(catalog, name) {
            Ok(frozen) if frozen.compilation.plan.is_some() => return None,
            Ok(frozen) => refusal_of(name, &frozen.compilation.diagnostics),
            Err(error) => ApiError::new(error.code(), format!("`{name}`: {}", error_chain(&error))),
        };
        let fix = format!("`botferry validate {}` says more", directory.join(name).display());
        Some(Check::problem("catalog", refusal, fix))
    });
    Check::unless(problems.collect(), "catalog", format!("bots that compile: {}", names.len()))
}

/// A token from a file or a Kubernetes Secret often ends in a newline.
pub fn admin_token(setting: &str) -> Result<&str, ApiError> {
    let token = setting.trim();
    let is_word = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    is_word.then_some(token).ok_or_else(|| {
        ApiError::new("invalid_setting", "BOTFERRY_ADMIN_TOKEN must be one word of printable ASCII")
    })
}
