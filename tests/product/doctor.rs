//! `doctor`: through a publisher, straight at the services, and embedded.

use botferry_harness::{AWS_ENV, Cluster};
use botferry_tests::{Printed, Site, assert_mentions, column, one_tool};
use serde_json::Value;
use tokio::process::Command;

/// Nothing listens there.
const NOWHERE: &str = "127.0.0.1:1";

/// Each problem as `NAME: DETAIL; FIX`, after checking the exit status and that no secret shows.
async fn problems(command: &mut Command) -> Vec<String> {
    let printed = Printed::by(command.arg("--json")).await;
    assert!(!format!("{printed:?}").contains("hunter2"), "{printed:?}");
    let report = printed.json();
    let checks = report["checks"].as_array().unwrap().iter();
    let line = |check: &Value| {
        let [name, detail, fix] = ["name", "detail", "fix"].map(|f| check[f].as_str().unwrap());
        format!("{name}: {detail}; {fix}")
    };
    let problems = Vec::from_iter(checks.filter(|check| check["status"] == "problem").map(line));
    printed.exited(i32::from(!problems.is_empty()));
    problems
}

#[track_caller]
fn assert_problems(problems: &[String], expected: &[&[&str]]) {
    assert_eq!(problems.len(), expected.len(), "{problems:#?}");
    for (problem, parts) in problems.iter().zip(expected) {
        assert_mentions(problem, parts);
    }
}

fn direct(cluster: &Cluster) -> Command {
    let mut command = cluster.embedded_cli().unwrap();
    command.arg("doctor").envs(AWS_ENV).envs([
        ("BOTFERRY_AMQP_URL", &cluster.amqp_url),
        ("BOTFERRY_MONGO_URL", &cluster.mongo_url),
        ("BOTFERRY_S3_BUCKET", &cluster.bucket),
        ("BOTFERRY_S3_ENDPOINT", &cluster.s3_endpoint),
    ]);
    command
}

#[tokio::test]
async fn a_publisher_reports_on_its_cluster() {
    let site = Site::without_runner().await;
    site.write("good/main.bot", one_tool("echo ran"));
    let (first, second) = tokio::join!(site.json(0, "doctor"), site.text(0, "doctor"));
    assert_eq!(
        column(&first["checks"], "name"),
        [
            "publisher",
            "run store",
            "holds",
            "fleet",
            "runners",
            "blob store",
            "broker",
            "dead letters",
            "catalog"
        ]
    );
    assert_mentions(second.stdout, &["All is well"]);

    site.write("bad/main.bot", "dsl: 2\nworkflow w:\n  entry: nowhere\n");
    site.text(0, "launch good --pool gpu").await;
    site.text(0, "hold --bot other --reason incident").await;
    assert_problems(
        &problems(&mut site.command("doctor")).await,
        &[
            &["holds:", "incident", "botferry release --bot other"],
            &["fleet:", "BOTFERRY_POOL=gpu"],
            &["catalog:", "`bad` does not compile", "botferry validate"],
        ],
    );
}

#[tokio::test]
async fn a_publisher_that_cannot_be_asked_is_explained() {
    let site = Site::without_runner().await;
    let cases = [
        ("BOTFERRY_TOKEN", "hunter2".into(), ["token:", "BOTFERRY_ADMIN_TOKEN"]),
        ("BOTFERRY_TOKEN", String::new(), ["settings:", "BOTFERRY_TOKEN"]),
        ("BOTFERRY_URL", format!("http://me:hunter2@{NOWHERE}"), ["no answer", "BOTFERRY_URL"]),
        ("BOTFERRY_URL", format!("{}/api", site.publisher().url()), ["publisher:", "`/api`"]),
    ];
    for (name, value, parts) in cases {
        assert_problems(&problems(site.command("doctor").env(name, value)).await, &[&parts]);
    }
}

#[tokio::test]
async fn the_services_are_tried_without_a_publisher() {
    let cluster = Cluster::shared().await.unwrap();
    assert_problems(&problems(&mut direct(&cluster)).await, &[]);
    let mongo = cluster.mongo_url.replace("://", "://me:hunter2@");
    let cases = [
        ("BOTFERRY_AMQP_URL", cluster.amqp_url.replace(":guest@", ":hunter2@"), "ACCESS_REFUSED"),
        ("BOTFERRY_AMQP_URL", format!("amqp://me:hunter2/x@{NOWHERE}"), "settings:"),
        ("BOTFERRY_MONGO_URL", mongo, "run store:"),
        ("BOTFERRY_MONGO_URL", format!("mongodb://me:hunter2/x@{NOWHERE}/db"), "settings:"),
        ("BOTFERRY_MONGO_URL", format!("mongodb://me:x@hunter2@{NOWHERE}/db"), "settings:"),
        ("BOTFERRY_MONGO_URL", format!("mongodb://me:hunter2?x@{NOWHERE}/db"), "settings:"),
        ("BOTFERRY_S3_ENDPOINT", format!("http://{NOWHERE}"), "blob store:"),
        ("BOTFERRY_EPOCH", "-1".into(), "settings:"),
        ("BOTFERRY_ADMIN_TOKEN", "hunter2 hunter2".into(), "settings:"),
        ("BOTFERRY_CATALOG", cluster.directory.join("none").display().to_string(), "catalog:"),
    ];
    let cluster = &cluster;
    futures::future::join_all(cases.map(|(name, value, finding)| async move {
        assert_problems(&problems(direct(cluster).env(name, value)).await, &[&[name, finding]]);
    }))
    .await;
    let unset = problems(direct(cluster).env_remove("BOTFERRY_S3_BUCKET")).await;
    assert_problems(&unset, &[&["settings:", "BOTFERRY_S3_BUCKET"]]);
}

#[tokio::test]
async fn embedded_it_checks_the_home_and_the_programs() {
    let site = Site::embedded();
    // What the kernel can confine differs between machines.
    let of_setup = async |command: &mut Command| {
        let mut problems = problems(command).await;
        problems.retain(|problem| !problem.starts_with("confinement:"));
        problems
    };
    site.write("good/main.bot", one_tool("echo ran"));
    site.text(0, "launch good").await;
    assert_problems(&of_setup(&mut site.command("doctor")).await, &[]);

    let mut command = site.command("doctor");
    command.env("BOTFERRY_HOME", site.in_catalog("good/main.bot")).env("PATH", site.in_catalog(""));
    let expected: [&[&str]; 3] = [&["BOTFERRY_HOME: cannot use"], &["sh:", "PATH"], &["bash:"]];
    assert_problems(&of_setup(&mut command).await, &expected);
}
