//! `botferry doctor`: asks a publisher, tries a cluster's services itself, or checks this machine.

use std::{env, process::Command};

use botferry_bundle::Catalog;
use botferry_publisher::{
    ApiError,
    doctor::{Check, Deployment, Report, Verdict, admin_token, examine},
};
use botferry_server::Services;
use botferry_types::error_chain;
use clap::Parser;
use serde_json::json;

use crate::{
    args::Target,
    client::Client,
    launch::post,
    output::{Exit, Output},
};

const SERVICE_SETTINGS: [&str; 3] =
    ["BOTFERRY_MONGO_URL", "BOTFERRY_AMQP_URL", "BOTFERRY_S3_BUCKET"];
const TRY_DIRECTLY: &str = "run `botferry doctor` with the publisher's own settings and no \
    BOTFERRY_URL, which tries its services directly";

/// Each with arguments that make it do nothing, what its absence is, and who needs it.
const PROGRAMS: [(&str, &[&str], Verdict, &str); 5] = [
    ("sh", &["-c", ":"], Verdict::Problem, "scripts"),
    ("bash", &["-c", ":"], Verdict::Problem, "commands"),
    ("python3", &["--version"], Verdict::Note, "tools in Python"),
    ("node", &["--version"], Verdict::Note, "tools in JavaScript"),
    ("git", &["--version"], Verdict::Note, "tools that work on a repository"),
];

/// The servers' settings, read from the environment as they read them.
#[derive(Parser)]
struct Environment {
    #[command(flatten)]
    services: Services,
}

pub async fn execute(output: &Output, target: &Target) -> Exit {
    let report = Report::from(if target.publisher().is_some() {
        remote(target).await
    } else if SERVICE_SETTINGS.iter().any(|name| env::var_os(name).is_some()) {
        direct(target).await
    } else {
        embedded(target).await
    });
    output.result(&report, || render(&report));
    if report.ok { Exit::Done } else { Exit::Failed }
}

async fn ask(target: &Target) -> Result<Vec<Check>, ApiError> {
    let client = Client::connect(target).await?;
    Ok(post::<Report>(&client, &["doctor"], &json!({}), None).await?.checks)
}

async fn remote(target: &Target) -> Vec<Check> {
    let error = match ask(target).await {
        Ok(checks) => {
            let answers = Check::ok("publisher", "answers, and accepts the token");
            return [answers].into_iter().chain(checks).collect();
        }
        Err(error) => error,
    };
    let (name, fix) = match &*error.error_code {
        "unauthorized" => {
            ("token", "set BOTFERRY_TOKEN to the publisher's BOTFERRY_ADMIN_TOKEN".into())
        }
        "invalid_setting" => (
            "settings",
            "set BOTFERRY_URL to a publisher's URL, and BOTFERRY_TOKEN to its token".into(),
        ),
        "service_unavailable" => ("publisher", TRY_DIRECTLY.into()),
        "publisher_unreachable" => {
            ("publisher", format!("check BOTFERRY_URL; if no publisher is up, {TRY_DIRECTLY}"))
        }
        _ => ("publisher", "BOTFERRY_URL must be a publisher's root, without `/api`".into()),
    };
    vec![Check::problem(name, error, fix)]
}

async fn direct(target: &Target) -> Vec<Check> {
    let invalid = |detail: String| {
        Check::problem("settings", detail, "correct it: `botferry-publisher --help` lists them")
    };
    let token = env::var("BOTFERRY_ADMIN_TOKEN").ok();
    let token = token.and_then(|token| admin_token(&token).err());
    let mut problems = Vec::from_iter(token.map(|error| invalid(error.to_string())));
    let opened = match Environment::try_parse_from(["botferry"]) {
        Ok(Environment { services }) => services.open().await.map_err(|error| error_chain(&*error)),
        Err(error) => {
            // The paragraphs after the first are about flags, which this command lacks.
            let text = error.to_string();
            let first = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error:");
            Err(first.split_whitespace().collect::<Vec<_>>().join(" "))
        }
    };
    match opened {
        Ok(ledger) => {
            let mut checks = Check::unless(problems, "settings", "those of the services are valid");
            let catalog = Catalog::new(target.catalog.clone());
            checks.extend(examine(&ledger, catalog, Deployment::Cluster).await);
            checks
        }
        Err(detail) => {
            problems.push(invalid(detail));
            problems
        }
    }
}

async fn embedded(target: &Target) -> Vec<Check> {
    let fix = "BOTFERRY_HOME must be a directory that you can write, and BOTFERRY_CATALOG one \
        that you can read";
    let mut checks = ask(target).await.unwrap_or_else(|e| vec![Check::problem("settings", e, fix)]);
    let gaps = botferry_warden::confinement_gaps().into_iter().map(|gap| {
        Check::problem("confinement", gap, "use such a kernel, or run only bots that you trust")
    });
    checks.extend(Check::unless(gaps.collect(), "confinement", "tools are fully confined"));
    checks.extend(PROGRAMS.map(|(program, arguments, status, users)| {
        let failure = match Command::new(program).args(arguments).output() {
            Ok(ended) if ended.status.success() => return Check::ok(program, "runs"),
            Ok(ended) => ended.status.to_string(),
            Err(error) => error.to_string(),
        };
        let fix = format!("install it on PATH: {users} need it");
        Check { status, ..Check::problem(program, format!("does not run: {failure}"), fix) }
    }));
    checks
}

fn render(report: &Report) -> String {
    let lines = report.checks.iter().map(|Check { name, status, detail, fix }| {
        let mark = match status {
            Verdict::Ok => '✓',
            Verdict::Note => '·',
            Verdict::Problem => '✗',
        };
        let fix = fix.as_ref().map(|fix| format!("    fix: {fix}\n")).unwrap_or_default();
        format!("{mark} {name}: {detail}\n{fix}")
    });
    lines.collect::<String>() + if report.ok { "All is well.\n" } else { "" }
}
